package ratelimit

import (
	"encoding/binary"
	"slices"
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
//
// In format 2, a record may have extras. It then adds hasExtras to its refusals,
// and ends with a tag and a value for each extra, and then a zero. A snapshot
// that needs none is written in format 1, which earlier releases read too.
//
// Quotas need format 2. Their period is followed by the name of their time zone,
// and their amount is a packed balance. A text is its length and then its bytes.
//
// Format 3 adds the extras that hold the terms of a quota.
//
// Format 4 adds those of an account, the period Lifetime, and a quota's offset, which
// stands in seconds in place of its count. Times of the wall clock are Unix seconds.
const (
	firstFormat   = 1
	extrasFormat  = 2
	termsFormat   = 3
	accountFormat = 4
	latestFormat  = accountFormat

	hasExtras = 1 << 62
)

// The tags of the extras.
const (
	extraByOperator = iota + 1 // no value but 1; implied by a ban without refusals
	extraBans                  // how many earlier bans count
	extraForgivenIn            // the time left until they no longer do
	extraLabel                 // a text
	extraPlan                  // a text
	extraPrevious              // the size and the plan of the previous period, if they differ
	extraTerms                 // the age of an account's terms, and their text
	extraReached               // the share of the last threshold, when, and of which size
	extraMoved                 // the time that two periods count after a change of offset: three bounds
	extraAdjustment            // the digest of an id, and the time left for it; repeats
)

// maxAge keeps sums of restored times from overflowing. It is over 70 years.
const maxAge = 1 << 61

// usualRecordSize covers a key without marks, so a snapshot is seldom copied.
const usualRecordSize = 36

// AppendSnapshot appends the counts and bans of all keys to dst, in a versioned
// format that every later release reads. Work in flight is left out, and so are
// the labels of [Table.SetLabel]. It holds no lock for long.
func (t *Table) AppendSnapshot(dst []byte) []byte {
	start := len(dst)
	dst = append(slices.Grow(dst, int(t.keys.Load())*usualRecordSize), 0)
	w := snapshotWriter{format: firstFormat, numbers: map[Limit]int{}}
	t.walk(w.record, func() bool {
		dst, w.batch = append(dst, w.batch...), w.batch[:0] // dst grows outside the locks
		return true
	})
	dst[start] = w.format
	return dst
}

type snapshotWriter struct {
	batch   []byte
	format  byte // the earliest that holds all records so far
	numbers map[Limit]int
}

func (w *snapshotWriter) put(values ...int64) {
	for _, v := range values {
		w.batch = binary.AppendUvarint(w.batch, uint64(v))
	}
}

func (w *snapshotWriter) putText(text string) {
	w.put(int64(len(text)))
	w.batch = append(w.batch, text...)
}

func (w *snapshotWriter) record(s *shard, e *entry) {
	key, limit, d := e.key().Bytes(), s.limitOf(e), s.peek(e)
	amount, refusals, ban := e.amount, d.refusals, min(int64(s.banLeft(e)), maxAge)
	var extras []int64
	if ban > 0 && d.byOperator && refusals > 0 {
		extras = append(extras, extraByOperator, 1)
	}
	if bans := s.earlierBans(e); bans > 0 {
		extras = append(extras, extraBans, int64(bans), extraForgivenIn, min(d.rarities().forgivenAt-s.latest, maxAge))
	}
	terms, account := s.termsOf(e), s.accountOf(e)
	if limit.countsSlots() {
		if amount = (uint128{}); ban == 0 && extras == nil && account.terms == "" {
			return
		}
	}
	switch {
	case account != &noAccount || limit.Offset() != 0 || limit.isLifetime():
		w.format, refusals = accountFormat, refusals+hasExtras
	case terms.plan != "" || terms.previous.size > 0:
		w.format, refusals = max(w.format, termsFormat), refusals+hasExtras
	case extras != nil || d.savesLabel:
		w.format, refusals = max(w.format, extrasFormat), refusals+hasExtras
	}

	w.batch = append(w.batch, key[:]...)
	if number, seen := w.numbers[*limit]; seen {
		w.put(int64(number))
	} else {
		w.put(int64(len(w.numbers)), int64(limit.kind), limit.size, limit.count, limit.period)
		w.numbers[*limit] = len(w.numbers)
		if _, timeZone := limit.Calendar(); timeZone != "" {
			w.format = max(w.format, extrasFormat)
			w.putText(timeZone)
		}
	}
	w.put(min(s.latest-e.stamp, maxAge), int64(amount.hi), int64(amount.lo), ban, refusals, int64(len(d.events.live())))
	total := d.events.base
	for _, m := range d.events.live() {
		w.put(min(s.latest-m.at, maxAge), m.total-total)
		total = m.total
	}
	if w.put(extras...); d.savesLabel {
		w.put(extraLabel)
		w.putText(d.label)
	}
	if terms.plan != "" {
		w.put(extraPlan)
		w.putText(terms.plan)
	}
	if terms.previous.size > 0 {
		w.put(extraPrevious, terms.previous.size)
		w.putText(terms.previous.plan)
	}
	if w.putAccount(account, s.latest); refusals >= hasExtras {
		w.put(0)
	}
}

func (w *snapshotWriter) putAccount(a *account, now int64) {
	if a.terms != "" {
		w.put(extraTerms, min(now-a.termsAt, maxAge))
		w.putText(a.terms)
	}
	if r := a.reached; r.share > 0 {
		w.put(extraReached, int64(r.share), r.at, r.ofSize)
	}
	if a.moved.end > 0 {
		w.put(extraMoved, max(a.moved.previous, 0), a.moved.start, a.moved.end)
	}
	for digest, until := range a.adjustments {
		w.put(extraAdjustment, digest, max(until-now, 0))
	}
}
