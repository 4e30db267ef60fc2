package ratelimit

import (
	"context"
	"time"
)

// A Demand asks for units of a limit on behalf of a key.
type Demand struct {
	Key   Key
	Limit *Limit

	// Cost is the units to take. At zero or less, only a ban refuses.
	Cost int64

	// MaxWait queues a demand for up to this long instead of refusing it. A
	// key's demands leave the queue in order. Sliding windows do not queue.
	MaxWait time.Duration
	// MaxWaiting, if positive, bounds the demands queued in the whole table.
	MaxWaiting int

	// Ban shuts the key out for this long once the demand is refused.
	Ban time.Duration

	// Monitor judges and charges as usual, but never vetoes, queues or bans.
	Monitor bool

	// Quota asks for Remaining and Reset in the outcome of an admitted demand.
	// A refusal always has them.
	Quota bool
}

// A Decision says whether a request may pass.
type Decision struct {
	OK bool

	// RetryAfter is how long until a refused request would pass, or [Never]. It
	// is zero when that depends on work in flight.
	RetryAfter time.Duration
}

// An Outcome is the answer to one [Demand]. OK speaks for that demand alone: it
// is charged only if those decided with it pass too.
type Outcome struct {
	Decision

	// Remaining is the units left, and Reset how long until there are more.
	Remaining int64
	Reset     time.Duration

	Charged bool // the cost was taken, and has not been returned
	Queued  bool // the demand passes only after a wait
	Banned  bool // the key is banned
	NewBan  bool // this refusal began the ban

	// Unlabeled is set on the refusal of a key that has no label yet.
	Unlabeled bool
}

// A Claim is a demand on a table, and after [Decide] its outcome. It belongs to
// one goroutine at a time.
type Claim struct {
	Table *Table
	Demand
	Outcome

	spot
	receipt receipt
	waiter  *waiter
}

// A spot is where a claim's key is, for as long as its shard is locked.
type spot struct {
	shard *shard
	hash  uint64
	entry *entry // nil for a new key
}

// A receipt is what it takes to undo a charge.
type receipt struct {
	at   int64
	debt uint128 // a bucket's, before the charge
}

// Await blocks until a queued claim has had its turn, and returns at once for
// any other. Check OK afterwards: a claim on an in-flight limit is refused once
// MaxWait has passed, and those decided with it stay charged until returned. If
// ctx ends first, Await returns its error, and the caller must call
// [Claim.Return].
func (c *Claim) Await(ctx context.Context) error {
	w := c.waiter
	if w == nil {
		return nil
	}
	select {
	case <-w.done:
		c.waiter = nil
		if w.expired {
			c.Outcome = w.outcome
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Return hands back what the claim took, and leaves the queue. It is how work
// under an in-flight limit ends. On a claim that holds nothing it does nothing.
//
// A token bucket gets back only what refill has not replaced since, as judged
// by what the key owed when the claim was charged.
func (c *Claim) Return() {
	if !c.Charged {
		return
	}
	w := c.waiter
	c.Charged, c.waiter = false, nil
	s, hash := c.Table.lock(c.Key)
	defer s.mu.Unlock()
	e := s.find(c.Key, hash)
	if e == nil {
		return
	}
	if w == nil || s.leave(e, w) {
		s.refund(e, c.Limit, c.Cost, c.receipt)
	}
	s.tidy(e)
}

// tidy follows a refund: others move up, and a key with nothing left goes.
func (s *shard) tidy(e *entry) {
	s.dispatch(e)
	if e.detail == 0 && e.amount.isZero() {
		s.remove(e)
	}
}
