package capacity

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/estimate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/fair"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/list"
)

// reviewInterval is how often a queue looks at its upstream while requests wait.
const reviewInterval = 10 * time.Millisecond

// A line is the requests that one gate holds back, in their fair order.
type line struct {
	gate  estimate.Gate
	tree  fair.Tree[entry]
	byAge list.List[entry]

	arrivals float64 // the sum of the times at which its requests came, in seconds
}

// lineLocked returns the line of a gate, and makes it if it is missing.
func (q *Queue) lineLocked(gate estimate.Gate) *line {
	if gate == q.limited.gate {
		return &q.limited
	}
	l := q.lines[gate]
	if l == nil {
		l = &line{gate: gate}
		q.lines[gate], q.others = l, append(q.others, l)
	}
	return l
}

// enqueueLocked makes a request wait at a gate.
func (q *Queue) enqueueLocked(e *entry, gate estimate.Gate) {
	if e.state != Waiting {
		if q.waiting == 0 {
			q.overload.queueFormed(q.now, duration(q.upstream.Round()))
		}
		e.state = Waiting
		q.waiting++
		q.overload.arrivals++
	}
	l := q.lineLocked(gate)
	if l.tree.Len() == 0 {
		if l.arrivals = 0; l == &q.limited {
			q.enrollLocked()
		}
	}
	e.line = l
	l.arrivals += e.asked.Seconds()
	l.byAge.PushBack(&e.byAge)
	l.tree.NewestFirst = l == &q.limited && e.isAddress && q.overload.active(q.now)
	q.classifyLocked(e, &l.tree)
	l.tree.Add(&e.item, duration(q.upstream.Latency()))
	if e.isAddress && e.Class == Known && max(e.item.Siblings(), l.tree.Carriers(e.client[0])) > shortLine {
		q.known.forget(e.client[0]) // or one visit in calm times would put a flood before all newcomers
	}
	if l == &q.limited {
		q.deadlines.add(e, q.patienceLocked(e))
	}
}

// enrollLocked tells the tree who holds the newest slots. Requests that start at
// once skip the tree, which matters only once somebody waits.
func (q *Queue) enrollLocked() {
	const most = 64
	for n := 0; n < most && q.unenrolled.Len() > 0; n++ {
		e := q.unenrolled.Back()
		if e.byAge.Remove(); !q.upstream.Counts(e.running) {
			continue
		}
		class := e.Class
		q.classifyLocked(e, &q.limited.tree)
		q.limited.tree.Enroll(&e.item, duration(q.upstream.Latency()))
		e.Class = class
	}
}

// leaveLocked takes a waiter out of its line, but not out of the line's tree.
func (q *Queue) leaveLocked(e *entry) {
	e.byAge.Remove()
	q.deadlines.remove(e)
	e.line.arrivals -= e.asked.Seconds()
	e.line = nil
}

// advanceLocked does all that is due: it hands out slots, and refuses the requests
// that can wait no longer.
func (q *Queue) advanceLocked() {
	interval := time.Second
	if q.waiting > 0 {
		interval = reviewInterval
	}
	if q.now-q.reviewed >= interval {
		q.reviewLocked()
	}
	if q.waiting > 0 {
		if !q.options.Shared {
			q.dispatchLocked(&q.limited)
		}
		q.shedLocked()
	}
	q.setTimerLocked()
	if until := q.overload.until; q.now < until {
		q.overloadedUntil.Store(int64(until))
	} else if q.overloadedUntil.Load() != 0 {
		q.overloadedUntil.Store(0)
	}
}

func (q *Queue) reviewLocked() {
	q.reviewed = q.now
	var lines [8]estimate.Line
	held := q.limited.describe(lines[:0], q.now)
	for _, l := range q.others {
		held = l.describe(held, q.now)
	}
	q.upstream.Review(held)
	if moves := q.upstream.Moves(); moves != q.moves && q.now-q.sorted >= 10*reviewInterval {
		q.moves, q.sorted = moves, q.now
		q.sortLocked()
	}
	for _, l := range q.others {
		q.dispatchLocked(l)
	}
	q.others = slices.DeleteFunc(q.others, func(l *line) bool {
		if l.tree.Len() == 0 {
			delete(q.lines, l.gate)
		}
		return l.tree.Len() == 0
	})
}

// sortLocked takes out of each window's line the requests that it no longer holds.
func (q *Queue) sortLocked() {
	for _, l := range q.others {
		for e := range l.byAge.All() {
			if gate := q.upstream.Gate(e.endpoint, e.client); gate != l.gate {
				q.passLocked(e, gate)
			}
		}
	}
}

// describe appends the line to lines, unless it is empty.
func (l *line) describe(lines []estimate.Line, now time.Duration) []estimate.Line {
	n := l.tree.Len()
	if n == 0 {
		return lines
	}
	mean := now.Seconds() - l.arrivals/float64(n)
	return append(lines, estimate.Line{Gate: l.gate, Waiting: n, Mean: mean, Longest: max((now - l.byAge.Front().asked).Seconds(), mean)})
}

// dispatchLocked empties a line for as long as its gate is open. Each request
// starts, or goes on to the next gate that holds it.
func (q *Queue) dispatchLocked(l *line) {
	for l.tree.Len() > 0 {
		// Those that go on to another line do so in the order of their arrival.
		e := l.byAge.Front()
		gate := q.upstream.Gate(e.endpoint, e.client)
		if gate == l.gate || gate.Kind == estimate.None {
			e = l.tree.Next().Value
			if gate = q.upstream.Gate(e.endpoint, e.client); gate == l.gate {
				return
			}
		}
		q.passLocked(e, gate)
	}
}

// passLocked takes a request out of its line. It starts, or waits at the next gate.
func (q *Queue) passLocked(e *entry, next estimate.Gate) {
	if q.options.Shared { // since it came under other options
		next = q.limited.gate
	}
	if next.Kind == estimate.None {
		q.startLocked(e)
		return
	}
	e.line.tree.Remove(&e.item)
	q.leaveLocked(e)
	q.enqueueLocked(e, next)
}

func (q *Queue) startLocked(e *entry) {
	e.line.tree.Start(&e.item)
	q.leaveLocked(e)
	q.waiting--
	q.overload.departures++
	q.grantLocked(e)
}

func (q *Queue) grantLocked(e *entry) {
	e.running = q.upstream.Start(e.endpoint, e.client, e.state == Waiting)
	if e.running.Page = e.Role == Page; q.options.Shared {
		q.countLocked(e, 1)
	} else {
		q.unshared++
	}
	q.decideLocked(e, Granted)
}

// shedLocked refuses nothing without evidence that waiting longer would not help,
// unless so many wait that memory is at stake.
func (q *Queue) shedLocked() {
	if q.limited.tree.Len() > 0 {
		q.lastLimited = q.now
	}
	q.overload.check(q.now, q.limited.tree.Len() > 0 && q.upstream.Strained())
	for q.waiting > max(q.options.MaxWaiting, maxHeld) {
		longest := slices.MaxFunc(append(slices.Clip(q.others), &q.limited), func(a, b *line) int {
			return cmp.Compare(a.tree.Len(), b.tree.Len())
		})
		q.refuseLocked(longest.tree.Heaviest().Value)
	}
	if !q.upstream.Saturated() {
		return
	}
	for q.limited.tree.Len() > q.options.MaxWaiting {
		q.refuseLocked(q.limited.tree.Heaviest().Value)
	}
	for e, at := q.firstDeadlineLocked(); e != nil && at <= q.now; e, at = q.firstDeadlineLocked() {
		q.refuseLocked(e)
	}
}

func (q *Queue) refuseLocked(e *entry) {
	if e.line == &q.limited {
		q.overload.extend(q.now)
	}
	q.withdrawLocked(e, Refused)
}

// withdrawLocked ends a wait that led to no slot.
func (q *Queue) withdrawLocked(e *entry, state State) {
	e.line.tree.Remove(&e.item)
	q.leaveLocked(e)
	q.waiting--
	q.decideLocked(e, state)
}

func (q *Queue) decideLocked(e *entry, state State) {
	e.state, e.started = state, q.now
	if e.notify != nil {
		q.decided, e.notify = append(q.decided, e.notify), nil
	}
}

// setTimerLocked makes sure that the queue advances while requests wait, even
// if nothing else happens.
func (q *Queue) setTimerLocked() {
	if q.waiting == 0 && q.stopTimer == nil {
		return
	}
	at := q.now + max(reviewInterval, min(duration(q.upstream.Round())/16, 10*reviewInterval))
	if e, deadline := q.firstDeadlineLocked(); e != nil && deadline > q.now {
		at = min(at, deadline)
	}
	if q.stopTimer != nil {
		if q.waiting > 0 && q.now < q.timerAt && q.timerAt <= at {
			return
		}
		q.stopTimer()
		q.stopTimer = nil
	}
	if q.waiting == 0 {
		return
	}
	if q.timerAt = at; q.clock == nil {
		q.stopTimer = time.AfterFunc(at-q.now, q.tick).Stop
	} else {
		q.stopTimer = q.clock.AfterFunc(at-q.now, q.tick)
	}
}

func (q *Queue) tick() {
	q.mu.Lock()
	defer q.unlock()
	q.timerAt = 0
	q.readClockLocked()
	q.advanceLocked()
}
