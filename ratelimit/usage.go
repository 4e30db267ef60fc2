package ratelimit

import "time"

// This file has what all kinds of limit do alike to an entry. All of it works at
// the shard's time.

// used returns the whole units that e has taken, as limit counts them. A limit
// of another kind than e's has no say.
func (s *shard) used(e *entry, limit *Limit) int64 {
	if own := s.limitOf(e); own.kind != limit.kind {
		limit = own
	}
	return limit.algorithm().used(s, e, limit)
}

// owed returns the most that e has taken under its own limit or the current one.
func (s *shard) owed(e *entry, current *Limit) int64 {
	own := s.limitOf(e)
	owed := s.used(e, own)
	if current != nil && !current.equal(own) && !current.shiftsFrom(own) {
		owed = max(owed, s.used(e, current))
	}
	return owed
}

func (s *shard) until(e *entry, limit *Limit, n int64) time.Duration {
	return limit.algorithm().until(s, e, limit, n)
}

// quota returns the units that e has left below a ceiling, and how long until it has more.
func (s *shard) quota(e *entry, limit *Limit, ceiling int64) (remaining int64, reset time.Duration) {
	used := min(s.used(e, limit), ceiling)
	if used > 0 {
		reset = s.until(e, limit, used-1)
	}
	return ceiling - used, reset
}

// charge adds to what e has used, whether or not the limit allows it.
func (s *shard) charge(e *entry, limit *Limit, c charge) receipt {
	e.stamp = limit.algorithm().charge(s, e, limit, c)
	s.setLimit(e, limit)
	return receipt{e.stamp, c.units, c.open}
}

// reserve counts an open reservation of e, ahead of its charge.
func (s *shard) reserve(e *entry, units int64) *reservations {
	d := s.detailOf(e)
	if d.open == nil {
		d.open = new(reservations)
	}
	d.open.units += units
	return d.open
}

// settle ends a charge that was made under limit, and takes back refund units.
// Nothing is left to take back once the key has been reset or changed its kind,
// except from a period that had ended before the reset.
func (s *shard) settle(e *entry, limit *Limit, r receipt, refund int64) {
	switch {
	case s.limitOf(e).kind != limit.kind:
		return
	case r.open == nil:
	case r.open != s.peek(e).open:
		if r.open.resetIn == 0 || s.wallTimeOf(r, s.wall()) >= r.open.resetIn {
			return
		}
	default:
		if r.open.units -= r.units; r.open.units == 0 {
			s.detailOf(e).open = nil
		}
	}
	limit.algorithm().settle(s, e, limit, r, refund)
}

// adopt prepares e to be judged under limit. A key that changes its kind keeps
// what it used, unless one of the two kinds counts slots.
func (s *shard) adopt(e *entry, limit *Limit) {
	own := s.limitOf(e)
	if own.kind == limit.kind {
		if s.peek(e).rarities().queue != nil && limit.countsSlots() {
			s.setLimit(e, limit) // those waiting move up under the new size
		}
		return
	}
	used := min(s.used(e, own), MaxSize)
	s.setLimit(e, limit)
	s.clearUsage(e)
	if used > 0 && !own.countsSlots() && !limit.countsSlots() {
		s.charge(e, limit, charge{units: used})
	}
}

// clearUsage forgets what e has used, and lets in those that wait for it.
func (s *shard) clearUsage(e *entry) {
	e.amount = uint128{}
	if e.detail != 0 {
		d := s.detailOf(e)
		d.events, d.open = timeline{}, nil
		s.dispatch(e)
		s.reweigh(e)
	}
}
