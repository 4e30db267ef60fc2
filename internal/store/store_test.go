//go:build !noredis

package store

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/fakeclock"
	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// TestConformance holds every store to the contract of [Store], for every kind of limit.
func TestConformance(t *testing.T) {
	up, down := redistest.Start(t, redistest.Options{}), redistest.New(t, redistest.Options{})
	connect := func(t *testing.T, server *redistest.Server, clock ratelimit.Clock) Shared {
		client := must(redisstore.New(redisstore.Options{URL: server.URL(), Prefix: t.Name(), Timeout: time.Minute, Clock: clock}))
		client.Start()
		t.Cleanup(client.Close)
		return Redis{Client: client}
	}
	for name, open := range map[string]func(*testing.T, ratelimit.Clock) Store{
		"memory":        func(*testing.T, ratelimit.Clock) Store { return Memory{} },
		"redis":         func(t *testing.T, c ratelimit.Clock) Store { return connect(t, up, c) },
		"fallback":      func(t *testing.T, c ratelimit.Clock) Store { return fallbackOf(connect(t, up, c)) },
		"fallback down": func(t *testing.T, c ratelimit.Clock) Store { return fallbackOf(connect(t, down, c)) },
	} {
		for _, kind := range []string{"bucket", "window", "quota", "slots"} {
			limit, clauses := threePerDay[kind], slices.Concat(contract, countsContract)
			if kind == "slots" {
				limit, clauses = must(ratelimit.InFlight(3)), slices.Concat(contract, slotsContract)
			}
			for _, clause := range clauses {
				if clause.operates && name == "fallback down" {
					continue // an operator is told of the outage instead
				}
				t.Run(name+"/"+kind+"/"+clause.name, func(t *testing.T) {
					// The far future keeps Redis from expiring keys by its own clock.
					clock := fakeclock.New(time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC))
					s := &subject{T: t, store: open(t, clock), clock: clock, limit: limit}
					s.counts = s.newCounts("zone")
					clause.check(s)
				})
			}
		}
	}
}

func fallbackOf(shared Shared) Store {
	return &Fallback{Store: shared, OnError: CountLocally, Nodes: 1}
}

const day = 24 * time.Hour

var threePerDay = map[string]*ratelimit.Limit{
	"bucket": must(ratelimit.TokenBucket(3, day, 3)),
	"window": must(ratelimit.SlidingWindow(3, day)),
	"quota":  must(ratelimit.Quota(3, ratelimit.Day, "UTC")),
}

type clause struct {
	name     string
	operates bool
	check    func(*subject)
}

var contract = []clause{
	{name: "charges all claims or none", check: func(s *subject) {
		small, large := s.claim(ann, 1), s.claim(ann, 4)
		large.Counts = s.newCounts("other")
		pass, err := s.store.Decide(s.Context(), []*Claim{small, large})
		s.expect(err == nil && !pass && small.OK && !small.Charged && large.RetryAfter == ratelimit.Never, small, large)
		s.expectLeft(ann, 3)
	}},
	{name: "lets no monitor veto", check: func(s *subject) {
		s.expectLeft(ann, 3)
		c := s.claim(ann, 1)
		c.Monitor, c.Ban = true, day
		s.decide(c, true)
		s.expect(!c.OK && !c.Banned, c)
	}},
	{name: "judges without charging, but bans", check: func(s *subject) {
		c := s.claim(ann, 1)
		s.noError(s.store.Judge(s.Context(), []*Claim{c}))
		s.expect(c.OK && !c.Charged, c)
		s.expectLeft(ann, 3)
		c.Ban = 2 * day
		s.noError(s.store.Judge(s.Context(), []*Claim{c}))
		s.expect(c.NewBan && c.RetryAfter == 2*day, c)
	}},
	{name: "refunds once, and only its own charge", check: func(s *subject) {
		first := s.decide(s.open(ann, 1), true)
		s.clock.Advance(time.Second)
		s.decide(s.open(ann, 1), true)
		s.noError(s.store.Settle(s.Context(), first, 0))
		s.noError(s.store.Settle(s.Context(), first, 0))
		s.expectLeft(ann, 2)
	}},
	{name: "leaves room for those ahead", check: func(s *subject) {
		c := s.claim(ann, 1)
		c.Ahead, c.Defer, c.MaxWait = 3, true, 2*day
		s.decide(c, false)
		s.expectLeft(ann, 3)
	}},
	{name: "bans for as long as it is told", operates: true, check: func(s *subject) {
		s.noError(s.store.Ban(s.Context(), s.counts, ann, time.Hour))
		c := s.decide(s.claim(ann, 1), false)
		s.expect(c.Banned && c.RetryAfter == time.Hour, c)
		s.clock.Advance(time.Hour)
		s.expectLeft(ann, 3)
	}},
	{name: "lists keys with their labels", operates: true, check: func(s *subject) {
		s.decide(s.claim(bob, 1), true)
		s.expectLeft(ann, 3)
		s.noError(s.store.SetLabel(s.Context(), s.decide(s.claim(ann, 1), false), "ann", false))
		var rows []string
		for status, err := range s.store.All(s.Context(), s.counts) {
			s.noError(err)
			rows = append(rows, fmt.Sprintf("%q has %d", status.Label, status.Remaining))
		}
		if slices.Sort(rows); !slices.Equal(rows, []string{`"" has 2`, `"ann" has 0`}) {
			s.Errorf("listed %q", rows)
		}
		if status, known, err := s.store.Inspect(s.Context(), s.counts, bob); err != nil || !known || status.Remaining != 2 {
			s.Errorf("inspected %+v, %v, %v", status, known, err)
		}
	}},
}

var countsContract = []clause{
	{name: "admits the limit, and more at the time it names", check: func(s *subject) {
		s.expectLeft(ann, 3)
		refused := s.decide(s.claim(ann, 1), false)
		s.expectLeft(bob, 3)
		s.clock.Advance(refused.RetryAfter - time.Millisecond)
		s.decide(s.claim(ann, 1), false)
		s.clock.Advance(time.Millisecond)
		s.decide(s.claim(ann, 1), true)
	}},
	{name: "settles below and above the reserve", check: func(s *subject) {
		s.noError(s.store.Settle(s.Context(), s.decide(s.open(ann, 3), true), 1))
		s.expectLeft(ann, 2)
		s.noError(s.store.Settle(s.Context(), s.decide(s.open(bob, 1), true), 5))
		s.expectLeft(bob, 0)
	}},
	{name: "defers, and does not ban, for open reservations", check: func(s *subject) {
		open, next := s.decide(s.open(ann, 3), true), s.open(ann, 1)
		next.Ban, next.Defer = day, true
		s.decide(next, false)
		s.expect(next.Pending && next.Deferred && !next.Banned, next)
		s.noError(s.store.Settle(s.Context(), open, 3))
		s.decide(next, false)
		s.expect(next.NewBan && !next.Deferred, next)
	}},
	{name: "resets a key, and all keys", operates: true, check: func(s *subject) {
		s.expectLeft(ann, 3)
		s.expectLeft(bob, 3)
		s.noError(s.store.Reset(s.Context(), s.counts, ann))
		s.expectLeft(ann, 3)
		s.expectLeft(bob, 0)
		s.noError(s.store.ResetAll(s.Context(), s.counts))
		s.expectLeft(bob, 3)
	}},
}

var slotsContract = []clause{
	{name: "admits the limit, and one more for each that ends", check: func(s *subject) {
		first := s.decide(s.claim(ann, 1), true)
		s.expectLeft(ann, 2)
		s.expectLeft(bob, 3)
		s.clock.Advance(time.Minute)
		s.expectLeft(ann, 0)
		s.noError(s.store.Settle(s.Context(), first, 0))
		s.expectLeft(ann, 1)
	}},
	{name: "holds a key to a limit that was lowered or raised", check: func(s *subject) {
		first, second := s.decide(s.claim(ann, 1), true), s.decide(s.claim(ann, 1), true)
		s.limit = must(ratelimit.InFlight(1))
		s.noError(s.store.Settle(s.Context(), first, 0))
		s.expectLeft(ann, 0)
		s.limit = must(ratelimit.InFlight(5))
		s.noError(s.store.Settle(s.Context(), second, 0))
		s.expectLeft(ann, 5)
	}},
	{name: "defers, and does not ban, a request that may wait", check: func(s *subject) {
		s.expectLeft(ann, 3)
		c := s.claim(ann, 1)
		c.Ban, c.Defer, c.MaxWait = day, true, time.Minute
		s.decide(c, false)
		s.expect(c.Deferred && !c.Banned, c)
	}},
	{name: "lifts a ban with a reset, and still counts open requests", operates: true, check: func(s *subject) {
		s.decide(s.claim(ann, 1), true)
		s.noError(s.store.Ban(s.Context(), s.counts, ann, time.Hour))
		s.noError(s.store.Reset(s.Context(), s.counts, ann))
		s.expectLeft(ann, 2)
	}},
}

var ann, bob = ratelimit.DigestKey([]byte("ann")), ratelimit.DigestKey([]byte("bob"))

// A subject is a store with one zone in it.
type subject struct {
	*testing.T
	store  Store
	clock  *fakeclock.Clock
	limit  *ratelimit.Limit
	counts *Counts
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s *subject) noError(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s *subject) expect(ok bool, claims ...*Claim) {
	s.Helper()
	for _, c := range claims {
		if !ok {
			s.Errorf("the outcome is %+v", c.Outcome)
		}
	}
}

func (s *subject) newCounts(name string) *Counts {
	return &Counts{
		Table: must(ratelimit.NewTable(ratelimit.Options{Clock: s.clock})), Name: name,
		Limit: func(*ratelimit.Limit) *ratelimit.Limit { return s.limit }, Failures: new(atomic.Int64),
	}
}

func (s *subject) claim(key ratelimit.Key, cost int64) *Claim {
	c := &Claim{Counts: s.counts}
	c.Demand = ratelimit.Demand{Key: key, Limit: s.limit, Cost: cost}
	return c
}

func (s *subject) open(key ratelimit.Key, cost int64) *Claim {
	c := s.claim(key, cost)
	c.Open = true
	return c
}

func (s *subject) decide(c *Claim, want bool) *Claim {
	s.Helper()
	if pass, err := s.store.Decide(s.Context(), []*Claim{c}); err != nil || pass != want {
		s.Fatalf("passed: %v, want %v; the outcome is %+v, and the error %v", pass, want, c.Outcome, err)
	}
	return c
}

// expectLeft checks that a key has n units left, by spending them.
func (s *subject) expectLeft(key ratelimit.Key, n int) {
	s.Helper()
	for range n {
		s.decide(s.claim(key, 1), true)
	}
	s.decide(s.claim(key, 1), false)
}
