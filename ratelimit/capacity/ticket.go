package capacity

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/estimate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/fair"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/list"
)

// ErrRefused is what [Ticket.Wait] returns for a request that got no slot.
var ErrRefused = errors.New("capacity: no slot came free in time")

// A Class says who goes first among waiting requests. From first to last, the
// classes are Priority, Part, Known, Pass and Stranger. Each gets four times the
// upstream time of the next, so none starves. Their values say nothing of that order.
type Class uint8

// The classes.
const (
	Stranger Class = iota // an address that was not served before the overload
	Known                 // an address that was, or a key that is no address
	Pass                  // a client that has shown that it waits and comes back
	Priority              // a request that the caller puts first
	Part                  // what a page needs that its client has just been served

	classes = fair.Classes
)

// String returns the name of the class, in lower case.
func (c Class) String() string {
	if c >= classes {
		return "class " + strconv.Itoa(int(c))
	}
	return [classes]string{"stranger", "known", "pass", "priority", "part"}[c]
}

func (c Class) rank() int {
	return [classes]int{Stranger: 0, Pass: 1, Known: 2, Part: 3, Priority: 4}[c]
}

// A Role is what a request is to a page view.
type Role uint8

// The roles. Once a Page has been answered, its client's Assets and Forms are in
// the class [Part], for a bounded amount of the upstream's time.
const (
	Alone Role = iota // it belongs to no page view
	Page              // a browser's navigation
	Asset             // anything that a page may load or fetch
	Form              // a browser's post, which is not refused early
)

// A Request says who asks for a slot, and for what.
type Request struct {
	// Key is the client. Keys from [ratelimit.NetworkKey] share by network, and by
	// Endpoint, Agent and Mark. Other keys share by their weights alone.
	Key ratelimit.Key

	// Class is the least class of the request. The queue itself raises it to Known
	// or Part.
	Class Class

	// Weight is the key's share beside other keys, from 1 to [MaxWeight].
	// Other values count as the nearest of those.
	Weight int

	// Endpoint names the kind of work, such as "GET /wiki/*". A request's time is
	// compared only with its endpoint's usual time, so give fast and slow work
	// different names. Beyond 1024 names, the new ones count as one.
	Endpoint string

	// Agent names the kind of client, as a User-Agent header does, and Mark is
	// anything else that may tell a flood from visitors.
	Agent, Mark string

	Role Role

	// Pass follows a client from one address to another. It does not set the Class.
	Pass Token

	// Wait replaces [Options.Wait] for this request, unless it is 0. Use only a
	// few different values.
	Wait time.Duration
}

// A Token is something that a client was given and has shown again, such as a
// signed cookie. All who show the same one are one client.
type Token struct {
	// ID is random, and 0 for no token.
	ID uint64

	// IssuedTo is the address that the token's use also counts against.
	IssuedTo ratelimit.Key
}

// MaxWeight is the largest weight of a [Request].
const MaxWeight = 10_000

// A State says what has become of a request.
type State uint8

// The states of a [Ticket].
const (
	Released State = iota
	Waiting
	Granted
	Refused
)

// An Outcome says how a request ended, which is all that a queue learns about
// its upstream.
type Outcome uint8

// The outcomes for [Ticket.Release].
const (
	// Unused says that the request did not reach the upstream, or that its
	// duration says nothing about it.
	Unused Outcome = iota

	// Answered says that the upstream did the work, whatever the result.
	Answered

	// Failed says that the upstream could not take the work, as with HTTP's
	// 502, 503 and 504.
	Failed

	// Abandoned says that the client left before the answer. The upstream may
	// still be at work, so the slot stays taken for about as long as an answer
	// takes.
	Abandoned
)

// A Ticket is one request's place in a [Queue], and then its slot. Every ticket
// must be released, also a refused one. Copies stand for the same request, and
// the zero Ticket is a released one.
type Ticket struct {
	entry *entry
	use   uint64
}

// An entry is the state behind a ticket. Its queue uses it again for later
// requests, which is why admitting allocates nothing.
type entry struct {
	queue *Queue
	use   uint64 // counts releases, so that an old ticket cannot touch a new request
	visit
}

// A visit is the part of an entry that starts anew with each request.
type visit struct {
	Request
	client    estimate.Client
	isAddress bool
	endpoint  *estimate.Endpoint

	state          State
	asked, started time.Duration
	notify         func()
	classified     bool

	line        *line            // nil unless it waits
	byAge       list.Link[entry] // in its line, among the unenrolled, or among the spare entries
	byDeadline  list.Link[entry]
	patientForm bool
	item        fair.Item[entry]

	running *estimate.Request // nil until it has a slot
	free    func()            // see Ticket.OnFree
	counted bool              // in Queue.running
}

// A Status describes a request at one moment.
type Status struct {
	State State

	// Class is the class in which the request waited. For one that was granted
	// at once, it is the class that it came with.
	Class Class

	// Waited is the time from asking until the grant or refusal.
	Waited time.Duration
}

// lock reports whether the ticket is still in use, and if so locks its queue.
func (t Ticket) lock() bool {
	if t.entry == nil {
		return false
	}
	t.entry.queue.mu.Lock()
	if t.entry.use != t.use {
		t.entry.queue.mu.Unlock()
		return false
	}
	return true
}

// Status returns what has become of the request so far.
func (t Ticket) Status() Status {
	if !t.lock() {
		return Status{}
	}
	e := t.entry
	defer e.queue.mu.Unlock()
	return Status{State: e.state, Class: e.Class, Waited: e.started - e.asked}
}

// Notify calls f once the request no longer waits, which may be at once. The
// call can come from any goroutine that uses the queue, so f must not block. A
// ticket has room for one f.
func (t Ticket) Notify(f func()) {
	if t.lock() {
		waits := t.entry.state == Waiting
		if waits {
			t.entry.notify = f
		}
		t.entry.queue.mu.Unlock()
		if waits {
			return
		}
	}
	f()
}

// Wait blocks until the request has a slot, and then returns nil. Otherwise it
// releases the ticket, and returns [ErrRefused] or the context's error. It uses
// [Ticket.Notify].
func (t Ticket) Wait(ctx context.Context) error {
	if t.Status().State == Waiting {
		decided := make(chan struct{})
		t.Notify(func() { close(decided) })
		select {
		case <-decided:
		case <-ctx.Done():
			t.Release(Unused)
			return ctx.Err()
		}
	}
	if t.Status().State != Granted {
		t.Release(Unused)
		return ErrRefused
	}
	return nil
}

// Pause tells the queue that the upstream cannot work on a request that has a slot,
// for example because its body is still on its way. Until [Ticket.Resume], its time
// is not taken for the upstream's. If the queue finds its capacity, a long pause
// also frees the slot.
func (t Ticket) Pause() { t.whileGranted((*estimate.Estimator).Pause) }

// Resume ends a pause. The upstream's time for the request begins now.
func (t Ticket) Resume() { t.whileGranted((*estimate.Estimator).Resume) }

func (t Ticket) whileGranted(f func(*estimate.Estimator, *estimate.Request)) {
	if !t.lock() {
		return
	}
	q := t.entry.queue
	defer q.mu.Unlock()
	if t.entry.state == Granted {
		q.readClockLocked()
		f(&q.upstream, t.entry.running)
	}
}

// Release frees the request's slot, or its place among the waiters. The outcome
// matters only if it had a slot. Later calls do nothing.
func (t Ticket) Release(outcome Outcome) {
	if t.lock() {
		q := t.entry.queue
		q.releaseLocked(t.entry, outcome)
		q.unlock()
	}
}
