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

	// Ban shuts the key out for this long once it exceeds the limit. A full
	// queue, a wait that runs out and open reservations start no ban.
	Ban time.Duration
	// Escalation gives the lengths of the key's later bans.
	Escalation *Escalation

	// Monitor judges and charges as usual, but never vetoes, queues or bans. A
	// quota also charges a monitor that it would refuse, since the work is done.
	Monitor bool

	// Quota asks for Remaining and Reset in the outcome of an admitted demand.
	// A refusal always has them.
	Quota bool

	// Label is text that is no secret, such as the name of an account. It stays
	// with the key for [Status] to show, in snapshots too.
	Label string
	// Plan names the terms of a quota, for [Status] to show with each period.
	Plan string
	// Account is nil for a key that needs nothing but its limit.
	Account *Account

	// Open makes the charge an open reservation: its real cost is not yet known.
	// The claim must then be settled or returned. Until it is, it counts against
	// the limit but can start no ban, and its key is never evicted.
	Open bool
	// Estimate says that the Cost of an open demand is a guess. A key that lacks
	// room for it may still be within its limit, so it is banned only once its
	// settled use leaves no room at all. A quota needs only one unit of room, and
	// lowers Cost to what it has taken.
	Estimate bool

	// Defer is for a caller that keeps the queue itself. A demand that would be
	// queued, or that is [Outcome.Pending], is then deferred: nothing is charged
	// or counted against the key, and the caller asks again later.
	Defer bool
	// Ahead is the units of the key's demands that are before this one in the
	// caller's queue. The demand passes only if it leaves room for them.
	Ahead int64
	// Overdue is how long ago the turn of a deferred demand came. A token bucket
	// dates the charge back by up to this, so late timers do not lower its rate.
	Overdue time.Duration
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

	// BanLength is how long the ban lasts that this refusal began, or zero.
	BanLength time.Duration

	Charged bool // the cost was taken, and has not been settled or returned
	Queued  bool // the demand passes only after a wait
	Banned  bool // the key is banned
	NewBan  bool // this refusal began the ban

	// Unlabeled is set on the refusal of a key that has no label yet.
	Unlabeled bool

	// Pending is set if only open reservations keep the demand from passing.
	Pending bool
	// Deferred is set if a demand with Defer does not pass yet, but is not refused.
	Deferred bool
}

// A Claim is a demand on a table, and after a decision its outcome. It belongs
// to one goroutine at a time.
//
// The decision is recorded in the claim that was decided, and in no copy of it.
// So await, settle and return that very claim, and do not copy it while it is
// charged. [Claims] takes pointers for that reason, and a [Reservation] is safe
// in any use.
type Claim struct {
	Table *Table
	Demand
	Outcome

	location
	receipt receipt
	waiter  *waiter
}

// A location is where a claim's key is, for as long as its shard is locked.
type location struct {
	shard *shard
	hash  uint64
	entry *entry // nil for a new key
	units int64  // to take: the Cost, or less of an estimate

	// queueFull is set if the claim would have waited, but found no room to.
	queueFull bool
}

// Await blocks until a queued claim has had its turn, and returns at once for
// any other. Check OK afterwards: a claim is refused if its key is banned, or on
// an in-flight limit once MaxWait has passed. Those decided with it stay charged
// until returned. If ctx ends first, Await returns its error, and the caller
// must call [Claim.Return].
func (c *Claim) Await(ctx context.Context) error {
	w := c.waiter
	if w == nil {
		return nil
	}
	select {
	case <-w.done:
		c.waiter = nil
		if w.refused {
			c.Outcome = w.outcome
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Return hands back what the claim took, and leaves the queue. It is how work
// under an in-flight limit ends. It is the same as Settle(0).
func (c *Claim) Return() { c.Settle(0) }

// Settle ends the claim at its real cost. What it took beyond that is handed
// back. What it lacks is charged now, even if that puts the key in debt. Units
// in flight are handed back whatever the cost. On a claim that holds nothing,
// Settle does nothing.
//
// A refund never erases another claim's charge. To be sure of that, a token
// bucket withholds what it refilled between this charge and the key's latest,
// unless the claim is [Demand.Open].
func (c *Claim) Settle(cost int64) {
	if !c.Charged {
		return
	}
	w := c.waiter
	c.Charged, c.waiter = false, nil
	cost = min(max(cost, 0), MaxSize)
	s, hash := c.Table.lock(c.Key)
	defer s.mu.Unlock()
	if e := s.find(c.Key, hash); e != nil {
		if w == nil || s.leave(e, w) {
			s.settle(e, c.Limit, c.receipt, max(c.receipt.units-cost, 0))
		}
		s.tidy(e)
	}
	s.chargeLate(&c.Demand, hash, cost-c.receipt.units)
	if c.Label != "" || c.Account != nil {
		if e := s.find(c.Key, hash); e != nil {
			s.keepLabel(e, c.Label) // the key may have been reset meanwhile
			s.reportThresholds(e, c.Account)
			s.account(e, c.Limit)
		}
	}
}

// chargeLate adds units for work that is already done. The key keeps the limit
// that it has, which may be newer than the one that the work started under.
func (s *shard) chargeLate(d *Demand, hash uint64, units int64) {
	if units <= 0 || d.Limit.countsSlots() {
		return
	}
	e := s.findOrInsert(d.Key, hash, d.Limit)
	own, plan := s.limitOf(e), s.termsOf(e).plan
	if own.kind == KindQuota && d.Limit.kind == KindQuota && e.amount.isZero() { // it was reset, and has no terms worth keeping
		own, plan = d.Limit, d.Plan
	}
	if !own.countsSlots() {
		s.charge(e, own, charge{units: units, plan: plan})
		s.account(e, own)
	}
}

// tidy follows a settlement: others move up, and what holds nothing is dropped.
func (s *shard) tidy(e *entry) {
	s.dispatch(e)
	if s.peek(e).isEmpty() {
		s.dropDetail(e)
		if e.amount.isZero() {
			s.remove(e)
		}
	}
}
