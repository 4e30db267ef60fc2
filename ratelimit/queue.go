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
	demand   Demand
	deadline int64
	done     chan struct{}

	// Set before done is closed.
	expired bool
	outcome Outcome
}

func (q *queue) push(w *waiter) {
	if n := len(q.waiters); n > 0 && w.deadline < q.waiters[n-1].deadline {
		q.mixed = true
	}
	q.waiters = append(q.waiters, w)
	q.cost += w.demand.Cost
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

func (s *shard) enqueue(e *entry, demand Demand) *waiter {
	d := s.detailOf(e)
	if d.queue == nil {
		d.queue = new(queue)
	}
	w := &waiter{demand: demand, deadline: later(s.latest, demand.MaxWait), done: make(chan struct{})}
	d.queue.push(w)
	s.dispatch(e)
	return w
}

// leave takes w out of e's queue, if it is still there, and reports whether it
// has a charge to refund.
func (s *shard) leave(e *entry, w *waiter) (charged bool) {
	if q := s.peek(e).queue; q != nil {
		if i := slices.Index(q.waiters, w); i >= 0 {
			s.dequeue(q, i)
			return w.demand.Limit.kind == KindTokenBucket
		}
	}
	return !w.expired
}

func (s *shard) dequeue(q *queue, place int) {
	w := q.waiters[place]
	if place == 0 {
		q.waiters[0], q.waiters = nil, q.waiters[1:] // without moving the rest
	} else {
		q.waiters = slices.Delete(q.waiters, place, place+1)
	}
	q.cost -= w.demand.Cost
	s.table.waiting.Add(-1)
	close(w.done)
}

// dispatch releases the waiters whose turn or deadline has come, and sets the
// timer for the next.
func (s *shard) dispatch(e *entry) {
	q := s.peek(e).queue
	if q == nil {
		return
	}
	for len(q.waiters) > 0 {
		place := 0
		if wait := s.serveFirst(e, q); wait > 0 {
			place = q.mostUrgent()
			if left := time.Duration(q.waiters[place].deadline - s.latest); left > 0 {
				s.wakeAfter(e.key(), q, min(wait, left))
				return
			}
			s.expire(e, q.waiters[place])
		}
		s.dequeue(q, place)
	}
	if q.stopTimer != nil {
		q.stopTimer()
	}
	s.detailOf(e).queue = nil
}

// serveFirst gives the first waiter its turn, or says how far off that is.
func (s *shard) serveFirst(e *entry, q *queue) time.Duration {
	demand, limit := &q.waiters[0].demand, s.limitOf(e)
	switch {
	case demand.Limit.kind != limit.kind:
		return 0
	case limit.kind == KindTokenBucket:
		// The debt includes every waiter. Those behind are not the first's to wait for.
		return s.until(e, limit, limit.size+q.cost-demand.Cost)
	case s.used(e, limit)+demand.Cost > limit.size:
		return Never
	}
	s.charge(e, limit, demand.Cost)
	return 0
}

// expire refuses a waiter that found no place in flight. One that waits for a
// bucket is only ever late because the limit was lowered, and passes as promised.
func (s *shard) expire(e *entry, w *waiter) {
	if w.demand.Limit.kind == KindInFlight {
		ban := s.banLeft(e)
		w.expired, w.outcome = true, Outcome{Decision: Decision{RetryAfter: ban}, Banned: ban > 0}
		s.refuse(e, &w.demand, &w.outcome)
	}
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
