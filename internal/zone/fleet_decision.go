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

// decideInFleet completes a decision, given the verdict of this node's zones.
func (d *Decision) decideInFleet(ctx context.Context, local Verdict) Verdict {
	f := &d.fleet
	fleet := f.zones[0].shared.Fleet
	f.reservePlaces()

	pass, err := false, error(nil)
	if local == Refused {
		err = fleet.Store.Check(ctx, f.claims) // for the longest Retry-After
	} else {
		pass, err = fleet.Store.Decide(ctx, f.claims)
	}
	if !slices.ContainsFunc(f.claims, func(c redisstore.Claim) bool { return pass && c.Queued }) {
		f.stopHolding()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return Abandoned
	case err != nil:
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
		f.claims[i].Outcome = ratelimit.Outcome{}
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

// reservePlaces lets a claim wait only where this node has room to hold it.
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

// wait sleeps until the latest turn that Redis gave.
func (f *fleetClaims) wait(ctx context.Context) Verdict {
	defer f.stopHolding()
	var delay time.Duration
	for i := range f.claims {
		if f.claims[i].Queued {
			delay = max(delay, f.claims[i].Delay)
		}
	}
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

// handBack does not use the request's context, which may be why it is called.
func (f *fleetClaims) handBack(position int) {
	i := slices.Index(f.positions, position)
	if z := f.zones[i]; z.shared.Store.Return(context.Background(), &f.claims[i]) != nil {
		z.redisErrors.Add(1)
	}
}
