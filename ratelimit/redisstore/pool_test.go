package redisstore

import (
	"slices"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A busyClient always has requests waiting for a pool, on a node of its own.
type busyClient struct {
	*capacity.Queue
	store   *Store
	request capacity.Request
	takes   time.Duration

	waiting []capacity.Ticket
	had     time.Duration
}

func (*busyClient) Stranded() {}

func TestAPoolSharesTimeByWeightWhateverTheNodes(t *testing.T) {
	t.Parallel()
	const slots = 2
	clock, url := newFakeTime(), redistest.Start(t, redistest.Options{}).URL()
	client := func(key ratelimit.Key, weight int, takes time.Duration) *busyClient {
		queue := must(capacity.New(capacity.Options{Capacity: slots, Shared: true, Wait: time.Hour}, clock))
		return &busyClient{Queue: queue, store: node(t, Options{URL: url, Clock: clock}), request: capacity.Request{Key: key, Weight: weight}, takes: takes}
	}
	clients := []*busyClient{client(customer, 4, 10*time.Millisecond), client(neighbour, 1, 30*time.Millisecond), client(neighbour, 1, 30*time.Millisecond)}
	type open struct {
		capacity.Ticket
		ends time.Time
	}
	var running []open
	for range 600 {
		redistest.Await(t, "every slot to be in use", func() bool {
			for _, c := range clients {
				for len(c.waiting) < 2*slots {
					ticket, _ := c.Ask(c.request)
					c.waiting = append(c.waiting, ticket)
				}
				claim := slot(numbered(0), slots)
				claim.Line = c
				c.store.Offer(&claim)
				noError(t, c.store.keeper.flush(t.Context()))
			}
			for _, c := range clients {
				for len(c.waiting) > 0 && c.waiting[0].Status().State == capacity.Granted {
					running = append(running, open{c.waiting[0], clock.Now().Add(c.takes)})
					c.waiting, c.had = c.waiting[1:], c.had+c.takes
				}
			}
			return len(running) >= slots
		})
		equal(t, "the requests in flight", len(running), slots)
		slices.SortFunc(running, func(a, b open) int { return a.ends.Compare(b.ends) })
		clock.elapsed.Add(int64(running[0].ends.Sub(clock.Now())))
		running[0].Release(capacity.Answered)
		running = running[1:]
	}
	if ratio := float64(clients[0].had) / float64(clients[1].had+clients[2].had); ratio < 3.6 || ratio > 4.4 || clients[1].had*clients[2].had == 0 {
		t.Errorf("the time went %v, %v and %v", clients[0].had, clients[1].had, clients[2].had)
	}
}
