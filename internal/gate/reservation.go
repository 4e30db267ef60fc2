package gate

import (
	"cmp"
	"context"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Reservation is one request's use of one zone. It may wait, then starts
// together with the request's other reservations, and settles once.
type Reservation struct {
	// Claim has the latest answer of the zone's store. Its Key and Monitor say what
	// the request asks for, and the rest is set anew for each decision.
	store.Claim

	Zone *zone.Zone
	// Plan picks the limit. Units is what the request takes when it starts. If the
	// response shows the cost, that is the reserve, or zero for the default one.
	Plan  string
	Units int64
	// Blameless keeps a refusal from starting a ban.
	Blameless bool

	directive  *Directive
	firstValue int  // of its key, in Request.Values
	preflight  bool // its key is that of the client's CORS preflights

	// counted is Zone, or what a reload has made of it while the request waited.
	counted  *zone.Zone
	deadline time.Time // of its wait in this zone; zero until that begins

	unlimited bool            // by its plan, or by an override
	response  *meter.Response // measures its cost, once the request is served

	accountUse
	unreadable bool // the request had a value that its account's rules could not read

	isSettled   bool
	settledCost int64
}

// WasHeld reports whether the zone has made the request wait.
func (r *Reservation) WasHeld() bool { return !r.deadline.IsZero() }

// Refuses reports whether the zone refuses the request, or as a monitor would.
func (r *Reservation) Refuses() bool { return !r.OK && !r.Deferred }

// askRemaining says whether the store is to report what the key has left, which quota
// headers and placeholders show. The library's name for that request is Quota.
func (r *Reservation) askRemaining(ask bool) { r.Quota = ask }

// hasRemaining reports whether Remaining and Reset are set after an admission.
func (r *Reservation) hasRemaining() bool { return r.Quota }

// inHeaders reports whether quota headers tell of the zone.
func (r *Reservation) inHeaders() bool { return r.hasRemaining() && !r.Monitor }

// prepare sets the claim for a decision in which the zone cannot hold the request.
// overridden says that some override is in force. Without it, none is looked up.
func (r *Reservation) prepare(overridden bool) {
	z := r.counted
	r.Counts, r.Limit, r.Cost, r.Open = z.Counts, z.Limit, r.Units, r.Zone.Open
	r.Ban, r.Escalation, r.unlimited, r.isSettled = r.Zone.Ban, r.Zone.Escalation, false, false
	if r.Blameless {
		r.Ban = 0
	}
	if z.Plans != nil {
		limit, stored := z.LimitOf(r.Plan)
		r.Limit, r.unlimited, r.Claim.Plan = cmp.Or(limit, z.Limit), limit == nil, stored
	}
	isOverride := overridden && r.applyOverrides()
	if r.Account = nil; z.Accounts != nil {
		r.applyAccount(isOverride)
	}
	switch {
	case r.Suspended():
		r.Cost, r.Ban = max(r.Cost, 1), 0
	case r.unlimited || z.Slows != 0:
		r.Cost = 0 // which leaves only a ban to refuse it
		r.askRemaining(false)
	case z.Cost.Source != 0:
		r.Cost = min(cmp.Or(r.Units, z.Cost.DefaultReserve(r.Limit.Size())), r.Limit.Size())
		r.Estimate = true
	}
}

// allowWait lets the zone hold the request, if its time is not up and the queue
// has room for it. Otherwise this is the request's last try.
func (r *Reservation) allowWait(now time.Time, ahead int64, room bool) {
	z, left := r.Zone, r.Zone.Patience()
	if r.WasHeld() {
		left = r.deadline.Sub(now)
	}
	r.Ahead, r.Defer, r.MaxWait = ahead, room && left > 0, 0
	if r.Defer {
		r.MaxWait = min(z.Wait, left)
	}
	// A refusal because the queue is full or the wait has run out starts no ban, since
	// the key may have asked for no more than it is allowed to wait for.
	if z.Wait > 0 && (!r.Defer || r.WasHeld() && !r.Pending) {
		r.Ban = 0
	}
}

// Settle ends the reservation at its real cost, and lets in the requests that
// wait for that. Zero is a refund. Only the first call counts.
func (r *Reservation) Settle(cost int64) {
	if r.Charged {
		r.isSettled, r.settledCost = true, cost
		// If Redis fails, that is counted. A quota is settled once it is back, and
		// other kinds keep the charge.
		_ = r.counted.Store.Settle(context.Background(), &r.Claim, cost)
		r.Zone.Queue.Wake(r.Key)
		if r.Zone.Cost.Source != 0 {
			r.Zone.Totals.Used.Add(cost)
		}
	}
}

// holdsSlots reports whether the request takes up room in a concurrent zone.
func (r *Reservation) holdsSlots() bool {
	return r.Open && r.Charged && r.Limit.Kind() == ratelimit.KindInFlight
}

// remote reports whether the zone's store is another process.
func (r *Reservation) remote() bool { return r.counted.Remote() }

// holdsLonger reports whether r's zone is a better one to wait in than other's:
// its wait is longer, or else its limit is smaller, and so more likely the client's own.
func (r *Reservation) holdsLonger(other *Reservation) bool {
	if r.RetryAfter != other.RetryAfter {
		return r.RetryAfter > other.RetryAfter
	}
	return r.Limit.Size() < other.Limit.Size()
}

// label names the key in listings, if it is refused and has no name yet.
func (r *Reservation) label(ctx context.Context, text string) {
	if r.Unlabeled && text != "" {
		_ = r.counted.Store.SetLabel(ctx, &r.Claim, text, !r.Zone.Keys.Public()) // the key is then listed by its id
	}
}
