package gate

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// A Request is an HTTP request on its way through a directive, and through those
// that follow it with no handler in between.
type Request struct {
	keys.Request
	Decision

	// Keyless is a zone that rejects the request for lack of a key, or nil.
	Keyless   *zone.Zone
	keylessIn *Directive

	billable, billed, isUnsettled bool // see [Request.BeginBilling]
}

// Requests are reused, so that admitting one allocates nothing.
var requests = sync.Pool{New: func() any { return new(Request) }}

// Begin returns a request with no reservations. Call [Request.End] when it is over.
func Begin(r *http.Request) *Request {
	req, _ := requests.Get().(*Request)
	req.HTTP = r
	return req
}

// End settles what is still open, however the request has ended. It is the last call.
func (req *Request) End() {
	if req.settle(); req.billed {
		req.endBilling()
	}
	req.clear()
	req.Reset()
	req.Keyless, req.keylessIn, req.billable = nil, nil, false
	requests.Put(req)
}

// Match reserves in the zones of d, and of the directives that follow it with no
// handler in between. Those then let the request pass, as it has been decided.
func (req *Request) Match(d *Directive) {
	if d.Peek || d.place.TakeDecided(req.HTTP) || !req.screen(d) {
		return
	}
	if req.matchZones(d); d.place.Next == nil {
		return
	}
	for follower := range d.place.Next.Directives(req.HTTP) {
		if follower.Peek {
			continue
		}
		follower.place.MarkDecided(req.HTTP)
		req.matchZones(follower)
	}
}

func (req *Request) matchZones(d *Directive) {
	preflight := false
	if d.Origins != nil {
		d.noteOrigin(req.HTTP)
		preflight = reply.IsPreflight(req.HTTP)
	}
	for _, z := range d.Zones {
		if d.Peek && !z.CountsKeys() || !z.Matches(req.HTTP) { // without a count, a peek has nothing to show
			continue
		}
		firstValue := len(req.Values)
		key, treatment := z.Keying.Key(&req.Request, preflight)
		if treatment == keys.Reject && !req.screening.monitors(z) {
			req.Keyless, req.keylessIn = z, d
		}
		if treatment != keys.Count || z.Repeated && !d.Peek && !firstCount(z.Bucket(key), req.HTTP) {
			continue
		}
		r := req.Reserve(z, key)
		r.directive, r.firstValue = d, firstValue
		r.askRemaining(d.Formats != 0)
		r.preflight, r.Blameless = preflight, preflight // any page can make a browser send preflights
		r.Plan, r.Units = z.Keying.Price(&req.Request)
		req.billable = req.billable || r.isBilled()
		if !z.CountsKeys() {
			req.addSlot(r)
		}
		if z.Accounts != nil {
			req.readAccount(r)
		}
		if z.ShowKeys {
			r.Label = req.Label(r)
		}
	}
}

// Label returns the text of a reservation's key, if it needs one and may be shown.
func (req *Request) Label(r *Reservation) string {
	if r.preflight {
		return r.Zone.Keys.PreflightLabel(req.Client())
	}
	if z := r.Zone; z.Reveals() && z.Keys.NeedsLabel(r.Key) {
		return z.Keys.Label(req.Values[r.firstValue:][:len(z.Keys.Parts)])
	}
	return ""
}

// exiting ends when the process begins to exit. It is process-wide because
// requests of earlier configs may still be held.
var exiting, beginExit = context.WithCancel(context.Background())

// Exit ends the wait of every request that is held, now or later.
func Exit() { beginExit() }

// Hold blocks a held request until it has a final verdict, or until its client
// leaves or Caddy exits.
func (req *Request) Hold() Verdict {
	req.noteOutcome(req.holder.directive, req.holder.Zone.Name, "held")
	ctx, cancel := context.WithCancel(req.HTTP.Context())
	defer cancel()
	defer context.AfterFunc(exiting, cancel)()
	return req.Wait(ctx)
}

// A ledger lists the buckets that have counted a request. Only requests that
// can meet a zone twice have one.
type ledger struct {
	counted []zone.Bucket
	room    [2]zone.Bucket
}

const ledgerVar = "rate_limit.ledger"

// firstCount reports whether the bucket has yet to count the request, and notes
// that it now does.
func firstCount(bucket zone.Bucket, r *http.Request) bool {
	l, ok := caddyhttp.GetVar(r.Context(), ledgerVar).(*ledger)
	if !ok {
		l = new(ledger)
		l.counted = l.room[:0]
		caddyhttp.SetVar(r.Context(), ledgerVar, l)
	}
	if slices.Contains(l.counted, bucket) {
		return false
	}
	l.counted = append(l.counted, bucket)
	return true
}
