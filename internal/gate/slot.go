package gate

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/queue"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A slot is a reservation in a capacity zone. The zone's fair queue decides it, as a
// store does other reservations, and the answer goes in the same outcome.
type slot struct {
	*Reservation     // set for each decision, since reserving can move it
	index        int // in Decision.Reservations

	asks    capacity.Request // its Key and Weight are set anew for each ticket
	ticket  capacity.Ticket
	waiting bool             // the ticket had to wait, and the end of that has not been counted
	resumed bool             // the wait continues an earlier one, and ends at that one's deadline
	granted capacity.Status  // of the last ticket that had to wait
	outcome capacity.Outcome // so far
	// lease is the claim on a pool that a ticket which did not wait still needs, or nil.
	lease *store.Claim

	observation
}

// slotOf returns nil for a reservation in another kind of zone.
func (d *Decision) slotOf(r *Reservation) *slot {
	for i := range d.slots {
		if d.slots[i].Reservation == r {
			return &d.slots[i]
		}
	}
	return nil
}

// takeSlots returns the first reservation that gets no slot, or nil. That one is then
// refused or deferred.
func (d *Decision) takeSlots() (lacking *slot) {
	for i := range d.slots {
		d.slots[i].Outcome = ratelimit.Outcome{}
		d.slots[i].OK = true
	}
	for i := range d.slots {
		if s := &d.slots[i]; s.waiting && !s.endWait() {
			return s
		}
	}
	for i := range d.slots {
		if s := &d.slots[i]; !s.try() {
			return s
		}
	}
	return nil
}

// try reports whether the zone lets the request start now.
func (s *slot) try() bool {
	if s.Counts.KeepTerms(&s.Demand); s.Suspended() {
		s.OK, s.RetryAfter = false, ratelimit.Never
		return s.Monitor
	}
	// A paused auto zone takes no ticket. It cannot enforce a limit, and would draw
	// wrong conclusions from the one that it tries.
	if s.ticket != (capacity.Ticket{}) || s.unlimited || s.Monitor && s.counted.Capacity.Auto() {
		return true
	}
	s.asks.Key, s.asks.Weight = s.Key, int(s.Limit.Size())
	if s.ticket, s.OK = s.Zone.Slots.Try(s.asks); !s.OK {
		s.Deferred = !s.Monitor
	} else if pool := s.Zone.Latest().Pool; pool != nil {
		s.lease = pool.Claim(s.Monitor)
		s.lease.OnError = s.Zone.OnError
	}
	return !s.Deferred
}

// askWithLeases is askStores for a request that has its slots on this node. Those of pools
// are asked for in the same call to Redis. It also returns the first slot that is lacking there.
func (d *Decision) askWithLeases(ctx context.Context) (verdict Verdict, lacking *slot) {
	own := len(d.remote)
	for i := range d.slots {
		if s := &d.slots[i]; s.lease != nil {
			d.remote, d.shared = append(d.remote, s.lease), s.leasePool().Store
		}
	}
	verdict, d.remote = d.askStores(ctx, true), d.remote[:own]
	for i := range d.slots {
		s := &d.slots[i]
		if s.lease == nil {
			continue
		}
		if s.OK, s.FailedClosed = s.lease.OK, s.lease.FailedClosed; s.lease.Charged {
			s.ticket.OnFree(s.leasePool().Freer(s.lease))
		} else if !s.OK && !s.Monitor && lacking == nil {
			lacking = s
		}
		s.Deferred, s.lease = !s.OK && !s.Monitor, nil
	}
	return verdict, lacking
}

func (s *slot) leasePool() *store.Pool {
	pool, _ := s.lease.Line.(*store.Pool)
	return pool
}

// join puts the request in the fair queue, and reports whether that has its answer
// at once. A request whose time an earlier wait has used up is refused instead, but
// under auto only in an overload.
func (s *slot) join() (answered bool) {
	auto := s.Zone.Capacity.Auto()
	if s.outOfTime() && (!auto || s.Zone.Slots.Overloaded()) {
		s.refuse(capacity.Status{Class: s.asks.Class})
		return true
	}
	s.ticket, _ = s.Zone.Slots.Ask(s.asks)
	if pool := s.Zone.Latest().Pool; pool != nil {
		pool.Offer()
	}
	s.waiting, s.resumed = true, s.WasHeld() && !auto
	return s.ticket.Status().State != capacity.Waiting
}

func (s *slot) outOfTime() bool { return s.WasHeld() && !s.Zone.Queue.Now().Before(s.deadline) }

// endWait reports whether the request may go on. If not, it is refused or waits on.
func (s *slot) endWait() bool {
	switch status := s.ticket.Status(); {
	case status.State == capacity.Granted:
		s.waiting, s.granted = false, status
		s.Zone.Slots.Count(status)
	case s.Monitor: // the zone has become one during the wait
		s.release(capacity.Unused)
	case status.State != capacity.Waiting || s.resumed && s.outOfTime():
		s.refuse(status)
	default:
		s.OK, s.Deferred = false, true
	}
	return s.OK
}

// refuse names a time to come back, which jitter doubles at most.
func (s *slot) refuse(status capacity.Status) {
	s.release(capacity.Unused)
	s.Zone.Slots.Count(status)
	s.recordRefusal(status.Class)
	seconds := ratelimit.RetryAfterSeconds(s.Zone.Slots.RetryAfter())
	s.OK, s.Deferred, s.RetryAfter = false, false, time.Duration(seconds+rand.Int64N(seconds+1))*time.Second
}

// hold has the fair queue wake the request. That queue also ends a first wait, which
// it takes as a sign of overload.
func (s *slot) hold(w *queue.Waiter, wake func()) {
	var deadline time.Time
	if s.resumed {
		deadline = s.deadline
	}
	s.Zone.Queue.List(w, s.Key, deadline)
	s.ticket.Notify(wake)
}

// releaseSlots hands back every slot and place in a fair queue, but for that of kept.
func (d *Decision) releaseSlots(kept *slot) {
	for i := range d.slots {
		if s := &d.slots[i]; s != kept {
			s.release(capacity.Unused)
		}
	}
}

func (s *slot) release(outcome capacity.Outcome) {
	if s.sampleWeight != 0 && outcome != capacity.Unused {
		s.recordServed()
	}
	s.ticket.Release(outcome)
	s.ticket, s.waiting, s.sampleWeight, s.lease = capacity.Ticket{}, false, 0, nil
}
