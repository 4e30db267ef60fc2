package redisstore

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

var monthly = must(ratelimit.Quota(100, ratelimit.Month, "UTC"))

func (s steps) uses(used, previous int64) {
	s.Helper()
	status, _ := s.inspect("z", customer, always(monthly))
	equal(s.T, "used now and before", [2]int64{status.Used, status.Previous}, [2]int64{used, previous})
}

// underReleasedACL returns the URL of a user who may do only what the docs have
// always asked for.
func underReleasedACL(server *redistest.Server, address string) string {
	server.Do(strings.Fields("ACL SETUSER caddy on >password ~caddy:rl:* +ping +select +eval +evalsha +script|load +time " +
		"+getrange +setrange +set +del +pexpireat +scan +hkeys +hget +hset +hdel")...)
	return "redis://caddy:password@" + address
}

func (r *inRedis) awaitFlush() {
	redistest.Await(r.t, "the backlog to be delivered", func() bool { return r.store.Flush(r.t.Context()) == nil })
}

func TestAQuotaCountsOnceWhateverBecomesOfACall(t *testing.T) {
	for name, fault := range map[string]redistest.Fault{"lost": redistest.LoseRequests, "unanswered": redistest.LoseReplies, "late": redistest.DelayRequests} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, redistest.Options{})
			link := server.Distant(0, 0)
			r, open := newInRedis(t, underReleasedACL(server, link.Addr)), claim("z", customer, monthly, 10)
			open.Open = true
			dear, cheap := decide(t, r.store, open), decide(t, r.store, open)

			link.Break(fault)
			_, undecided := r.store.Decide(t.Context(), []Claim{open})
			if undecided == nil || r.store.Settle(t.Context(), &dear, 50) == nil || r.store.Settle(t.Context(), &cheap, 1) == nil {
				t.Fatal("a call succeeded")
			}
			r.store.Add("z", open.Demand, r.clock.Now())
			r.advance(31 * day)
			r.store.Add("z", claim("z", customer, monthly, 3).Demand, r.clock.Now())

			link.Break(redistest.NoFault)
			r.awaitFlush()
			link.DeliverLate()
			awaitUp(t, r.store)
			steps{t, r}.uses(3, 61)
			equal(t, "losses", len(r.store.Losses(t.Context())), 0)
		})
	}
}

// testdata/backlog-1.json must never change.
func TestABacklogOfFormat1IsDeliveredOnce(t *testing.T) {
	r := newInRedis(t, redistest.Start(t, redistest.Options{}).URL())
	for range 2 {
		noError(t, r.store.backlog.UnmarshalJSON(must(os.ReadFile("testdata/backlog-1.json"))))
		r.awaitFlush()
		status, _ := r.inspect("z", customer, always(monthly))
		equal(t, "the status", status, ratelimit.Status{
			Key: customer, Label: "acme", Limit: monthly, Remaining: 22, Used: 78, Plan: "pro", PeriodStart: r.clock.Now(),
		})
	}
	for cause, saved := range map[string]string{"has format 3": `{"format": 3}`, "damaged": `{"format": 1, "corrections": [{"op": 8, "number": 1}]}`} {
		if err := new(Backlog).UnmarshalJSON([]byte(saved)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", saved, err)
		}
	}
}

func TestAFullBacklogIsALoss(t *testing.T) {
	s := unstarted(t, Options{URL: "redis://127.0.0.1", Timeout: time.Millisecond})
	s.Close()
	for i := range maxCorrections + 1 {
		s.Add("z", claim("z", numbered(i), monthly, 1).Demand, time.Now())
	}
	equal(t, "changes", s.backlog.Len(), maxCorrections)
	if losses := s.Losses(t.Context()); len(losses) != 1 || !strings.Contains(losses[0].Cause, "no room") {
		t.Errorf("the losses are %+v", losses)
	}
}

func TestAServerWithOlderDataIsALossOnEveryNode(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	url := underReleasedACL(server, server.Addr)
	s, other := started(t, url), started(t, url)
	decide(t, s, claim("z", customer, monthly, 1))
	equal(t, "losses", len(s.Losses(t.Context())), 0)
	server.Do("SET", server.Do("KEYS", "*:probe:*")[0], "1")
	equal(t, "losses", len(s.Losses(t.Context())), 1)
	equal(t, "the other node's losses", len(other.Losses(t.Context())), 1)
}

func TestAMarkThatArrivesLateIsNoLoss(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	link := server.Distant(0, 0)
	s := started(t, underReleasedACL(server, link.Addr))
	awaitUp(t, s)
	link.Break(redistest.DelayRequests)
	s.counted.Store(true)
	s.audit(t.Context())
	equal(t, "marks over a broken link", len(server.Do("KEYS", "*:probe:*")), 0)
	link.Break(redistest.NoFault)
	redistest.Await(t, "a newer mark", func() bool {
		s.audit(t.Context())
		return len(server.Do("KEYS", "*:probe:*")) > 0
	})
	awaitUp(t, s)
	writes := server.Calls("set")
	link.DeliverLate()
	redistest.Await(t, "the older mark", func() bool { return server.Calls("set") > writes })
	equal(t, "losses", len(s.Losses(t.Context())), 0)
}

func TestALedgerStaysSmall(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	r := newInRedis(t, server.URL())
	size := func() string {
		return server.Do("STRLEN", r.store.keys.inFormat(ledgerFormat, r.store.keys.name("z", customer)))[0]
	}
	for range 20 {
		r.decide(claim("z", customer, monthly, 1))
	}
	equal(t, "bytes with one writer", size(), "241")
	for range 10 {
		r.advance(2 * day)
		r.store.backlog.mu.Lock()
		r.store.backlog.writer += 2
		r.store.backlog.mu.Unlock()
		r.decide(claim("z", customer, monthly, 1))
	}
	equal(t, "bytes with four", size(), "421")
}
