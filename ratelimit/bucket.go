package ratelimit

import "time"

// A token bucket is stored as its debt: the tokens taken and not yet refilled.
// Debt counts in 1/period of a token, so each nanosecond repays exactly count
// of it and no division is needed to admit. Unlike tokens left, debt keeps its
// meaning when the burst changes.

// units converts whole tokens to debt.
func (l *Limit) units(tokens int64) uint128 { return product(tokens, l.period) }

// repay returns what is left of debt after elapsed nanoseconds.
func (l *Limit) repay(debt uint128, elapsed int64) uint128 {
	return debt.minus(product(elapsed, l.count))
}

// fasterOf returns the limit that refills faster, l on a tie.
func (l *Limit) fasterOf(other *Limit) *Limit {
	if product(l.count, other.period).less(product(other.count, l.period)) {
		return other
	}
	return l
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

// bucketAt returns the state of a key that was last charged under charged,
// elapsed nanoseconds ago, to a caller that asks under asking. Until the next
// charge the faster of the two repays: a raised limit helps at once, and a
// lowered one does not stretch the old debt.
func bucketAt(debt uint128, elapsed int64, charged, asking *Limit) bucket {
	payer := charged.fasterOf(asking)
	return bucket{payer.repay(payer.convert(debt, charged), elapsed), payer}
}

// used returns the tokens owed, rounded up.
func (b bucket) used() int64 { return b.debt.divUp(b.payer.period) }

// until returns how long it takes until at most tokens are owed.
func (b bucket) until(tokens int64) time.Duration {
	return time.Duration(b.debt.minus(b.payer.units(tokens)).divUp(b.payer.count))
}
