// Package gate takes a request through its life in the zones that match it:
//
//   - It reserves in each zone. That takes nothing yet.
//   - It may wait, in the queue of one zone at a time. That takes nothing either.
//   - It starts, which charges all of its zones at once, or it is refused.
//   - It settles each reservation, when its answer or its end shows what it cost.
//
// A [Decision] is that life alone. A [Request] adds HTTP: matching before, and the
// reply after. Live traffic and replay take the same steps, on different clocks.
package gate

import (
	"context"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/queue"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Verdict is what becomes of a request.
type Verdict uint8

// The verdicts.
const (
	Admitted    Verdict = iota
	Held                // not final: see [Decision.Wait]
	Refused             // by a limit or a ban
	Blocked             // by an override
	Unavailable         // Redis failed, and on_error is refuse
	Abandoned           // the context ended first
)

// A Decision is the reservations of one request. The zero value has none, and
// [Decision.End] makes it so again.
type Decision struct {
	Reservations []Reservation

	// OnWake is for a caller that cannot block in [Decision.Wait]. It is told when
	// to call Start again, perhaps more than once. It must not call it itself.
	OnWake func()

	screening     screening
	local, remote []*store.Claim
	shared        store.Store // of the remote claims
	slots         []slot      // the reservations in capacity zones

	// These are set once the request is held.
	waiter *queue.Waiter
	wake   func()
	woken  chan struct{}
	holder *Reservation // in whose zone's queue it is
	heldAt time.Time    // since when, or since it last asked
}

// Reserve puts the request in a zone, at a cost of one. The result may be changed
// until Start, and is valid until the next Reserve.
func (d *Decision) Reserve(z *zone.Zone, key ratelimit.Key) *Reservation {
	d.Reservations = append(d.Reservations, Reservation{})
	r := &d.Reservations[len(d.Reservations)-1]
	r.Zone, r.counted, r.Key, r.Monitor, r.Units = z, z, key, z.Monitor, 1
	return r
}

// Start charges every zone or none, and never waits for a turn.
func (d *Decision) Start(ctx context.Context) Verdict {
	if d.isPlain() {
		return d.startPlain()
	}
	now := d.prepare()
	verdict, decided := d.prejudge(ctx)
	if !decided {
		if verdict = d.decide(ctx); len(d.remote) > 0 && d.isBannedRemotely() {
			verdict = Refused
		}
	}
	if verdict == Held {
		d.hold(now)
	} else {
		d.conclude(verdict)
	}
	return verdict
}

// isPlain reports whether this node's tables alone decide the request, at once.
func (d *Decision) isPlain() bool {
	for i := range d.Reservations {
		if !d.Reservations[i].Zone.Immediate() {
			return false
		}
	}
	return !d.screening.overridden && len(d.screening.banChecks) == 0
}

// startPlain is the common case of Start, kept small for speed.
func (d *Decision) startPlain() Verdict {
	claims := make(ratelimit.Claims, 0, 8)
	for i := range d.Reservations {
		r := &d.Reservations[i]
		r.prepare(false)
		r.Table, claims = r.Counts.Table, append(claims, &r.Claim.Claim)
	}
	verdict := d.verdict(claims.Decide())
	d.conclude(verdict)
	return verdict
}

// prepare sets the claims for the next decision. It returns the time, or the zero
// time if no zone with a store can hold the request.
func (d *Decision) prepare() (now time.Time) {
	var pushedOut bool
	var overdue time.Duration
	if d.waiter != nil {
		now = d.noteWait()
		d.screening.readOverrides()
		pushedOut, overdue = d.waiter.Ask(now, len(d.remote) > 0)
	}
	d.local, d.remote = d.local[:0], d.remote[:0]
	for i := range d.slots {
		d.slots[i].Reservation = &d.Reservations[d.slots[i].index]
	}
	for i := range d.Reservations {
		r := &d.Reservations[i]
		if d.waiter != nil {
			r.counted, r.Overdue, r.Claim.Plan = r.Zone.Latest(), 0, ""
			r.Monitor = r.Zone.Monitor || r.counted.Monitor
		}
		if r.prepare(d.screening.overridden); d.slotOf(r) != nil {
			continue
		}
		if z := r.Zone; z.Patience() > 0 {
			if now.IsZero() {
				now = z.Queue.Now()
			}
			ahead, room := z.Queue.Ahead(r.Key, d.waiter, z.MaxWaiting)
			r.allowWait(now, ahead, room && (r != d.holder || !pushedOut))
			if r.Ban > 0 && z.Departed.Has(r.Key, now) {
				r.Ban = 0
			}
		}
		if r.remote() {
			d.addRemote(r, r.counted.Store, r.Zone.OnError)
		} else {
			d.local = append(d.local, &r.Claim)
		}
	}
	if d.holder != nil {
		d.holder.Overdue = overdue
	}
	return now
}

// decide asks the fair queues, then this node's tables, and then Redis. What is cheapest
// to hand back comes first. Once one of them objects, the rest judge the request but
// charge nothing. A request that does not start keeps no slot.
func (d *Decision) decide(ctx context.Context) Verdict {
	lacking := d.takeSlots()
	if lacking != nil && lacking.Refuses() { // the stores judged the request before it waited
		d.releaseSlots(nil)
		return Refused
	}
	var verdict Verdict
	if lacking != nil {
		d.releaseSlots(lacking)
		verdict = d.askStores(ctx, false)
	} else if verdict, lacking = d.askWithLeases(ctx); lacking != nil {
		d.releaseSlots(nil)
	}
	switch {
	case len(d.slots) == 0:
	case verdict == Admitted:
		d.startClocks()
	case verdict != Held || d.slotOf(d.nextHolder()) == nil:
		d.releaseSlots(nil)
	case !lacking.waiting && lacking.join():
		if lacking.Refuses() {
			return Refused
		}
		return d.decide(ctx) // with the fair queue's answer
	}
	return verdict
}

// askStores charges the reservations that count by key. Unless mayStart is set, it only judges them.
func (d *Decision) askStores(ctx context.Context, mayStart bool) Verdict {
	switch {
	case !mayStart:
		_ = store.Memory{}.Judge(ctx, d.local)
		if len(d.remote) > 0 {
			d.judgeRemote(ctx)
		}
		return d.verdict(false)
	case len(d.remote) > 0:
		return d.decideWithRemote(ctx)
	case len(d.local) == 0:
		return Admitted
	}
	pass, _ := store.Memory{}.Decide(ctx, d.local)
	return d.verdict(pass)
}

// verdict tells a request that is refused from one that only has to wait.
func (d *Decision) verdict(pass bool) Verdict {
	if pass {
		return Admitted
	}
	for i := range d.Reservations {
		if r := &d.Reservations[i]; r.Refuses() && !r.Monitor {
			return Refused
		}
	}
	return Held
}

// conclude counts a final verdict in each zone.
func (d *Decision) conclude(verdict Verdict) {
	if d.waiter != nil {
		if r := d.holder; verdict == Admitted && r != nil && r.remote() && r.Limit.Kind() == ratelimit.KindInFlight {
			d.waiter.WakeFollowers(r.Remaining / 2) // each counts those ahead of it, who may have started by then
		}
		d.waiter.Leave(verdict == Admitted)
	}
	for i := range d.Reservations {
		r := &d.Reservations[i]
		totals := &r.Zone.Totals
		switch {
		case r.Refuses() && r.Monitor:
			totals.WouldRefuse.Add(1)
		case r.Refuses():
			totals.Refused.Add(1)
			if r.Pending && r.Zone.AnswerWait > 0 {
				r.RetryAfter, r.Reset = time.Second, time.Second // the answers can come at any moment
			}
		case verdict == Admitted:
			totals.Allowed.Add(1)
		default:
			totals.Vetoed.Add(1)
		}
		if r.holdsSlots() {
			totals.InUse.Add(r.Cost)
		}
		if r.unreadable {
			totals.Unreadable.Add(1)
		}
		if r.NewBan {
			totals.Bans.Add(1)
			d.wakeOthers(r)
		}
	}
}

// wakeOthers lets the client's held requests learn of its ban, whichever of its
// zones they wait in.
func (d *Decision) wakeOthers(banned *Reservation) {
	if banned.Zone.BansEverywhere {
		d.screening.set.WakeBanned(banned.Key)
	}
	for i := range d.Reservations {
		r := &d.Reservations[i]
		r.Zone.Queue.Wake(r.Key)
	}
}

// End settles what is still open, at the cost that was measured or else at the one
// that it reserved. That frees slots. It empties d.
func (d *Decision) End() {
	d.settle()
	d.clear()
}

func (d *Decision) settle() {
	for i := range d.Reservations {
		if r := &d.Reservations[i]; r.Open {
			if r.holdsSlots() {
				r.Zone.Totals.InUse.Add(-r.Cost)
			}
			r.Settle(r.realCost())
			r.response = nil // a pooled request must not keep it alive
		}
	}
}

func (d *Decision) clear() {
	for i := range d.slots {
		d.slots[i].release(d.slots[i].outcome)
	}
	if d.waiter != nil {
		d.waiter.Leave(false)
		d.waiter, d.wake, d.woken, d.holder = nil, nil, nil, nil
	}
	d.screening.reset()
	d.Reservations, d.slots, d.OnWake = d.Reservations[:0], d.slots[:0], nil
}
