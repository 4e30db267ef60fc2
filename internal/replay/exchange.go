package replay

import (
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/accesslog"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
)

// An exchange is one logged request on its way through the routes.
type exchange struct {
	*player
	entry    accesslog.Entry
	server   *server
	shell    *shell // until it ends
	context  requestContext
	replacer *caddy.Replacer

	responseHeader http.Header // as logged, once a zone has asked for it

	admitted []*gate.Request
	lasting  bool // some charge is settled only when the request ends
	refusal  int  // the status, once a directive has refused
	steps    int  // routes that are running it, and directives that hold it
}

// proceed runs the routes from next on, as far as they go without waiting.
func (x *exchange) proceed(next caddyhttp.Handler, r *http.Request) {
	x.steps++
	if err := next.ServeHTTP(x.shell, r); err != nil {
		x.fail(err)
	}
	x.stepDone()
}

func (x *exchange) stepDone() {
	if x.steps--; x.steps > 0 {
		return
	}
	if x.lasting && x.refusal == 0 {
		left := x.timeLeft()
		x.clock.AfterFunc(left, func() { x.end(left) })
	} else {
		x.end(0)
	}
}

// timeLeft returns how long the request takes once it is let through. The
// duration of one that was held in the log has the wait in it.
func (x *exchange) timeLeft() time.Duration {
	if e := &x.entry; e.Outcome == "held" {
		return max(e.Start.Add(e.Duration).Sub(x.clock.Now()), 0)
	}
	return x.entry.Duration
}

// end settles the request, which was served for this long.
func (x *exchange) end(took time.Duration) {
	resp := x.loggedResponse(took)
	if x.refusal != 0 {
		resp = refusalResponse(x.refusal)
	}
	for _, req := range slices.Backward(x.admitted) {
		for i := range req.Reservations {
			r := &req.Reservations[i]
			r.NoteStatus(resp.Status)
			if cost, known := resp.costIn(r); known && r.Open {
				r.Settle(cost)
			}
		}
		req.End()
	}
	x.server.shells.Put(x.shell)
}

// meet takes a logged request through the gate of a directive. A refused request
// goes on uncounted, so that later zones learn what would reach them under other
// limits.
func (x *exchange) meet(d *gate.Directive, r *http.Request, next caddyhttp.Handler) error {
	req := gate.Begin(r)
	if req.Match(d); req.Keyless != nil {
		if x.refusal == 0 {
			x.tallyOf(req.Keyless).keyless++
			x.refusal = req.RefusalStatus()
		}
		req.End()
		return nil
	}
	for i := range req.Reservations {
		x.noteDemand(&req.Reservations[i])
	}
	if req.Unlimited() || x.refusal != 0 {
		req.End()
		return next.ServeHTTP(x.shell, r)
	}
	x.steps++
	start(x.clock, &req.Decision, func(verdict gate.Verdict) {
		for i := range req.Reservations {
			reservation := &req.Reservations[i]
			x.count(req, reservation, verdict)
		}
		if verdict == gate.Admitted {
			x.admitted = append(x.admitted, req)
		} else {
			x.refusal = req.RefusalStatus()
			req.End()
		}
		x.proceed(next, r)
		x.stepDone()
	})
	return nil
}

// noteDemand records what the request asks of a zone, for trying other limits.
func (x *exchange) noteDemand(r *gate.Reservation) {
	t := x.tallyOf(r.Zone)
	t.sweep(x.clock.Now())
	d := demand{zone: t.index, client: t.clientOf(r.Key), at: x.clock.Now(), cost: r.Units, settled: asReserved}
	if r.Zone.Open {
		x.lasting, d.lasts = true, x.timeLeft()
		resp := x.loggedResponse(d.lasts)
		if cost, known := resp.costIn(r); known {
			d.settled = cost
		}
		countIf(&t.unanswered, resp.unknown && (r.Zone.Cost.Source != 0 || r.RefundedBy(x.entry.Status, nil)))
	}
	// No log holds tokens, so nothing can be suggested for them.
	if !r.HasOwnLimit() && r.Zone.Cost.Measured().Source != meter.Tokens {
		t.clients[d.client].ask(d)
		x.demands.record(d)
	}
}
