package capacity_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

func newQueue(tb testing.TB, options capacity.Options, clock ratelimit.Clock) *capacity.Queue {
	tb.Helper()
	q, err := capacity.New(options, clock)
	if err != nil {
		tb.Fatal(err)
	}
	return q
}

func address(n uint32) ratelimit.Key {
	return ratelimit.NetworkKey(netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), 32)
}

func named(name string) capacity.Request {
	return capacity.Request{Key: ratelimit.DigestKey([]byte(name))}
}

func ask(q *capacity.Queue, r capacity.Request, n int) (tickets []capacity.Ticket) {
	for range n {
		ticket, _ := q.Ask(r)
		tickets = append(tickets, ticket)
	}
	return tickets
}

func expectState(t *testing.T, want capacity.State, tickets ...capacity.Ticket) {
	t.Helper()
	for i, ticket := range tickets {
		if got := ticket.Status(); got.State != want {
			t.Fatalf("ticket %d: %+v, want state %d", i, got, want)
		}
	}
}

func TestOptionsThatMakeNoSenseAreRefused(t *testing.T) {
	for _, options := range []capacity.Options{{Capacity: -1}, {Wait: -1}, {Shared: true}, {Capacity: 4, MaxCapacity: 8}, {MinCapacity: 9, MaxCapacity: 8}} {
		if _, err := capacity.New(options, nil); err == nil {
			t.Errorf("%+v was accepted", options)
		}
	}
}

func TestAFullQueueRefusesTheNewestOfTheHeaviestKey(t *testing.T) {
	q := newQueue(t, capacity.Options{Capacity: 1, MaxWaiting: 5}, newClock())
	heavy := ask(q, named("heavy"), 6)
	light := ask(q, named("light"), 2)
	expectState(t, capacity.Waiting, append(light, heavy[1:4]...)...)
	expectState(t, capacity.Refused, heavy[4:]...)
	if !q.Overloaded() {
		t.Error("a full queue is no overload")
	}
}

func TestStrangersAreRefusedEarlyOnlyInAnOverload(t *testing.T) {
	c := newClock()
	q := newQueue(t, capacity.Options{Capacity: 1}, c)
	regular := capacity.Request{Key: address(1 << 24)}
	ask(q, regular, 1)[0].Release(capacity.Answered)
	c.Advance(time.Minute)
	ask(q, named("holder"), 1)
	patient := append(ask(q, regular, 1), ask(q, named("key"), 1)...)
	first := ask(q, capacity.Request{Key: address(2 << 24)}, 1)
	c.Advance(1900 * time.Millisecond)
	expectState(t, capacity.Waiting, first...)
	c.Advance(200 * time.Millisecond)
	expectState(t, capacity.Refused, first...)

	second := ask(q, capacity.Request{Key: address(3 << 24)}, 1)
	c.Advance(2800 * time.Millisecond)
	if got, want := second[0].Status(), (capacity.Status{State: capacity.Refused, Waited: 500 * time.Millisecond}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	expectState(t, capacity.Waiting, patient...)
	c.Advance(100 * time.Millisecond)
	expectState(t, capacity.Refused, patient...)
	if c.Advance(11 * time.Second); q.Overloaded() {
		t.Error("it is still overloaded after the queue has gone")
	}
	idle := c.Now()
	if c.RunOut(); !c.Now().Equal(idle) {
		t.Error("a timer is left")
	}
}

func TestPriorityGoesFirstAfterARequestThatDidNotWait(t *testing.T) {
	q := newQueue(t, capacity.Options{Capacity: 1}, newClock())
	holder := ask(q, capacity.Request{Key: address(1 << 24), Endpoint: "page"}, 1)[0]
	ask(q, capacity.Request{Key: address(2 << 24), Endpoint: "page"}, 2)
	first := ask(q, capacity.Request{Key: address(3 << 24), Endpoint: "page", Class: capacity.Priority}, 1)
	holder.Release(capacity.Answered)
	expectState(t, capacity.Granted, first...)
}

func TestLeavingDoesNotFreeASlotAtOnce(t *testing.T) {
	c := newClock()
	q := newQueue(t, capacity.Options{Capacity: 1}, c)
	tickets := ask(q, named("a"), 3)
	c.Advance(200 * time.Millisecond)
	tickets[0].Release(capacity.Answered)
	tickets[1].Release(capacity.Abandoned)
	c.Advance(190 * time.Millisecond)
	expectState(t, capacity.Waiting, tickets[2])
	c.Advance(60 * time.Millisecond)
	expectState(t, capacity.Granted, tickets[2])
}

func TestAnOldTicketCannotFreeAnotherSlot(t *testing.T) {
	q := newQueue(t, capacity.Options{Capacity: 1}, newClock())
	old := ask(q, named("a"), 1)[0]
	old.Release(capacity.Answered)
	current := ask(q, named("b"), 1)
	old.Release(capacity.Answered)
	capacity.Ticket{}.Release(capacity.Answered)
	expectState(t, capacity.Granted, current...)
	expectState(t, capacity.Released, old, capacity.Ticket{})
}

func TestConfigureKeepsTheRequests(t *testing.T) {
	q := newQueue(t, capacity.Options{Capacity: 1}, newClock())
	tickets := ask(q, named("a"), 5)
	if err := q.Configure(capacity.Options{MaxCapacity: 3, MaxWaiting: 1}); err != nil {
		t.Fatal(err)
	}
	expectState(t, capacity.Granted, tickets[:3]...)
	expectState(t, capacity.Waiting, tickets[3])
	expectState(t, capacity.Refused, tickets[4])
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(t, capacity.Options{Capacity: 1}, nil)
		tickets := ask(q, named("a"), 4)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := tickets[1].Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a cancelled wait: %v", err)
		}
		time.AfterFunc(time.Second, func() { tickets[0].Release(capacity.Answered) })
		if err := tickets[2].Wait(t.Context()); err != nil {
			t.Errorf("a wait for a slot that came free: %v", err)
		}
		if err := tickets[3].Wait(t.Context()); !errors.Is(err, capacity.ErrRefused) {
			t.Errorf("a wait that ran out: %v", err)
		}
	})
}

func TestConcurrentUseNeverExceedsTheCapacity(t *testing.T) {
	q := newQueue(t, capacity.Options{Capacity: 3, MaxWaiting: 8, Wait: time.Minute}, nil)
	var running atomic.Int32
	var clients sync.WaitGroup
	for client := range uint32(16) {
		clients.Go(func() {
			for range 200 {
				if ticket, _ := q.Ask(capacity.Request{Key: address(client << 15)}); ticket.Wait(t.Context()) == nil {
					if running.Add(1) > 3 {
						t.Error("more than 3 run at once")
					}
					runtime.Gosched()
					running.Add(-1)
					ticket.Release(capacity.Answered)
				}
			}
		})
	}
	clients.Wait()
	if stats := q.Stats(); stats.InUse+stats.Waiting != 0 {
		t.Errorf("requests are left: %+v", stats)
	}
}

func TestRandomUseLeavesNothingBehind(t *testing.T) {
	for seed := range uint64(12) {
		c := newClock()
		random := rand.New(rand.NewPCG(seed, 2))
		q := newQueue(t, capacity.Options{}, c)
		var tickets [200]capacity.Ticket
		var fixed int
		for range 4000 {
			ticket := &tickets[random.IntN(len(tickets))]
			ticket.Release(capacity.Outcome(random.IntN(4)))
			*ticket, _ = q.Ask(capacity.Request{
				Key:   address(random.Uint32() & 0x01010103),
				Class: capacity.Class(random.IntN(6)), Weight: random.IntN(4) - 1, Role: capacity.Role(random.IntN(4)),
				Endpoint: strconv.Itoa(random.IntN(1 << seed)), Agent: strconv.Itoa(random.IntN(3)),
				Pass: capacity.Token{ID: random.Uint64N(3), IssuedTo: address(random.Uint32N(3))},
			})
			if other := tickets[random.IntN(len(tickets))]; random.IntN(8) == 0 {
				other.Pause()
			} else {
				other.Resume()
			}
			c.Advance(time.Duration(random.ExpFloat64() * float64(time.Millisecond<<seed)))
			if random.IntN(500) == 0 {
				fixed = random.IntN(2) * 5
				if err := q.Configure(capacity.Options{Capacity: fixed, MaxCapacity: (5 - fixed) * random.IntN(3), MaxWaiting: random.IntN(99)}); err != nil {
					t.Fatal(err)
				}
			}
			if stats := q.Stats(); fixed > 0 && stats.Waiting > 0 && stats.InUse < fixed {
				t.Fatalf("seed %d: a slot idles: %+v", seed, stats)
			}
		}
		for _, ticket := range tickets {
			ticket.Release(capacity.Unused)
		}
		if c.Advance(time.Hour); q.Stats().InUse+q.Stats().Waiting != 0 {
			t.Errorf("seed %d: requests are left: %+v", seed, q.Stats())
		}
	}
}

func TestAdmittingAllocatesNothing(t *testing.T) {
	q := newQueue(t, capacity.Options{}, nil)
	if n := testing.AllocsPerRun(100, func() {
		ticket, _ := q.Ask(capacity.Request{Key: address(1)})
		ticket.Release(capacity.Answered)
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestASharedQueueStartsOnlyWhatItsCallerGrants(t *testing.T) {
	clock := newClock()
	q, free := newQueue(t, capacity.Options{Capacity: 2, Shared: true, Wait: time.Hour}, clock), 0
	heavy, light := ask(q, named("heavy"), 3), ask(q, named("light"), 1)
	expectState(t, capacity.Waiting, append(heavy, light...)...)
	if _, passed := q.Try(named("late")); passed {
		t.Error("a request passed those that wait")
	}
	flows, _ := q.Flows()
	if len(flows) != 2 || flows[0].Waiting != 3 || !q.Grant(flows[1], func() { free++ }) || q.Grant(flows[1], nil) {
		t.Fatalf("the flows are %+v", flows)
	}
	expectState(t, capacity.Granted, light...)
	if light[0].Release(capacity.Answered); free != 1 {
		t.Errorf("the slot was freed %d times", free)
	}

	for i := range 40 {
		ask(q, capacity.Request{Key: address(uint32(i))}, 1)
	}
	if flows, _ = q.Flows(); len(flows) != 1 || !flows[0].IsAll || flows[0].Waiting != 43 || !q.Grant(flows[0], nil) {
		t.Fatalf("the flows of many keys are %+v", flows)
	}
	if q.RefuseAll(); q.Stats().Waiting != 0 {
		t.Errorf("requests still wait: %+v", q.Stats())
	}
}

func TestASharedQueueKeepsClassesAndMarks(t *testing.T) {
	clock := newClock()
	q := newQueue(t, capacity.Options{Capacity: 1, Shared: true, Wait: time.Hour}, clock)
	plain, urgent := named("one"), named("one")
	urgent.Class = capacity.Priority
	old := ask(q, plain, 1)
	clock.Advance(time.Second)
	first := ask(q, urgent, 1)
	clock.Advance(time.Second)
	second := ask(q, urgent, 1)
	for _, want := range [][]capacity.Ticket{first, old, second} {
		q.Grant(capacity.Flow{Key: plain.Key}, nil)
		expectState(t, capacity.Granted, want...)
		want[0].Release(capacity.Answered)
	}

	for i := range 20 {
		ask(q, capacity.Request{Key: address(uint32(i))}, 1)
	}
	visitor := ask(q, capacity.Request{Key: address(200 << 24)}, 1)
	for i := range 2 {
		q.Grant(capacity.Flow{Key: address(uint32(i))}, nil)
	}
	expectState(t, capacity.Granted, visitor...)
}
