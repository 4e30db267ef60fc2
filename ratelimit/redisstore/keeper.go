package redisstore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A keeper keeps one server up to date with a process's [Leases].
type keeper struct {
	store *Store
	// needed is closed once the store is used for slots. Until then it does nothing for them.
	needed chan struct{}
	need   func()
	woken  chan struct{}

	// unreported has the keys that have changed, with their limits. The leases' mutex guards it.
	unreported map[bucket]*ratelimit.Limit
	reporting  sync.Mutex // so that a pool has one offer under way

	roster atomic.Pointer[roster]
}

func newKeeper(s *Store) *keeper {
	k := &keeper{store: s, needed: make(chan struct{}), woken: make(chan struct{}, 1), unreported: map[bucket]*ratelimit.Limit{}}
	k.need = sync.OnceFunc(func() {
		l := s.leases
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.initLocked(); s.ctx.Err() == nil {
			l.keepers = append(l.keepers, k)
		}
		close(k.needed)
	})
	return k
}

// UseSlots has the store renew the process's [Leases] and listen for free slots, until it
// is closed. The first claim on an in-flight limit does so too. Call it at the start if the
// leases come from an earlier Store.
func (s *Store) UseSlots() { s.keeper.need() }

// markLocked has a holding reported. A server that is down is told of all holdings when it
// is back, so only those that it may count are marked for it.
func (k *keeper) markLocked(b bucket, h *holding) {
	if !h.refresh.IsZero() || h.line != nil || k.store.health.Load().link != nil {
		k.unreported[b] = h.limit
	}
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

// mark has the holdings reported for which due holds.
func (k *keeper) mark(due func(*holding) bool) {
	l := k.store.leases
	l.mu.Lock()
	defer l.mu.Unlock()
	for b, h := range l.holdings {
		if due(h) {
			k.markLocked(b, h)
		}
	}
}

func all(*holding) bool { return true }

func (k *keeper) run() {
	s := k.store
	defer func() {
		s.leases.mu.Lock()
		defer s.leases.mu.Unlock()
		s.leases.keepers = slices.DeleteFunc(s.leases.keepers, func(other *keeper) bool { return other == k })
	}()
	select {
	case <-k.needed:
	case <-s.ctx.Done():
		return
	}
	_, _ = s.connected(s.ctx, time.Now().Add(s.timeout)) // the first link is worth the wait
	s.running.Go(k.renewAlways)
	s.running.Go(k.listenAlways)
	for {
		var retry <-chan time.Time
		if k.report(s.ctx) != nil {
			k.strandLines()
			retry = time.After(probeInterval)
		}
		select {
		case <-s.ctx.Done():
			return
		case <-k.woken:
		case <-retry:
		}
	}
}

// reportsAtOnce bounds the calls that reports put ahead of decisions.
const reportsAtOnce = 4 * pageSize

// report tells the server of all holdings that have changed, and shares out the slots of pools.
func (k *keeper) report(ctx context.Context) error {
	s := k.store
	if h := s.health.Load(); h.link == nil {
		return h.err
	}
	k.reporting.Lock()
	defer k.reporting.Unlock()
	s.leases.mu.Lock()
	due := k.unreported
	if len(due) > 0 {
		k.unreported = map[bucket]*ratelimit.Limit{}
	}
	keys := slices.Collect(maps.Keys(due))
	s.leases.mu.Unlock()

	var failed error
	for page := range slices.Chunk(keys, reportsAtOnce) {
		reports, calls := make([]reporting, len(page)), make([]*call, len(page))
		for i, b := range page {
			reports[i] = k.begin(b, due[b])
			calls[i] = reports[i].sent
		}
		if err := s.run(ctx, calls...); !errors.Is(err, errFormat) {
			failed = cmp.Or(failed, err)
		}
		for i := range reports {
			k.end(&reports[i])
		}
	}
	return failed
}

// A reporting is one report that is under way.
type reporting struct {
	bucket
	number int64
	sent   *call
	offer  *offer // nil unless the key is a pool's
}

func (k *keeper) begin(b bucket, limit *ratelimit.Limit) reporting {
	s, l := k.store, k.store.leases
	l.mu.Lock()
	if h := l.holdings[b]; h != nil {
		limit = h.limit
	}
	h := l.holdingLocked(b, limit)
	o := operand{rule: rule{kind: ratelimit.KindInFlight, size: limit.Size()}, report: l.beginLocked(h), roster: k.roster.Load()}
	line, waits := h.line, l.waiting[b] != nil && !l.left
	isOurs := h.via == s || h.via != nil && h.via.ctx.Err() != nil
	l.mu.Unlock()

	r := reporting{bucket: b, number: o.call}
	if waits && line != nil && isOurs {
		r.offer = offerOf(line, o.node, o.rule.size)
		o.cost, o.more = r.offer.waiting, r.offer.encoded
	} else if waits {
		o.cost = 1
	}
	r.sent = s.keys.callOn(opReport, s.keys.name(b.zone, b.key), o)
	return r
}

func (k *keeper) end(r *reporting) {
	// A value of an unknown format is left alone.
	answered := r.sent.answered()
	if r.offer != nil && answered {
		k.endOffer(r)
	} else {
		k.store.leases.end(k, r.bucket, grant{call: r.number}, answered || r.sent.ended() && errors.Is(r.sent.err, errFormat))
	}
}

// Leave is for a process that is about to exit. It frees all of its slots, and has it hold
// none from now on. Without that, they are free when its lease has run out.
func (s *Store) Leave(ctx context.Context) error {
	s.leases.mu.Lock()
	s.leases.left = true
	s.leases.mu.Unlock()
	s.keeper.mark(all)
	return s.keeper.flush(ctx)
}

// flush is report for a store that may never have been used for slots.
func (k *keeper) flush(ctx context.Context) error {
	select {
	case <-k.needed:
		return k.report(ctx)
	default:
		return nil
	}
}
