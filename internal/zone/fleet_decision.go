package zone

import (
	"context"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// fleetClaims are the part of a decision that Redis makes.
type fleetClaims struct {
	claims    []redisstore.Claim
	zones     []*Zone
	positions []int   // of the claims in the whole decision
	holding   []*Zone // where the request counts against max_waiting
}

func (f *fleetClaims) add(position int, z *Zone, demand ratelimit.Demand) {
	f.claims = append(f.claims, redisstore.Claim{Zone: z.shared.name, Demand: demand})
	f.zones, f.positions = append(f.zones, z), append(f.positions, position)
}

func (f *fleetClaims) reset() {
	if len(f.claims) > 0 {
		f.stopHolding()
		f.claims, f.zones, f.positions = f.claims[:0], f.zones[:0], f.positions[:0]
	}
}

// decideInFleet completes a decision, given the verdict of this node's zones. It
// awaits Redis even if the client has left, or a charge could not be handed back.
func (d *Decision) decideInFleet(ctx context.Context, local Verdict) Verdict {
	f := &d.fleet
	fleet := f.zones[0].shared.Fleet
	ctx = context.WithoutCancel(ctx)

	pass, err := false, error(nil)
	if local == Refused {
		err = fleet.Store.Check(ctx, f.claims) // for the longest Retry-After
	} else {
		f.reservePlaces()
		pass, err = fleet.Store.Decide(ctx, f.claims)
		if f.delay() == 0 {
			f.stopHolding()
		}
	}
	if err != nil {
		return d.decideWithoutRedis(fleet, local)
	}
	for i, position := range f.positions {
		d.claims[position].Outcome = f.claims[i].Outcome
	}
	if !pass {
		return Refused
	}
	return Admitted
}

func (d *Decision) decideWithoutRedis(fleet *Fleet, local Verdict) Verdict {
	f := &d.fleet
	enforced := false
	for i, z := range f.zones {
		z.redisErrors.Add(1)
		enforced = enforced || !z.Monitor
		d.claims[f.positions[i]].Quota = false // nobody knows what remains
	}
	switch {
	case local == Refused:
		return Refused
	case fleet.OnError == RefuseAll && enforced:
		return Unavailable
	case fleet.OnError != CountLocally:
		return Admitted
	}
	claims := make([]ratelimit.Claim, len(f.claims))
	for i, z := range f.zones {
		claims[i] = ratelimit.Claim{Table: z.table, Demand: f.claims[i].Demand}
		c := &claims[i]
		c.MaxWait, c.Limit = z.Wait, fleet.share(c.Limit)
		if c.Cost <= f.claims[i].Limit.Size() {
			c.Cost = min(c.Cost, c.Limit.Size()) // what the fleet can admit, a node can
		}
	}
	pass := ratelimit.Decide(claims)
	for i, position := range f.positions {
		d.claims[position] = claims[i]
	}
	if !pass {
		return Refused
	}
	return Admitted
}

// reservePlaces lets a claim wait only where this node has room to hold it. The
// place is taken before Redis answers, since a turn cannot always be given back.
func (f *fleetClaims) reservePlaces() {
	for i, z := range f.zones {
		if z.Wait == 0 || z.Monitor {
			continue
		}
		if z.heldForRedis.Add(1) > int64(z.MaxWaiting) {
			z.heldForRedis.Add(-1)
			f.claims[i].MaxWait = 0
		} else {
			f.holding = append(f.holding, z)
		}
	}
}

func (f *fleetClaims) stopHolding() {
	for _, z := range f.holding {
		z.heldForRedis.Add(-1)
	}
	f.holding = f.holding[:0]
}

// delay returns the time until the latest turn that Redis gave.
func (f *fleetClaims) delay() (longest time.Duration) {
	for i := range f.claims {
		longest = max(longest, f.claims[i].Delay)
	}
	return longest
}

func (f *fleetClaims) wait(ctx context.Context) Verdict {
	defer f.stopHolding()
	delay := f.delay()
	if delay == 0 {
		return Admitted
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
		return Admitted
	case <-ctx.Done():
		return Abandoned
	}
}

func (f *fleetClaims) handBack(position int) {
	i := slices.Index(f.positions, position)
	if z := f.zones[i]; z.shared.Store.Return(context.Background(), &f.claims[i]) != nil {
		z.redisErrors.Add(1)
	}
}
