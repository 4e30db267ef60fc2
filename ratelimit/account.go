package ratelimit

import (
	"strings"
	"time"
)

// An Account is what a [Demand] brings besides its limit, for a key that is a customer's.
// It must not change once it is in use, and any number of demands can share one.
type Account struct {
	// Terms is text of up to 255 bytes that stays with the key, for [Status] to show. Even a
	// demand that is refused or costs nothing leaves it. A key that is as good as new is
	// kept for a day after that, while there is room.
	Terms string

	// Overage lets this many units pass beyond the size of a quota. [Outcome.Remaining]
	// includes them, and [Status] does not.
	Overage int64
	// Suspended refuses every demand that costs anything, with a wait of [Never].
	Suspended bool

	// OnThreshold is called when the settled use of a quota reaches one of Thresholds, which
	// must be in rising order. That happens once for each in a period, and under [Lifetime]
	// again after the limit has grown. It must not block, or use the table.
	Thresholds  []Share
	OnThreshold func(Threshold)
}

// A Share is a part of a limit, in hundredths of a percent.
type Share int32

// Whole is the share that is all of a limit.
const Whole Share = 10_000

// Of returns the share of n, rounded up.
func (s Share) Of(n int64) int64 { return min(product(n, int64(s)).divUp(int64(Whole)), MaxSize) }

// A Threshold is a share of a quota that a key has reached.
type Threshold struct {
	Key   Key
	Label string

	Share      Share
	Used, Size int64
	// PeriodStart is zero under [Lifetime].
	PeriodStart time.Time
}

// Ceiling returns the most that the demand lets its key use: the size of its limit, as
// its account changes that.
func (d *Demand) Ceiling() int64 {
	switch a := d.Account; {
	case a == nil:
		return d.Limit.size
	case a.Suspended:
		return 0
	case d.Limit.kind == KindQuota:
		return min(d.Limit.size+min(max(a.Overage, 0), MaxSize), MaxSize)
	}
	return d.Limit.size
}

// termsKept is how long [Account.Terms] keep a key.
const termsKept = day

// An account is what a table keeps of a key that has had an [Account] or an [Adjustment].
type account struct {
	terms   string
	termsAt int64 // when a demand last brought them, unless that was charged

	reached     reached
	moved       span            // see shard.counted
	adjustments map[int64]int64 // when each id is forgotten, by its digest
}

// reached is the highest threshold that was reported, when, and under which size.
type reached struct {
	share      Share
	at, ofSize int64
}

// noAccount stands in for the account of an entry that has none. It is never written.
var noAccount account

// accountOf returns e's account for reading.
func (s *shard) accountOf(e *entry) *account {
	if rare := s.peek(e).rare; rare != nil && rare.account != nil {
		return rare.account
	}
	return &noAccount
}

// openAccount returns e's account for writing. Call reweigh afterwards.
func (s *shard) openAccount(e *entry) *account {
	d := s.detailOf(e)
	rare := d.rarities()
	if rare.account == nil {
		rare.account = new(account)
		d.setRarities(rare)
	}
	return rare.account
}

// terms returns the Terms of the demand's account, if it has one.
func (d *Demand) terms() string {
	if d.Account == nil {
		return ""
	}
	return d.Account.Terms
}

// hasNoNews reports whether an account would change nothing about a charge to e.
func (s *shard) hasNoNews(e *entry, a *Account) bool {
	return e != nil && !a.Suspended && a.Terms == s.accountOf(e).terms
}

// keepTerms gives e the terms of a demand that has an account.
func (s *shard) keepTerms(e *entry, d *Demand) {
	if d.Account == nil || d.Account.Terms == "" && s.accountOf(e).terms == "" {
		return
	}
	a := s.openAccount(e)
	if a.termsAt = s.latest; a.terms != d.Account.Terms {
		a.terms = strings.Clone(d.Account.Terms) // it may be part of a request
	}
}

// canForget reports whether a key has nothing that is worth keeping while there is room.
func (s *shard) canForget(e *entry, current *Limit) bool {
	if s.rank(e, current).standing != asNew {
		return false
	}
	a := s.accountOf(e)
	if a == &noAccount {
		return true
	}
	if own := s.limitOf(e); own.kind == KindQuota && s.reachedNow(e).share > 0 {
		return false
	}
	return len(a.adjustments) == 0 && (a.terms == "" || s.latest-max(a.termsAt, e.stamp) >= int64(termsKept))
}

// reachedNow returns what was reported in the present period of e's quota.
func (s *shard) reachedNow(e *entry) reached {
	limit, last := s.limitOf(e), s.accountOf(e).reached
	_, period := s.balanceAt(s.wall(), e, limit)
	if last.at < s.counted(e, period).start || limit.isLifetime() && limit.size > last.ofSize {
		return reached{}
	}
	return last
}

// reportThresholds follows any change to what e has used, or to its limit.
func (s *shard) reportThresholds(e *entry, a *Account) {
	limit := s.limitOf(e)
	if a == nil || len(a.Thresholds) == 0 || a.Suspended || limit.kind != KindQuota {
		return
	}
	used := quota{}.settled(s, e, limit)
	for _, share := range a.Thresholds {
		if used < share.Of(limit.size) {
			return
		}
		if share <= s.reachedNow(e).share {
			continue
		}
		_, period := s.balanceAt(s.wall(), e, limit)
		s.openAccount(e).reached = reached{share, max(s.wall().Unix(), period.start), limit.size}
		threshold := Threshold{Key: e.key(), Label: s.peek(e).label, Share: share, Used: used, Size: limit.size}
		if !limit.isLifetime() {
			threshold.PeriodStart = time.Unix(period.start, 0).UTC()
		}
		if a.OnThreshold != nil {
			a.OnThreshold(threshold)
		}
	}
}
