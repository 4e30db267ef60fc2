package ratelimit

import (
	"fmt"
	"time"
)

// SlidingWindow returns a limit that allows at most the given number of events
// in any span of window. Memory follows the events seen, not the limit.
//
// Past 10,000 distinct instants in a key's window, neighbours are merged. That
// never admits too many, and frees quota at most 0.1% of the window late. In a
// table of under 528 KB merging starts sooner, and under 96 KB it is coarser.
func SlidingWindow(events int64, window time.Duration) (*Limit, error) {
	if err := checkSize("events", events); err != nil {
		return nil, err
	}
	if window <= 0 {
		return nil, fmt.Errorf("ratelimit: window must be positive, not %v", window)
	}
	return &Limit{kind: KindSlidingWindow, size: events, period: int64(window)}, nil
}

// slidingWindow stores a key's events in a timeline. While they all share one
// instant, it stores their number as the entry's amount instead.
type slidingWindow struct{}

func init() { kinds[KindSlidingWindow] = slidingWindow{} }

func (slidingWindow) traits() traits { return traits{} }

// windowStart returns the oldest instant that still counts at now.
func windowStart(now, window int64) int64 { return now - window + 1 }

func (slidingWindow) used(s *shard, e *entry, limit *Limit) int64 {
	oldest := windowStart(s.latest, limit.period)
	if !e.amount.isZero() && e.stamp >= oldest {
		return int64(e.amount.lo)
	}
	return s.peek(e).events.countSince(oldest)
}

func (w slidingWindow) settled(s *shard, e *entry, limit *Limit) int64 {
	used := w.used(s, e, limit)
	if open := s.peek(e).open; open != nil {
		used -= open.events.countSince(windowStart(s.latest, limit.period))
	}
	return used
}

func (w slidingWindow) until(s *shard, e *entry, limit *Limit, n int64) time.Duration {
	if w.used(s, e, limit) <= n {
		return 0
	}
	last := e.stamp
	if e.amount.isZero() {
		last = s.peek(e).events.lastBeyond(n)
	}
	return time.Duration(limit.period - (s.latest - last))
}

func (slidingWindow) refill(limit *Limit, _ int64) time.Duration { return time.Duration(limit.period) }

func (slidingWindow) charge(s *shard, e *entry, limit *Limit, c charge) int64 {
	now := s.latest
	if c.open != nil {
		c.open.events.add(now, c.units)
	}
	oldest := windowStart(now, max(limit.period, s.limitOf(e).period))
	if e.stamp < oldest {
		e.amount = uint128{}
	}
	if s.peek(e).events.marks == nil && (e.amount.isZero() || e.stamp == now) {
		e.amount.lo += uint64(c.units)
		return now
	}
	events := &s.detailOf(e).events
	if !e.amount.isZero() {
		events.add(e.stamp, int64(e.amount.lo))
		e.amount = uint128{}
	}
	events.dropBefore(oldest)

	s.mark(events, limit, c.units)
	return now
}

// mark adds events at the shard's time.
func (s *shard) mark(events *timeline, limit *Limit, n int64) {
	now := s.latest
	// Merging moves the previous mark up to now, which can only delay its expiry.
	if live := events.live(); len(live) >= fewestMarks/2 && len(live) >= s.table.exactMarks() {
		if last := &live[len(live)-1]; s.sameSlot(last.at, now, limit) {
			last.at = now
		}
	}
	events.add(now, n)
}

// admitToWindow charges e and reports true, if it is a window that has the room
// and nothing else to consider. That is the common case, so it is kept small for
// speed. It may move e.
func (s *shard) admitToWindow(e *entry, limit *Limit, cost int64) bool {
	if e == nil || cost <= 0 || limit.kind != KindSlidingWindow || !limit.equal(s.limitOf(e)) {
		return false
	}
	d, oldest := s.peek(e), windowStart(s.latest, limit.period)
	if d.rarities().queue != nil || d.open != nil || d.bannedUntil > s.latest || cost > limit.size {
		return false
	}
	if d.events.marks == nil {
		if e.stamp >= oldest {
			return false
		}
		e.amount, e.stamp = uint128{lo: uint64(cost)}, s.latest
		return true
	}
	first := d.events.search(oldest)
	if d.events.countFrom(first)+cost > limit.size {
		return false
	}
	room := cap(d.events.marks)
	d.events.drop(first)
	s.mark(&d.events, limit, cost)
	if e.stamp = s.latest; cap(d.events.marks) != room {
		s.account(e, limit)
	}
	return true
}

func (slidingWindow) settle(s *shard, e *entry, limit *Limit, r receipt, refund int64) {
	if r.open != nil {
		r.open.events.remove(r.open.events.search(r.at), r.units)
	}
	if refund == 0 || s.limitOf(e).period <= s.latest-r.at {
		return // an event that has expired is no longer there to take back
	}
	if events := &s.peek(e).events; events.marks != nil {
		// Merging may have moved the event to a later mark of the same slot.
		if i := events.search(r.at); i < len(events.marks) && s.sameSlot(r.at, events.marks[i].at, limit) {
			events.remove(i, refund)
		}
	} else if e.stamp == r.at {
		e.amount = e.amount.minus(uint128{lo: uint64(refund)})
	}
}

// adjust takes back the oldest events, since the newest may be open reservations.
func (slidingWindow) adjust(s *shard, e *entry, limit *Limit, by int64) {
	switch {
	case by > 0:
		s.charge(e, limit, charge{units: by})
	case !e.amount.isZero():
		e.amount = e.amount.minus(uint128{lo: uint64(-by)})
	case by < 0:
		events := &s.detailOf(e).events
		events.dropBefore(windowStart(s.latest, limit.period))
		events.dropOldest(-by)
	}
}

func (slidingWindow) restore(size, _, period int64) (*Limit, error) {
	return SlidingWindow(size, time.Duration(period))
}

func (slidingWindow) holds(rec record) bool {
	return !(uint128{lo: maxAge}).less(rec.amount) && (len(rec.marks) == 0 || rec.amount.isZero())
}

const (
	// mostExactMarks is how many instants a key's window keeps apart.
	mostExactMarks = 10_000
	// mergeSlots is how many more it may add: one for each slot of the window.
	mergeSlots = 1_000
	// fewestMarks is how many a key may have in all, however small the table.
	fewestMarks = 16
)

// marksPerKey returns how many marks keep one key within half of the table's
// memory, and how many of them are for merged slots.
func (t *Table) marksPerKey() (marks, slots int64) {
	const bytesWithRoom = bytesPerMark * 3 / 2
	marks = max(t.maxBytes.Load()/(2*bytesWithRoom), fewestMarks)
	return marks, min(marks/2, mergeSlots)
}

// exactMarks returns how many instants a key keeps apart.
func (t *Table) exactMarks() int {
	marks, slots := t.marksPerKey()
	return int(min(marks-slots, mostExactMarks))
}

// A windowSlot is a span within which merging can move an event.
type windowSlot struct{ start, width int64 }

// sameSlot reports whether two instants, in order, share a slot of the window.
// Division is slow, so the shard remembers the last slot that it worked out.
func (s *shard) sameSlot(earlier, later int64, limit *Limit) bool {
	width := limit.period / mergeSlots
	if _, slots := s.table.marksPerKey(); slots != mergeSlots {
		width = limit.period / slots
	}
	slot := &s.windowSlot
	if width = max(width, 1); slot.width != width || later < slot.start || later-slot.start >= width {
		*slot = windowSlot{later - later%width, width}
	}
	return earlier >= slot.start
}
