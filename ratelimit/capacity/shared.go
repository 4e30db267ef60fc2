package capacity

import (
	"cmp"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// This file is a queue with [Options.Shared], whose caller shares out the slots.

const (
	// maxFlows is the most keys that are told apart, and maxListed the most waiters that are
	// looked at for them.
	maxFlows, maxListed = 32, 1024

	// unknownLatency stands in for that of an upstream which has not answered yet.
	unknownLatency = 100 * time.Millisecond
)

// A Flow is the requests of one key in a shared queue.
type Flow struct {
	Key ratelimit.Key
	// IsAll is set instead if the flow is all requests, because they have too many keys.
	IsAll bool

	// Weight is the key's, times that of the best class in which it waits.
	Weight           int64
	Running, Waiting int
}

func flowWeight(weight int, class Class) int64 { return int64(weight) << (2 * class.rank()) }

// Flows returns who waits in a shared queue and who has its slots, and about how long a
// request holds one. Of many keys that only have slots, it returns some.
func (q *Queue) Flows() (flows []Flow, usual time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	usual = cmp.Or(duration(q.upstream.Latency()), unknownLatency)
	if !q.options.Shared {
		return nil, usual
	}
	at, all := map[ratelimit.Key]int{}, Flow{IsAll: true, Waiting: q.limited.byAge.Len(), Running: q.upstream.InUse()}
	listed, byKeys, byAddresses := 0, int64(0), [classes]int64{}
	for e := range q.limited.byAge.All() {
		if listed++; listed > maxListed {
			break
		}
		i, known := at[e.Key]
		if !known {
			i, at[e.Key], flows = len(flows), len(flows), append(flows, Flow{Key: e.Key, Running: q.running[e.Key].Running})
		}
		flows[i].Weight, flows[i].Waiting = max(flows[i].Weight, flowWeight(e.Weight, e.Class)), flows[i].Waiting+1
		if e.isAddress {
			byAddresses[e.Class] = max(byAddresses[e.Class], flowWeight(e.Weight, e.Class))
		} else if !known {
			byKeys += flows[i].Weight
		}
	}
	if len(flows) > maxFlows || all.Waiting > maxListed {
		all.Weight = byKeys
		for _, weight := range byAddresses { // a flood has any number of those
			all.Weight += weight
		}
		return []Flow{all}, usual
	}
	for key, flow := range q.running {
		if len(flows) == 2*maxFlows {
			break
		}
		if _, waits := at[key]; !waits {
			flows = append(flows, flow)
		}
	}
	return flows, usual
}

// Grant gives a slot to a waiter of the flow. Addresses share by their marks too, so the slot
// of an address, like that of all requests, goes to whichever request has its turn. Grant
// reports false if there is none. Otherwise free is as for [Ticket.OnFree].
func (q *Queue) Grant(flow Flow, free func()) bool {
	q.mu.Lock()
	defer q.unlock()
	if !q.options.Shared || q.limited.tree.Len() == 0 {
		return false
	}
	q.readClockLocked()
	var next *entry
	if _, isAddress := flow.Key.Network(); flow.IsAll || isAddress {
		next = q.limited.tree.Next().Value
	} else if next = q.firstOfLocked(flow.Key); next == nil {
		return false
	}
	next.free = free
	q.startLocked(next)
	q.advanceLocked()
	return true
}

// firstOfLocked returns the waiter of a key whose wait, times the weight of its class, is longest.
func (q *Queue) firstOfLocked(key ratelimit.Key) (first *entry) {
	longest := time.Duration(-1)
	for e := range q.limited.byAge.All() {
		if wait := (q.now - e.asked + 1) * time.Duration(flowWeight(1, e.Class)); e.Key == key && wait > longest {
			first, longest = e, wait
		}
	}
	return first
}

// Adopt is for a queue that has just become shared. It calls take for each request that
// started before, and the result when such a request frees its slot.
func (q *Queue) Adopt(take func() (free func())) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.adopted) < q.unshared {
		q.adopted = append(q.adopted, take())
	}
}

// RefuseAll refuses the requests that wait in a shared queue.
func (q *Queue) RefuseAll() {
	q.mu.Lock()
	defer q.unlock()
	q.readClockLocked()
	for q.options.Shared && q.limited.byAge.Len() > 0 {
		q.withdrawLocked(q.limited.byAge.Front(), Refused)
	}
	q.advanceLocked()
}

// OnFree calls f when the slot of a granted ticket is free: at its release, or later if
// that is [Abandoned]. f must not block. For any other ticket it is called at once.
func (t Ticket) OnFree(f func()) {
	if t.lock() {
		granted := t.entry.state == Granted
		if granted {
			t.entry.free = f
		}
		if t.entry.queue.mu.Unlock(); granted {
			return
		}
	}
	f()
}

// countLocked changes how many slots of a shared queue a request's key has.
func (q *Queue) countLocked(e *entry, by int) {
	flow := Flow{Key: e.Key, Weight: flowWeight(e.Weight, Known), Running: q.running[e.Key].Running + by}
	if e.counted = by > 0; flow.Running == 0 {
		delete(q.running, e.Key)
	} else {
		q.running[e.Key] = flow
	}
}

// freeLocked follows the release of a slot, on which the upstream may work for a while yet.
func (q *Queue) freeLocked(e *entry, after time.Duration) {
	if e.counted {
		q.countLocked(e, -1)
	} else if q.unshared--; len(q.adopted) > 0 {
		q.decided, q.adopted = append(q.decided, q.adopted[0]), q.adopted[1:]
	}
	switch {
	case e.free == nil:
	case after <= 0:
		q.decided = append(q.decided, e.free)
	case q.clock == nil:
		time.AfterFunc(after, e.free)
	default:
		q.clock.AfterFunc(after, e.free)
	}
}
