package gate

import (
	"net/http"

	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// A Preview is what a directive would ask of its zones for one request.
type Preview struct {
	// Ruling is the block or allow that covers the client, or nil.
	Ruling *override.Override
	// BanChecks are the site-wide zones whose ban would refuse the client.
	BanChecks []Prospect
	// Zones are those of the directive whose matchers the request meets.
	Zones []Prospect
}

// A Prospect is a reservation that is never started. It has no limit if the zone
// does not count the request.
type Prospect struct {
	Reservation
	KeyText            string // if it may be shown
	Keyless, Unlimited bool
	Endpoint, ShareBy  string // in a capacity zone
	Unreadable         bool   // a value of the request has given way to the key's last good one
}

// Preview matches a request as [Request.Match] does, but against d alone. It asks
// no store, and changes no count.
func (d *Directive) Preview(r *http.Request) (p Preview) {
	if d.Peek {
		return p
	}
	req := Begin(r)
	defer req.End()
	counted := req.screen(d)
	if p.Ruling = req.screening.ruling; req.screening.blocks() {
		return p
	}
	for _, check := range req.screening.banChecks {
		if !req.screening.monitors(check.Zone) {
			p.BanChecks = append(p.BanChecks, Prospect{Reservation: check})
		}
	}
	for _, z := range d.Zones {
		switch {
		case !z.Matches(r):
		case counted:
			p.Zones = append(p.Zones, req.prospect(d, z))
		default:
			p.Zones = append(p.Zones, Prospect{Reservation: Reservation{Zone: z}})
		}
	}
	return p
}

func (req *Request) prospect(d *Directive, z *zone.Zone) Prospect {
	alone := *d
	alone.Zones, req.Reservations, req.slots, req.Keyless = []*zone.Zone{z}, req.Reservations[:0], req.slots[:0], nil
	if req.matchZones(&alone); len(req.Reservations) == 0 {
		return Prospect{Reservation: Reservation{Zone: z}, Keyless: req.Keyless != nil}
	}
	req.prepare()
	r := &req.Reservations[0]
	p := Prospect{Reservation: *r, KeyText: req.Label(r), Unlimited: r.unlimited, Unreadable: r.unreadable}
	if s := req.slotOf(r); s != nil {
		p.Endpoint, p.ShareBy = s.asks.Endpoint, s.asks.Mark
	}
	return p
}
