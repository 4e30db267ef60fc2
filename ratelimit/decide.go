package ratelimit

import "slices"

// Decide judges claims as one, and reports whether they pass. If they do, each
// is charged. If one is refused, none is. It sets the outcome of every claim,
// and never blocks: follow it with [Claim.Await] for claims that may wait.
//
// Claims may be on any tables, in any order.
func Decide(claims []Claim) bool {
	if len(claims) == 1 {
		return decideOne(claims)
	}
	var room [8]*shard
	locks := room[:0]
	for i := range claims {
		if c := &claims[i]; c.Table != nil {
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
	for i := range claims {
		if c := &claims[i]; c.Table != nil {
			c.entry = c.shard.find(c.Key, c.hash)
		}
	}
	pass := decideLocked(claims)
	for _, s := range locks {
		s.mu.Unlock()
	}
	return pass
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

func decideOne(claims []Claim) bool {
	c := &claims[0]
	if c.Table == nil {
		return decideLocked(claims)
	}
	s, hash := c.Table.lock(c.Key)
	e := s.find(c.Key, hash)
	pass := s.admitIfPlain(e, c)
	if !pass {
		c.spot = spot{s, hash, e}
		pass = decideLocked(claims)
	}
	s.mu.Unlock()
	return pass
}

// decideLocked checks every claim, and only then charges them. Each needs its
// spot.
func decideLocked(claims []Claim) bool {
	pass := true
	for i := range claims {
		c := &claims[i]
		c.Outcome, c.waiter = Outcome{Decision: Decision{OK: true}}, nil
		if c.Table != nil {
			c.shard.check(c, costBefore(claims, i))
			pass = pass && (c.OK || c.Monitor)
		}
	}
	for i := range claims {
		if c := &claims[i]; c.Table != nil {
			if followsOnTable(claims, i) { // which may have added or moved entries
				c.entry = c.shard.find(c.Key, c.hash)
			}
			c.shard.settle(c, pass)
			c.spot = spot{}
		}
	}
	return pass
}

// followsOnTable reports whether an earlier claim is on the table of claims[i].
func followsOnTable(claims []Claim, i int) bool {
	for j := range i {
		if claims[j].Table == claims[i].Table {
			return true
		}
	}
	return false
}

// costBefore sums the earlier claims on the same bucket as claims[i].
func costBefore(claims []Claim, i int) (cost int64) {
	for j := range i {
		if c := &claims[j]; c.Table == claims[i].Table && c.Key == claims[i].Key && c.OK {
			cost += max(c.Cost, 0)
		}
	}
	return cost
}

// check sets OK, RetryAfter and Queued. A queued claim holds a place in
// Table.waiting until settle.
func (s *shard) check(c *Claim, promised int64) {
	size := c.Limit.size - promised
	if c.Cost > max(size, 0) {
		c.Decision = Decision{RetryAfter: Never}
	}
	e := c.entry
	if e == nil {
		return
	}
	if _, plain := s.plainDebt(e, c.Limit, c.Cost); plain && promised == 0 {
		return
	}
	s.adopt(e, c.Limit)
	s.dispatch(e)
	if c.Cost > 0 && c.OK {
		c.Decision = s.fits(e, c.Limit, size-c.Cost)
	}
	if ban := s.banLeft(e); ban > 0 {
		c.Decision, c.Banned = Decision{RetryAfter: max(c.RetryAfter, ban)}, true
	} else if !c.OK && c.mayWait() {
		c.Decision, c.Queued = Decision{OK: true}, !c.Monitor
	}
}

// fits decides whether e has used no more than room, with nobody ahead of it.
func (s *shard) fits(e *entry, limit *Limit, room int64) Decision {
	if limit.kind == KindInFlight {
		return Decision{OK: s.used(e, limit) <= room && s.peek(e).queue == nil}
	}
	wait := s.until(e, limit, room)
	return Decision{OK: wait == 0, RetryAfter: wait}
}

// mayWait reports whether a claim that does not fit yet can queue, and if so
// takes its place. A monitor goes into a bucket's debt without one.
func (c *Claim) mayWait() bool {
	if c.MaxWait <= 0 || c.RetryAfter > c.MaxWait || c.RetryAfter == Never || c.Limit.kind == KindSlidingWindow {
		return false
	}
	if c.Monitor {
		return c.Limit.kind == KindTokenBucket
	}
	for {
		n := c.Table.waiting.Load()
		if c.MaxWaiting > 0 && n >= int64(c.MaxWaiting) {
			return false
		}
		if c.Table.waiting.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// settle records a checked claim, given whether its whole decision passed.
func (s *shard) settle(c *Claim, pass bool) {
	if c.Queued && !pass {
		c.Queued = false
		c.Table.waiting.Add(-1)
	}
	e := c.entry
	if c.OK && (!pass || c.Cost <= 0) {
		c.Remaining = c.Limit.size
		if e != nil && c.Quota {
			c.Remaining, c.Reset = s.quota(e, c.Limit)
		}
		return
	}
	if c.OK && !c.Queued && s.admitIfPlain(e, c) {
		return
	}
	if e == nil {
		e = s.insert(c.Key, c.hash, c.Limit)
	}
	s.adopt(e, c.Limit)
	if c.OK {
		s.admit(e, c)
	} else {
		s.refuse(e, &c.Demand, &c.Outcome)
	}
	s.account(e, c.Limit)
}

// admitIfPlain is the common case of admit, kept small for speed.
func (s *shard) admitIfPlain(e *entry, c *Claim) bool {
	if c.Quota {
		return false
	}
	debt, plain := s.plainDebt(e, c.Limit, c.Cost)
	if !plain {
		return false
	}
	e.amount, e.stamp = debt, s.latest
	c.Outcome, c.waiter = Outcome{Decision: Decision{OK: true}, Charged: true}, nil
	c.receipt = receipt{s.latest, debt.minus(c.Limit.units(c.Cost))}
	return true
}

func (s *shard) admit(e *entry, c *Claim) {
	c.Charged, c.receipt = true, receipt{at: s.latest}
	// A claim that queues for a bucket is charged now, and waits off the debt.
	// One that queues for a place in flight is charged when it gets the place.
	if !c.Queued || c.Limit.kind == KindTokenBucket {
		s.charge(e, c.Limit, c.Cost)
	}
	if c.Limit.kind == KindTokenBucket {
		c.receipt.debt = e.amount.minus(c.Limit.units(c.Cost))
	}
	if c.Queued {
		c.waiter = s.enqueue(e, c.Demand)
	} else {
		s.dispatch(e) // if it passed others, its limit is a raised one that frees them too
	}
	if c.Quota {
		c.Remaining, c.Reset = s.quota(e, c.Limit)
	}
}

// refuse counts a refusal against e, and completes its outcome.
func (s *shard) refuse(e *entry, demand *Demand, out *Outcome) {
	d := s.detailOf(e)
	d.refusals++
	if demand.Ban > 0 && !demand.Monitor && !out.Banned {
		d.bannedUntil = later(s.latest, demand.Ban)
		out.Banned, out.NewBan, out.RetryAfter = true, true, max(out.RetryAfter, demand.Ban)
	}
	out.Unlabeled = d.label == ""
	out.Remaining, out.Reset = s.quota(e, demand.Limit)
	if out.Banned {
		out.Remaining, out.Reset = 0, max(out.Reset, s.banLeft(e))
	}
	out.Reset = min(out.Reset, out.RetryAfter)
}
