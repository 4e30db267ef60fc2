package store

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// OnError is what a [Fallback] does while its shared store fails.
type OnError string

// The choices of OnError.
const (
	CountLocally OnError = "local"
	AllowAll     OnError = "allow"
	RefuseAll    OnError = "refuse"
)

// A Fallback is a shared [Store] that goes on while that fails. Its decisions
// return an error only for a claim under [RefuseAll].
//
// Listings and an operator's bans need the shared store: a reset through another
// node could not lift a ban that only this node had.
type Fallback struct {
	Store   Shared
	OnError OnError         // for the claims that have none of their own
	Nodes   int64           // that share each limit under [CountLocally]
	Clock   ratelimit.Clock // nil for the system's

	carrying sync.Mutex // so that two requests do not both carry a key's use over

	floodsOnce sync.Once
	floods     *ratelimit.Table
	floodLimit *ratelimit.Limit
}

func (f *Fallback) wall() time.Time {
	if f.Clock == nil {
		return time.Now()
	}
	return f.Clock.Now()
}

func (f *Fallback) now() instant {
	if f.Clock == nil {
		return instant(time.Since(processStart)) // one clock read, where time.Now takes two
	}
	return instant(f.Clock.Now().Sub(processStart))
}

// Decide implements [Store].
func (f *Fallback) Decide(ctx context.Context, claims []*Claim) (bool, error) {
	asked := f.now()
	pass, err := f.Store.Decide(ctx, claims)
	if err == nil {
		f.note(claims, asked)
		for _, c := range claims {
			c.Counts.KeepTerms(&c.Demand)
		}
		return pass, nil
	}
	if pass, err = f.decideAlone(ctx, claims, err); !pass {
		f.returnSlots(ctx, claims)
	}
	return pass, err
}

// decideAlone follows a decision that has failed with an error.
func (f *Fallback) decideAlone(ctx context.Context, claims []*Claim, failure error) (bool, error) {
	local := f.takeOver(claims)
	switch f.takeSlots(ctx, claims); {
	case slices.ContainsFunc(claims, vetoes):
		return false, Memory{}.Judge(ctx, local)
	case slices.ContainsFunc(claims, func(c *Claim) bool { return c.FailedClosed }):
		return false, failure
	}
	pass, err := Memory{}.Decide(ctx, local)
	for _, c := range claims {
		if pass && c.owed != nil {
			f.owe(c)
		}
	}
	return pass, err
}

func vetoes(c *Claim) bool { return !c.OK && !c.Monitor }

// Judge implements [Store].
func (f *Fallback) Judge(ctx context.Context, claims []*Claim) error {
	if f.judgeFlood(claims) {
		return nil
	}
	asked := f.now()
	if err := f.Store.Judge(ctx, claims); err != nil {
		local := f.takeOver(claims)
		f.takeSlots(ctx, claims)
		f.returnSlots(ctx, claims)
		return Memory{}.Judge(ctx, local)
	}
	f.note(claims, asked)
	return nil
}

// note remembers the shared store's answers. Beside a refusal, a claim that
// passes may not have been judged at all.
func (f *Fallback) note(claims []*Claim, asked instant) {
	now, vetoed := f.now(), slices.ContainsFunc(claims, vetoes)
	for _, c := range claims {
		if c.asked, c.owed = asked, nil; !c.OK || !vetoed {
			c.Counts.LastSeen.note(c, now)
		}
	}
}

// takeOver follows a failed call. It returns the claims that this node is to count,
// each with this node's share of its limit, and sets the outcomes of the others.
func (f *Fallback) takeOver(claims []*Claim) (local []*Claim) {
	now := f.now()
	for _, c := range claims {
		c.Counts.Failures.Add(1)
		c.Outcome, c.FailedClosed = ratelimit.Outcome{Decision: ratelimit.Decision{OK: true}}, false
		if c.Table, c.owed = nil, nil; c.Limit.Kind() == ratelimit.KindQuota && c.Cost > 0 {
			c.owed = &owed{c.Demand, f.wall()}
		}
		if c.Ceiling() == 0 && c.Cost > 0 { // no count has a say in that
			c.Decision = ratelimit.Decision{RetryAfter: ratelimit.Never}
			continue
		}
		if onError := cmp.Or(c.OnError, f.OnError); onError != CountLocally {
			c.FailedClosed = onError == RefuseAll && !c.Monitor
			c.Quota = false // nobody knows what remains
			continue
		}
		seen := c.Counts.LastSeen.recall(c, now)
		if out, refuses := seen.refusal(c, now); refuses {
			c.Outcome = out
			continue
		}
		if c.isSlots() {
			c.Quota = false
			continue
		}
		whole := c.Ceiling()
		if c.Limit = f.share(c.Limit); c.Account != nil { // thresholds are left to the shared store
			c.Account = &ratelimit.Account{Terms: c.Account.Terms, Overage: c.Account.Overage / f.Nodes}
		}
		if c.Cost <= whole {
			c.Cost = min(c.Cost, c.Ceiling()) // what the fleet can admit, a node can
		}
		if c.Limit.Kind() == ratelimit.KindQuota && seen.used > 0 {
			f.carryOver(c, whole-seen.used)
		}
		local = append(local, c)
	}
	return local
}

// share returns one node's part of a limit.
func (f *Fallback) share(limit *ratelimit.Limit) *ratelimit.Limit {
	size, nodes := max(limit.Size()/f.Nodes, 1), time.Duration(f.Nodes)
	var part *ratelimit.Limit
	switch limit.Kind() {
	case ratelimit.KindTokenBucket:
		count, period := limit.Rate()
		part, _ = ratelimit.TokenBucket(count, min(period, ratelimit.Never/nodes)*nodes, size)
	case ratelimit.KindSlidingWindow:
		part, _ = ratelimit.SlidingWindow(size, limit.Window())
	case ratelimit.KindQuota:
		period, timeZone := limit.Calendar()
		part, _ = ratelimit.Quota(size, period, timeZone)
		part = part.Shifted(limit.Offset())
	case ratelimit.KindInFlight: // see mostSlots
	}
	return cmp.Or(part, limit)
}

// carryOver leaves a key no more than this node's share of what its quota had left.
// Otherwise each outage would hand out a new month.
func (f *Fallback) carryOver(c *Claim, left int64) {
	f.carrying.Lock()
	defer f.carrying.Unlock()
	status, _ := c.Counts.Table.Inspect(c.Key, func(*ratelimit.Limit) *ratelimit.Limit { return c.Limit })
	if excess := c.Ceiling() - status.Used - max(left/f.Nodes, min(c.Cost, left)); excess > 0 {
		ratelimit.Decide([]ratelimit.Claim{{Table: c.Counts.Table, Demand: ratelimit.Demand{Key: c.Key, Limit: c.Limit, Account: c.Account, Cost: excess}}})
	}
}

// decider returns the store that decided a claim.
func (f *Fallback) decider(c *Claim) Store {
	if c.Table != nil {
		return Memory{}
	}
	return f.Store
}

// Settle implements [Store].
func (f *Fallback) Settle(ctx context.Context, c *Claim, cost int64) error {
	if c.Charged && c.owed != nil {
		f.settleOwed(c, cost)
		return nil
	}
	if c.Charged && c.Table == nil && !c.isSlots() {
		c.Counts.LastSeen.settle(c, cost, f.now())
	}
	return c.Counts.noteFailure(f.decider(c).Settle(ctx, c, cost))
}

// SetLabel implements [Store].
func (f *Fallback) SetLabel(ctx context.Context, c *Claim, label string, secret bool) error {
	return c.Counts.noteFailure(f.decider(c).SetLabel(ctx, c, label, secret))
}

func (c *Counts) noteFailure(err error) error {
	if err != nil {
		c.Failures.Add(1)
	}
	return err
}

// Losses implements [Store].
func (f *Fallback) Losses(ctx context.Context) []Loss { return f.Store.Losses(ctx) }

// Inspect implements [Store].
func (f *Fallback) Inspect(ctx context.Context, counts *Counts, key ratelimit.Key) (ratelimit.Status, bool, error) {
	return f.Store.Inspect(ctx, counts, key)
}

// All implements [Store].
func (f *Fallback) All(ctx context.Context, counts *Counts) iter.Seq2[ratelimit.Status, error] {
	return f.Store.All(ctx, counts)
}

// Ban implements [Store].
func (f *Fallback) Ban(ctx context.Context, counts *Counts, key ratelimit.Key, d time.Duration) error {
	err := f.Store.Ban(ctx, counts, key, d)
	if err == nil {
		counts.LastSeen.ban(key, counts.Limit(nil), d, f.now())
	}
	return err
}

// Reset implements [Store]. It resets this node's counts too, even while the
// shared store is down.
func (f *Fallback) Reset(ctx context.Context, counts *Counts, key ratelimit.Key) error {
	counts.Table.ResetUnder(key, counts.Limit(nil))
	defer counts.LastSeen.forget(key)
	return f.Store.Reset(ctx, counts, key)
}

// ResetAll implements [Store], as [Fallback.Reset] does.
func (f *Fallback) ResetAll(ctx context.Context, counts *Counts) error {
	counts.Table.ResetAllUnder(counts.Limit(nil))
	defer counts.LastSeen.forgetAll()
	return f.Store.ResetAll(ctx, counts)
}

// Terms implements [Store]. If the shared store fails, they are those
// that this node last saw.
func (f *Fallback) Terms(ctx context.Context, counts *Counts, key ratelimit.Key) (string, error) {
	terms, err := f.Store.Terms(ctx, counts, key)
	if counts.noteFailure(err) != nil {
		return Memory{}.Terms(ctx, counts, key)
	}
	return terms, nil
}

// Adjust implements [Store].
func (f *Fallback) Adjust(ctx context.Context, counts *Counts, a ratelimit.Adjustment) (bool, error) {
	isNew, err := f.Store.Adjust(ctx, counts, a)
	if isNew && !a.Previous {
		counts.LastSeen.adjust(a.Key, a.By)
	}
	return isNew, err
}
