package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

// fleetConfig returns a Caddyfile whose Redis is at REDIS_URL. Unless the options
// say otherwise, a slow machine is no outage, and an outage cannot pass unseen.
func fleetConfig(redisOptions, directives string) string {
	if redisOptions == "" {
		redisOptions = "timeout 30s\non_error refuse"
	}
	return "{\nrate_limit {\nredis {env.REDIS_URL} {\n" + redisOptions + "\n}\n}\n}\n" + site(directives)
}

// A fleet is Caddy processes that share a Redis, and a client of each.
type fleet struct {
	nodes   []*server
	clients []client
}

func startFleet(t *testing.T, url string, configs ...string) (f fleet) {
	t.Helper()
	for _, config := range configs {
		node := start(t, config, "REDIS_URL="+url)
		f.nodes, f.clients = append(f.nodes, node), append(f.clients, node.client())
	}
	return f
}

// expect sends one GET for each status, to each node in turn.
func (f fleet) expect(path string, statuses ...int) (last response) {
	f.clients[0].t.Helper()
	for i, status := range statuses {
		last = f.clients[i%len(f.clients)].expect(path, status)
	}
	return last
}

func (f fleet) with(headers ...string) fleet {
	f.clients = slices.Clone(f.clients)
	for i, c := range f.clients {
		f.clients[i] = c.with(headers...)
	}
	return f
}

func (f fleet) expectFlood(path string, want map[int]int) {
	t, n := f.clients[0].t, 0
	t.Helper()
	for _, count := range want {
		n += count
	}
	if got := flood(n, 60, func(i int) response { return f.clients[i%len(f.clients)].get(path) }); !maps.Equal(got, want) {
		t.Errorf("%s: got the statuses %v, want %v", path, got, want)
	}
}

// Each node has its own limit for the zone "rolling", as while a change rolls out.
func exactZones(rolling string) string {
	return `
rate_limit /bucket 1r/d burst 100 name bucket distributed
rate_limit /window {
	name window
	events 100
	window 1d
	distributed
}
rate_limit /rolling {
	name rolling
	` + rolling + `
	distributed
}
rate_limit /two {
	zone all 1r/d burst 1000 key global
	zone each 1r/d burst 100 key header X-Api-Key
	distributed
}
rate_limit /operated 1r/d burst 2 key header X-Api-Key name operated distributed
respond ok`
}

func TestFleetSharesExactLimits(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) (string, []*redistest.Server){
		"server": func(t *testing.T) (string, []*redistest.Server) {
			redis := redistest.Start(t, redistest.Options{})
			return redis.URL(), []*redistest.Server{redis}
		},
		"cluster": func(t *testing.T) (string, []*redistest.Server) {
			cluster := redistest.StartCluster(t)
			return cluster.URL(), cluster
		},
	} {
		t.Run(name, func(t *testing.T) {
			url, masters := open(t)
			f := startFleet(t, url,
				fleetConfig("", exactZones("rate 1r/d\nburst 100")),
				fleetConfig("", exactZones("rate 7/30d\nburst 100")),
				fleetConfig("", exactZones("events 100\nwindow 1d")),
			).with("X-Api-Key", "sk-live-secret")

			f.expectFlood("/bucket", map[int]int{200: 100, 429: 2900})
			f.expectFlood("/window", map[int]int{200: 100, 429: 2900})
			f.expectFlood("/rolling", map[int]int{200: 100, 429: 500})
			f.expectFlood("/two", map[int]int{200: 100, 429: 500})
			if row := f.nodes[0].top("all")[0]; row.Remaining != 900 {
				t.Errorf("refused requests were charged: %+v", row)
			}
			eventually(t, "one node to list the refusals of all", func() bool { return f.nodes[1].top("bucket")[0].Refused == 2900 })

			operate(t, f)
			for _, redis := range masters {
				expectExpiryAndNoSecret(t, redis)
			}
		})
	}
}

// operate resets and bans through one node, and watches the others follow.
func operate(t *testing.T, f fleet) {
	key := keyRequest{Zone: "operated", Key: "sk-live-secret"}
	secondPasses := func() { time.Sleep(time.Second) } // the promise under test

	f.expect("/operated", 200, 200, 429, 429, 429)
	row := f.nodes[2].act("inspect", key)
	if row.Remaining != 0 || row.RetryAfter < 86_000 || row.ID == "" {
		t.Errorf("inspect: %+v", row)
	}
	f.nodes[2].act("reset", keyRequest{Zone: key.Zone, Key: row.ID})
	secondPasses()
	f.expect("/operated", 200)

	f.nodes[2].act("ban", keyRequest{Zone: key.Zone, Key: key.Key, For: "1h"})
	f.expect("/operated", 429, 429, 429)
	if rows := f.nodes[0].top(key.Zone); len(rows) != 1 || !rows[0].Banned {
		t.Errorf("top: %+v", rows)
	}
	f.nodes[2].act("reset", keyRequest{Zone: key.Zone, All: true})
	secondPasses()
	f.expect("/operated", 200, 200, 429)
}

func expectExpiryAndNoSecret(t *testing.T, redis *redistest.Server) {
	t.Helper()
	for _, name := range redis.Do("KEYS", "*") {
		if redis.Do("PTTL", name)[0] == "-1" {
			t.Errorf("%q never expires", name)
		}
		if stored := name + strings.Join(redis.Do("GET", name), ""); strings.Contains(stored, "secret") || !strings.HasPrefix(name, "caddy:rl:1:") {
			t.Errorf("Redis holds %q", stored)
		}
	}
}

func expectSame[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

const fleetOptions = `
rate_limit /plans {
	name plans
	rate 1r/d
	key {query.user}
	plans {query.plan} {
		pro 1r/d burst 3
		staff unlimited
	}
	distributed
	headers
	log_key
}
rate_limit /cost {
	name cost
	events 10
	window 1h
	cost {query.cost}
	distributed
}
rate_limit /login {
	events 3
	window 1h
	count_status 401
	ban 2h
	name login
	distributed
}
rate_limit /wait {
	name wait
	rate 4r/s
	burst 1
	wait 1m
	distributed
}
rate_limit /queue {
	name queue
	rate 1r/h
	wait 1d
	max_waiting 1
	distributed
}
rate_limit /mixed 1r/h burst 2 name local
rate_limit /mixed 1r/d burst 3 name shared distributed
rate_limit /watched 1r/d name watched monitor distributed
rate_limit /paths/* 1r/d key {path} name paths distributed

@wrong query password=wrong
respond @wrong 401
respond ok`

func TestFleetOptions(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	f := startFleet(t, redis.URL(), fleetConfig("", fleetOptions), fleetConfig("", fleetOptions))
	retryAfter := func(resp response) time.Duration {
		seconds, _ := strconv.Atoi(resp.header.Get("Retry-After"))
		return (time.Duration(seconds) * time.Second).Round(10 * time.Minute)
	}

	f.expect("/plans?user=secret", 200, 429)
	expectSame(t, "what a larger plan leaves", f.expect("/plans?user=secret&plan=pro", 200).header.Get("X-RateLimit-Remaining"), "1")
	f.expect("/plans?user=secret&plan=pro", 200, 429)
	f.expect("/plans?user=secret&plan=staff", 200, 200, 200)

	f.expect("/cost?cost=4", 200, 200, 429)
	f.expect("/cost?cost=2", 200, 429)
	expectSame(t, "Retry-After for too high a cost", f.expect("/cost?cost=11", 429).header.Get("Retry-After"), "")

	f.expect("/login", 200, 200, 200, 200, 200)
	f.expectFlood("/login?password=wrong", map[int]int{401: 3, 429: 97})
	expectSame(t, "the ban", retryAfter(f.expect("/login", 429, 429)), 2*time.Hour)
	expectSame(t, "bans begun", f.nodes[0].zone("login").Bans+f.nodes[1].zone("login").Bans, 1)

	began := time.Now()
	f.expectFlood("/wait", map[int]int{200: 5})
	expectSame(t, "five turns took a second", time.Since(began) >= time.Second, true)

	// A node's own zone is not charged for what Redis refuses, nor the reverse.
	f.clients[0].expect("/mixed", 200, 200)
	expectSame(t, "the local wait", retryAfter(f.clients[0].expect("/mixed", 429)), time.Hour)
	f.clients[1].expect("/mixed", 200, 429, 429)
	expectSame(t, "left on the node", f.nodes[1].act("inspect", keyRequest{Zone: "local", Key: "127.0.0.1"}).Remaining, 1)
	eventually(t, "the longer wait of two", func() bool { return retryAfter(f.clients[0].get("/mixed")) == 24*time.Hour })

	f.expect("/watched", 200, 200)
	expectSame(t, "would refuse", f.nodes[1].zone("watched").WouldRefuse, 1)

	f.expect("/paths/a", 200, 429)
	expectSame(t, "the key as another node lists it", f.nodes[0].top("paths")[0].Key, "/paths/a")

	leaveQueue(t, f)
	expectExpiryAndNoSecret(t, redis)
}

// leaveQueue shows that max_waiting is per node, and that a client that leaves
// frees its place and its turn.
func leaveQueue(t *testing.T, f fleet) {
	f.expect("/queue", 200)
	var held sync.WaitGroup
	var leave []context.CancelFunc
	for i, c := range f.clients {
		ctx, cancel := context.WithCancel(t.Context())
		leave = append(leave, cancel)
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, c.base+"/queue", nil)
		held.Go(func() {
			if resp, err := c.http.Do(req); err == nil {
				resp.Body.Close()
				t.Errorf("a held request got %d", resp.StatusCode)
			}
		})
		eventually(t, "a held request", func() bool { return f.nodes[i].zone("queue").Held == 1 })
		c.expect("/queue", 429)
	}
	for i, cancel := range slices.Backward(leave) {
		cancel()
		eventually(t, fmt.Sprint("turn ", i+1, " to be free"), func() bool {
			row := f.nodes[i].act("inspect", keyRequest{Zone: "queue", Key: "127.0.0.1"})
			return row.RetryAfter <= 3600*(i+1) && f.nodes[i].zone("queue").Waiting == 0
		})
	}
	held.Wait()
}
