package redisstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// admitted makes 3,000 decisions at once over three stores, and counts those
// that pass.
func admitted(t *testing.T, url string, claims func(node, n int) []Claim) int64 {
	var passed atomic.Int64
	var running sync.WaitGroup
	for node := range 3 {
		s := started(t, url)
		for caller := range 50 {
			running.Go(func() {
				for i := range 20 {
					if pass, err := s.Decide(t.Context(), claims(node, caller*20+i)); err != nil {
						t.Error(err)
					} else if pass {
						passed.Add(1)
					}
				}
			})
		}
	}
	running.Wait()
	return passed.Load()
}

func TestStoresShareOneExactLimit(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{
		"server": redistest.Start(t, redistest.Options{}).URL(), "cluster": redistest.StartCluster(t).URL(),
	} {
		t.Run(name, func(t *testing.T) {
			limits := []*ratelimit.Limit{tokenBucket(1, day, 100), window(100, day), tokenBucket(7, year, 100)}
			for zone, limitOf := range map[string]func(node int) *ratelimit.Limit{
				"bucket": func(int) *ratelimit.Limit { return limits[0] },
				"window": func(int) *ratelimit.Limit { return limits[1] },
				"mixed":  func(node int) *ratelimit.Limit { return limits[node] },
			} {
				equal(t, zone, admitted(t, url, func(node, _ int) []Claim {
					return []Claim{claim(zone, customer, limitOf(node), 1)}
				}), 100)
			}

			// Each of 40 clients gets 2, and the zone of all is charged for just those.
			all := window(1000, day)
			equal(t, "two zones", admitted(t, url, func(_, n int) []Claim {
				return []Claim{claim("all", customer, all, 1), claim("each", numbered(n%40), window(2, day), 1)}
			}), 80)
			status, _, err := started(t, url).Inspect(t.Context(), "all", customer, always(all))
			noError(t, err)
			equal(t, "left for all", status.Remaining, 920)
		})
	}
}

func TestADecisionIsOneScript(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	s := started(t, server.URL())
	decide(t, s, claim("z", customer, window(9, day), 1))
	before := server.Calls("evalsha") + server.Calls("eval")
	pass, err := s.Decide(t.Context(), []Claim{
		claim("a", customer, window(9, day), 1), claim("b", neighbour, tokenBucket(9, day, 9), 1),
	})
	noError(t, err)
	equal(t, "the verdict", pass, true)
	equal(t, "scripts", server.Calls("evalsha")-before+server.Calls("eval"), 1)
}

func TestACancelledWaitKeepsLaterTurnsApart(t *testing.T) {
	r := newInRedis(t, redistest.Start(t, redistest.Options{}).URL())
	c := claim("z", customer, tokenBucket(1, time.Second, 1), 1)
	c.MaxWait = time.Minute
	reserve := func(want time.Duration) func(int) {
		t.Helper()
		judged, handBack := r.decide(c)
		equal(t, "the delay", judged[0].Delay, want)
		return handBack
	}
	reserve(0)
	first, second, third := reserve(time.Second), reserve(2*time.Second), reserve(3*time.Second)
	first(0)
	reserve(4 * time.Second)(0)
	third(0)
	second(0)
	r.advance(time.Second / 2)
	reserve(1500 * time.Millisecond)
}

func TestCheckLeavesNoTrace(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	s, limit := started(t, server.URL()), window(1, time.Hour)
	decide(t, s, claim("z", customer, limit, 1))
	before := server.Do("DUMP", s.keys.name("z", customer))[0]

	claims := []Claim{claim("z", customer, limit, 1), claim("z", neighbour, limit, 1)}
	claims[0].Ban = day
	for range 2 { // from the server, and from memory
		noError(t, s.Check(t.Context(), claims))
		if c := claims[0]; c.OK || c.Banned || c.RetryAfter > time.Hour || c.RetryAfter < 50*time.Minute {
			t.Errorf("the exhausted key: %+v", c.Outcome)
		}
		equal(t, "the new key", claims[1].Outcome, ratelimit.Outcome{Decision: ratelimit.Decision{OK: true}, Remaining: 1})
	}
	s.tally(t.Context())
	equal(t, "the value", server.Do("DUMP", s.keys.name("z", customer))[0], before)
	equal(t, "the new key exists", server.Do("EXISTS", s.keys.name("z", neighbour))[0], "0")
	equal(t, "a decision after it bans", decide(t, s, claims[0]).NewBan, true)
}

func TestAFloodOfRefusalsStaysOnTheNode(t *testing.T) {
	const flood = 5000
	server := redistest.Start(t, redistest.Options{})
	s, other := started(t, server.URL()), started(t, server.URL())
	c := claim("z", customer, tokenBucket(1, day, 1), 1)
	decide(t, s, c)
	for range flood {
		equal(t, "OK", decide(t, s, c).OK, false)
		noError(t, s.Check(t.Context(), []Claim{claim("z", neighbour, c.Limit, 1)}))
	}
	if reads := server.Calls("getrange"); reads > 2*flood/100 {
		t.Errorf("%d calls reached the server", reads)
	}
	redistest.Await(t, "another store sees every refusal", func() bool {
		status, _, err := other.Inspect(t.Context(), "z", customer, always(c.Limit))
		return err == nil && status.Refusals == flood
	})

	noError(t, other.Reset(t.Context(), "z", customer))
	redistest.Await(t, "another store's reset shows", func() bool { return decide(t, s, c).OK })
}

func TestAStoresOwnChangesShowAtOnce(t *testing.T) {
	s, ctx := started(t, redistest.Start(t, redistest.Options{}).URL()), t.Context()
	c := claim("z", customer, window(1, day), 1)
	charged := decide(t, s, c)
	for _, change := range []func() error{
		func() error {
			ended, cancel := context.WithCancel(ctx)
			cancel()
			return s.Return(ended, &charged)
		},
		func() error { return s.Reset(ctx, "z", customer) },
		func() error { return s.ResetAll(ctx, "z") },
	} {
		equal(t, "OK before", decide(t, s, c).OK, false)
		noError(t, change())
		equal(t, "OK after", decide(t, s, c).OK, true)
	}
	equal(t, "Banned before", decide(t, s, c).Banned, false)
	noError(t, s.Ban(ctx, "z", customer, c.Limit, time.Hour))
	equal(t, "Banned after", decide(t, s, c).Banned, true)
}

func TestALongLabelIsCutAtACharacter(t *testing.T) {
	s, limit := started(t, redistest.Start(t, redistest.Options{}).URL()), window(9, day)
	for _, label := range []string{strings.Repeat("é", 200), strings.Repeat("a", 300), "short"} {
		decide(t, s, claim("z", customer, limit, 1))
		noError(t, s.SetLabel(t.Context(), "z", customer, label))
		status, _, err := s.Inspect(t.Context(), "z", customer, always(limit))
		noError(t, err)
		if !strings.HasPrefix(label, status.Label) || len(status.Label) < min(len(label), 254) || !utf8.ValidString(status.Label) {
			t.Errorf("%q became %q", label, status.Label)
		}
	}
	equal(t, "the rest passes", decide(t, s, claim("z", customer, limit, 6)).OK, true)
	equal(t, "one more passes", decide(t, s, claim("z", customer, limit, 1)).OK, false)
}

func TestLimitsThatTheServerCannotHold(t *testing.T) {
	s := unstarted(t, Options{URL: "redis://127.0.0.1"})
	for _, limit := range []*ratelimit.Limit{nil, new(ratelimit.Limit)} {
		if _, err := s.Decide(t.Context(), []Claim{claim("z", customer, limit, 1)}); !errors.Is(err, errKind) {
			t.Errorf("got %v", err)
		}
	}
	_, err := s.Decide(t.Context(), []Claim{claim("z", customer, window(1, 200*year), 1)})
	if err == nil || !strings.Contains(err.Error(), "period") {
		t.Errorf("got %v", err)
	}
}
