//go:build unix

package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

func (f fleet) expectNoSlot() {
	f.clients[0].t.Helper()
	for _, c := range f.clients {
		for _, path := range slotPaths {
			if status := c.get(path).status; status != 429 && status != 503 {
				c.t.Errorf("%s answered %d, though it has no free slot", path, status)
			}
		}
	}
}

func TestFleetSlotsOfAFrozenNode(t *testing.T) {
	t.Parallel()
	o, redis := newOrigin(t), redistest.Start(t, redistest.Options{})
	proxy := "reverse_proxy " + o.addr
	f := startFleet(t, redis.URL(), fleetConfig("", slotZones(2, "wait 50ms")+proxy), fleetConfig("", slotZones(2, "wait 1m")+proxy))
	signal := func(s syscall.Signal) {
		if err := f.nodes[0].process.Process.Signal(s); err != nil {
			t.Fatal(err)
		}
	}
	frozen := f.clients[0].openOnBoth(2, "frozen")
	o.awaitArrivals(4)
	signal(syscall.SIGSTOP)
	others := f.clients[1].openOnBoth(2, "others")
	o.awaitArrivals(8)

	// Its open requests count again, so nothing starts while they alone fill the limit.
	signal(syscall.SIGCONT)
	fleet{clients: f.clients[:1]}.expectNoSlot()
	f.nodes[1].awaitUsed("concurrent", "a", 4)
	o.release("others")
	expectStatuses(t, statusesOf(others), map[int]int{200: 4})
	last := f.clients[1].openOnBoth(1, "")
	f.nodes[1].awaitWaiting("concurrent", 1)
	f.nodes[1].awaitWaiting("capacity", 1)
	o.expectArrivals(8)
	o.release("frozen")
	expectStatuses(t, statusesOf(slices.Concat(frozen, last)), map[int]int{200: 6})
}

func TestFleetSlotsInAnOutage(t *testing.T) {
	t.Parallel()
	o, redis := newOrigin(t), redistest.Start(t, redistest.Options{})
	config := func(onError, wait string) string {
		return fleetConfig("timeout 2s\nnodes 2\non_error "+onError, slotZones(4, "wait "+wait)+"reverse_proxy "+o.addr)
	}
	f := startFleet(t, redis.URL(), config("local", "1m"), config("refuse", "50ms"), config("allow", "1m"))
	before := f.clients[0].openOnBoth(1, "before")
	o.awaitArrivals(2)

	redis.Kill()
	during := f.clients[0].openOnBoth(2, "during")
	f.nodes[0].awaitWaiting("concurrent", 1) // its share is two, and it had one
	f.nodes[0].awaitWaiting("capacity", 1)
	o.awaitArrivals(4)
	o.release("before")
	expectStatuses(t, statusesOf(before), map[int]int{200: 2})
	o.awaitArrivals(6)
	for _, path := range slotPaths {
		f.clients[1].expect(path, 503)
	}
	allowed := f.clients[2].openOnBoth(5, "allowed")
	o.awaitArrivals(16)

	redis.Restart()
	f.nodes[1].awaitLog(redisBack)
	f.nodes[2].awaitLog(redisBack)
	f.nodes[1].awaitUsed("concurrent", "a", 7)
	fleet{clients: f.clients[1:2]}.expectNoSlot()
	after := f.clients[2].openOnBoth(1, "")
	f.nodes[2].awaitWaiting("concurrent", 1)
	f.nodes[2].awaitWaiting("capacity", 1)
	o.release("during")
	o.release("allowed")
	expectStatuses(t, statusesOf(slices.Concat(during, allowed, after)), map[int]int{200: 16})
	f.nodes[1].awaitUsed("concurrent", "a", 0)
	eventually(t, "the pool to be free", func() bool { return f.clients[1].get(slotPaths[1]).status == 200 })
}

func TestFleetSlotsThroughAFailover(t *testing.T) {
	t.Parallel()
	o, group := newOrigin(t), redistest.StartSentinel(t)
	config := fleetConfig("", slotZones(1, "wait 50ms")+"reverse_proxy "+o.addr)
	f := startFleet(t, group.URL(), config, config)
	open := f.clients[0].openOnBoth(1, "open")
	o.awaitArrivals(2)
	group.AwaitReplica()
	group.Master.Kill()
	for _, c := range f.clients {
		eventually(t, "the replica to take over", func() bool { return c.get("/concurrent?user=b").status == 200 })
	}
	f.expectNoSlot()
	o.release("open")
	expectStatuses(t, statusesOf(open), map[int]int{200: 2})
	for _, path := range slotPaths {
		eventually(t, "the slot to be free", func() bool { return f.clients[1].get(path).status == 200 })
	}
}
