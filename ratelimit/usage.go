package ratelimit

import "time"

// This file applies the arithmetic of each kind of limit to an entry. All of it
// works at s.latest.

func (s *shard) bucket(e *entry, asking *Limit) bucket {
	return bucketAt(e.amount, s.latest-e.stamp, s.limitOf(e), asking)
}

// events returns a window's timeline for reading. A lone mark lives in the
// entry, and is lent through spare.
func (s *shard) events(e *entry, spare *[1]mark) timeline {
	if e.amount.isZero() {
		return s.peek(e).events
	}
	spare[0] = mark{e.stamp, int64(e.amount.lo)}
	return timeline{marks: spare[:]}
}

// used returns the whole units that e has taken, as limit counts them. A limit
// of another kind than e's has no say.
func (s *shard) used(e *entry, limit *Limit) int64 {
	if own := s.limitOf(e); own.kind != limit.kind {
		limit = own
	}
	switch limit.kind {
	case KindTokenBucket:
		return s.bucket(e, limit).used()
	case KindSlidingWindow:
		var spare [1]mark
		events := s.events(e, &spare)
		return events.countSince(windowStart(s.latest, limit.period))
	default:
		return int64(e.amount.lo)
	}
}

// owed returns the most that e has taken under its own limit or the current one.
func (s *shard) owed(e *entry, current *Limit) int64 {
	own := s.limitOf(e)
	if own.kind == KindSlidingWindow && current != nil && current.kind == own.kind && current.period > own.period {
		return s.used(e, current)
	}
	return s.used(e, own)
}

// until returns how long it takes until e has used at most n units. It is zero
// for an in-flight limit, where nobody knows.
func (s *shard) until(e *entry, limit *Limit, n int64) time.Duration {
	switch limit.kind {
	case KindTokenBucket:
		return s.bucket(e, limit).until(n)
	case KindSlidingWindow:
		var spare [1]mark
		events := s.events(e, &spare)
		return events.untilAtMost(n, s.latest, limit.period)
	default:
		return 0
	}
}

// quota returns the units that e has left, and how long until it has more.
func (s *shard) quota(e *entry, limit *Limit) (remaining int64, reset time.Duration) {
	used := min(s.used(e, limit), limit.size)
	if used > 0 {
		reset = s.until(e, limit, used-1)
	}
	return limit.size - used, reset
}

// plainDebt returns what e would owe after a charge, if it is a token bucket that
// has the tokens and nothing else to consider. That is the common case, so it is
// kept small for speed.
func (s *shard) plainDebt(e *entry, limit *Limit, cost int64) (debt uint128, plain bool) {
	if e == nil || cost <= 0 || limit.kind != KindTokenBucket || !limit.equal(s.limitOf(e)) {
		return debt, false
	}
	if e.detail != 0 && (s.peek(e).queue != nil || s.banLeft(e) > 0) {
		return debt, false
	}
	debt = limit.repay(e.amount, s.latest-e.stamp).plus(limit.units(cost))
	return debt, !limit.units(limit.size).less(debt)
}

// charge adds cost to what e has used, whether or not the limit allows it.
func (s *shard) charge(e *entry, limit *Limit, cost int64) {
	switch limit.kind {
	case KindTokenBucket:
		b := s.bucket(e, limit)
		e.amount = limit.convert(b.debt, b.payer).plus(limit.units(cost))
	case KindSlidingWindow:
		s.chargeWindow(e, limit, cost)
	default:
		e.amount.lo += uint64(cost)
	}
	e.stamp = s.latest
	s.setLimit(e, limit)
}

func (s *shard) chargeWindow(e *entry, limit *Limit, cost int64) {
	oldest := windowStart(s.latest, max(limit.period, s.limitOf(e).period))
	if e.stamp < oldest {
		e.amount = uint128{}
	}
	if s.peek(e).events.marks == nil && (e.amount.isZero() || e.stamp == s.latest) {
		e.amount.lo += uint64(cost)
		return
	}
	events := &s.detailOf(e).events
	if !e.amount.isZero() {
		events.add(e.stamp, int64(e.amount.lo))
		e.amount = uint128{}
	}
	events.dropBefore(oldest)
	events.record(s.latest, cost, limit.period)
}

// refund undoes the charge that r records.
func (s *shard) refund(e *entry, limit *Limit, cost int64, r receipt) {
	own := s.limitOf(e)
	if own.kind != limit.kind {
		return
	}
	switch limit.kind {
	case KindTokenBucket:
		// Refill that an uncharged bucket would have had no room for has repaid
		// this charge already. Refunding that part too would grant it twice.
		repaid := product(s.latest-r.at, limit.count).minus(r.debt)
		back := own.convert(limit.units(cost).minus(repaid), limit)
		e.amount, e.stamp = s.bucket(e, own).debt.minus(back), s.latest
	case KindSlidingWindow:
		if own.period <= s.latest-r.at {
			return // expired, and the mark after it is another's
		}
		if s.peek(e).events.marks != nil {
			s.detailOf(e).events.retract(r.at, cost, limit.period)
		} else if e.stamp == r.at {
			e.amount = e.amount.minus(uint128{lo: uint64(cost)})
		}
	default:
		e.amount = e.amount.minus(uint128{lo: uint64(cost)})
	}
}

func (s *shard) setLimit(e *entry, limit *Limit) {
	if s.limitOf(e) != limit {
		e.limit = s.intern(limit)
	}
}

// adopt prepares e to be judged under limit. A bucket that becomes a window, or
// the reverse, keeps what it used. Units in flight convert to nothing else.
func (s *shard) adopt(e *entry, limit *Limit) {
	own := s.limitOf(e)
	if own.kind == limit.kind {
		if limit.kind == KindInFlight {
			s.setLimit(e, limit) // those waiting move up under the new size
		}
		return
	}
	used := min(s.used(e, own), MaxSize)
	s.setLimit(e, limit)
	s.clearUsage(e)
	if used > 0 && own.kind != KindInFlight && limit.kind != KindInFlight {
		s.charge(e, limit, used)
	}
}

// clearUsage forgets what e has used, and lets in those that wait for it.
func (s *shard) clearUsage(e *entry) {
	e.amount = uint128{}
	if e.detail != 0 {
		s.detailOf(e).events = timeline{}
		s.dispatch(e)
		s.reweigh(e)
	}
}

// banLeft returns how long e stays banned, or zero.
func (s *shard) banLeft(e *entry) time.Duration {
	return time.Duration(max(s.peek(e).bannedUntil-s.latest, 0))
}
