package ratelimit

import (
	"fmt"
	"time"
)

// TokenBucket returns a limit whose bucket starts full, holds burst tokens and
// refills count of them per period. A count of zero never refills.
func TokenBucket(count int64, period time.Duration, burst int64) (*Limit, error) {
	if count < 0 || count > MaxSize {
		return nil, fmt.Errorf("ratelimit: count must be from 0 to %d, not %d", int64(MaxSize), count)
	}
	if period <= 0 {
		return nil, fmt.Errorf("ratelimit: period must be positive, not %v", period)
	}
	if err := checkSize("burst", burst); err != nil {
		return nil, err
	}
	common := gcd(count, int64(period))
	return &Limit{kind: KindTokenBucket, size: burst, count: count / common, period: int64(period) / common}, nil
}

func gcd(a, b int64) int64 {
	for a != 0 {
		a, b = b%a, a
	}
	return b
}

// Rate returns a token bucket's refill rate in lowest terms, and zeros for the
// other kinds.
func (l *Limit) Rate() (count int64, period time.Duration) {
	if l.kind != KindTokenBucket {
		return 0, 0
	}
	return l.count, time.Duration(l.period)
}

// tokenBucket stores a bucket as its debt: the tokens taken and not yet refilled.
// Debt counts in 1/period of a token, so each nanosecond repays exactly count
// of it and no division is needed to admit. Unlike tokens left, debt keeps its
// meaning when the burst changes.
//
// Refill repays the settled part of the debt first, and the open part last.
type tokenBucket struct{}

func init() { kinds[KindTokenBucket] = tokenBucket{} }

func (tokenBucket) traits() traits { return traits{queues: true} }

func (tokenBucket) used(s *shard, e *entry, limit *Limit) int64 {
	b := s.bucketAt(s.latest, e, limit)
	return b.debt.divUp(b.payer.period)
}

func (tokenBucket) settled(s *shard, e *entry, limit *Limit) int64 {
	b := s.bucketAt(s.latest, e, limit)
	if open := s.peek(e).open; open != nil {
		b.debt = b.debt.minus(b.payer.convert(open.debt, s.limitOf(e)))
	}
	return b.debt.divUp(b.payer.period)
}

func (tokenBucket) until(s *shard, e *entry, limit *Limit, n int64) time.Duration {
	return s.bucketAt(s.latest, e, limit).until(n)
}

func (tokenBucket) refill(limit *Limit, n int64) time.Duration {
	return bucket{limit.units(n), limit}.until(0)
}

func (tokenBucket) charge(s *shard, e *entry, limit *Limit, c charge) int64 {
	at := s.latest
	if c.overdue > 0 { // it counts from when the bucket first had the tokens
		at -= min(int64(c.overdue), at-e.stamp)
		at += min(int64(s.bucketAt(at, e, limit).until(max(limit.size-c.units, 0))), s.latest-at)
	}
	b := s.bucketAt(at, e, limit)
	debt := limit.convert(b.debt, b.payer)
	if open := s.peek(e).open; open != nil {
		open.debt = limit.convert(open.debt, s.limitOf(e)).atMost(debt)
	}
	if c.open != nil {
		c.open.debt = c.open.debt.plus(limit.units(c.units))
	}
	e.amount = debt.plus(limit.units(c.units))
	return at
}

// settle changes the debt as of the last charge. It takes back no more than is
// sure to be this charge's, so a refund never erases the charge of another.
func (tokenBucket) settle(s *shard, e *entry, _ *Limit, r receipt, refund int64) {
	limit := s.limitOf(e)
	// Refill before a later charge may have repaid this one already.
	back := limit.repay(limit.units(refund), max(e.stamp-r.at, 0))
	if open := r.open; open != nil {
		// The kept units become settled debt. Open debt beyond what the other
		// reservations took can only be this one's.
		open.debt = open.debt.minus(limit.units(r.units - refund))
		if surplus := open.debt.minus(limit.units(open.units)); back.less(surplus) {
			back = surplus.atMost(limit.units(refund))
		}
		open.debt = open.debt.minus(back)
	}
	e.amount = e.amount.minus(back)
}

func (tokenBucket) adjust(s *shard, e *entry, _ *Limit, by int64) {
	own := s.limitOf(e)
	s.charge(e, own, charge{units: max(by, 0)})
	e.amount = e.amount.minus(own.units(max(-by, 0)))
}

func (tokenBucket) restore(size, count, period int64) (*Limit, error) {
	return TokenBucket(count, time.Duration(period), size)
}

func (tokenBucket) holds(rec record) bool { return len(rec.marks) == 0 }

// plainDebt returns what e would owe after a charge, if it is a token bucket that
// has the tokens and nothing else to consider. That is the common case, so it is
// kept small for speed.
func (s *shard) plainDebt(e *entry, limit *Limit, cost int64) (debt uint128, plain bool) {
	if e == nil || cost <= 0 || limit.kind != KindTokenBucket || !limit.equal(s.limitOf(e)) {
		return debt, false
	}
	if e.detail != 0 {
		if d := s.peek(e); d.rarities().queue != nil || d.open != nil || d.bannedUntil > s.latest {
			return debt, false
		}
	}
	debt = limit.repay(e.amount, s.latest-e.stamp).plus(limit.units(cost))
	return debt, !limit.units(limit.size).less(debt)
}

// units converts whole tokens to debt.
func (l *Limit) units(tokens int64) uint128 { return product(tokens, l.period) }

// repay returns what is left of debt after elapsed nanoseconds.
func (l *Limit) repay(debt uint128, elapsed int64) uint128 {
	return debt.minus(product(elapsed, l.count))
}

// convert restates a debt of another limit in l's units, rounding up.
func (l *Limit) convert(debt uint128, from *Limit) uint128 {
	if from.period == l.period {
		return debt
	}
	tokens, fraction := debt.div(from.period)
	return l.units(tokens).plus(uint128{lo: uint64(l.units(fraction).divUp(from.period))})
}

// A bucket is a key's debt at one instant, in the units of the limit that
// repays it.
type bucket struct {
	debt  uint128
	payer *Limit
}

// bucketAt returns e's debt to a caller that asks under a limit. Until the next
// charge, the faster of that limit and e's own repays: a raised limit helps at
// once, and a lowered one does not stretch the old debt.
func (s *shard) bucketAt(at int64, e *entry, asking *Limit) bucket {
	own := s.limitOf(e)
	payer := own
	if product(own.count, asking.period).less(product(asking.count, own.period)) {
		payer = asking
	}
	return bucket{payer.repay(payer.convert(e.amount, own), at-e.stamp), payer}
}

// until returns how long it takes until at most tokens are owed.
func (b bucket) until(tokens int64) time.Duration {
	return time.Duration(b.debt.minus(b.payer.units(tokens)).divUp(b.payer.count))
}
