package zone

import (
	"context"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Verdict is what becomes of a request.
type Verdict uint8

// The verdicts.
const (
	Admitted    Verdict = iota
	Held                // call [Decision.Wait] for the final verdict
	Refused             // by a limit or a ban
	Unavailable         // Redis failed, and on_error is refuse
	Abandoned           // the context ended first
)

// A Decision judges one request against all the zones that it is in. The zero
// value is empty, and [Decision.Reset] makes it so again.
type Decision struct {
	zones []*Zone
	// claims has no Table for a zone that Redis decides.
	claims []ratelimit.Claim
	fleet  fleetClaims
}

// Add puts the request in a zone under a limit of that zone. At a cost of zero
// only a ban applies. quota asks for what remains even if it is admitted.
func (d *Decision) Add(z *Zone, key ratelimit.Key, limit *ratelimit.Limit, cost int64, quota bool) {
	d.zones, d.claims = append(d.zones, z), append(d.claims, ratelimit.Claim{})
	c := &d.claims[len(d.claims)-1]
	c.Key, c.Limit, c.Cost, c.Quota = key, limit, cost, quota
	c.MaxWait, c.MaxWaiting, c.Ban, c.Monitor = z.Wait, z.MaxWaiting, z.Ban, z.Monitor
	if z.shared == nil {
		c.Table = z.table
	} else {
		d.fleet.add(len(d.claims)-1, z, c.Demand)
	}
}

// Claim returns the demand and outcome of the i-th zone added.
func (d *Decision) Claim(i int) *ratelimit.Claim { return &d.claims[i] }

// Decide charges every zone or none. This node's zones go first, so that the
// requests they refuse cost Redis next to nothing.
func (d *Decision) Decide(ctx context.Context) Verdict {
	verdict := Admitted
	if !ratelimit.Decide(d.claims) {
		verdict = Refused
	}
	if len(d.fleet.claims) > 0 {
		verdict = d.decideInFleet(ctx, verdict)
	}
	if verdict == Admitted {
		for i := range d.claims {
			if d.claims[i].Queued {
				d.zones[i].held.Add(1)
				verdict = Held
			}
		}
	}
	if verdict != Held {
		d.conclude(verdict)
	}
	return verdict
}

// Wait blocks a held request until its turn has come in every zone.
func (d *Decision) Wait(ctx context.Context) Verdict {
	verdict := d.fleet.wait(ctx)
	for i := 0; i < len(d.claims) && verdict == Admitted; i++ {
		if c := &d.claims[i]; c.Await(ctx) != nil {
			verdict = Abandoned
		} else if !c.OK && !c.Monitor {
			verdict = Refused
		}
	}
	d.conclude(verdict)
	return verdict
}

// conclude counts a final verdict, and hands everything back unless it admits.
func (d *Decision) conclude(verdict Verdict) {
	for i, z := range d.zones {
		c := &d.claims[i]
		switch {
		case !c.OK && c.Monitor:
			z.monitored.Add(1)
		case !c.OK:
			z.refused.Add(1)
		case verdict == Admitted:
			z.allowed.Add(1)
		default:
			z.vetoed.Add(1)
		}
		if c.NewBan {
			z.bans.Add(1)
		}
		if verdict != Admitted {
			d.Return(i)
		}
	}
}

// Return hands back what the i-th zone charged, if anything.
func (d *Decision) Return(i int) {
	if c := &d.claims[i]; c.Table != nil {
		c.Return()
	} else if c.Charged {
		c.Charged = false
		d.fleet.handBack(i)
	}
}

// Label names the i-th zone's key for listings, if it is refused and has no
// name yet.
func (d *Decision) Label(ctx context.Context, i int, label string) {
	switch c, z := &d.claims[i], d.zones[i]; {
	case !c.Unlabeled || label == "":
	case c.Table != nil:
		c.Table.SetLabel(c.Key, label)
	case z.Keys.Public():
		z.shared.setLabel(ctx, c.Key, label)
	}
}

// Reset frees the request's places in flight, and empties d.
func (d *Decision) Reset() {
	for i := range d.claims {
		if c := &d.claims[i]; c.Limit.Kind() == ratelimit.KindInFlight {
			c.Return()
		}
	}
	d.zones, d.claims = d.zones[:0], d.claims[:0]
	d.fleet.reset()
}
