package redisstore

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Leases are the slots that a process holds under in-flight limits. They are the truth, and
// the server has a copy: each call about a key tells it all that the process holds of that.
//
// The zero value is ready, and it is safe for concurrent use by any number of Stores. Each
// keeps all of the leases alive, so slots outlast the Store that took them.
type Leases struct {
	mu         sync.Mutex
	node, last int64 // its id, and the last number that it gave a call
	holdings   map[bucket]*holding
	waiting    map[bucket]*holding // those that requests may wait for, and the pools
	keepers    []*keeper
	left       bool // it holds nothing from now on
}

// Waiters are the requests of a process that wait for slots. A request that has just joined
// them must ask once more, since a slot that was freed before it joined does not wake it.
type Waiters interface {
	// Wake is called when a key may have a slot, and reports whether any request still waits
	// for one. It must not block, or use the store.
	Wake(ratelimit.Key) (waits bool)
}

// A holding is what a process has of one key's slots.
type holding struct {
	limit      *ratelimit.Limit
	unanswered []int64 // the numbers of calls, in order; the first is the floor
	held       int64   // by calls below the floor
	recent     []grant // by later ones

	// lags is set if the server counts a recent grant that has been released.
	lags bool
	// refresh is when to write the key again, so that it does not expire. It is zero until the
	// server has been called.
	refresh time.Time

	waiters Waiters
	line    Line
	via     *Store      // that shares the line's pool
	retry   *time.Timer // of the line's offer
}

// A grant is the slots that one call got. Those that no call got have the number zero.
type grant struct{ call, units int64 }

// A report is what a call tells the script of its node.
type report struct{ node, call, lowest, held int64 }

// refreshAfter is the most that a key which is held goes unwritten, and half of its life.
const refreshAfter = time.Hour

func (l *Leases) holdingLocked(b bucket, limit *ratelimit.Limit) *holding {
	l.initLocked()
	h := l.holdings[b]
	if h == nil {
		h = new(holding)
		l.holdings[b] = h
	}
	h.limit = limit
	return h
}

func (l *Leases) initLocked() {
	if l.node == 0 {
		l.node, l.holdings, l.waiting = 1+rand.Int64N(maxExact-1), map[bucket]*holding{}, map[bucket]*holding{}
	}
}

func (h *holding) units() int64 {
	units := h.held
	for _, g := range h.recent {
		units += g.units
	}
	return units
}

// begin numbers a call, which must be given to end.
func (l *Leases) begin(b bucket, limit *ratelimit.Limit) report {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.beginLocked(l.holdingLocked(b, limit))
}

func (l *Leases) beginLocked(h *holding) report {
	l.last++
	h.unanswered, h.refresh = append(h.unanswered, l.last), time.Now().Add(refreshAfter-rand.N(refreshAfter/2))
	if l.left {
		return report{l.node, l.last, l.last, 0}
	}
	return report{l.node, l.last, h.unanswered[0], h.held}
}

// end follows the answer to a call through a keeper, or the end of the wait for it.
func (l *Leases) end(via *keeper, b bucket, got grant, answered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(via, b, got, answered)
}

func (l *Leases) endLocked(via *keeper, b bucket, got grant, answered bool) {
	h := l.holdings[b]
	h.unanswered = slices.DeleteFunc(h.unanswered, func(call int64) bool { return call == got.call })
	if got.units > 0 {
		h.recent = append(h.recent, got)
	}
	h.recent = slices.DeleteFunc(h.recent, func(g grant) bool {
		below := len(h.unanswered) == 0 || g.call < h.unanswered[0]
		if below {
			h.held += g.units
		}
		return below
	})
	// A call that got no answer may have a grant, which the server drops once the floor passes it.
	h.lags = h.lags || !answered
	for _, k := range l.keepers {
		if h.lags || got.units > 0 && k != via {
			k.markLocked(b, h)
		}
	}
	h.lags = h.lags && len(h.unanswered) > 0
	l.dropIfIdleLocked(b, h)
}

func (l *Leases) dropIfIdleLocked(b bucket, h *holding) {
	if h.held == 0 && len(h.unanswered) == 0 && l.waiting[b] == nil {
		delete(l.holdings, b)
	}
}

// take adds slots that the server has not given, unless the process would then hold more
// than most.
func (l *Leases) take(b bucket, limit *ratelimit.Limit, units, most int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.holdingLocked(b, limit)
	fits := h.units()+units <= most
	if fits {
		h.held += units
		l.markLocked(b, h)
	}
	l.dropIfIdleLocked(b, h)
	return fits
}

// release hands back slots. It never waits for the server.
func (l *Leases) release(b bucket, freed grant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.holdings[b]
	if i := slices.IndexFunc(h.recent, func(g grant) bool { return g.call == freed.call }); i >= 0 {
		h.recent[i].units, h.lags = h.recent[i].units-freed.units, true
	} else {
		h.held -= freed.units
	}
	l.markLocked(b, h)
	l.dropIfIdleLocked(b, h)
}

// markLocked has each server told of a holding.
func (l *Leases) markLocked(b bucket, h *holding) {
	for _, k := range l.keepers {
		k.markLocked(b, h)
	}
}

// watchLocked has a claim's callers told when the key may have a slot for them.
func (l *Leases) watchLocked(via *Store, c *Claim) *holding {
	h := l.holdingLocked(c.bucket(), c.Limit)
	h.waiters, h.line, h.via, l.waiting[c.bucket()] = c.Waiters, c.Line, via, h
	return h
}

// prompt has those who wait for a key's slots ask again. If nobody does any longer, the
// server is told, since it keeps slots for them.
func (l *Leases) prompt(b bucket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.waiting[b]; h != nil {
		l.promptLocked(b, h)
	}
}

func (l *Leases) promptAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for b, h := range l.waiting {
		l.promptLocked(b, h)
	}
}

func (l *Leases) promptLocked(b bucket, h *holding) {
	if h.line == nil {
		if h.waiters != nil && h.waiters.Wake(b.key) {
			return
		}
		delete(l.waiting, b)
	}
	l.markLocked(b, h)
	l.dropIfIdleLocked(b, h)
}

// Take is for a claim on an in-flight limit that the server could not decide. It charges
// the claim unless this process would then hold more than most of the key's slots, and
// reports whether it did. The server counts them once it is up.
func (s *Store) Take(c *Claim, most int64) bool {
	s.UseSlots()
	c.rule, _ = ruleOf(c.Limit) // an in-flight limit always has one
	c.Charged, c.grant = s.leases.take(c.bucket(), c.Limit, c.Cost, most), grant{units: c.Cost}
	return c.Charged
}

// endLease follows a decision on slots.
func (s *Store) endLease(c *Claim, answered bool) {
	if c.Charged {
		c.grant.units = c.Cost
	}
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	if c.Deferred || c.Line != nil {
		s.leases.watchLocked(s, c)
	}
	s.leases.endLocked(s.keeper, c.bucket(), c.grant, answered)
}
