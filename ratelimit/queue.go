package ratelimit

import (
	"slices"
	"time"
)

// A queue holds the claims that wait for one key, oldest first. One timer
// serves them all, so they leave in order and move up when one gives up.
type queue struct {
	waiters []*waiter
	cost    int64 // of all waiters
	mixed   bool  // some waiter's deadline is before that of one ahead of it

	stopTimer func() bool
	timerAt   int64
}

type waiter struct {
	limit    *Limit
	receipt  receipt
	deadline int64
	done     chan struct{}

	// Set before done is closed.
	refused bool
	outcome Outcome
}

func (q *queue) push(w *waiter) {
	if n := len(q.waiters); n > 0 && w.deadline < q.waiters[n-1].deadline {
		q.mixed = true
	}
	q.waiters = append(q.waiters, w)
	q.cost += w.receipt.units
}

// mostUrgent returns the place of the waiter whose deadline comes first.
func (q *queue) mostUrgent() (place int) {
	if q.mixed {
		for i, w := range q.waiters {
			if w.deadline < q.waiters[place].deadline {
				place = i
			}
		}
	}
	return place
}

func (s *shard) enqueue(e *entry, limit *Limit, r receipt, maxWait time.Duration) *waiter {
	d := s.detailOf(e)
	if d.rarities().queue == nil {
		d.setQueue(new(queue))
	}
	w := &waiter{limit: limit, receipt: r, deadline: later(s.latest, maxWait), done: make(chan struct{})}
	d.rarities().queue.push(w)
	s.dispatch(e)
	return w
}

// leave takes w out of e's queue, and reports whether w had its turn before.
func (s *shard) leave(e *entry, w *waiter) (served bool) {
	if q := s.peek(e).rarities().queue; q != nil {
		if i := slices.Index(q.waiters, w); i >= 0 {
			s.dequeue(q, i)
			s.refundWaiter(e, w)
			return false
		}
	}
	return !w.refused
}

// refundWaiter hands back the tokens of a waiter that will not have its turn.
// The key has been in debt since it took them, so refill has replaced none.
func (s *shard) refundWaiter(e *entry, w *waiter) {
	if r := w.receipt; !w.limit.countsSlots() {
		r.at = e.stamp
		s.settle(e, w.limit, r, r.units)
	}
}

func (s *shard) dequeue(q *queue, place int) {
	w := q.waiters[place]
	if place == 0 {
		q.waiters[0], q.waiters = nil, q.waiters[1:] // without moving the rest
	} else {
		q.waiters = slices.Delete(q.waiters, place, place+1)
	}
	q.cost -= w.receipt.units
	s.table.waiting.Add(-1)
	close(w.done)
}

// dispatch releases the waiters whose turn or deadline has come, or all if the
// key is banned, and sets the timer for the next.
func (s *shard) dispatch(e *entry) {
	q := s.peek(e).rarities().queue
	if q == nil {
		return
	}
	for len(q.waiters) > 0 {
		place := 0
		if s.banLeft(e) > 0 {
			s.refuseWaiter(e, q.waiters[place])
		} else if wait := s.serveFirst(e, q); wait > 0 {
			place = q.mostUrgent()
			if left := time.Duration(q.waiters[place].deadline - s.latest); left > 0 {
				s.wakeAfter(e.key(), q, min(wait, left))
				return
			}
			// A waiter for tokens is only ever late because the limit was lowered,
			// and passes as promised.
			if w := q.waiters[place]; w.limit.countsSlots() {
				s.refuseWaiter(e, w)
			}
		}
		s.dequeue(q, place)
	}
	if q.stopTimer != nil {
		q.stopTimer()
	}
	s.detailOf(e).setQueue(nil)
}

// serveFirst gives the first waiter its turn, or says how far off that is.
func (s *shard) serveFirst(e *entry, q *queue) time.Duration {
	first, limit := q.waiters[0], s.limitOf(e)
	switch cost := first.receipt.units; {
	case first.limit.kind != limit.kind:
		return 0
	case !limit.countsSlots():
		// The debt includes every waiter, but the first need not wait for the rest.
		return s.until(e, limit, limit.size+q.cost-cost)
	case s.used(e, limit)+cost > limit.size:
		return Never
	default:
		s.charge(e, limit, charge{units: cost})
		return 0
	}
}

func (s *shard) refuseWaiter(e *entry, w *waiter) {
	s.refundWaiter(e, w)
	w.refused = true
	s.refuse(e, s.limitOf(e), s.limitOf(e).size, &w.outcome)
}

func (s *shard) wakeAfter(key Key, q *queue, wait time.Duration) {
	at := later(s.latest, wait)
	if q.stopTimer != nil {
		if q.timerAt == at {
			return
		}
		q.stopTimer()
	}
	q.timerAt = at
	q.stopTimer = s.table.afterFunc(wait, func() {
		_, hash := s.table.lock(key)
		defer s.mu.Unlock()
		q.timerAt = 0 // spent, even if the clock says it is early
		if e := s.find(key, hash); e != nil {
			s.dispatch(e)
		}
	})
}
