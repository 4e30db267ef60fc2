package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

func TestFleetCapacityThroughReloadsThatChangeIt(t *testing.T) {
	t.Parallel()
	o, redis := newOrigin(t), redistest.Start(t, redistest.Options{})
	config := func(slots int) string { return fleetConfig("", slotZones(slots, "wait 1m")+"reverse_proxy "+o.addr) }
	alone := func(slots int) string { return strings.ReplaceAll(config(slots), "distributed\n", "") }
	f := startFleet(t, redis.URL(), alone(2), config(2))
	begin := func(node, n, waiting int, stall string) []pending {
		requests := f.clients[node].beginMany(n, "/capacity?user=a&stall="+stall)
		f.nodes[node].awaitWaiting("capacity", waiting)
		return requests
	}
	// A renewal of each node takes a second, in which a free slot would have been given out.
	expectArrivals := func(n int) {
		t.Helper()
		o.awaitArrivals(n)
		awaitRenewals(t, redis, 2)
		o.expectArrivals(n)
	}

	// Requests that are open count once the zone is distributed.
	first := begin(0, 2, 0, "first")
	o.awaitArrivals(2)
	f.nodes[0].reload(config(2))
	second := begin(0, 2, 2, "second")
	expectArrivals(2)
	o.release("first")
	o.awaitArrivals(4)

	// While the nodes' numbers differ, the lower holds, and they do not keep Redis busy.
	third := begin(1, 1, 1, "third")
	f.nodes[0].reload(config(9))
	fourth, scripts := begin(0, 3, 3, "fourth"), redis.Calls("evalsha")
	if expectArrivals(4); redis.Calls("evalsha") > scripts+50 {
		t.Errorf("%d scripts ran in a second", redis.Calls("evalsha")-scripts)
	}

	// A zone that is no longer distributed gets no slots from Redis.
	f.nodes[0].reload(alone(1))
	o.release("second")
	expectArrivals(6)

	// One that is removed with its Redis serves those that still wait.
	last := begin(1, 2, 1, "fourth")
	f.nodes[1].reload(site("respond ok"))
	o.release("third")
	o.release("fourth")
	expectStatuses(t, statusesOf(slices.Concat(first, second, third, fourth, last)), map[int]int{200: 10})
}
