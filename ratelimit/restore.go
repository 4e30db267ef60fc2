package ratelimit

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

// This file reads the formats that snapshot.go lays out.

var errDamaged = errors.New("ratelimit: the snapshot is damaged")

// Restore adds the keys of a snapshot that was taken elapsed ago, and returns
// how many were still worth keeping. Keys that the table knows stay as they
// are. current is as for [Table.Sweep]. On an error, the keys before the damage
// are restored.
func (t *Table) Restore(snapshot []byte, elapsed time.Duration, current *Limit) (restored int, err error) {
	if len(snapshot) == 0 {
		return 0, errDamaged
	}
	if snapshot[0] < firstFormat || snapshot[0] > latestFormat {
		return 0, fmt.Errorf("ratelimit: the snapshot has format %d, and this release reads %d to %d", snapshot[0], firstFormat, latestFormat)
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
	e := s.insert(rec.key, hash, rec.limit, rec.account != nil)
	if a := rec.account; a != nil {
		a.termsAt += written
		for digest := range a.adjustments {
			a.adjustments[digest] += written
		}
		*s.openAccount(e) = *a
	}
	e.stamp, e.amount = written-rec.age, rec.amount
	s.assignTerms(e, terms{rec.limit, rec.plan, rec.previous})
	s.keepLabel(e, rec.label)
	if rec.ban > 0 || rec.refusals > 0 || len(rec.marks) > 0 || rec.bans > 0 {
		d := s.detailOf(e)
		d.bannedUntil, d.refusals = written+rec.ban, rec.refusals
		d.byOperator = rec.byOperator || rec.refusals == 0
		d.setBans(uint8(rec.bans), written+rec.forgivenIn)
		for _, m := range rec.marks {
			d.events.add(written-m.age, m.events)
		}
	}
	if s.forgetAdjustments(e); s.canForget(e, current) {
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

	byOperator       bool
	bans, forgivenIn int64
	label, plan      string
	previous         allowance
	account          *account // with the shard's times counted from when it was written
}

func (rec *record) openAccount() *account {
	if rec.account == nil {
		rec.account = new(account)
	}
	return rec.account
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

func (r *snapshotReader) text() string {
	n := r.uint()
	if n > uint64(len(r.rest)) {
		r.damaged = true
		return ""
	}
	text := string(r.rest[:n])
	r.rest = r.rest[n:]
	return text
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
	rec.ban, rec.refusals = r.upTo(maxAge), r.upTo(hasExtras+maxAge)
	age, events := int64(maxAge), int64(0)
	for n := r.upTo(int64(len(r.rest))); n > 0 && !r.damaged; n-- {
		m := agedMark{age: r.upTo(age), events: r.upTo(maxAge - events)}
		age, events = m.age, events+m.events
		rec.marks = append(rec.marks, m)
		r.damaged = r.damaged || m.events == 0
	}
	if rec.refusals >= hasExtras {
		rec.refusals -= hasExtras
		r.extras(&rec)
	}
	r.damaged = r.damaged || rec.refusals > maxAge || !rec.limit.algorithm().holds(rec)
	return rec
}

func (r *snapshotReader) extras(rec *record) {
	for !r.damaged {
		switch r.uint() {
		case 0:
			return
		case extraByOperator:
			rec.byOperator = r.upTo(1) == 1
		case extraBans:
			rec.bans = r.upTo(math.MaxUint8)
		case extraForgivenIn:
			rec.forgivenIn = r.upTo(maxAge)
		case extraLabel:
			rec.label = r.text()
		case extraPlan:
			rec.plan = r.text()
		case extraPrevious:
			rec.previous = allowance{r.upTo(MaxSize), r.text()}
		case extraTerms:
			a := rec.openAccount()
			a.termsAt, a.terms = -r.upTo(maxAge), r.text()
		case extraReached:
			rec.openAccount().reached = reached{Share(r.upTo(math.MaxInt32)), r.upTo(maxAge), r.upTo(MaxSize)}
		case extraMoved:
			const lastSecond = lastTick * tickSeconds
			rec.openAccount().moved = span{r.upTo(lastSecond), r.upTo(lastSecond), r.upTo(maxAge)}
		case extraAdjustment:
			a, digest := rec.openAccount(), r.upTo(math.MaxInt64)
			if a.adjustments == nil {
				a.adjustments = map[int64]int64{}
			}
			a.adjustments[digest] = r.upTo(int64(adjustmentKept))
		default:
			r.damaged = true
		}
	}
}

func (r *snapshotReader) limit() *Limit {
	number := r.upTo(int64(len(r.limits)))
	if number < int64(len(r.limits)) {
		return r.limits[number]
	}
	kind, size, count, period := kinds[r.upTo(int64(len(kinds)-1))], r.upTo(MaxSize), r.upTo(MaxSize), r.upTo(int64(Never))
	limit, err := (*Limit)(nil), errDamaged
	if kind != nil {
		limit, err = kind.restore(size, count, period)
	}
	if err == nil && limit.calendar != nil {
		limit = limit.inTimeZone(r.text())
	}
	r.damaged = r.damaged || err != nil
	r.limits = append(r.limits, limit)
	return limit
}
