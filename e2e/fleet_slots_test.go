package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

// slotZones has a zone of each kind, for the path of its name. Options are separated by "; ".
func slotZones(slots int, options string) string {
	var text string
	for _, kind := range []string{"concurrent", "capacity"} {
		text += fmt.Sprintf("rate_limit /%[1]s {\nzone %[1]s {\n%[1]s %d\nkey {query.user}\ndistributed\n%s\n}\n}\n", kind, slots, strings.ReplaceAll(options, "; ", "\n"))
	}
	return text
}

var slotPaths = []string{"/concurrent?user=a", "/capacity?user=a"}

// openOnBoth begins n requests in each zone of slotZones.
func (c client) openOnBoth(n int, stall string) []pending {
	return slices.Concat(c.beginMany(n, slotPaths[0]+"&stall="+stall), c.beginMany(n, slotPaths[1]+"&stall="+stall))
}

// awaitRenewals waits until the nodes together have renewed their leases n more times.
func awaitRenewals(t *testing.T, redis *redistest.Server, n int) {
	t.Helper()
	target := redis.Calls("eval") + n
	eventually(t, "renewals", func() bool { return redis.Calls("eval") >= target })
}

// A gauge is an upstream that works for as long as the query says, and keeps what it had in
// flight for each path.
type gauge struct {
	addr string

	mu     sync.Mutex
	open   map[string]map[string]bool // the ids
	left   map[string]bool
	most   map[string]int
	worked map[string]time.Duration // by user

	lastNode  string
	lastEnd   time.Time
	handovers []time.Duration // how long it was idle between the requests of two nodes
}

func newGauge(t *testing.T) *gauge {
	g := &gauge{open: map[string]map[string]bool{"/concurrent": {}, "/capacity": {}}, left: map[string]bool{}, most: map[string]int{}, worked: map[string]time.Duration{}}
	listening := httptest.NewServer(g)
	t.Cleanup(listening.Close)
	g.addr = listening.Listener.Addr().String()
	return g
}

func (g *gauge) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	path, id, began := r.URL.Path, r.FormValue("id"), time.Now()
	g.mu.Lock()
	if g.lastNode != "" && g.lastNode != r.FormValue("node") {
		g.handovers = append(g.handovers, began.Sub(g.lastEnd))
	}
	if !g.left[id] {
		g.open[path][id] = true
	}
	g.most[path] = max(g.most[path], len(g.open[path]))
	g.mu.Unlock()

	work, _ := time.ParseDuration(r.FormValue("work"))
	time.Sleep(work)

	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open[path], id)
	g.worked[r.FormValue("user")] += work
	g.lastNode, g.lastEnd = r.FormValue("node"), time.Now()
}

// leave stops the work on a request whose client is about to go.
func (g *gauge) leave(path, id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.left[id] = true
	delete(g.open[path], id)
}

func onEachTopology(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	t.Run("server", func(t *testing.T) {
		t.Parallel()
		test(t, redistest.Start(t, redistest.Options{}).URL())
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(t, redistest.StartCluster(t).URL())
	})
}

func TestFleetSlotsHoldUnderMixedLoad(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string) {
		g := newGauge(t)
		config := fleetConfig("", slotZones(3, "wait 1m")+"reverse_proxy "+g.addr)
		f := startFleet(t, url, config, config, config)

		var ids, served atomic.Int64
		var over atomic.Bool
		var clients sync.WaitGroup
		for i := range 24 {
			random, path := rand.New(rand.NewPCG(uint64(i), 0)), []string{"/concurrent", "/capacity"}[i%2]
			clients.Go(func() {
				for !over.Load() {
					c, id, user := f.clients[random.IntN(3)].with("Connection", "close"), fmt.Sprint(ids.Add(1)), 0
					if path == "/capacity" {
						user = random.IntN(3)
					}
					ctx, cancel := context.WithCancel(t.Context())
					if random.IntN(4) == 0 {
						time.AfterFunc(time.Duration(random.IntN(60))*time.Millisecond, func() { g.leave(path, id); cancel() })
					}
					resp, err := c.http.Do(c.newRequest(ctx, http.MethodGet, fmt.Sprintf("%s?user=%d&id=%s&work=%dms", path, user, id, random.IntN(30)), nil))
					if cancel(); err != nil { // it has left, or met the close of a listener
						continue
					}
					if served.Add(1); resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
						t.Errorf("%s answered %d", path, resp.StatusCode)
					}
				}
			})
		}
		// The last config has another connection to Redis.
		for i, next := range []string{config, config, strings.Replace(config, "timeout 30s", "timeout 29s", 1)} {
			eventually(t, "requests to be served", func() bool { return served.Load() > int64(100*i+100) })
			f.nodes[i].reload(next)
		}
		last := served.Load()
		eventually(t, "more requests to be served", func() bool { return served.Load() > last+100 })
		over.Store(true)
		clients.Wait()
		g.mu.Lock()
		defer g.mu.Unlock()
		expectSame(t, "the most in flight", [2]int{g.most["/concurrent"], g.most["/capacity"]}, [2]int{3, 3})
	})
}

func TestSharedSlotsGoWhereTheyAreNeeded(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string) {
		o := newOrigin(t)
		config := fleetConfig("", slotZones(3, "wait 1m")+"reverse_proxy "+o.addr)
		f := startFleet(t, url, config, config, config)
		awaitWaiting := func(node, n int) {
			f.nodes[node].awaitWaiting("concurrent", n)
			f.nodes[node].awaitWaiting("capacity", n)
		}

		first := f.clients[0].openOnBoth(3, "first")
		o.awaitArrivals(6)
		f.clients[1].openOnBoth(3, "never")
		awaitWaiting(1, 3)
		f.nodes[0].reload(config)
		expectSame(t, "what inspect shows on a third node", f.nodes[2].used("concurrent", "a"), 3)
		o.expectArrivals(6)
		o.release("first")
		expectStatuses(t, statusesOf(first), map[int]int{200: 6})
		o.awaitArrivals(12)

		last := f.clients[2].openOnBoth(3, "last")
		awaitWaiting(2, 3)
		killed := time.Now()
		f.nodes[1].kill()
		o.awaitArrivals(18)
		t.Logf("the slots of a killed node were in use again after %v", time.Since(killed))

		// A shutdown lets open requests end, and they keep their slots until then.
		next := f.clients[0].openOnBoth(1, "")
		awaitWaiting(0, 1)
		stopped := make(chan struct{})
		go func() { defer close(stopped); f.nodes[2].stop() }()
		f.nodes[2].awaitLog("servers shutting down")
		o.expectArrivals(18)
		o.release("last")
		expectStatuses(t, statusesOf(slices.Concat(last, next)), map[int]int{200: 8})
		<-stopped
	})
}

func checkSharedSlotsByPlan(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string) {
		g := newGauge(t)
		config := fleetConfig("", slotZones(2, "wait 1m; plans {query.user} {; pro 4; }")+"reverse_proxy "+g.addr)
		f := startFleet(t, url, config, config, config)
		var ids atomic.Int64
		var clients sync.WaitGroup
		var shares map[string]time.Duration
		// The free account spreads over two nodes.
		for i := range 24 {
			query := []string{"user=pro&work=20ms", "user=free&work=20ms", "user=free&work=20ms"}[i%3]
			clients.Go(func() {
				for id := ids.Add(1); id <= 500; id = ids.Add(1) {
					g.mu.Lock()
					switch id {
					case 60:
						clear(g.worked)
					case 500:
						shares, g.worked = g.worked, map[string]time.Duration{}
					}
					g.mu.Unlock()
					f.clients[i%3].get(fmt.Sprintf("/capacity?%s&id=%d", query, id))
				}
			})
		}
		clients.Wait()
		ratio := float64(shares["pro"]) / float64(shares["free"])
		if t.Logf("shares of %.2f to 1", ratio); ratio < 3.4 || ratio > 4.6 {
			t.Errorf("the upstream's time went %v", shares)
		}
	})
}

// The log of this test has the time that a slot takes to pass from one node to another.
func TestSharedSlotsAreHandedOver(t *testing.T) {
	onEachTopology(t, func(t *testing.T, url string) {
		g := newGauge(t)
		config := fleetConfig("", slotZones(1, "wait 1m")+"reverse_proxy "+g.addr)
		f := startFleet(t, url, config, config, config)
		for _, path := range []string{"/concurrent", "/capacity"} {
			const requests = 90
			expectStatuses(t, flood(requests, 9, func(i int) response {
				return f.clients[i%3].get(fmt.Sprintf("%s?user=a&work=5ms&id=%d&node=%d", path, i, i%3))
			}), map[int]int{200: requests})
			g.mu.Lock()
			gaps := slices.Sorted(slices.Values(g.handovers))
			g.lastNode, g.handovers = "", nil
			g.mu.Unlock()
			if len(gaps) < requests/2 {
				t.Fatalf("%s: the nodes took turns only %d times", path, len(gaps))
			}
			t.Logf("%s: a median of %v, and at most %v", path, gaps[len(gaps)/2], gaps[len(gaps)-1])
		}
	})
}

func TestSharedSlotsCostLittleAndRefuseNoClientThatTakesTurns(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	o := newOrigin(t)
	config := fleetConfig("", slotZones(1, "")+"rate_limit /both {\nzone rate 999r/s distributed\nzone slots {\nconcurrent 99\ndistributed\n}\nzone pool {\ncapacity 99\ndistributed\n}\n}\nreverse_proxy "+o.addr)
	f := startFleet(t, redis.URL(), config, config)
	for range 50 {
		f.expect("/concurrent?user=a", 200, 200)
	}
	open := f.clients[0].beginMany(1, "/concurrent?user=a&stall=open")
	o.awaitArrivals(101)
	f.expect("/concurrent?user=a", 429, 429)
	f.expect("/concurrent?user=b", 200, 200)

	// Reports of other slots may come between, but not every time.
	eventually(t, "a request to start after one script", func() bool {
		before, arrivals := redis.Calls("evalsha"), len(o.seen())
		request := f.clients[0].begin("/both?stall=never")
		defer request.leave()
		o.awaitArrivals(arrivals + 1)
		return redis.Calls("evalsha") == before+1
	})

	// A response does not wait for the release of its slot.
	redis.Freeze()
	o.release("open")
	expectStatuses(t, statusesOf(open), map[int]int{200: 1})
	redis.Thaw()
	f.nodes[1].awaitUsed("concurrent", "a", 0)
}

func TestSharedSlotsAreNotPolledFor(t *testing.T) {
	t.Parallel()
	o, redis := newOrigin(t), redistest.Start(t, redistest.Options{})
	config := fleetConfig("", slotZones(1, "wait 1m")+"reverse_proxy "+o.addr)
	f := startFleet(t, redis.URL(), config, config)
	for i, kind := range []string{"concurrent", "capacity"} {
		f.clients[0].begin("/" + kind + "?user=a&stall=never")
		o.awaitArrivals(i + 1)
		f.clients[1].beginMany(50, "/"+kind+"?user=a")
		f.nodes[1].awaitWaiting(kind, 50)
	}
	scripts := redis.Calls("evalsha")
	awaitRenewals(t, redis, 4)
	if n := redis.Calls("evalsha") - scripts; n > 30 {
		t.Errorf("100 waiting requests ran %d scripts in two seconds", n)
	}
}

func TestTheDirectiveSharesNoSlotsAndSaysWhatToWrite(t *testing.T) {
	t.Parallel()
	o, redis := newOrigin(t), redistest.Start(t, redistest.Options{})
	proxy := "\nreverse_proxy " + o.addr
	config := fleetConfig("", "rate_limit {\nname z\nconcurrent 1\nkey header X-User\nif_missing shared\nban 1m\nplans {query.plan} {\npro 2\nstaff unlimited\n}\ndistributed\n}"+proxy)
	f := startFleet(t, redis.URL(), config, config)
	for i, c := range f.clients {
		c.begin("/?stall=never")
		o.awaitArrivals(i + 1)
	}
	_, rewritten, _ := strings.Cut(f.nodes[0].awaitLog("counts per node").text("msg"), "\n")
	for _, node := range f.nodes {
		node.reload(fleetConfig("", rewritten+proxy))
	}
	f = f.with("X-User", "a")
	f.clients[0].beginMany(2, "/?plan=pro&stall=never")
	o.awaitArrivals(4)
	f.clients[1].expect("/?plan=staff", 200)
	expectHeaders(t, f.clients[1].expect("/?plan=pro", 429).header, "Retry-After", "60")
}
