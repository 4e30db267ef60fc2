package ratelimit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A snapshot is a version byte, then one record per key. Numbers are unsigned
// varints, and times are nanoseconds before the moment the record was written.
//
//	key       18 bytes, as Key.Bytes
//	limit     its number, counting the limits in order of first use; the first
//	          use is followed by kind, size, count and period
//	age       of the last charge
//	amount    high and low half
//	ban       the time left, or zero
//	refusals
//	marks     their number, then the age and the events of each, oldest first
const snapshotVersion = 1

// maxAge keeps sums of restored times from overflowing. It is over 70 years.
const maxAge = 1 << 61

// usualRecordSize covers a key without marks, so a snapshot is seldom copied.
const usualRecordSize = 36

var errDamaged = errors.New("ratelimit: the snapshot is damaged")

// AppendSnapshot appends the counts and bans of all keys to dst, in a versioned
// format that every later release reads. Work in flight and labels are left
// out. It holds no lock for long.
func (t *Table) AppendSnapshot(dst []byte) []byte {
	dst = append(slices.Grow(dst, int(t.keys.Load())*usualRecordSize), snapshotVersion)
	numbers := map[Limit]int{}
	var batch []byte // dst grows outside the locks
	t.walk(func(s *shard, e *entry) {
		if s.limitOf(e).kind != KindInFlight || s.banLeft(e) > 0 {
			batch = s.appendRecord(batch, e, numbers)
		}
	}, func() bool {
		dst, batch = append(dst, batch...), batch[:0]
		return true
	})
	return dst
}

func (s *shard) appendRecord(dst []byte, e *entry, numbers map[Limit]int) []byte {
	put := func(values ...int64) {
		for _, v := range values {
			dst = binary.AppendUvarint(dst, uint64(v))
		}
	}
	key, limit, d := e.key().Bytes(), s.limitOf(e), s.peek(e)
	dst = append(dst, key[:]...)
	if number, seen := numbers[*limit]; seen {
		put(int64(number))
	} else {
		put(int64(len(numbers)), int64(limit.kind), limit.size, limit.count, limit.period)
		numbers[*limit] = len(numbers)
	}
	amount := e.amount
	if limit.kind == KindInFlight {
		amount = uint128{}
	}
	put(min(s.latest-e.stamp, maxAge), int64(amount.hi), int64(amount.lo),
		min(int64(s.banLeft(e)), maxAge), d.refusals, int64(len(d.events.live())))
	total := d.events.base
	for _, m := range d.events.live() {
		put(min(s.latest-m.at, maxAge), m.total-total)
		total = m.total
	}
	return dst
}

// Restore adds the keys of a snapshot that was taken elapsed ago, and returns
// how many were still worth keeping. Keys that the table knows stay as they
// are. current is as for [Table.Sweep]. On an error, the keys before the damage
// are restored.
func (t *Table) Restore(snapshot []byte, elapsed time.Duration, current *Limit) (restored int, err error) {
	if len(snapshot) == 0 {
		return 0, errDamaged
	}
	if snapshot[0] != snapshotVersion {
		return 0, fmt.Errorf("ratelimit: the snapshot has format %d, and this release reads %d", snapshot[0], snapshotVersion)
	}
	r := snapshotReader{rest: snapshot[1:]}
	for len(r.rest) > 0 {
		rec := r.record()
		if r.damaged {
			return restored, errDamaged
		}
		if t.restore(rec, int64(min(max(elapsed, 0), maxAge)), current) {
			restored++
		}
	}
	return restored, nil
}

func (t *Table) restore(rec record, elapsed int64, current *Limit) bool {
	s, hash := t.lock(rec.key)
	defer s.mu.Unlock()
	if s.find(rec.key, hash) != nil {
		return false
	}
	written := s.latest - elapsed
	e := s.findOrInsert(rec.key, hash, rec.limit)
	e.stamp, e.amount = written-rec.age, rec.amount
	if rec.ban > 0 || rec.refusals > 0 || len(rec.marks) > 0 {
		d := s.detailOf(e)
		d.bannedUntil, d.refusals = written+rec.ban, rec.refusals
		for _, m := range rec.marks {
			d.events.add(written-m.age, m.events)
		}
	}
	if s.judge(e, current).standing == asNew {
		s.remove(e)
		return false
	}
	s.account(e, current)
	return true
}

type record struct {
	key                Key
	limit              *Limit
	age, ban, refusals int64
	amount             uint128
	marks              []agedMark
}

type agedMark struct{ age, events int64 }

// A snapshotReader turns anything out of range into damaged.
type snapshotReader struct {
	rest    []byte
	limits  []*Limit
	damaged bool
}

func (r *snapshotReader) uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.damaged = true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *snapshotReader) upTo(most int64) int64 {
	v := r.uint()
	if v > uint64(most) {
		r.damaged = true
		return 0
	}
	return int64(v)
}

func (r *snapshotReader) record() (rec record) {
	key, err := KeyFromBytes(r.rest[:min(keySize, len(r.rest))])
	if err != nil {
		r.damaged = true
		return rec
	}
	rec.key, r.rest = key, r.rest[keySize:]
	if rec.limit = r.limit(); r.damaged {
		return rec
	}
	rec.age = r.upTo(maxAge)
	rec.amount = uint128{hi: uint64(r.upTo(maxAge)), lo: r.uint()}
	rec.ban, rec.refusals = r.upTo(maxAge), r.upTo(maxAge)
	age, events := int64(maxAge), int64(0)
	for n := r.upTo(int64(len(r.rest))); n > 0 && !r.damaged; n-- {
		m := agedMark{age: r.upTo(age), events: r.upTo(maxAge - events)}
		age, events = m.age, events+m.events
		rec.marks = append(rec.marks, m)
		r.damaged = r.damaged || m.events == 0
	}
	switch rec.limit.kind {
	case KindTokenBucket:
		r.damaged = r.damaged || events > 0
	case KindSlidingWindow:
		r.damaged = r.damaged || (uint128{lo: maxAge}).less(rec.amount) || events > 0 && !rec.amount.isZero()
	default:
		r.damaged = r.damaged || events > 0 || !rec.amount.isZero()
	}
	return rec
}

func (r *snapshotReader) limit() *Limit {
	number := r.upTo(int64(len(r.limits)))
	if number < int64(len(r.limits)) {
		return r.limits[number]
	}
	kind, size, count, period := r.upTo(int64(KindInFlight)), r.upTo(MaxSize), r.upTo(MaxSize), time.Duration(r.upTo(int64(Never)))
	limit, err := (*Limit)(nil), errDamaged
	switch Kind(kind) {
	case KindTokenBucket:
		limit, err = TokenBucket(count, period, size)
	case KindSlidingWindow:
		limit, err = SlidingWindow(size, period)
	case KindInFlight:
		limit, err = InFlight(size)
	}
	r.damaged = r.damaged || err != nil
	r.limits = append(r.limits, limit)
	return limit
}
