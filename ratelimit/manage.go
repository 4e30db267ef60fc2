package ratelimit

import (
	"cmp"
	"iter"
	"math"
	"runtime"
	"strings"
	"time"
)

// A Status is where a key stands.
type Status struct {
	Key   Key
	Label string

	Remaining  int64
	RetryAfter time.Duration // until a request of cost one would pass
	Ban        time.Duration // what is left of a ban
	Refusals   int64         // since the key was last forgotten

	// Limit is what the key was judged by.
	Limit *Limit
	// Used is what counts against the limit. In debt, it is above the limit.
	Used int64
	// Terms are those of the key's last [Account].
	Terms string

	// The rest is for a quota. Plan is that of the key's last demand. The periods have the
	// key's own offset, and under [Lifetime] there are none.
	Plan        string
	PeriodStart time.Time
	// Previous is what the key used in the period before. If it used any, its last
	// demand in that period had a quota of PreviousSize, and PreviousPlan.
	Previous, PreviousSize int64
	PreviousPlan           string
	PreviousStart          time.Time
}

// Inspect returns a key's status and whether the table knows the key. It spends
// nothing. limit is asked for the limit to judge by, given the one that the key
// was last charged under, or nil for an unknown key. It must not use the table.
// A nil function judges each key by the limit that it was last charged under.
func (t *Table) Inspect(key Key, limit func(last *Limit) *Limit) (status Status, known bool) {
	s, hash := t.lock(key)
	defer s.mu.Unlock()
	e := s.find(key, hash)
	if e != nil {
		return s.status(e, limit), true
	}
	status.Key = key
	if limit != nil {
		if status.Limit = limit(nil); status.Limit != nil {
			status.Remaining = status.Limit.size
		}
	}
	return status, false
}

// All yields the status of every key, with limit as for [Table.Inspect]. It
// holds no lock for long, nor while it yields, so under traffic it may miss a
// new key. It yields none twice.
func (t *Table) All(limit func(last *Limit) *Limit) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		var batch []Status
		t.walk(func(s *shard, e *entry) {
			batch = append(batch, s.status(e, limit))
		}, func() bool {
			for _, status := range batch {
				if !yield(status) {
					return false
				}
			}
			batch = batch[:0]
			return true
		})
	}
}

func (s *shard) status(e *entry, choose func(last *Limit) *Limit) Status {
	d, limit := s.peek(e), s.limitOf(e)
	if choose != nil {
		limit = cmp.Or(choose(limit), limit)
	}
	status := Status{Key: e.key(), Limit: limit, Label: d.label, Ban: s.banLeft(e), Refusals: d.refusals, Terms: s.accountOf(e).terms}
	if status.Used = s.used(e, limit); status.Ban == 0 {
		status.Remaining = max(limit.size-status.Used, 0)
	}
	if own := s.limitOf(e); own.kind != limit.kind {
		limit = own
	} else if limit.shiftsFrom(own) {
		limit = new(s.inOwnPeriods(e, limit))
	}
	if limit.kind == KindQuota {
		s.describePeriods(&status, e, limit)
	}
	if status.Remaining == 0 {
		status.RetryAfter = max(s.until(e, limit, limit.size-1), status.Ban)
	}
	return status
}

// SetLabel attaches text to a known key, for [Status] to show. It counts
// against MaxBytes. Unlike [Demand.Label], it is left out of snapshots.
func (t *Table) SetLabel(key Key, label string) {
	s, hash := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key, hash); e != nil && !s.peek(e).savesLabel {
		s.detailOf(e).label = strings.Clone(label)
		s.account(e, s.limitOf(e))
	}
}

// Reset forgets a key's counts and ban. Units in flight stay until they are
// handed back, and so does the previous period of a quota.
func (t *Table) Reset(key Key) { t.ResetUnder(key, nil) }

// ResetUnder is [Table.Reset] where the calendar of a quota may have changed.
// current is the limit now in force, which says what the previous period is.
func (t *Table) ResetUnder(key Key, current *Limit) {
	s, hash := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key, hash); e != nil {
		s.reset(e, current)
	}
}

// ResetAll resets every key.
func (t *Table) ResetAll() { t.ResetAllUnder(nil) }

// ResetAllUnder is [Table.ResetUnder] for every key.
func (t *Table) ResetAllUnder(current *Limit) {
	t.walk(func(s *shard, e *entry) { s.reset(e, current) }, nil)
	t.shrink()
}

func (s *shard) reset(e *entry, current *Limit) {
	if e.detail != 0 {
		d := s.detailOf(e)
		d.refusals, d.bannedUntil = 0, 0
		d.setBans(0, 0)
		s.reweigh(e)
	}
	switch own := s.limitOf(e); {
	case own.kind == KindQuota && current != nil && current.kind == KindQuota:
		s.clearPeriod(e, current)
	case own.kind == KindQuota:
		s.clearPeriod(e, own)
	case !own.countsSlots():
		s.clearUsage(e)
	}
	if s.canForget(e, nil) {
		s.remove(e)
	}
}

// Sweep forgets the keys that are as good as new, gives their memory back, and
// returns how many went. current is the limit now in force: if its window is
// longer than the one a key was charged under, the key stays for the longer.
// It may be nil where limits do not change.
func (t *Table) Sweep(current *Limit) (swept int) {
	t.walk(func(s *shard, e *entry) {
		if s.forgetAdjustments(e); s.canForget(e, current) {
			s.remove(e)
			swept++
		}
	}, nil)
	t.shrink()
	return swept
}

func (t *Table) shrink() {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.shrink()
		s.mu.Unlock()
	}
}

// batchSize bounds the entries and marks that walk visits under one lock.
const batchSize = 1024

// walk calls visit for every entry, under its shard's lock, in batches. visit
// may remove the entry. Between batches it calls pause, if there is one, with
// no lock held, and stops if that returns false.
func (t *Table) walk(visit func(*shard, *entry), pause func() bool) {
	if t.keys.Load() == 0 {
		return
	}
	for i := range t.shards {
		s := &t.shards[i]
		// From the end, since removing a key moves only those that come after it.
		for order, more := uint64(math.MaxUint64), true; more; {
			s.lock(t.now())
			next, work := s.after(order), 0
			for next > 0 && (work < batchSize || s.entries[next-1].isVacant()) {
				next--
				if e := &s.entries[next]; !e.isVacant() {
					work += 1 + len(s.peek(e).events.live())
					visit(s, e)
				}
			}
			if more = next > 0; more {
				order = s.orderAt(next - 1)
			}
			s.mu.Unlock()
			if pause != nil && !pause() {
				return
			}
			if work >= batchSize {
				runtime.Gosched() // lets in the requests that waited for the lock
			}
		}
	}
}
