package queue

import (
	"net/netip"
	"sync/atomic"
	"time"
)

// A Waiter is a held request. It is in one queue at a time: that of the zone
// which keeps it from starting. Its methods are for the request's own goroutine.
type Waiter struct {
	wake    func()
	client  netip.Addr
	arrival uint64
	queue   *Queue // the last that it was in

	// The rest is guarded by that queue's lock.
	line           *line // nil once it is out of the queue
	previous, next *Waiter
	hold           Hold
	pushedOut      bool
	asking         bool   // for its turn, at a store that takes a while to answer
	stale          bool   // it must ask once it is first, whatever has happened
	changes        uint64 // of its line, when it last asked
	timer          *timer
}

var arrivals atomic.Uint64

// NewWaiter returns a waiter that has just arrived. wake tells the request to ask
// again. It is called under a lock, perhaps often, and must not block.
func NewWaiter(client netip.Addr, wake func()) *Waiter {
	return &Waiter{wake: wake, client: client, arrival: arrivals.Add(1)}
}

// Ask is called before the request asks the store again. It reports whether the
// request has been pushed out of its queue, and how long ago its turn came.
//
// A remote store can take longer to answer than the turns are apart. So while
// the request asks there for its turn, the line moves on without it.
func (w *Waiter) Ask(now time.Time, remote bool) (pushedOut bool, overdue time.Duration) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	pushedOut, w.pushedOut = w.pushedOut, false
	if w.line == nil {
		return pushedOut, 0
	}
	w.stopTimerLocked()
	w.stale, w.changes = !w.hold.Timed && w != w.line.head, w.line.changes
	if !w.hold.Timed || !w.hold.isDue(now) {
		return false, 0
	}
	if remote {
		w.line.setAsking(w, true)
		w.line.prompt()
	}
	return false, now.Sub(w.hold.AskAt)
}

// WakeFollowers is for a first waiter that has started and left room for more. Up to n of
// those behind it ask together, or a remote store would start one for each round trip.
func (w *Waiter) WakeFollowers(n int64) {
	if w.queue == nil {
		return
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if w.line == nil || w != w.line.head {
		return
	}
	for next := w.next; next != nil && n > 0; next, n = next.next, n-1 {
		next.wake()
	}
}

// Leave takes w out of its queue, if it is in one. Unless it has started, the
// waiters behind it move up.
func (w *Waiter) Leave(started bool) {
	if w.queue == nil {
		return
	}
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	l := w.line
	if w.pushedOut = false; l == nil {
		return
	}
	w.queue.removeLocked(w)
	if started && w.hold.Timed {
		l.prompt()
	} else {
		l.outdate()
	}
}

func (w *Waiter) pushOutLocked() {
	w.pushedOut = true
	w.wake()
}

// moment is how long a waiter whose timer has fired yields to an earlier one that is due too.
const moment = time.Millisecond

// setTimerLocked has w woken at a time, or never for the zero time.
func (w *Waiter) setTimerLocked(at time.Time) {
	if w.timer != nil && w.timer.at.Equal(at) {
		return
	}
	if w.stopTimerLocked(); at.IsZero() {
		return
	}
	q, t := w.queue, &timer{at: at}
	fire := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if t.stopped {
			return
		}
		w.timer = nil
		// After a stall many timers fire at once, in any order.
		if first, now := w.line.first(), q.Now(); first != nil && first != w && first.hold.isDue(now) {
			w.setTimerLocked(now.Add(moment))
		} else {
			w.wake()
		}
	}
	if w.timer = t; q.Clock == nil {
		t.stop = time.AfterFunc(time.Until(at), fire).Stop
	} else {
		t.stop = q.Clock.AfterFunc(at.Sub(q.Now()), fire)
	}
}

func (w *Waiter) stopTimerLocked() {
	if t := w.timer; t != nil {
		t.stop()
		t.stopped, w.timer = true, nil
	}
}

// A timer can fire just as it is stopped, when its waiter is already in another
// queue and under another lock. stopped keeps it from touching the waiter then.
type timer struct {
	at      time.Time
	stop    func() bool
	stopped bool
}
