package redisstore

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func slot(key ratelimit.Key, slots int64) Claim {
	return claim("z", key, must(ratelimit.InFlight(slots)), 1)
}

// node returns a store that has a lease.
func node(t *testing.T, opts Options) *Store {
	t.Helper()
	if opts.Timeout == 0 {
		opts.Timeout = ample
	}
	s := unstarted(t, opts)
	s.Start()
	s.UseSlots()
	awaitUp(t, s)
	renew(t, s)
	return s
}

func renew(t *testing.T, s *Store) {
	t.Helper()
	_, _, err := s.keeper.enroll(s.health.Load().link)
	noError(t, err)
}

func awaitInUse(t *testing.T, observer *Store, key ratelimit.Key, want int64) {
	t.Helper()
	redistest.Await(t, "the server to count the slots", func() bool {
		status, _, err := observer.Inspect(t.Context(), "z", key, always(slot(key, 1000).Limit))
		return err == nil && status.Used == want
	})
}

func TestSlotsFollowAModelOverThreeNodes(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{"server": redistest.Start(t, redistest.Options{}).URL(), "cluster": redistest.StartCluster(t).URL()} {
		type open struct {
			Claim
			node *Store
		}
		nodes := []*Store{node(t, Options{URL: url}), node(t, Options{URL: url}), node(t, Options{URL: url})}
		random, held := rand.New(rand.NewPCG(1, 2)), map[ratelimit.Key][]open{}
		for step := range 2000 {
			key, s := numbered(random.IntN(3)), nodes[random.IntN(3)]
			if n := len(held[key]); n > 0 && random.IntN(5) < 2 {
				i := random.IntN(n)
				ended := held[key][i]
				held[key] = append(held[key][:i], held[key][i+1:]...)
				noError(t, ended.node.Return(t.Context(), &ended.Claim))
				noError(t, ended.node.keeper.flush(t.Context()))
			} else if c := decide(t, s, slot(key, 4)); c.Charged != (n < 4) {
				t.Fatalf("%s, step %d: with %d in flight, the outcome is %+v", name, step, n, c.Outcome)
			} else if c.Charged {
				held[key] = append(held[key], open{c, s})
			}
		}
	}
}

func TestNoFaultOfTheNetworkLeaksASlot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	observer := node(t, Options{URL: server.URL()})
	for _, fault := range []redistest.Fault{redistest.LoseRequests, redistest.LoseReplies, redistest.DelayRequests} {
		link, key := server.Distant(0, 0), numbered(int(fault))
		s := node(t, Options{URL: link.URL(), Timeout: time.Second})
		kept, ended := decide(t, s, slot(key, 9)), decide(t, s, slot(key, 9))

		link.Break(fault)
		noError(t, s.Return(t.Context(), &ended))
		if _, err := s.Decide(t.Context(), []Claim{slot(key, 9)}); err == nil {
			t.Fatal("a broken link answered")
		}
		alone := slot(key, 9)
		equal(t, "a slot within the node's share", s.Take(&alone, 2), true)
		equal(t, "one beyond it", s.Take(new(slot(key, 9)), 2), false)
		link.Break(redistest.NoFault)
		awaitInUse(t, s, key, 2)
		link.DeliverLate()
		awaitUp(t, s)

		noError(t, s.Return(t.Context(), &kept))
		awaitInUse(t, observer, key, 1)
		noError(t, s.Return(t.Context(), &alone))
		awaitInUse(t, observer, key, 0)
	}
}

func TestSlotsOfADeadNodeAreFreedAndThoseOfALiveOneNever(t *testing.T) {
	t.Parallel()
	clock, url := newFakeTime(), redistest.Start(t, redistest.Options{}).URL()
	dead, live, other := node(t, Options{URL: url, Clock: clock}), node(t, Options{URL: url, Clock: clock}), node(t, Options{URL: url, Clock: clock})
	decide(t, dead, slot(customer, 2))
	decide(t, live, slot(customer, 2))
	dead.Close()
	pass := func(d time.Duration) {
		for ; d > 0; d -= time.Second {
			clock.elapsed.Add(int64(time.Second))
			renew(t, live)
			renew(t, other)
		}
	}
	pass(leaseLength - time.Second)
	equal(t, "a slot before the lease ends", decide(t, other, slot(customer, 2)).OK, false)
	pass(time.Second)
	awaitInUse(t, other, customer, 1)
	pass(10 * time.Minute)
	equal(t, "the dead node's slot", decide(t, other, slot(customer, 2)).OK, true)
	equal(t, "the live node's slot", decide(t, other, slot(customer, 2)).OK, false)
}

func TestOpenRequestsAreCountedAgainOnAServerThatLostThem(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	s, other := node(t, Options{URL: server.URL()}), node(t, Options{URL: server.URL()})
	decide(t, s, slot(customer, 1))
	decide(t, s, slot(neighbour, 1))
	server.Do("FLUSHALL")
	equal(t, "a second slot for the same node", decide(t, s, slot(customer, 1)).OK, false)
	awaitInUse(t, other, neighbour, 1)
}

func TestSlotsOutlastTheirStoreUntilTheProcessLeaves(t *testing.T) {
	t.Parallel()
	var leases Leases
	url := redistest.Start(t, redistest.Options{}).URL()
	first, observer := node(t, Options{URL: url, Leases: &leases}), node(t, Options{URL: url})
	ended, _ := decide(t, first, slot(customer, 2)), decide(t, first, slot(customer, 2))
	second := node(t, Options{URL: url, Leases: &leases})
	first.Close()
	equal(t, "a third slot", decide(t, second, slot(customer, 2)).OK, false)
	noError(t, first.Return(t.Context(), &ended))
	awaitInUse(t, observer, customer, 1)
	noError(t, second.Leave(t.Context()))
	awaitInUse(t, observer, customer, 0)
}

func TestOpenStreamsCostNothingToRenew(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	s := node(t, Options{URL: server.URL()})
	for page := range 100 {
		claims := make([]Claim, 100)
		for i := range claims {
			claims[i] = slot(numbered(100*page+i), 1)
		}
		equal(t, "the verdict", must(s.Decide(t.Context(), claims)), true)
	}
	awaitRenewals := func(n int) {
		target := server.Calls("eval") + n
		redistest.Await(t, "renewals", func() bool { return server.Calls("eval") >= target })
	}
	awaitRenewals(1)
	noError(t, s.keeper.flush(t.Context()))
	before := server.Calls("set")
	if awaitRenewals(2); server.Calls("set")-before > 10 {
		t.Errorf("two renewals of 10,000 streams took %d writes", server.Calls("set")-before)
	}
}

type bell chan struct{}

func (b bell) Wake(ratelimit.Key) bool {
	select {
	case b <- struct{}{}:
	default:
	}
	return true
}

func TestAWaitingNodeIsToldOfAFreeSlotAndGoesFirst(t *testing.T) {
	t.Parallel()
	for name, channels := range map[string]string{"subscribed": "allchannels", "polling": "resetchannels"} {
		server := redistest.Start(t, redistest.Options{Config: []string{"user default on nopass ~* " + channels + " +@all"}})
		var warning atomic.Pointer[error]
		holder := node(t, Options{URL: server.URL(), Clock: newFakeTime()})
		waiter := node(t, Options{URL: server.URL(), Clock: newFakeTime(), OnWarning: func(err error) { warning.Store(&err) }})
		open, woken := decide(t, holder, slot(customer, 1)), make(bell, 1)

		waiting := slot(customer, 1)
		waiting.Defer, waiting.MaxWait, waiting.Waiters = true, time.Hour, woken
		equal(t, name+": deferred", decide(t, waiter, waiting).Deferred, true)
		equal(t, name+": once it has joined the waiters", decide(t, waiter, waiting).Deferred, true)
		noError(t, holder.Return(t.Context(), &open))
		equal(t, name+": the next request of the first node", decide(t, holder, waiting).OK, false)
		<-woken
		equal(t, name+": the one that waited", decide(t, waiter, waiting).Charged, true)

		if name == "polling" {
			redistest.Await(t, "a warning", func() bool { return warning.Load() != nil })
			equal(t, "it names the channel", strings.Contains((*warning.Load()).Error(), DefaultPrefix+"slots"), true)
		} else if warning.Load() != nil {
			t.Error(*warning.Load())
		}
	}
}
