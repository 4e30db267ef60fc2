package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

var soakTime = flag.Duration("soak", 12*time.Second, "how long the soak test runs")

// The limits of the zones whose admissions the soak counts. The rest of each
// config varies.
const (
	soakBurst, soakPerSecond = 20, 10
	soakEvents, soakWindow   = 30, 2 * time.Second
	soakSlots                = 3
	soakQuota                = 40
	soakMaxKeys              = 2000
)

// soakUnwanted is the address that is banned, blocked and allowed in turn.
const soakUnwanted = "127.200.0.1"

func soakConfig(generation int) string {
	return "{\nrate_limit {\npersist 500ms\nredis {env.REDIS_URL}\nzone site 100000r/s key global\n}\n}\n" + site(fmt.Sprintf(`
		rate_limit site
		rate_limit /bucket %[1]dr/s burst %[2]d
		rate_limit /window {
			events %[3]d
			window %[4]v
			headers x-ratelimit draft-10
		}
		rate_limit /concurrent {
			concurrent %[5]d
			wait 20ms
		}
		rate_limit /flood 1r/d name flood key header X-Api-Key {
			max_keys %[6]d
		}
		rate_limit /paced %[7]dr/s burst 1 wait 50ms
		rate_limit /login {
			events %[7]d
			window 1s
			count_status 401
			ban 200ms 400ms
		}
		rate_limit /plans {
			rate %[7]dr/s
			key header X-Api-Key
			cost {header.X-Cost}
			max_memory 64KiB
			plans {header.X-Plan} {
				pro 1000r/s
				staff unlimited
			}
		}
		rate_limit /shared {
			zone "shared bucket" %[7]dr/s wait 50ms
			zone "shared window" {
				key ip
				events %[7]d
				window 1s
			}
			distributed
		}
		rate_limit /quota {
			quota %[9]d/year
			key global
		}
		rate_limit /account {
			key body email
			rate %[7]dr/s
			count_response header Server Caddy
			max_keys %[6]d
		}
		rate_limit /model {
			zone tokens {
				rate 1000/s
				cost llm_tokens
				distributed
			}
			zone bytes {
				key header X-Api-Key
				quota 1MB/hour
				cost response_bytes
				show_keys
			}
			zone time {
				rate 500ms/s
				cost response_time
			}
			zone download {
				bandwidth %[7]dKB/s burst 100
			}
		}
		rate_limit /trap 2r/s {
			ban 100ms
			ban_scope all
			exempt 127.0.0.1
		}
		rate_limit /capacity {
			capacity %[5]d
			wait 50ms
		}
		rate_limit /auto {
			name overloaded
			capacity auto
			wait 200ms
		}
		rate_limit 5r/s monitor name trial-%[8]d
		rate_limit_dashboard /dashboard
		@upstream path /concurrent /capacity /auto
		handle @upstream {
			reverse_proxy {$UPSTREAM}
		}
		respond /login 401
		header /model Content-Type application/json
		respond /model "{\"usage\": {\"total_tokens\": 50}}"
		respond ok`,
		soakPerSecond, soakBurst, soakEvents, soakWindow, soakSlots, soakMaxKeys, 20+generation%30, generation%4, soakQuota))
}

// A soak is mixed traffic against a Caddy whose world keeps changing.
type soak struct {
	*server
	ctx     context.Context
	running sync.WaitGroup

	mu       sync.Mutex
	admitted map[string][]span
	requests atomic.Int64
}

// A span holds the moment at which a request was decided.
type span struct{ sent, answered time.Time }

// repeat calls step until the soak ends.
func (s *soak) repeat(pause time.Duration, step func(i int)) {
	s.running.Go(func() {
		for i := 0; s.ctx.Err() == nil; i++ {
			step(i)
			time.Sleep(pause)
		}
	})
}

// send ignores a broken connection, since a reload closes the idle ones.
func (s *soak) send(c client, path string) (status int) {
	sent := time.Now()
	method, body, refusal := http.MethodGet, "", http.StatusTooManyRequests
	switch path {
	case "/account":
		method, body = http.MethodPost, fmt.Sprint("email=", sent.Nanosecond())
	case "/capacity", "/auto":
		refusal = http.StatusServiceUnavailable
	}
	resp, err := c.try(method, path, body)
	s.requests.Add(1)
	if err == nil && !slices.Contains([]int{200, 401, refusal}, resp.status) {
		s.t.Errorf("%s answered %d", path, resp.status)
	}
	if resp.status == http.StatusOK && slices.Contains([]string{"/bucket", "/window", "/quota"}, path) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.admitted[path] = append(s.admitted[path], span{sent, time.Now()})
	}
	return resp.status
}

// expectNoExcess checks each run of admissions against what the limit allows in
// the longest time that they can have taken.
func (s *soak) expectNoExcess(path string, allowed func(time.Duration) int) {
	spans := s.admitted[path]
	slices.SortFunc(spans, func(a, b span) int { return a.sent.Compare(b.sent) })
	if len(spans) < 10 {
		s.t.Errorf("%s admitted only %d", path, len(spans))
	}
	for i, first := range spans {
		end := first.answered
		for n, other := range spans[i:min(i+500, len(spans))] {
			if other.answered.After(end) {
				end = other.answered
			}
			if took := end.Sub(first.sent); n+1 > allowed(took) {
				s.t.Fatalf("%s admitted %d in %v", path, n+1, took)
			}
		}
	}
}

// liveHeap estimates the bytes that a collection left, from the collector's next
// goal, which is twice as much at GOGC=100. The heap's own size would not do: under
// traffic it gains megabytes of garbage before it can be read.
func (s *soak) liveHeap() float64 {
	s.admin().get("/debug/pprof/heap?gc=1")
	return s.metric("go_memstats_next_gc_bytes") / 2
}

// expectSteadyHeap compares the last third of the readings with the middle one. In
// the first, the zones and the dashboard's history fill. A run of less than two
// minutes has too few readings to compare.
func (s *soak) expectSteadyHeap(heaps []float64) {
	median := func(readings []float64) float64 { return slices.Sorted(slices.Values(readings))[len(readings)/2] }
	if third := len(heaps) / 3; third >= 8 && median(heaps[2*third:]) > 1.15*median(heaps[third:2*third]) {
		s.t.Errorf("the heap grows: %.0f", heaps)
	}
}

func (s *soak) startTraffic() {
	c := s.client()
	paths := []string{"/bucket", "/window", "/concurrent", "/concurrent", "/paced", "/login", "/plans", "/shared", "/quota", "/account", "/model"}
	for worker := range 12 {
		random := rand.New(rand.NewPCG(1, uint64(worker)))
		s.repeat(5*time.Millisecond, func(int) {
			s.send(c.with(
				"X-Api-Key", fmt.Sprint(random.IntN(2000)), "X-Cost", fmt.Sprint(random.IntN(30)-2),
				"X-Plan", []string{"", "pro", "staff"}[random.IntN(3)],
			), paths[random.IntN(len(paths))])
		})
	}
	for worker := range 6 {
		crawler := s.clientAt(fmt.Sprintf("127.%d.0.1", 1+worker)).with("Accept", "text/html")
		s.repeat(20*time.Millisecond, func(int) { s.send(crawler, "/capacity") })
		// This does not wait for answers, and sends over twice what the upstream can take.
		s.repeat(50*time.Millisecond, func(int) { s.running.Go(func() { s.send(crawler, "/auto") }) })
	}
	unwanted := s.clientAt(soakUnwanted)
	s.repeat(50*time.Millisecond, func(int) { _, _ = unwanted.try(http.MethodGet, "/trap", "") })
	s.repeat(time.Second, func(int) { s.send(c, "/dashboard?data") })
	s.repeat(0, func(i int) { s.send(c.with("X-Api-Key", fmt.Sprint("flood-", i)), "/flood") })
	throttled := c.with("X-Api-Key", "throttled")
	s.repeat(time.Second, func(int) {
		if s.send(throttled, "/flood") == http.StatusOK {
			s.t.Error("the flood freed a throttled key")
		}
	})
}

// operate reloads once a second, and calls the admin API in between.
func (s *soak) operate(generation int, busyPort string) {
	config, rejected := soakConfig(generation), generation%5 >= 3
	switch generation % 5 {
	case 3:
		config += "http://127.0.0.1:" + busyPort + " {\nrate_limit 1r/s\n}\n"
	case 4:
		config += "http://127.0.0.1:{$PORT2} {\nrate_limit 1r/s {\nmatch path_regexp (\n}\n}\n"
	}
	if err := s.tryReload(config); (err != nil) != rejected {
		s.t.Errorf("reload %d: %v", generation, err)
	}
	for _, call := range [][3]string{
		{"GET", "/metrics"},
		{"GET", "/rate_limit/top"},
		{"POST", "/rate_limit/ban", `{"zone": "shared bucket", "key": "192.0.2.1", "for": "1s"}`},
		{"POST", "/rate_limit/reset", `{"zone": "shared window", "all": true}`},
		{"POST", "/rate_limit/reset", `{"zone": "site", "all": true}`},
		{"GET", "/rate_limit/overrides"},
		{"POST", "/rate_limit/overrides", fmt.Sprintf(`[
			{"action": %q, "networks": [%q], "for": "300ms"},
			{"action": "set", "zone": "bytes", "key": "%d", "limit": "2MB/hour", "for": "5s"},
			{"action": "pause", "zone": "shared bucket", "for": "300ms"}
		]`, []string{"block", "allow"}[generation%2], soakUnwanted, generation)},
	} {
		// Redis may be down.
		if resp := s.admin().do(call[0], call[1], call[2]); resp.status != 200 && resp.status != 503 {
			s.t.Errorf("%s answered %d %s", call[1], resp.status, resp.body)
		}
	}
}

// A soakUpstream takes 20 ms for a request. It serves /auto with one worker, and
// notes when another path has more requests in flight than its limit allows.
type soakUpstream struct {
	workers                         chan struct{}
	concurrent, capacity, overLimit atomic.Int64
}

func (u *soakUpstream) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	if inFlight := map[string]*atomic.Int64{"/concurrent": &u.concurrent, "/capacity": &u.capacity}[r.URL.Path]; inFlight == nil {
		u.workers <- struct{}{}
		defer func() { <-u.workers }()
	} else {
		defer inFlight.Add(-1)
		if inFlight.Add(1) > soakSlots {
			u.overLimit.Add(1)
		}
	}
	time.Sleep(20 * time.Millisecond)
}

func TestSoak(t *testing.T) {
	redis := redistest.Start(t, redistest.Options{})
	application := &soakUpstream{workers: make(chan struct{}, 1)}
	upstream := &http.Server{Handler: application}
	upstream.SetKeepAlivesEnabled(false) // idle connections would count among Caddy's goroutines
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = upstream.Serve(listener) }()
	defer upstream.Close()
	_, busyPort, _ := net.SplitHostPort(listener.Addr().String())

	caddy := start(t, soakConfig(0), "GOGC=100", "REDIS_URL="+redis.URL(), "UPSTREAM="+listener.Addr().String())
	caddy.client().with("X-Api-Key", "throttled", "Connection", "close").expectAdmitted("/flood", 1)
	caddy.client().with("Connection", "close").expect("/shared", 200)
	goroutines := caddy.metric("go_goroutines")

	began := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), *soakTime)
	s := &soak{server: caddy, ctx: ctx, admitted: map[string][]span{}}
	defer s.running.Wait()
	defer cancel()
	s.startTraffic()
	var heaps []float64
	generation := 0
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		generation++
		s.operate(generation, busyPort)
		switch generation % 8 {
		case 2:
			redis.Kill()
		case 4:
			redis.Restart()
		case 6:
			redis.Freeze()
		case 7:
			redis.Thaw()
		}
		if generation%5 == 1 {
			heaps = append(heaps, s.liveHeap())
		}
	}
	s.running.Wait()

	s.expectNoExcess("/bucket", func(d time.Duration) int { return soakBurst + int(d.Seconds()*soakPerSecond) })
	s.expectNoExcess("/window", func(d time.Duration) int { return soakEvents * (1 + int(d/soakWindow)) })
	s.expectNoExcess("/quota", func(time.Duration) int { return soakQuota * (1 + time.Now().UTC().Year() - began.UTC().Year()) })
	if n := application.overLimit.Load(); n > 0 {
		t.Errorf("%d requests were in flight above the limit", n)
	}
	if s.zone("overloaded").Held == 0 {
		t.Error("the upstream was never overloaded")
	}
	eventually(t, "every slot and queue to be free", func() bool {
		return !slices.ContainsFunc(s.zones(), func(z zoneSummary) bool { return z.InUse != 0 || z.Waiting != 0 })
	})
	if keys := s.zone("flood").Keys; keys > soakMaxKeys {
		t.Errorf("the flooded zone has %d keys", keys)
	}
	s.expectSteadyHeap(heaps)
	redis.Restart()
	s.reload(soakConfig(0)) // closes the idle connections
	eventually(t, "the goroutines to end", func() bool { return s.metric("go_goroutines") <= goroutines+5 })
	t.Logf("%d requests and %d reloads; heap in bytes: %.0f; goroutines: %v before, %v after",
		s.requests.Load(), generation, heaps, goroutines, s.metric("go_goroutines"))
}
