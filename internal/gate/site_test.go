package gate

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/fakeclock"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// A rule is the config of a zone. Its limit is a bucket if it has an interval, a
// window or a quota if it has a window or a period, and else a number of slots.
type rule struct {
	size             int64
	interval, window time.Duration
	period           ratelimit.Period

	global     bool // all clients share one key
	local      bool // it stays in memory on a site with Redis
	onlyMisses bool // as count_status does: a request that succeeds is refunded
	metered    bool // the answer says what a request cost
	monitor    bool
	wait, ban  time.Duration
	maxWaiting int
}

func (r rule) slots() bool { return r.interval == 0 && r.window == 0 && r.period == 0 }

func (r rule) key(client int) ratelimit.Key {
	if r.global {
		client = -1
	}
	return ratelimit.DigestKey(fmt.Append(nil, client))
}

const answerWait = 5 * time.Second

func (r rule) compile(name string) (z *zone.Zone, err error) {
	z = &zone.Zone{
		Name: name, Keys: new(keys.Template), Ban: r.ban, MaxWaiting: cmp.Or(r.maxWaiting, 1000),
		Open: r.onlyMisses || r.metered || r.slots(), Distributed: !r.local && !r.slots(), Monitor: r.monitor,
	}
	if r.metered {
		z.Cost.Source = meter.Header
	}
	if r.window == 0 && r.period == 0 {
		z.Wait = r.wait
	}
	if r.onlyMisses || r.metered {
		z.AnswerWait = cmp.Or(r.wait, answerWait)
	}
	switch {
	case r.period > 0:
		z.Limit, _ = ratelimit.Quota(r.size, r.period, "UTC")
		z.Plans = map[string]*ratelimit.Limit{}
		z.Plans["pro"], err = ratelimit.Quota(3*r.size, r.period, "UTC")
	case r.interval > 0:
		z.Limit, err = ratelimit.TokenBucket(1, r.interval, r.size)
	case r.window > 0:
		z.Limit, err = ratelimit.SlidingWindow(r.size, r.window)
	default:
		z.Limit, err = ratelimit.InFlight(r.size)
	}
	return z, err
}

// A site is zones in front of an upstream, on a fake clock. Nothing in it runs
// but through that clock.
type site struct {
	*testing.T
	clock *fakeclock.Clock
	began time.Time
	opts  zone.Options

	rules []rule
	zones []*zone.Zone
	set   *zone.Set

	calls []*call
	// decided, if set, hears of each verdict, and ended of each admitted call's end.
	decided, ended func(*call)
}

var prefixes atomic.Int64

// onEachStore runs a test with sites that count in memory, and in a real Redis.
func onEachStore(t *testing.T, test func(t *testing.T, open func(*testing.T, ...rule) *site)) {
	t.Run("memory", func(t *testing.T) {
		test(t, func(t *testing.T, rules ...rule) *site { return newSite(t, "", rules) })
	})
	t.Run("redis", func(t *testing.T) {
		url := redistest.Start(t, redistest.Options{}).URL()
		test(t, func(t *testing.T, rules ...rule) *site { return newSite(t, url, rules) })
	})
}

func newSite(t *testing.T, redisURL string, rules []rule) *site {
	// The far future keeps Redis from expiring keys by its own clock.
	s := &site{T: t, began: time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.clock = fakeclock.New(s.began)
	s.opts.Clock = s.clock
	if redisURL != "" {
		client, err := redisstore.New(redisstore.Options{
			URL: redisURL, Timeout: time.Minute, Prefix: fmt.Sprint(prefixes.Add(1), ":"), Clock: s.clock,
		})
		s.noError(err)
		client.Start()
		t.Cleanup(client.Close)
		s.opts.Shared = &store.Fallback{Store: store.Redis{Client: client}, OnError: store.RefuseAll, Nodes: 1}
	}
	s.load(rules...)
	t.Cleanup(func() { s.set.Retire() })
	return s
}

func (s *site) noError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// load replaces the config, as a reload does.
func (s *site) load(rules ...rule) {
	s.rules, s.zones = rules, nil
	for i, r := range rules {
		z, err := r.compile(fmt.Sprint("zone", i))
		s.noError(err)
		s.zones = append(s.zones, z)
	}
	previous := s.set
	s.set = zone.NewSet(s.zones, previous, s.opts)
	s.set.Commit()
	if previous != nil {
		previous.Retire()
	}
}

func (s *site) now() time.Duration { return s.clock.Now().Sub(s.began) }

func (s *site) status(zone, client int) ratelimit.Status {
	z := s.zones[zone]
	status, _, err := z.Store.Inspect(s.Context(), z.Counts, s.rules[zone].key(client))
	s.noError(err)
	return status
}

// A visit is what a client asks for.
type visit struct {
	client int
	zones  []int // nil for all
	plan   string
	cost   int64
	spends int64         // in a metered zone, where cost is the reserve
	takes  time.Duration // at the upstream
	misses bool          // it is answered with a status that counts
}

// A call is a visit on its way.
type call struct {
	visit
	Decision
	site *site

	verdict          Verdict
	arrived, decided time.Duration
	retryAfter       time.Duration
}

// send begins a call, which goes on as the clock moves.
func (s *site) send(v visit) *call {
	c := &call{visit: v, site: s, verdict: Held, arrived: s.now()}
	c.cost = max(v.cost, 1)
	for i := range s.zones {
		if v.zones == nil {
			c.zones = append(c.zones, i)
		}
	}
	for _, i := range c.zones {
		r := c.Reserve(s.zones[i], s.rules[i].key(v.client))
		r.Units, r.Plan = c.cost, c.plan
	}
	s.calls = append(s.calls, c)
	c.OnWake = func() { s.clock.AfterFunc(0, c.try) }
	c.try()
	return c
}

// burst sends n calls at one instant.
func (s *site) burst(n int, v visit) (calls []*call) {
	for range n {
		calls = append(calls, s.send(v))
		s.clock.Advance(0)
	}
	return calls
}

func (c *call) try() {
	if c.verdict != Held {
		return
	}
	s := c.site
	if c.verdict = c.Start(s.Context()); c.verdict == Held {
		return
	}
	c.decided = s.now()
	if s.decided != nil {
		s.decided(c)
	}
	if c.verdict == Admitted {
		s.clock.AfterFunc(c.takes, c.answer)
		return
	}
	if c.verdict == Refused {
		c.retryAfter = c.refuser().RetryAfter
	}
	c.End()
}

func (c *call) answer() {
	for i := range c.Reservations {
		if r := &c.Reservations[i]; r.Zone.Cost.Source != 0 {
			r.Settle(c.spends)
		} else if r.Zone.AnswerWait > 0 && !c.misses {
			r.Settle(0)
		}
	}
	c.End()
	if c.site.ended != nil {
		c.site.ended(c)
	}
}

// leave is a client that gives up. It does nothing to a call that has its verdict.
func (c *call) leave() {
	if c.verdict == Held {
		c.verdict, c.decided = Abandoned, c.site.now()
		c.conclude(Abandoned)
		c.End()
	}
}

// expect checks how many of the calls have a verdict.
func (s *site) expect(calls []*call, n int, verdict Verdict) {
	s.Helper()
	got := 0
	for _, c := range calls {
		if c.verdict == verdict {
			got++
		}
	}
	if got != n {
		s.Fatalf("%d of %d calls are %s, want %d", got, len(calls), [...]string{"admitted", "held", "refused", "unavailable", "abandoned"}[verdict], n)
	}
}

func (s *site) expectStart(c *call, at time.Duration) {
	s.Helper()
	if s.expect([]*call{c}, 1, Admitted); c.decided != at {
		s.Fatalf("the call started at %v, want %v", c.decided, at)
	}
}

func (s *site) expectBans(n int64) {
	s.Helper()
	var got int64
	for _, z := range s.zones {
		got += z.Totals.Bans.Load()
	}
	if got != n {
		s.Fatalf("%d bans, want %d", got, n)
	}
}

// busiest returns the most calls that started within any one span.
func (s *site) busiest(span time.Duration) (most int) {
	for _, first := range s.calls {
		n := 0
		for _, c := range s.calls {
			if c.verdict == Admitted && c.decided >= first.decided && c.decided < first.decided+span {
				n++
			}
		}
		most = max(most, n)
	}
	return most
}
