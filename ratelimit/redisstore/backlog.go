package redisstore

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// maxCorrections take about 40 MB.
const maxCorrections = 100_000

// A Backlog holds what the server has yet to hear of quotas: settlements that
// failed, decisions that got no answer, and the units of [Store.Add]. A [Store]
// sends each until the server confirms it, and the server applies each once.
//
// It holds 100,000 of them, and takes more as a [Loss]. The zero value is ready,
// and it is safe for concurrent use by any number of Stores.
type Backlog struct {
	mu           sync.Mutex
	writer, last int64              // its id, and the last number that it gave out
	unanswered   map[thread][]int64 // the numbers, in order
	corrections  map[serial]*correction
	sums         map[sumOf]*correction // the additions that may still grow
	losses       []Loss
	unshared     []Loss // that the server has yet to hear of
	overflowed   bool

	auditing sync.Mutex      // held while marks are checked and replaced
	marks    map[string]mark // by name; guarded by mu
}

// A serial identifies one change to a quota, over all processes and all time.
type serial struct {
	Writer int64 `json:"writer"`
	Number int64 `json:"number"`
	// floor is the lowest number of its thread that has no answer, or any below that.
	floor int64
}

// A thread is the changes of one writer to one key.
type thread struct {
	bucket
	writer int64
}

// sumOf is what the units of one addition have in common.
type sumOf struct {
	bucket
	periodStart int64
}

// A correction is a change to a key's counts that comes after its request started.
type correction struct {
	Op operation `json:"op"`
	serial
	Units   int64     `json:"units"`
	At      time.Time `json:"at"`
	Plan    string    `json:"plan,omitempty"`
	Label   string    `json:"label,omitempty"`
	Open    bool      `json:"open,omitempty"`
	Receipt []byte    `json:"receipt,omitempty"`

	bucket
	limit   *ratelimit.Limit
	account *ratelimit.Account
	sum     sumOf // of an addition
}

func (s *Store) correction(op operation, c *Claim) *correction {
	return &correction{Op: op, At: s.now(), Plan: cutLabel(c.Plan), Label: cutLabel(c.Label), bucket: c.bucket(), limit: c.Limit, account: c.Account}
}

func (c *correction) demand() *ratelimit.Demand {
	return &ratelimit.Demand{Key: c.key, Limit: c.limit, Label: c.Label, Account: c.account}
}

// The server remembers all of a thread's changes from its floor on. Additions wait
// longest, so they have a writer of their own, and hold back no decision's floor.
const (
	decisions = iota
	additions
)

// begin numbers a change. It must be given to end, or to keep as a correction.
func (b *Backlog) begin(on bucket) serial {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.beginLocked(on, decisions)
}

func (b *Backlog) beginLocked(on bucket, kind int64) serial {
	b.initLocked()
	b.last++
	t := thread{on, b.writer + kind}
	b.unanswered[t] = append(b.unanswered[t], b.last)
	return serial{t.writer, b.last, b.unanswered[t][0]}
}

func (b *Backlog) initLocked() {
	if b.writer == 0 {
		b.writer = 1 + rand.Int64N(maxExact-2)
		b.unanswered, b.corrections, b.sums, b.marks = map[thread][]int64{}, map[serial]*correction{}, map[sumOf]*correction{}, map[string]mark{}
	}
}

// end follows the server's answer to a change.
func (b *Backlog) end(on bucket, s serial) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endLocked(on, s)
}

func (b *Backlog) endLocked(on bucket, s serial) {
	t := thread{on, s.Writer}
	if i, found := slices.BinarySearch(b.unanswered[t], s.Number); found {
		if b.unanswered[t] = slices.Delete(b.unanswered[t], i, i+1); len(b.unanswered[t]) == 0 {
			delete(b.unanswered, t)
		}
	}
}

func (b *Backlog) keep(c *correction) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.keepLocked(c)
}

// keepLocked reports whether there was room for the correction.
func (b *Backlog) keepLocked(c *correction) bool {
	if _, known := b.corrections[c.serial]; !known && len(b.corrections) >= maxCorrections {
		b.endLocked(c.bucket, c.serial)
		b.overflowed = true
		return false
	}
	b.corrections[c.serial] = c
	return true
}

// confirm drops a correction that the server has answered, unless it has grown since.
func (b *Backlog) confirm(sent *correction) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if kept := b.corrections[sent.serial]; kept != nil && kept.Units > sent.Units {
		return
	} else if kept != nil && b.sums[kept.sum] == kept {
		delete(b.sums, kept.sum)
	}
	delete(b.corrections, sent.serial)
	b.endLocked(sent.bucket, sent.serial)
}

// Len returns the number of changes that the server has yet to confirm.
func (b *Backlog) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.corrections)
}

// pending returns copies of the corrections, with the additions last.
func (b *Backlog) pending() (copies []*correction) {
	b.mu.Lock()
	for _, c := range b.corrections {
		copies = append(copies, new(*c))
	}
	b.mu.Unlock()
	slices.SortFunc(copies, func(a, b *correction) int { return cmp.Or(cmp.Compare(a.Op, b.Op), cmp.Compare(a.Number, b.Number)) })
	return copies
}

// Add charges a quota for work that was done at a time without the server's
// decision, as during an outage. It takes the demand's Key, Limit, Cost, Plan,
// Label and Account, and does nothing under another kind of limit. It never waits: the units
// go through the [Backlog], to the period of that time.
func (s *Store) Add(zone string, demand ratelimit.Demand, at time.Time) {
	if demand.Limit.Kind() != ratelimit.KindQuota || demand.Cost <= 0 {
		return
	}
	added, b := s.correction(opAdd, &Claim{Zone: zone, Demand: demand}), s.backlog
	start, _ := demand.Limit.Span(at)
	added.At, added.Units, added.sum = at, min(demand.Cost, ratelimit.MaxSize), sumOf{added.bucket, start.Unix()}
	defer s.wake()
	b.mu.Lock()
	defer b.mu.Unlock()
	// The server is told the total of a sum, so it is safe to send while it grows.
	if earlier := b.sums[added.sum]; earlier == nil {
		added.serial = b.beginLocked(added.bucket, additions)
	} else if added.serial, added.Units = earlier.serial, min(earlier.Units+added.Units, ratelimit.MaxSize); at.Before(earlier.At) {
		earlier.Units = added.Units
		return
	}
	if b.keepLocked(added) {
		b.sums[added.sum] = added
	}
}

// Flush sends the [Backlog] now. A Store does so by itself whenever the server is up.
func (s *Store) Flush(ctx context.Context) error {
	if s.backlog.Len() == 0 {
		return nil
	}
	if _, err := s.connected(ctx, time.Now().Add(s.timeout)); err != nil {
		return err
	}
	for page := range slices.Chunk(s.backlog.pending(), pageSize) {
		if err := s.send(ctx, page, func(*correction) {}); err != nil && !errors.Is(err, errFormat) {
			return err
		}
	}
	return nil
}

// deliver sends new corrections. Those of quotas that get no answer go to the backlog.
func (s *Store) deliver(ctx context.Context, corrections ...*correction) error {
	return s.send(ctx, corrections, func(c *correction) {
		s.backlog.keep(c)
		s.wake()
	})
}

func (s *Store) callOf(c *correction) *call {
	r, _ := s.scriptRule(c.limit) // it is a quota, or has served a decision
	o := operand{
		rule: r, flags: r.ledgerFlag() | flagIf(c.Open, flagOpen|flagHasNotes), cost: c.Units,
		overdue: max(s.now().Sub(c.At), 0), label: c.Label, more: string(c.Receipt), plan: c.Plan, serial: c.serial,
	}
	if o.setAccount(c.demand()); c.Op == opAdd {
		o.more = string(appendNumbers(nil, c.At.UnixMicro()))
	}
	return s.keys.callOn(c.Op, s.keys.name(c.zone, c.key), o)
}

func (s *Store) send(ctx context.Context, corrections []*correction, unanswered func(*correction)) error {
	calls := make([]*call, len(corrections))
	for i, c := range corrections {
		calls[i] = s.callOf(c)
	}
	err := s.run(ctx, calls...)
	for i, c := range corrections {
		switch call := calls[i]; {
		case c.Number == 0:
		case call.answered():
			s.recent.outdate(c.bucket)
			s.backlog.confirm(c)
			s.noteCounting()
			reply := reader(call.reply)
			reply.reportThresholds(c.demand())
		case call.ended() && errors.Is(call.err, errFormat):
			s.backlog.confirm(c)
			s.noteLoss("a key in Redis holds a value of an unknown format")
		default:
			unanswered(c)
		}
	}
	return err
}
