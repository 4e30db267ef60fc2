package capacity

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/estimate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/fair"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/list"
)

// Options configure a [Queue]. The zero value finds the capacity by itself.
type Options struct {
	// Capacity is the number of slots. If it is 0, the queue finds the number
	// from how the upstream answers.
	Capacity int

	// MinCapacity and MaxCapacity bound a capacity that the queue finds. The
	// defaults are 2 and none.
	MinCapacity, MaxCapacity int

	// Wait is the longest that a request waits once the upstream is full. The
	// default is 5 s, or without Capacity two usual answers if that is longer. During
	// an overload, a request with little chance of a turn waits only a part of it.
	Wait time.Duration

	// MaxWaiting is the most requests that wait once the upstream is full. The
	// default is 1000. Until that is known, up to 20,000 may be held.
	MaxWaiting int

	// Shared says that other queues have a part in a fixed Capacity. [Queue.Ask] then always
	// waits, until the caller has got a slot elsewhere: see [Queue.Flows] and [Queue.Grant].
	// [Queue.Try] passes if nobody waits, and its caller must get a slot as well.
	Shared bool
}

// withDefaults returns an error for options that make no sense.
func (o Options) withDefaults() (Options, error) {
	switch {
	case min(o.Capacity, o.MinCapacity, o.MaxCapacity, o.MaxWaiting) < 0 || o.Wait < 0:
		return o, fmt.Errorf("capacity: no option may be negative: %+v", o)
	case o.Capacity > 0 && o.MinCapacity+o.MaxCapacity != 0:
		return o, errors.New("capacity: MinCapacity and MaxCapacity do not apply to a fixed Capacity")
	case o.Shared && o.Capacity == 0:
		return o, errors.New("capacity: only a fixed Capacity can be Shared")
	case o.MaxCapacity > 0 && o.MinCapacity > o.MaxCapacity:
		return o, fmt.Errorf("capacity: MinCapacity %d is above MaxCapacity %d", o.MinCapacity, o.MaxCapacity)
	}
	o.Wait = min(o.Wait, maxWait)
	o.MaxWaiting = cmp.Or(o.MaxWaiting, 1000)
	return o, nil
}

const (
	// maxWait keeps sums of times from overflowing.
	maxWait = math.MaxInt64 / 4

	// maxHeld is the most requests that wait while there is no reason to refuse any.
	maxHeld = 20_000

	// maxSpare is the most entries that are kept for later requests.
	maxSpare = 1024
)

// A Queue hands out the slots of one upstream. It is safe for concurrent use,
// starts no goroutine, and has a timer only while requests wait.
type Queue struct {
	clock ratelimit.Clock // nil for the system's
	epoch time.Time

	overloadedUntil atomic.Int64 // a copy of overload.until, or 0 once that has passed

	seed maphash.Seed

	mu                   sync.Mutex
	options              Options
	now                  time.Duration // since epoch; it never steps back
	upstream             estimate.Estimator
	reviewed, lastAnswer time.Duration
	overload             overload

	known      register // addresses that were served when calm
	knownMarks register // and their agents and marks
	pages      register // what clients may still spend on the parts of their pages

	moves       int // of the estimator, when the lines were last sorted
	sorted      time.Duration
	trend       fair.Trend // of the waiters that are new to the site
	waiting     int
	limited     line // of the requests that wait for a slot
	lastLimited time.Duration
	deadlines   deadlines
	others      []*line // of those that wait for a slow start, or for their own long polls
	lines       map[estimate.Gate]*line
	running     map[ratelimit.Key]Flow // in a shared queue
	unshared    int                    // the running requests that started while it was not
	adopted     []func()               // see Adopt

	unenrolled list.List[entry] // requests that started at once, oldest first
	spare      list.List[entry]
	decided    []func() // notifications to send once the lock is free
	stopTimer  func() bool
	timerAt    time.Duration
}

// New returns an empty queue. A nil clock is the system's.
func New(options Options, clock ratelimit.Clock) (*Queue, error) {
	q := &Queue{clock: clock, epoch: time.Now(), seed: maphash.MakeSeed(), lines: map[estimate.Gate]*line{}, lastLimited: -maxWait}
	q.running = map[ratelimit.Key]Flow{}
	if clock != nil {
		q.epoch = clock.Now()
	}
	q.limited.gate.Kind = estimate.Limit
	q.upstream.Phase = float64(q.epoch.UnixMilli()) / 1000
	if err := q.Configure(options); err != nil {
		return nil, err
	}
	return q, nil
}

// Configure replaces the options. The queue keeps its requests, and what it has
// learned.
func (q *Queue) Configure(options Options) error {
	options, err := options.withDefaults()
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.unlock()
	q.options = options
	q.upstream.Bounds = estimate.Bounds{
		Fixed: options.Capacity, Min: options.MinCapacity, Max: options.MaxCapacity,
		Linger: cmp.Or(options.Wait, defaultWait).Seconds() / 2,
	}
	q.readClockLocked()
	q.reviewLocked()
	q.advanceLocked()
	return nil
}

// Ask asks for a slot, and does not block. granted reports whether the request
// has one at once. If not, it waits or has been refused: see [Ticket.Wait] and
// [Ticket.Notify].
func (q *Queue) Ask(r Request) (t Ticket, granted bool) { return q.ask(r, true) }

// Try takes a slot if one is free. Otherwise it changes nothing, and returns the
// zero Ticket.
func (q *Queue) Try(r Request) (t Ticket, granted bool) { return q.ask(r, false) }

func (q *Queue) ask(r Request, mayWait bool) (t Ticket, granted bool) {
	if r.Class >= classes {
		r.Class = Priority
	}
	r.Weight, r.Wait = min(max(r.Weight, 1), MaxWeight), min(max(r.Wait, 0), maxWait)
	client, isAddress := q.clientOf(r.Key)

	q.mu.Lock()
	defer q.unlock()
	q.readClockLocked()
	q.advanceLocked()
	endpoint := q.upstream.Arrive(r.Endpoint, client)
	gate := q.upstream.Gate(endpoint, client)
	if gate.Kind != estimate.None && q.waiting == 0 {
		q.reviewLocked() // which is rare while none waits, and may free a slot
		gate = q.upstream.Gate(endpoint, client)
	}
	if q.options.Shared && (mayWait || q.waiting > 0) {
		gate = q.limited.gate
	}
	if gate.Kind != estimate.None && !mayWait {
		return Ticket{}, false
	}
	e := q.newEntryLocked()
	e.Request, e.endpoint, e.client, e.isAddress = r, endpoint, client, isAddress
	if gate.Kind == estimate.None {
		q.rememberLocked(e)
		q.unenrolled.PushBack(&e.byAge)
		q.grantLocked(e)
	} else {
		q.enqueueLocked(e, gate)
		q.advanceLocked()
	}
	return Ticket{e, e.use}, e.state == Granted
}

func (q *Queue) releaseLocked(e *entry, outcome Outcome) {
	q.readClockLocked()
	e.use++
	switch e.state {
	case Waiting:
		q.withdrawLocked(e, Released)
	case Granted:
		q.endLocked(e, outcome)
	default:
	}
	if e.byAge.Remove(); q.spare.Len() < maxSpare {
		e.visit = visit{}
		e.byAge.Value = e
		q.spare.PushFront(&e.byAge)
	}
	q.advanceLocked()
}

// endLocked frees the slot of a request, and learns from its end.
func (q *Queue) endLocked(e *entry, outcome Outcome) {
	held := q.now - e.started - duration(q.upstream.Parked(e.running))
	var lingers time.Duration
	switch outcome {
	case Answered:
		q.upstream.Answer(e.running)
		q.lastAnswer = q.now
		if e.isAddress && (e.Role == Page || e.Role == Form && e.Class != Part) {
			q.creditPageLocked(e)
		}
	case Failed:
		q.upstream.Fail(e.running)
	case Abandoned:
		held = max(held, duration(cmp.Or(e.endpoint.Recent(), q.upstream.Lasts(e.running))))
		lingers = duration(q.upstream.Lasts(e.running)) - (q.now - e.started)
		q.upstream.Abandon(e.running)
	default:
		q.upstream.Drop(e.running)
	}
	e.item.Settle(q.slotTimeLocked(e, held))
	q.freeLocked(e, lingers)
	for _, l := range q.others {
		if l.gate.Kind == estimate.Window {
			q.dispatchLocked(l)
		}
	}
}

// Overloaded reports whether a queue stands, or did in the last ten seconds or
// so. A burst that drains is no overload. It takes no lock.
func (q *Queue) Overloaded() bool {
	until := q.overloadedUntil.Load()
	return until != 0 && int64(q.sinceEpoch()) < until
}

// Stats describe a queue at one moment.
type Stats struct {
	// Capacity is the number of slots. If the queue finds that, it is 0 unless
	// requests have had to wait for a slot in the last ten seconds or so.
	Capacity int

	InUse, Waiting int

	// Latency is about how long the last few answered requests held their slots.
	Latency time.Duration
}

// Stats returns the queue's current figures.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.unlock()
	q.readClockLocked()
	q.advanceLocked()
	stats := Stats{InUse: q.upstream.InUse(), Waiting: q.waiting, Latency: duration(q.upstream.Latency())}
	if q.options.Capacity > 0 || q.now-q.lastLimited < linger {
		stats.Capacity = q.upstream.Size()
	}
	return stats
}

// Usual returns the time that an endpoint takes when nothing queues inside the
// upstream, or 0 if that is not known.
func (q *Queue) Usual(endpoint string) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return duration(q.upstream.Usual(endpoint))
}

// RetryAfter returns when a refused client should come back: in about the time of
// one answer, but from 1 to 10 s. Add jitter, so that clients do not return together.
func (q *Queue) RetryAfter() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return min(max(duration(q.upstream.Round()), time.Second), 10*time.Second)
}

func (q *Queue) sinceEpoch() time.Duration {
	if q.clock == nil {
		return time.Since(q.epoch)
	}
	return q.clock.Now().Sub(q.epoch)
}

func (q *Queue) readClockLocked() {
	q.now = max(q.now, q.sinceEpoch())
	q.upstream.Advance(float64(q.now) / float64(time.Second))
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// unlock also sends the notifications that are due.
func (q *Queue) unlock() {
	decided := q.decided
	q.decided = nil
	q.mu.Unlock()
	for _, notify := range decided {
		notify()
	}
}

func (q *Queue) newEntryLocked() *entry {
	e := q.spare.Front()
	if e == nil {
		e = &entry{queue: q}
	}
	e.byAge.Remove()
	e.asked, e.started = q.now, q.now
	e.byAge.Value, e.byDeadline.Value = e, e
	return e
}
