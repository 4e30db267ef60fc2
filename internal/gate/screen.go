package gate

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A screening checks a client for blocks, allows and site-wide bans, which hold in
// all zones. It comes before each decision, so it reaches
// held requests too. The zero value lets everyone through.
type screening struct {
	request   *keys.Request
	directive *Directive
	set       *zone.Set

	// overridden is set while any override is in force. Without one, nothing else
	// asks for pauses or for limits of a key's own.
	overridden bool
	// ruling is the block or allow that covers the client, or nil.
	ruling *override.Override

	// banChecks cost nothing, so only a ban refuses them.
	banChecks []Reservation
	claim     [1]*store.Claim // room to ask for one
}

// screen begins the screening of a request that has reached d. It reports
// whether zones are to count the request.
func (req *Request) screen(d *Directive) bool {
	s := &req.screening
	s.begin(&req.Request, d)
	if s.ruling != nil {
		return false
	}
	for _, z := range d.set.SiteWide() {
		key, treatment := z.Keying.Key(&req.Request, false)
		if _, isAddress := key.Network(); isAddress && treatment == keys.Count {
			s.banChecks = append(s.banChecks, Reservation{Zone: z, counted: z, directive: d})
			s.banChecks[len(s.banChecks)-1].Key = key
		}
	}
	return true
}

func (s *screening) begin(request *keys.Request, d *Directive) {
	s.request, s.directive, s.set = request, d, d.set
	s.readOverrides()
}

func (s *screening) readOverrides() {
	if s.set == nil || s.set.Overrides == nil {
		return
	}
	networks := s.set.Overrides.InForce()
	if s.overridden, s.ruling = networks != nil, nil; s.overridden && networks.Any() {
		s.ruling = networks.Match(s.request.Client())
	}
}

// client returns the zero Addr for a decision that has no HTTP request.
func (s *screening) client() netip.Addr {
	if s.request == nil {
		return netip.Addr{}
	}
	return s.request.Client()
}

func (s *screening) blocks() bool { return s.ruling != nil && s.ruling.Action == override.Block }
func (s *screening) allows() bool { return s.ruling != nil && s.ruling.Action == override.Allow }

// monitors reports whether the zone refuses nobody, by its config or for a pause.
func (s *screening) monitors(z *zone.Zone) bool { return z.Monitor || s.overridden && z.Paused() }

func (s *screening) reset() {
	s.request, s.directive, s.set, s.overridden, s.ruling, s.banChecks = nil, nil, nil, false, nil, s.banChecks[:0]
}

// Unlimited reports whether there is nothing to decide about the request.
func (d *Decision) Unlimited() bool {
	return len(d.Reservations) == 0 && len(d.screening.banChecks) == 0 && !d.screening.blocks()
}

// applyOverrides puts a pause and the key's own limit before what the config says. It
// reports whether the key has such a limit.
func (r *Reservation) applyOverrides() bool {
	r.Monitor = r.Monitor || r.counted.Paused()
	own, ok := r.counted.OwnLimit(r.Key)
	if ok {
		r.Limit, r.unlimited = cmp.Or(own.Limit, r.counted.Limit), own.Limit == nil
	}
	return ok
}

// prejudge decides a request whose client is blocked, allowed or banned site-wide, without
// asking its zones. Checks of bans that Redis holds are added to the later call to Redis.
func (d *Decision) prejudge(ctx context.Context) (verdict Verdict, decided bool) {
	s := &d.screening
	switch {
	case s.blocks():
		d.waive()
		s.set.Overrides.Blocked.Add(1)
		return Blocked, true
	case s.allows(): // since the request was held
		d.waive()
		return Admitted, true
	}
	for i := range s.banChecks {
		switch check := &s.banChecks[i]; {
		case !d.prepareBanCheck(check):
		case check.remote():
			d.addRemote(check, check.counted.Store, store.CountLocally) // failing closed is for the zone's own requests
		default:
			s.claim[0] = &check.Claim
			if _, _ = (store.Memory{}).Decide(ctx, s.claim[:]); check.Banned {
				d.refuseBy(check)
				return Refused, true
			}
		}
	}
	return verdict, false
}

// prepareBanCheck reports whether the check has to be made.
func (d *Decision) prepareBanCheck(check *Reservation) bool {
	z := check.Zone.Latest()
	check.counted, check.Counts, check.Limit, check.Outcome = z, z.Counts, z.Limit, ratelimit.Outcome{}
	for i := range d.Reservations {
		if r := &d.Reservations[i]; r.Zone.Bucket(r.Key) == z.Bucket(check.Key) {
			return false // that reservation will find the ban
		}
	}
	return !d.screening.monitors(z)
}

// isBannedRemotely follows a decision. It refuses the request if Redis has named a
// site-wide ban.
func (d *Decision) isBannedRemotely() bool {
	for i := range d.screening.banChecks {
		if check := &d.screening.banChecks[i]; check.Banned {
			d.refuseBy(check)
			return true
		}
	}
	return false
}

// refuseBy makes a site-wide ban one more reservation, which refuses.
func (d *Decision) refuseBy(check *Reservation) {
	d.waive()
	d.Reservations = append(d.Reservations, *check)
}

// waive leaves each zone with no objection to the request, and no charge for it.
func (d *Decision) waive() {
	d.releaseSlots(nil)
	d.slots = d.slots[:0]
	for i := range d.Reservations {
		if r := &d.Reservations[i]; !r.NewBan { // which is yet to be announced
			r.Outcome = ratelimit.Outcome{Decision: ratelimit.Decision{OK: true}}
			r.askRemaining(false)
		}
	}
}

func (req *Request) refuseBlocked(w http.ResponseWriter) error {
	d := req.screening.directive
	req.noteOutcome(d, "", "blocked")
	return d.send(w, req.HTTP, &reply.Refusal{Status: http.StatusForbidden, Reason: "Requests from this address are blocked.\n"})
}
