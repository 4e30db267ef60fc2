package redisstore

import (
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The client's Cluster code has goroutines that sleep a few seconds past Close.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*clusterClient)._refresh.func2"),
		goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*call).DelayDo.func1"))
}

// ample is a timeout that a loaded machine does not reach.
const ample = 20 * time.Second

var (
	customer  = ratelimit.DigestKey([]byte("customer"))
	neighbour = ratelimit.DigestKey([]byte("neighbour"))
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func tokenBucket(count int64, period time.Duration, burst int64) *ratelimit.Limit {
	return must(ratelimit.TokenBucket(count, period, burst))
}

func window(events int64, period time.Duration) *ratelimit.Limit {
	return must(ratelimit.SlidingWindow(events, period))
}

func claim(zone string, key ratelimit.Key, limit *ratelimit.Limit, cost int64) Claim {
	return Claim{Zone: zone, Demand: ratelimit.Demand{Key: key, Limit: limit, Cost: cost}}
}

func numbered(n int) ratelimit.Key { return ratelimit.DigestKey([]byte(strconv.Itoa(n))) }

func always(limit *ratelimit.Limit) func(*ratelimit.Limit) *ratelimit.Limit {
	return func(*ratelimit.Limit) *ratelimit.Limit { return limit }
}

func unstarted(t *testing.T, opts Options) *Store {
	t.Helper()
	s, err := New(opts)
	noError(t, err)
	t.Cleanup(s.Close)
	return s
}

func started(t *testing.T, url string) *Store {
	t.Helper()
	s := unstarted(t, Options{URL: url, Timeout: ample})
	s.Start()
	return s
}

// decide judges one claim, and returns it.
func decide(t *testing.T, s *Store, c Claim) Claim {
	t.Helper()
	claims := []Claim{c}
	_, err := s.Decide(t.Context(), claims)
	noError(t, err)
	return claims[0]
}

// A fakeTime starts in the far future, so that no key expires by itself.
type fakeTime struct{ elapsed atomic.Int64 }

func newFakeTime() *fakeTime { return new(fakeTime) }

func (f *fakeTime) Now() time.Time {
	return time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(f.elapsed.Load()))
}

func (f *fakeTime) AfterFunc(time.Duration, func()) func() bool { return func() bool { return true } }

// A backend is what the conformance suite asks of memory and of Redis.
type backend interface {
	advance(d time.Duration)
	decide(claims ...Claim) (judged []Claim, handBack func(i int))
	reserve(claims ...Claim) (judged []Claim, settle func(i int, cost int64))
	judge(claims ...Claim) []Claim
	inspect(zone string, key ratelimit.Key, limit func(*ratelimit.Limit) *ratelimit.Limit) (ratelimit.Status, bool)
	all(zone string, limit *ratelimit.Limit) []ratelimit.Status
	label(zone string, key ratelimit.Key, text string)
	ban(zone string, key ratelimit.Key, limit *ratelimit.Limit, d time.Duration)
	reset(zone string, key ratelimit.Key)
	resetAll(zone string)
	adjust(zone string, a ratelimit.Adjustment) (isNew bool)
}

type inMemory struct {
	clock  *fakeTime
	tables map[string]*ratelimit.Table
}

func newInMemory() *inMemory { return &inMemory{newFakeTime(), map[string]*ratelimit.Table{}} }

func (m *inMemory) table(zone string) *ratelimit.Table {
	if m.tables[zone] == nil {
		m.tables[zone] = must(ratelimit.NewTable(ratelimit.Options{Clock: m.clock}))
	}
	return m.tables[zone]
}

func (m *inMemory) advance(d time.Duration) { m.clock.elapsed.Add(int64(d)) }

func (m *inMemory) decide(claims ...Claim) ([]Claim, func(int)) {
	judged, settle := m.reserve(claims...)
	return judged, func(i int) { settle(i, 0) }
}

func (m *inMemory) reserve(claims ...Claim) ([]Claim, func(int, int64)) {
	return m.run(claims, func(local ratelimit.Claims) { local.Decide() })
}

func (m *inMemory) judge(claims ...Claim) []Claim {
	judged, _ := m.run(claims, ratelimit.Claims.Judge)
	return judged
}

func (m *inMemory) run(claims []Claim, decide func(ratelimit.Claims)) ([]Claim, func(int, int64)) {
	local, judged := make(ratelimit.Claims, len(claims)), slices.Clone(claims)
	for i, c := range claims {
		local[i] = &ratelimit.Claim{Table: m.table(c.Zone), Demand: c.Demand}
	}
	decide(local)
	for i := range local {
		judged[i].Outcome = local[i].Outcome
	}
	return judged, func(i int, cost int64) { local[i].Settle(cost) }
}

func (m *inMemory) inspect(zone string, key ratelimit.Key, limit func(*ratelimit.Limit) *ratelimit.Limit) (ratelimit.Status, bool) {
	return m.table(zone).Inspect(key, limit)
}

func (m *inMemory) all(zone string, limit *ratelimit.Limit) []ratelimit.Status {
	return slices.Collect(m.table(zone).All(always(limit)))
}

func (m *inMemory) label(zone string, key ratelimit.Key, text string) {
	m.table(zone).SetLabel(key, text)
}

func (m *inMemory) ban(zone string, key ratelimit.Key, limit *ratelimit.Limit, d time.Duration) {
	m.table(zone).Ban(key, limit, d)
}

func (m *inMemory) reset(zone string, key ratelimit.Key) { m.table(zone).Reset(key) }
func (m *inMemory) resetAll(zone string)                 { m.table(zone).ResetAll() }

func (m *inMemory) adjust(zone string, a ratelimit.Adjustment) bool { return m.table(zone).Adjust(a) }

// inRedis runs the real script on real servers, at the time that it is told.
type inRedis struct {
	t     *testing.T
	store *Store
	clock *fakeTime
}

var prefixes atomic.Int64

func newInRedis(t *testing.T, url string) *inRedis {
	r := &inRedis{t: t, clock: newFakeTime()}
	r.store = unstarted(t, Options{URL: url, Timeout: ample, Clock: r.clock, Prefix: fmt.Sprintf(DefaultPrefix+"t%d:", prefixes.Add(1))})
	r.store.Start()
	_, err := r.store.connected(t.Context(), time.Now().Add(ample))
	noError(t, err)
	return r
}

func (r *inRedis) advance(d time.Duration) { r.clock.elapsed.Add(int64(d)) }

func (r *inRedis) decide(claims ...Claim) ([]Claim, func(int)) {
	judged, settle := r.reserve(claims...)
	return judged, func(i int) { settle(i, 0) }
}

func (r *inRedis) judge(claims ...Claim) []Claim {
	judged := slices.Clone(claims)
	noError(r.t, r.store.Judge(r.t.Context(), judged))
	r.store.recent.forgetZones(func(string) bool { return true })
	return judged
}

// reserve goes to the server every time, since the store's memory may estimate.
func (r *inRedis) reserve(claims ...Claim) ([]Claim, func(int, int64)) {
	judged := slices.Clone(claims)
	pass, err := r.store.Decide(r.t.Context(), judged)
	noError(r.t, err)
	equal(r.t, "the verdict", pass, passes(judged))
	for i := range judged {
		r.store.recent.forget(judged[i].bucket())
	}
	held := slices.Clone(judged)
	return judged, func(i int, cost int64) { noError(r.t, r.store.Settle(r.t.Context(), &held[i], cost)) }
}

func (r *inRedis) inspect(zone string, key ratelimit.Key, limit func(*ratelimit.Limit) *ratelimit.Limit) (ratelimit.Status, bool) {
	status, known, err := r.store.Inspect(r.t.Context(), zone, key, limit)
	noError(r.t, err)
	return status, known
}

func (r *inRedis) all(zone string, limit *ratelimit.Limit) (found []ratelimit.Status) {
	for status, err := range r.store.All(r.t.Context(), zone, always(limit)) {
		noError(r.t, err)
		found = append(found, status)
	}
	return found
}

func (r *inRedis) label(zone string, key ratelimit.Key, text string) {
	noError(r.t, r.store.SetLabel(r.t.Context(), zone, key, text))
}

func (r *inRedis) ban(zone string, key ratelimit.Key, limit *ratelimit.Limit, d time.Duration) {
	noError(r.t, r.store.Ban(r.t.Context(), zone, key, limit, d))
}

func (r *inRedis) reset(zone string, key ratelimit.Key) {
	noError(r.t, r.store.Reset(r.t.Context(), zone, key))
}

func (r *inRedis) resetAll(zone string) { noError(r.t, r.store.ResetAll(r.t.Context(), zone)) }

func (r *inRedis) adjust(zone string, a ratelimit.Adjustment) bool {
	isNew, err := r.store.Adjust(r.t.Context(), zone, a)
	noError(r.t, err)
	return isNew
}
