// Package queue keeps the requests that a zone holds: in order of arrival for each
// key, and within a bound that all keys share.
//
// It knows no limit and charges nothing. It only tells each waiter when it is
// worth asking the store again, so waiting works alike for every store.
package queue

import (
	"container/heap"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Queue is the waiters of one zone. The zero value runs on the system's clock.
type Queue struct {
	Clock ratelimit.Clock

	size atomic.Int64

	mu      sync.Mutex
	lines   map[ratelimit.Key]*line
	longest linesByLength
}

// Now reads the queue's clock.
func (q *Queue) Now() time.Time {
	if q.Clock == nil {
		return time.Now()
	}
	return q.Clock.Now()
}

// Len returns how many requests wait. It takes no lock.
func (q *Queue) Len() int64 { return q.size.Load() }

// Ahead returns the units of the key's waiters that arrived before w, and whether
// a queue of at most this size has room for w. w is nil for a request that has not waited.
func (q *Queue) Ahead(key ratelimit.Key, w *Waiter, most int) (units int64, room bool) {
	if q.Len() == 0 {
		return 0, true
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[key]
	return l.ahead(w), w != nil && w.queue == q && w.line != nil || q.hasRoomLocked(l, most)
}

// hasRoomLocked reports whether a line can take one more waiter. In a full queue it
// can if another line would still be longer, since that one then loses its newest.
func (q *Queue) hasRoomLocked(l *line, most int) bool {
	return q.Len() < int64(most) || len(q.longest) > 0 && q.longest[0].len() > l.len()+1
}

// A Hold is what a store said of a request that does not fit yet.
type Hold struct {
	Key   ratelimit.Key
	Cost  int64
	Ahead int64 // as the store was told

	// AskAt is when to ask again, at the latest. It is not after Deadline.
	AskAt, Deadline time.Time
	// Timed is set if AskAt is the request's turn. Otherwise it waits for others
	// to end, and asks whenever one does.
	Timed bool
}

// isDue reports whether the time to ask has come. It never does for a waiter that
// is only listed.
func (h Hold) isDue(now time.Time) bool { return !h.AskAt.IsZero() && !now.Before(h.AskAt) }

// List notes a waiter whose turn comes from elsewhere, so that the Wake methods find
// it and Len counts it. The queue never pushes it out. It has no timer unless deadline is set.
func (q *Queue) List(w *Waiter, key ratelimit.Key, deadline time.Time) {
	q.Hold(w, Hold{Key: key, AskAt: deadline, Deadline: deadline, Timed: true}, math.MaxInt)
}

// Hold puts w in the key's line, or keeps it there, and takes it out of any other
// queue. A full queue makes room by pushing out the newest waiter of the key with
// the most. If that would be w itself, w is pushed out.
func (q *Queue) Hold(w *Waiter, hold Hold, most int) {
	if w.queue != q {
		w.Leave(false)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	w.queue = q
	if w.line == nil {
		if !q.joinLocked(w, hold, most) {
			w.pushOutLocked()
			return
		}
		// What it waits for may have ended since the store answered.
		w.stale = !hold.Timed
	}
	w.line.setAsking(w, false)
	w.hold = hold
	if w.line.ahead(w) > hold.Ahead {
		w.wake() // others have joined since the store named its turn
		return
	}
	w.setTimerLocked(hold.Deadline)
	w.line.prompt()
}

func (q *Queue) joinLocked(w *Waiter, hold Hold, most int) bool {
	l := q.lines[hold.Key]
	if !q.hasRoomLocked(l, most) {
		return false
	}
	if q.Len() >= int64(most) {
		newest := q.longest[0].tail
		q.removeLocked(newest)
		newest.pushOutLocked()
	}
	if l == nil {
		if q.lines == nil {
			q.lines = map[ratelimit.Key]*line{}
		}
		l = &line{key: hold.Key}
		q.lines[hold.Key] = l
		heap.Push(&q.longest, l)
	}
	w.hold = hold
	l.insert(w)
	heap.Fix(&q.longest, l.rank)
	q.size.Add(1)
	return true
}

func (q *Queue) removeLocked(w *Waiter) {
	l := w.line
	w.stopTimerLocked()
	l.remove(w)
	if l.len() > 0 {
		heap.Fix(&q.longest, l.rank)
	} else {
		heap.Remove(&q.longest, l.rank)
		delete(q.lines, l.key)
	}
	if q.size.Add(-1) == 0 {
		q.lines, q.longest = nil, nil // a map keeps the room that it once needed
	}
}

// Wake has the key's waiters ask again, one after another. It is for when the
// key may have room sooner than it was told, or has been banned. It reports whether there are any.
func (q *Queue) Wake(key ratelimit.Key) bool {
	if q.Len() == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[key]
	if l != nil {
		l.outdate()
	}
	return l != nil
}

// WakeAll is [Queue.Wake] for every key.
func (q *Queue) WakeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.longest {
		l.outdate()
	}
}

// WakeClients has the waiters of some addresses ask again at once, wherever they
// stand in a line. It is for a decision about an address, whose requests can
// wait under any key.
func (q *Queue) WakeClients(concerned func(netip.Addr) bool) {
	if q.Len() == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.longest {
		for w := l.head; w != nil; w = w.next {
			if concerned(w.client) {
				w.wake()
			}
		}
	}
}

// linesByLength is a heap with the longest line first.
type linesByLength []*line

func (h linesByLength) Len() int           { return len(h) }
func (h linesByLength) Less(i, j int) bool { return h[i].len() > h[j].len() }

func (h linesByLength) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].rank, h[j].rank = i, j
}

func (h *linesByLength) Push(x any) {
	l, _ := x.(*line)
	l.rank, *h = len(*h), append(*h, l)
}

func (h *linesByLength) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return l
}
