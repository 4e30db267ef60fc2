// Package estimate finds how many requests an upstream should have at once. It is
// told when requests start and end, and says what holds the next one back. It
// knows no queue and no class.
//
// The law is Little's. Each endpoint has a usual time, which it takes when nothing
// queues. The usual times of the answers that arrive in a second add up to the
// number of requests that the upstream really works on at once: its parallelism.
// Any further request only waits inside it. So the requests in flight are held to
// a gain times the parallelism. While more requests bring more answers, that
// bound grows by itself. When they do not, it stands still.
//
// The law applies in two stages, as in TCP's BBR:
//
//   - Each kind of work has a window, with a high gain. That is a slow start: it
//     holds a burst briefly, and refuses nothing.
//   - When a window holds requests and has stopped growing, the crowded windows
//     share one limit, with a low gain. A probe halves it, to measure usual times
//     again. If answers are slower before and after the probe than during it, the
//     upstream is saturated.
//
// In a long overload a probe comes every 24 to 48 usual answers, so nothing drifts. Probes
// follow the wall clock, so several proxies before one upstream take them together. Errors
// set a limit only if they reach several networks, always at the same load, on endpoints
// that answer too.
//
// Times are in seconds. An Estimator is not safe for concurrent use.
package estimate

import (
	"math"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity/internal/list"
)

// The constants of the law.
const (
	// firstWindow is how many requests of a kind may start with no proof. An
	// upstream of two workers then has one answer's worth waiting.
	firstWindow = 4

	// windowGain lets a window grow quickly, and keeps the queue inside the upstream
	// under two usual answers.
	windowGain = 2.5

	// limitGain keeps every worker busy, at the price of half an answer's wait.
	limitGain = 1.5

	// notable is the least ratio of two sizes or times that is taken for a change.
	// It is halfway between none and what limitGain makes.
	notable = (1 + limitGain) / 2

	// apart is the ratio from which two times are of different kinds of work.
	apart = 4

	// jitter is the delay that networks and schedulers cause without any queue.
	jitter = 0.05

	// instant is the time below which an answer may never have needed a worker.
	instant = jitter / apart

	// memory is how many answers a usual time is made of, and recentMemory how many
	// tell the present.
	memory       = 64
	recentMemory = memory / apart

	// A burst is held for at most holdTime, or holdRounds usual answers.
	holdTime   = 3.0
	holdRounds = 3

	// probeRounds is how many usual answers lie between probes, at least. A probe
	// costs about one round of the upstream's work.
	probeRounds = 24

	// parkTime is the least age at which a request can be taken for a long poll.
	parkTime = 1.0

	// silentTime is longer than nearly any page takes. After it, an endpoint that
	// has never answered is taken for a long poll, unless it is asked for as a page,
	// and a silent upstream is taken for hung.
	silentTime = 6.0

	// proofTime is how long a window keeps its size without the load to prove it.
	proofTime = 60.0
)

// Bounds are what the user has said of the limit. Zero is none.
type Bounds struct {
	// Fixed is the limit itself. Only usual times are then learned.
	Fixed    int
	Min, Max int

	// Linger bounds how long a request that was abandoned keeps a fixed slot.
	Linger float64
}

// An Estimator follows one upstream.
type Estimator struct {
	Bounds

	// Phase is the time on the wall clock when now is 0. Proxies before one
	// upstream probe together, since their probes follow that clock.
	Phase float64

	now       float64
	endpoints endpoints
	pools     [pools]window
	busy      list.List[window] // that have had a request open or held since the last review
	open      int               // requests that hold a slot
	parked    parking
	spare     list.List[Request]

	moves   int     // see [Estimator.Moves]
	holding bool    // some request was held at the last review
	late    *window // the slowest that was late then
	calm    flow    // of work, while no request was held
	latency mean    // of all answers
	voucher voucher // see [Estimator.idles]

	limit    *limit // nil while every window stands alone
	failures failures
}

// A Gate is what holds a request back. The zero Gate is nothing. Requests with
// equal gates can wait in one line: if its first cannot start, none can.
type Gate struct {
	Kind   GateKind
	window *window
	detail uint64
}

// A GateKind is a reason to hold a request.
type GateKind uint8

// The kinds of gate. Only Limit is a reason to refuse, and only when the upstream
// is [Estimator.Saturated].
const (
	None   GateKind = iota
	Window          // its kind of work has as many open as it has shown that it can take
	Sender          // its client has too many long polls or uploads open
	Limit           // all slots are taken
)

// Advance moves the time on. It never steps back.
func (est *Estimator) Advance(now float64) { est.now = now }

// Gate returns what keeps a request from starting now.
func (est *Estimator) Gate(e *Endpoint, c Client) Gate {
	if est.Fixed > 0 {
		if est.open >= est.Fixed {
			return Gate{Kind: Limit}
		}
		return Gate{}
	}
	if sender, full := est.parked.full(e, c, est.Max); full {
		return Gate{Kind: Sender, detail: sender}
	}
	if est.atMax() && !est.mayScout(e, c) {
		return Gate{Kind: Limit}
	}
	w := est.windowOf(e)
	if l := est.limit; l.covers(w, c) {
		if !l.hasRoom() && !l.trickleDue(est.now) {
			return Gate{Kind: Limit}
		}
	} else if open, excused := w.openFor(marksOf(e, c)); open >= max(firstWindow, est.Min) && float64(open+1) > w.size(est.now) {
		return Gate{Window, w, excused}
	}
	return Gate{}
}

func (est *Estimator) atMax() bool { return est.Max > 0 && est.open >= est.Max }

// A Line describes the requests that one gate holds. It is not empty.
type Line struct {
	Gate
	Waiting int

	// Longest and Mean are how long they have waited.
	Longest, Mean float64
}

// Review does what time alone makes due. Call it every few milliseconds while
// requests are held, and now and then otherwise.
func (est *Estimator) Review(lines []Line) {
	limited := est.noteLines(lines)
	est.reclaim()
	if est.Fixed > 0 {
		est.lift()
		return
	}
	if est.holding {
		est.reviewWindows()
	}
	if est.limit != nil {
		est.reviewLimit(limited)
	}
}

// Moves counts the times that some of a line's requests have got another gate.
func (est *Estimator) Moves() int { return est.moves }

// Size returns the number of slots, or 0 if there are only windows.
func (est *Estimator) Size() int {
	switch {
	case est.Fixed > 0:
		return est.Fixed
	case est.limit != nil:
		return est.limit.settled
	}
	return est.Max
}

// InUse returns the number of slots that are taken.
func (est *Estimator) InUse() int {
	if est.limit != nil {
		return int(math.Ceil(est.limit.taken - 0.01))
	}
	return est.open
}

// Saturated reports whether there is evidence that holding a request longer would
// not help it: the slots are all that the user allows, or all that the upstream can use.
func (est *Estimator) Saturated() bool {
	if est.Fixed > 0 || est.atMax() {
		return true
	}
	return est.limit != nil && est.limit.saturated || est.hung()
}

// hung reports whether the upstream has stopped answering. One client's requests may
// go unanswered for reasons of its own.
func (est *Estimator) hung() bool {
	l := est.limit
	return l != nil && !l.blames() && est.now-l.lastAnswer > max(2*silentTime, 2*apart*l.round, apart*l.latency.value)
}

// Strained reports whether the upstream is saturated, or seems so to several clients.
func (est *Estimator) Strained() bool {
	l := est.limit
	return est.Saturated() || l != nil && !l.blames() && (l.late || est.late != nil && est.now-l.began > parkTime)
}

// Latency returns about how long the last few answers took.
func (est *Estimator) Latency() float64 { return est.latency.value }

// Round returns the usual time of the work that fills the upstream.
func (est *Estimator) Round() float64 {
	if est.limit != nil {
		return est.limit.round
	}
	return est.latency.value
}
