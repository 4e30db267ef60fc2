package store

import (
	"cmp"
	"context"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// This file is what a [Fallback] does for slots. They stay with the shared store's client
// through an outage, since that must count the requests which are open when it ends.

// outagePoll is how often a request that waits for a slot in an outage asks again.
const outagePoll = time.Second

func (c *Claim) isSlots() bool { return c.Limit.Kind() == ratelimit.KindInFlight }

// mostSlots returns how many of a key's slots this node may hold in an outage.
func (f *Fallback) mostSlots(c *Claim) int64 {
	if cmp.Or(c.OnError, f.OnError) != CountLocally {
		return ratelimit.MaxSize
	}
	return max(c.Ceiling()/f.Nodes, min(c.Cost, c.Ceiling()))
}

// takeSlots decides the claims on slots that takeOver has let pass. This node's table holds
// none of the slots, but has its say on waits, and keeps the refusals and bans.
func (f *Fallback) takeSlots(ctx context.Context, claims []*Claim) {
	for _, c := range claims {
		if !c.isSlots() || !c.OK || c.FailedClosed || c.Cost <= 0 {
			continue
		}
		local := ratelimit.Claim{Table: c.Counts.Table, Demand: c.Demand}
		if local.Ahead = 0; !f.Store.Take(c, f.mostSlots(c)-c.Ahead) {
			local.Ahead = c.Ceiling()
		} else if cmp.Or(c.OnError, f.OnError) != CountLocally {
			continue
		}
		if (ratelimit.Claims{&local}).Judge(); local.OK {
			continue
		}
		f.returnSlots(ctx, []*Claim{c})
		if c.Table, c.Outcome = local.Table, local.Outcome; c.Deferred { // so that it asks again, in case the shared store is back
			c.RetryAfter, c.Pending = min(c.MaxWait, outagePoll), true
		}
	}
}

func (f *Fallback) returnSlots(ctx context.Context, claims []*Claim) {
	for _, c := range claims {
		if c.isSlots() && c.Charged {
			_ = f.Store.Settle(ctx, c, 0) // which never fails for slots
		}
	}
}

// A Pool is the slots of a capacity zone that all nodes share. It is the [Line] of the
// zone's queue on this node.
type Pool struct {
	*capacity.Queue
	Store   *Fallback
	Counts  *Counts
	Limit   *ratelimit.Limit // on slots in flight
	OnError OnError          // empty for that of the store
}

// Claim returns a claim on one slot, for a request that has not waited. If it is deferred,
// the request is to join the queue.
func (p *Pool) Claim(monitor bool) *Claim {
	c := &Claim{Counts: p.Counts, Line: p, OnError: p.OnError}
	c.Demand = ratelimit.Demand{Limit: p.Limit, Cost: 1, Monitor: monitor, Defer: true, MaxWait: ratelimit.Never}
	return c
}

// Offer follows a request's joining the queue.
func (p *Pool) Offer() { p.Store.Store.Offer(p.Claim(false)) }

// Join follows a reload. The pool counts the requests that are open, and serves those that wait.
func (p *Pool) Join() {
	p.Adopt(func() func() {
		c := p.Claim(false)
		p.Store.Store.Take(c, ratelimit.MaxSize)
		return p.Freer(c)
	})
	p.Offer()
}

// Grant implements [Line]. The slot of an address may go to another, which the store must learn.
func (p *Pool) Grant(flow capacity.Flow, free func()) bool {
	granted := p.Queue.Grant(flow, free)
	if _, isAddress := flow.Key.Network(); granted && isAddress && !flow.IsAll {
		p.Offer()
	}
	return granted
}

// Freer returns the function that frees the slot of a claim.
func (p *Pool) Freer(c *Claim) func() {
	return func() { _ = p.Store.Store.Settle(context.Background(), c, 0) } // which never fails for slots
}

// Stranded implements [Line]. The waiting requests follow on_error.
func (p *Pool) Stranded() {
	if cmp.Or(p.OnError, p.Store.OnError) == RefuseAll {
		p.RefuseAll()
		return
	}
	for p.Stats().Waiting > 0 {
		c := p.Claim(false)
		if !p.Store.Store.Take(c, p.Store.mostSlots(c)) {
			return
		}
		if free := p.Freer(c); !p.Grant(capacity.Flow{IsAll: true}, free) {
			free()
			return
		}
	}
}
