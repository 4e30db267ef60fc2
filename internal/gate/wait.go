package gate

import (
	"cmp"
	"context"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/queue"
	"github.com/caddyratelimit/caddy-ratelimit/internal/stopwatch"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// pollInterval is how often the first of a key's waiters asks Redis whether the
// open reservations of other nodes have settled.
const pollInterval = 50 * time.Millisecond

// Wait blocks a held request until it has a final verdict. The capacity zones of
// earlier directives do not count that time as the upstream's.
func (d *Decision) Wait(ctx context.Context) Verdict {
	watch := stopwatch.Of(ctx)
	watch.Pause()
	verdict := d.await(ctx)
	if verdict == Admitted {
		watch.Resume()
	}
	return verdict
}

func (d *Decision) await(ctx context.Context) Verdict {
	for {
		select {
		case <-d.woken:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			if s := d.slotOf(d.holder); s != nil {
				s.recordRefusal(s.ticket.Status().Class)
			}
			d.noteWait()
			d.conclude(Abandoned)
			return Abandoned
		}
		if verdict := d.Start(ctx); verdict != Held {
			return verdict
		}
	}
}

// hold queues the request in the zone that will keep it longest. asked is when
// the stores were asked. The wait counts from then, and not from their answer,
// because the next question will also take time to reach them.
func (d *Decision) hold(asked time.Time) {
	if d.waiter == nil {
		d.wake = d.waker()
		d.waiter = queue.NewWaiter(d.screening.client(), d.wake)
	}
	r := d.nextHolder()
	if s := d.slotOf(r); s != nil {
		d.holdIn(r, r.Zone.Queue.Now())
		s.hold(d.waiter, d.wake)
		// Requests that have waited for a slot start in bunches, which is not their client's doing.
		for i := range d.Reservations {
			d.Reservations[i].Blameless = true
		}
		return
	}
	d.holdIn(r, asked)

	wait := r.deadline.Sub(asked)
	if r.RetryAfter > 0 {
		wait = min(wait, r.RetryAfter)
	}
	if r.Pending && r.remote() && r.Limit.Kind() != ratelimit.KindInFlight { // Redis says when a slot is free
		wait = min(wait, pollInterval)
	}
	r.Zone.Queue.Hold(d.waiter, queue.Hold{
		Key: r.Key, Cost: r.Cost, Ahead: r.Ahead,
		AskAt: asked.Add(wait), Deadline: r.deadline, Timed: !r.Pending && r.RetryAfter > 0,
	}, r.Zone.MaxWaiting)
}

// nextHolder returns the deferred reservation in whose zone the request is to wait. It
// joins a fair queue only when no other zone defers it, and then keeps its place there.
func (d *Decision) nextHolder() *Reservation {
	var longest, lacksSlot *Reservation
	for i := range d.Reservations {
		r := &d.Reservations[i]
		switch s := d.slotOf(r); {
		case !r.Deferred:
		case s != nil && s.waiting:
			return r
		case s != nil:
			lacksSlot = r
		case longest == nil || r.holdsLonger(longest):
			longest = r
		}
	}
	return cmp.Or(longest, lacksSlot)
}

// holdIn makes r's zone the holder. The zone's deadline is set only the first time.
func (d *Decision) holdIn(r *Reservation, now time.Time) {
	if d.holder, d.heldAt = r, now; !r.WasHeld() {
		r.deadline = now.Add(r.Zone.Patience())
		r.Zone.Totals.Held.Add(1)
	}
}

// noteWait counts the time that the holder has kept the request, and returns the time.
func (d *Decision) noteWait() (now time.Time) {
	now = d.holder.Zone.Queue.Now()
	d.holder.Zone.Totals.Waited.Add(now.Sub(d.heldAt).Microseconds())
	return now
}

func (d *Decision) waker() func() {
	if d.OnWake != nil {
		return d.OnWake
	}
	woken := make(chan struct{}, 1)
	d.woken = woken
	return func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
}
