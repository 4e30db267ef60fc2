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

func (s *shard) enqueue(e *entry, demand Demand) *waiter {
	d := s.detailOf(e)
	if d.queue == nil {
		d.queue = new(queue)
	}
	w := &waiter{demand: demand, deadline: later(s.latest, demand.MaxWait), done: make(chan struct{})}
	d.queue.waiters = append(d.queue.waiters, w)
	d.queue.cost += demand.Cost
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

func (s *shard) dequeue(q *queue, i int) {
	q.cost -= q.waiters[i].demand.Cost
	q.waiters = slices.Delete(q.waiters, i, i+1)
	s.table.waiting.Add(-1)
}

// dispatch releases the waiters whose turn has come, and sets the timer for the
// next.
func (s *shard) dispatch(e *entry) {
	q := s.peek(e).queue
	if q == nil {
		return
	}
	for len(q.waiters) > 0 {
		w := q.waiters[0]
		if wait := s.serve(e, q, w); wait > 0 {
			s.wakeAfter(e.key(), q, wait)
			return
		}
		s.dequeue(q, 0)
		close(w.done)
	}
	if q.stopTimer != nil {
		q.stopTimer()
	}
	s.detailOf(e).queue = nil
}

// serve ends the wait of the first waiter, or says when to look again.
func (s *shard) serve(e *entry, q *queue, w *waiter) time.Duration {
	limit := s.limitOf(e)
	if w.demand.Limit.kind != limit.kind {
		return 0
	}
	if limit.kind == KindTokenBucket {
		// The debt includes every waiter. Those behind w are not its to wait for.
		return s.until(e, limit, limit.size+q.cost-w.demand.Cost)
	}
	switch {
	case s.used(e, limit)+w.demand.Cost <= limit.size:
		s.charge(e, limit, w.demand.Cost)
	case w.deadline > s.latest:
		return time.Duration(w.deadline - s.latest)
	default:
		ban := s.banLeft(e)
		w.expired, w.outcome = true, Outcome{Decision: Decision{RetryAfter: ban}, Banned: ban > 0}
		s.refuse(e, &w.demand, &w.outcome)
	}
	return 0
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
