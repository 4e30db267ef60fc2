package ratelimit

import "slices"

// Claims are claims that are decided as one. They may be on any tables, in any
// order.
type Claims []*Claim

// Decide reports whether the claims pass. If they do, each is charged. If one is
// refused, none is. It sets the outcome of every claim, and never blocks: follow
// it with [Claim.Await] for claims that may wait.
func (claims Claims) Decide() bool {
	if len(claims) == 1 {
		return claims[0].decide()
	}
	return claims.decide(true)
}

// Judge is [Claims.Decide] for work that something else keeps from starting. It
// counts refusals and begins bans as usual, but charges nothing.
func (claims Claims) Judge() { claims.decide(false) }

// Decide is [Claims.Decide] for the elements of a slice. Use those elements
// afterwards, and not the values that the slice was made from.
func Decide(claims []Claim) bool {
	if len(claims) == 1 {
		return claims[0].decide()
	}
	var room [8]*Claim
	if len(claims) > len(room) {
		return decideCopies(claims)
	}
	for i := range claims {
		room[i] = &claims[i]
	}
	return Claims(room[:len(claims)]).decide(true)
}

// decideCopies keeps pointers to the caller's claims off the heap. If there were
// any, every caller of Decide would have to allocate its slice.
func decideCopies(claims []Claim) bool {
	copies, pointers := slices.Clone(claims), make(Claims, len(claims))
	for i := range copies {
		pointers[i] = &copies[i]
	}
	defer copy(claims, copies)
	return pointers.decide(true)
}

func (claims Claims) decide(pass bool) bool {
	var room [8]*shard
	locks := room[:0]
	for _, c := range claims {
		if c.Table != nil {
			c.hash = c.Table.hash(c.Key)
			c.shard = c.Table.shardOf(c.hash)
			locks = insertInLockOrder(locks, c.shard)
		}
	}

	var now int64
	for i, s := range locks {
		if i == 0 || s.table.clock != nil || locks[i-1].table.clock != nil {
			now = s.table.now()
		}
		s.lock(now)
	}
	for _, c := range claims {
		if c.Table != nil {
			c.entry = c.shard.find(c.Key, c.hash)
		}
	}
	if !pass || len(locks) < len(claims) || !claims.admitIfPlain() {
		pass = claims.decideLocked(pass)
	}
	for _, s := range locks {
		s.mu.Unlock()
	}
	return pass
}

// admitIfPlain is the common case of decideLocked, kept small for speed: token
// buckets that all have the tokens. Each claim needs a shard to itself.
func (claims Claims) admitIfPlain() bool {
	var debts [8]uint128
	if len(claims) > len(debts) {
		return false
	}
	for i, c := range claims {
		debt, plain := c.shard.plainDebt(c.entry, c.Limit, c.Cost)
		if debts[i] = debt; !plain || !c.isPlain() || c.Account != nil && !c.shard.hasNoNews(c.entry, c.Account) {
			return false
		}
	}
	for i, c := range claims {
		c.entry.amount, c.entry.stamp = debts[i], c.shard.latest
		c.markAdmitted(c.shard.latest)
		c.location = location{}
	}
	return true
}

// insertInLockOrder adds s, unless it is there. Locking shards in this one order
// is what rules out deadlock.
func insertInLockOrder(locks []*shard, s *shard) []*shard {
	if slices.Contains(locks, s) {
		return locks
	}
	locks = append(locks, s)
	for i := len(locks) - 1; i > 0 && locks[i-1].serial > s.serial; i-- {
		locks[i-1], locks[i] = s, locks[i-1]
	}
	return locks
}

// decide judges a claim that stands alone.
func (c *Claim) decide() bool {
	if c.Table == nil {
		return Claims{c}.decideLocked(true)
	}
	s, hash := c.Table.lock(c.Key)
	e := s.find(c.Key, hash)
	pass := s.admitIfPlain(e, c)
	if !pass {
		c.location = location{shard: s, hash: hash, entry: e}
		pass = Claims{c}.decideLocked(true)
	}
	s.mu.Unlock()
	return pass
}

// decideLocked checks every claim, and only then charges them, if pass still
// holds. Each needs its location.
func (claims Claims) decideLocked(pass bool) bool {
	for i, c := range claims {
		c.Outcome, c.waiter = Outcome{Decision: Decision{OK: true}}, nil
		if c.Table != nil {
			c.shard.check(c, claims[:i].costOn(c))
			pass = pass && (c.OK || c.Monitor)
		}
	}
	for i, c := range claims {
		if c.Table == nil {
			continue
		}
		// An earlier claim on the same table may have added or moved entries.
		if slices.ContainsFunc(claims[:i], func(earlier *Claim) bool { return earlier.Table == c.Table }) {
			c.entry = c.shard.find(c.Key, c.hash)
		}
		c.shard.apply(c, pass)
		c.location = location{}
	}
	return pass
}

// costOn sums the claims that have passed on the same table and key as c.
func (claims Claims) costOn(c *Claim) (cost int64) {
	for _, other := range claims {
		if other.Table == c.Table && other.Key == c.Key && other.OK {
			cost += max(other.units, 0)
		}
	}
	return cost
}

// check sets the outcome of a claim, given the units that the same decision has
// promised to others. A queued claim counts in Table.waiting from here on.
func (s *shard) check(c *Claim, promised int64) {
	e := c.entry
	size := c.Ceiling() - promised
	if c.units = c.Cost; e != nil {
		if _, plain := s.plainDebt(e, c.Limit, c.Cost); plain && size == c.Limit.size && c.Ahead <= 0 {
			return
		}
		s.adopt(e, c.Limit)
		s.dispatch(e)
	}
	if c.Open && c.Estimate && c.Limit.kind == KindQuota {
		left := size - min(max(c.Ahead, 0), MaxSize)
		if e != nil {
			left -= s.used(e, c.Limit)
		}
		c.units = min(c.Cost, max(left, 1))
	}
	if c.units > max(size, 0) {
		c.Decision = Decision{RetryAfter: Never}
	} else if c.units > 0 {
		s.fit(c, size-c.units)
	}
	if e != nil && s.banLeft(e) > 0 {
		c.Outcome = Outcome{Decision: Decision{RetryAfter: max(c.RetryAfter, s.banLeft(e))}, Banned: true}
	} else if !c.OK {
		c.tryToWait()
	}
}

// fit decides whether the claim's key has used no more than room, counting
// those that wait ahead of the claim.
func (s *shard) fit(c *Claim, room int64) {
	e, limit, kind := c.entry, c.Limit, c.Limit.algorithm()
	ahead, used := min(max(c.Ahead, 0), MaxSize), int64(0)
	if e != nil {
		used = kind.used(s, e, limit)
	}
	if used+ahead <= room && (e == nil || s.peek(e).rarities().queue == nil || !kind.traits().slots) {
		return
	}

	c.Decision = Decision{}
	if !kind.traits().slots {
		settled := used
		if e != nil && s.peek(e).open != nil {
			settled = kind.settled(s, e, limit)
		}
		// Those ahead of an open claim will be open reservations too.
		c.Pending = settled+ahead <= room || c.Open && settled <= room
		if c.Open && !c.Pending && (c.MaxWait <= 0 || !kind.traits().queues) {
			ahead = 0 // they are about to be refused as well
		}
	}
	if e != nil {
		c.RetryAfter = kind.until(s, e, limit, max(room-ahead, 0))
	}
	if ahead > room {
		c.RetryAfter += min(kind.refill(limit, ahead-room), Never-c.RetryAfter)
	}
}

// tryToWait defers or queues a claim that does not fit yet, if it may wait.
func (c *Claim) tryToWait() {
	traits := c.Limit.algorithm().traits()
	inTime := traits.queues && c.MaxWait > 0 && c.RetryAfter <= c.MaxWait && c.RetryAfter != Never
	switch {
	case !inTime && (!c.Defer || !c.Pending):
	case c.Monitor: // it goes into debt instead of waiting
		if !traits.slots {
			c.Outcome = Outcome{Decision: Decision{OK: true}}
		}
	case c.Defer:
		c.Deferred = true
	case c.Table.addWaiter(c.MaxWaiting):
		c.Outcome = Outcome{Decision: Decision{OK: true}, Queued: true}
	default:
		c.queueFull = true
	}
}

// addWaiter counts one more queued claim, unless there are most already.
func (t *Table) addWaiter(most int) bool {
	for {
		n := t.waiting.Load()
		if most > 0 && n >= int64(most) {
			return false
		}
		if t.waiting.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// apply records a checked claim, given whether its whole decision passed.
func (s *shard) apply(c *Claim, pass bool) {
	if c.Queued && !pass {
		c.Queued = false
		c.Table.waiting.Add(-1)
	}
	e := c.entry
	if c.Deferred || c.OK && (!pass || c.Cost <= 0) {
		c.Remaining = c.Ceiling()
		if e != nil && (c.Quota || c.Deferred) {
			c.Remaining, c.Reset = s.quota(e, c.Limit, c.Ceiling())
		}
		if pass && c.Account != nil && (e != nil || c.Account.Terms != "") {
			s.account(s.enter(c), c.Limit)
		}
		return
	}
	if c.OK && !c.Queued && s.admitIfPlain(e, c) {
		return
	}
	e = s.enter(c)
	if s.adopt(e, c.Limit); c.OK {
		c.Cost = c.units
		s.admit(e, c)
	} else {
		if counts := c.Limit.kind == KindQuota && c.Cost > 0; counts && pass { // so it is a monitor
			s.admit(e, c)
		} else if counts && c.Ceiling() > 0 {
			s.charge(e, c.Limit, charge{plan: c.Plan}) // so that the key shows the terms that refuse it
		}
		if c.Ban > 0 && !c.Monitor && !c.Banned && !c.Pending && !c.queueFull && !s.sparedByEstimate(e, c) {
			s.ban(e, &c.Demand)
			c.NewBan, c.BanLength = true, s.banLeft(e)
			s.dispatch(e)
		}
		s.refuse(e, c.Limit, c.Ceiling(), &c.Outcome)
	}
	s.reportThresholds(e, c.Account)
	s.account(e, c.Limit)
}

// enter returns the entry of a claim's key, with the claim's label and terms.
func (s *shard) enter(c *Claim) *entry {
	e := c.entry
	if e == nil {
		e = s.insert(c.Key, c.hash, c.Limit, c.terms() != "")
	}
	s.keepLabel(e, c.Label)
	s.keepTerms(e, &c.Demand)
	return e
}

// sparedByEstimate reports whether the key may be refused only for a wrong guess.
func (s *shard) sparedByEstimate(e *entry, c *Claim) bool {
	return c.Open && c.Estimate && c.Limit.algorithm().settled(s, e, c.Limit) < c.Ceiling()
}

// admitIfPlain is the common case of admit, kept small for speed.
func (s *shard) admitIfPlain(e *entry, c *Claim) bool {
	if !c.isPlain() || c.Account != nil && !s.hasNoNews(e, c.Account) {
		return false
	}
	if debt, plain := s.plainDebt(e, c.Limit, c.Cost); plain {
		e.amount, e.stamp = debt, s.latest
	} else if !s.admitToWindow(e, c.Limit, c.Cost) {
		return false
	}
	c.markAdmitted(s.latest)
	return true
}

// isPlain reports whether the claim asks for a charge and nothing more.
func (c *Claim) isPlain() bool {
	return !c.Quota && !c.Open && c.Ahead|int64(c.Overdue)|int64(len(c.Label)) == 0
}

// markAdmitted sets the outcome of a plain claim that was charged at an instant.
func (c *Claim) markAdmitted(at int64) {
	c.Outcome, c.waiter = Outcome{}, nil
	c.OK, c.Charged, c.receipt = true, true, receipt{at: at, units: c.Cost}
}

func (s *shard) admit(e *entry, c *Claim) {
	slots := c.Limit.countsSlots()
	c.Charged, c.receipt = true, receipt{units: c.Cost}
	// A claim that queues for tokens is charged now, and waits off the debt. One
	// that queues for a slot is charged when it gets the slot.
	if !c.Queued || !slots {
		taken := charge{units: c.Cost, overdue: c.Overdue, plan: c.Plan}
		if c.Open && !slots {
			taken.open = s.reserve(e, c.Cost)
		}
		c.receipt = s.charge(e, c.Limit, taken)
	}
	if c.Queued {
		c.waiter = s.enqueue(e, c.Limit, c.receipt, c.MaxWait)
	} else {
		s.dispatch(e) // a claim can overtake waiters only if the limit was raised, so wake them too
	}
	if c.Quota {
		c.Remaining, c.Reset = s.quota(e, c.Limit, c.Ceiling())
	}
}

// refuse counts a refusal against e, and completes its outcome.
func (s *shard) refuse(e *entry, limit *Limit, ceiling int64, out *Outcome) {
	d := s.detailOf(e)
	d.refusals++
	out.Unlabeled = d.label == ""
	out.Remaining, out.Reset = s.quota(e, limit, ceiling)
	if ban := s.banLeft(e); ban > 0 {
		out.Banned, out.RetryAfter = true, max(out.RetryAfter, ban)
		out.Remaining, out.Reset = 0, max(out.Reset, ban)
	}
	out.Reset = min(out.Reset, out.RetryAfter)
}
