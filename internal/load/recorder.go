// Package load describes the traffic of a capacity zone: what it asks for, who
// sends it, who is served, and how all that differs from calm times.
//
// A [Recorder] keeps a weighted random sample of whole requests: one for each
// second of the last minute, one for the calm before that, and one for the
// current overload. Every figure is a sum over such a sample. So a quiet site is
// counted exactly, memory does not depend on what clients send, and a matcher
// that combines several marks can be tried on real requests.
//
// A million requests, each with long texts of its own, leave about 21 MiB. Recording takes
// about 4 µs where all requests are sampled, and 0.1 µs at 100,000 a second. The command
// "go test -v -run Memory -bench Note" measures both.
//
// The package reads no clock.
package load

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A Sample is one request whose stay in the zone has ended.
type Sample struct {
	Key ratelimit.Key
	// Label, if set, returns the key's text, or "" for a secret. It is called for
	// few requests, and only during [Recorder.Note].
	Label func() string

	// Method, Path and Query are as the zone saw them, before any later rewrite.
	// They are never shown: they only serve to try matchers. Of the raw Query, only
	// the names are kept.
	Method, Path, Query string

	// Mark is the value of share_by.
	Endpoint, Agent, Mark string

	Class capacity.Class
	// Refused says that the request got no slot.
	Refused bool
	// Held is the upstream time that the request took.
	Waited, Held time.Duration

	// Weight is for a caller that has asked [Recorder.Pick] in advance, so as to time
	// only the requests that are sampled. If it is 0, Note asks.
	Weight float64
}

const (
	// These bound the rows of the samples.
	rowsPerSecond = 128
	rowsOfPeriod  = 2048 // of the calm, and of an overload

	// recent is how far back a calm zone is described. An overload changes faster.
	recent, recentInOverload = time.Minute, 10 * time.Second

	// lead is the least time by which a flood precedes its overload.
	lead = 3 * time.Second

	// The calm counts half once it has both of these, so that it follows the site.
	calmMemory         = 2 * time.Hour
	calmMemoryRequests = 2000
)

// A Recorder is safe for concurrent use.
type Recorder struct {
	// skip has a mask for each class: one request in mask+1 is sampled. Classes are
	// sampled apart, so that a flood of strangers does not hide the visitors.
	skip [classes]atomic.Uint32

	_ [64]byte // keeps the writes below away from the reads above

	mu      sync.Mutex
	open    second
	sampled [classes]int // in the open second
	closed  []second     // the last minute, oldest first
	calm    period       // before that

	since    time.Time // when the overload began, or zero
	overload period    // all of it so far, with its lead
	last     *View     // the overload that ended last
	stopped  bool
}

// A second is the time between two ticks that are at least a second apart.
type second struct {
	period
	start   time.Time
	queued  bool // requests were waiting at a tick
	flooded bool // it is part of an overload, or of its lead
}

// NewRecorder returns a recorder whose first second begins now.
func NewRecorder(now time.Time) *Recorder { return &Recorder{open: second{start: now}} }

// Pick draws whether a request is sampled. It returns how many requests that one then
// stands for, or else 0. The first requests of each second are all sampled, and then
// ever fewer, so on a busy site most calls take no lock.
func (r *Recorder) Pick(class capacity.Class) (weight float64) {
	class = min(class, classes-1)
	mask := r.skip[class].Load()
	if rand.Uint32()&mask != 0 {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sampled[class]++; r.sampled[class]%rowsPerSecond == 0 {
		r.skip[class].Store(r.skip[class].Load()<<1 | 1)
	}
	return float64(mask) + 1
}

// Note counts a request.
func (r *Recorder) Note(s Sample) {
	if s.Weight == 0 {
		s.Weight = r.Pick(s.Class)
	}
	if s.Weight == 0 {
		return
	}
	row := newRow(&s, s.Weight)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open.rows = append(r.open.rows, row)
	r.open.classes[min(s.Class, classes-1)].add(&s, s.Weight)
}

// A State is what the zone's queue says at a tick.
type State struct{ Queued, Overloaded bool }

// Tick moves the recorder on. Call it a few times a second. If an overload has
// just begun or ended, it returns that, to one caller only.
func (r *Recorder) Tick(now time.Time, state State) *View {
	r.mu.Lock()
	defer r.mu.Unlock()
	state.Overloaded = state.Overloaded && !r.stopped
	r.open.queued = r.open.queued || state.Queued
	changed := state.Overloaded == r.since.IsZero()
	if changed || now.Sub(r.open.start) >= time.Second {
		r.closeSecondLocked(now)
	}
	switch {
	case !changed:
		return nil
	case state.Overloaded:
		r.beginOverloadLocked(now)
		return r.overloadLocked()
	}
	r.last = r.overloadLocked()
	r.last.End, r.since, r.overload, r.open.flooded = now, time.Time{}, period{}, false
	return r.last
}

// Stop is the last tick, which ends an overload. Later ticks begin none.
func (r *Recorder) Stop(now time.Time) *View {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	return r.Tick(now, State{})
}

func (r *Recorder) closeSecondLocked(now time.Time) {
	s := r.open
	s.length = max(now.Sub(s.start), 0)
	s.rows = thin(s.rows, rowsPerSecond)
	if r.closed = append(r.closed, s); s.flooded {
		r.overload.absorb(s.period)
	}
	r.open, r.sampled = second{start: s.start.Add(s.length), flooded: s.flooded}, [classes]int{}
	for class := range r.skip {
		r.skip[class].Store(0)
	}

	for len(r.closed) > 1 && now.Sub(r.closed[0].start) > recent {
		if !r.closed[0].flooded {
			r.calm.absorb(r.closed[0].period)
		}
		r.closed = slices.Delete(r.closed, 0, 1)
	}
	if r.calm.length > calmMemory && r.calm.total().requests > calmMemoryRequests {
		r.calm.halve()
	}
}

// beginOverloadLocked looks back for where the flood began, so that its first
// seconds do not count as calm. It takes the lead, the seconds before it that
// had a queue or were half as busy as the lead, and one more.
func (r *Recorder) beginOverloadLocked(now time.Time) {
	r.since, r.open.flooded = now, true
	var busiest float64
	for i := len(r.closed) - 1; i >= 0 && !r.closed[i].flooded; i-- {
		s := &r.closed[i]
		s.flooded = true
		r.overload.absorb(s.period)
		if now.Sub(s.start) < lead {
			busiest = max(busiest, s.busy())
		} else if !s.queued && s.busy() <= busiest/2 {
			break
		}
	}
}

// A View is a copy of some traffic, and of the calm to compare it with.
type View struct {
	// Start and End are those of the overload that the traffic belongs to, if any.
	// End is zero while it lasts.
	Start, End time.Time

	now, calm period
}

// Overload returns all of the current overload, or else of the last one, or nil.
func (r *Recorder) Overload() *View {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		return r.last
	}
	return r.overloadLocked()
}

func (r *Recorder) overloadLocked() *View {
	v := &View{Start: r.since, calm: r.calmLocked()}
	v.now.add(r.overload)
	return v
}

// Recent returns the last minute, or in an overload up to its last ten seconds.
func (r *Recorder) Recent(now time.Time) View {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted := func(s second) bool { return r.since.IsZero() || s.flooded && now.Sub(s.start) <= recentInOverload }
	return View{Start: r.since, now: r.latestLocked(now, wanted), calm: r.calmLocked()}
}

// LastMinute returns the last minute, also in an overload.
func (r *Recorder) LastMinute(now time.Time) View {
	r.mu.Lock()
	defer r.mu.Unlock()
	return View{now: r.latestLocked(now, func(second) bool { return true }), calm: r.calmLocked()}
}

// latestLocked joins the open second and the wanted ones among the closed.
func (r *Recorder) latestLocked(now time.Time, wanted func(second) bool) (p period) {
	for _, s := range r.closed {
		if wanted(s) {
			p.add(s.period)
		}
	}
	p.add(r.open.period)
	p.length += max(now.Sub(r.open.start), 0)
	return p
}

// calmLocked includes the seconds that a later overload could still claim.
func (r *Recorder) calmLocked() (p period) {
	p.add(r.calm)
	for _, s := range r.closed {
		if !s.flooded {
			p.add(s.period)
		}
	}
	return p
}
