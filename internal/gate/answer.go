package gate

import (
	"cmp"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/pass"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/response"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Serve passes an admitted request on. The response is watched only if some zone
// has to know of it.
func (req *Request) Serve(w http.ResponseWriter, next caddyhttp.Handler) (err error) {
	watch, measure := len(req.slots) > 0, false
	for i := range req.Reservations {
		r := &req.Reservations[i]
		if !r.OK {
			req.report(r, true)
		}
		if !r.OK || r.hasRemaining() {
			quota := r.quota()
			quota.Publish(req.HTTP.Context())
		}
		watch = watch || r.inHeaders() || len(r.Zone.CountResponse) > 0
		measure = measure || r.metered() || r.slowed()
	}
	if measure {
		next = req.metering(next)
	}
	if watch {
		err = req.watch(w, next)
	} else {
		err = next.ServeHTTP(w, req.HTTP)
	}
	if err != nil && measure {
		req.awaitErrorPage()
	}
	return err
}

// watch passes the request on, and has [Request.Answered] told of the response.
func (req *Request) watch(w http.ResponseWriter, next caddyhttp.Handler) error {
	writer := new(response.Writer)
	writer.Wrap(w, req)
	defer writer.Detach() // after a panic there is no answer, so charges stay
	err := next.ServeHTTP(writer, req.HTTP)
	writer.Finish(err)
	return err
}

// Answered implements [response.Hook]. Quota headers and the pass go in at this last
// moment, and are hidden from the inner handlers: a cache among them would replay
// one client's to others.
func (req *Request) Answered(w *response.Writer, status int) {
	if req.clientGone() {
		status = response.StatusClientGone
	}
	header := w.Unwrap().Header()
	if req.settleAtHeader(status, header); req.addQuotaHeaders(status, header) {
		w.Hide(reply.QuotaHeaders)
	}
	if cookie := req.passCookie(); cookie != "" {
		w.Fork()
		pass.Set(header, cookie)
	}
}

// settleAtHeader settles the reservations that depend on the status or the header,
// before the client can send its next request.
func (req *Request) settleAtHeader(status int, header http.Header) {
	if len(req.slots) > 0 {
		req.answerSlots(status)
	}
	for i := range req.Reservations {
		r := &req.Reservations[i]
		r.NoteStatus(status)
		switch {
		case !r.Charged:
		case r.RefundedBy(status, header):
			r.settleAtHeader(0)
		default:
			if cost, known := r.costAtHeader(); known {
				r.settleAtHeader(cost)
			}
		}
	}
}

// addQuotaHeaders reports whether any directive asks for them.
func (req *Request) addQuotaHeaders(status int, header http.Header) bool {
	if !req.tellsQuota() {
		return false
	}
	quota, formats := req.tightestQuota()
	if status >= http.StatusBadRequest {
		if refusal, ok := reply.TakeUntold(req.HTTP.Context()); ok {
			quota = refusal
		}
	}
	req.describe(header, &quota, formats)
	if originsFor(req.HTTP) != nil {
		reply.Expose(header)
	}
	return true
}

// describe sets the quota headers. They tell first of one zone, and then of the
// others where a directive asks for all.
func (req *Request) describe(header http.Header, first *reply.Quota, formats reply.Formats) {
	first.SetHeaders(header, formats)
	if formats&reply.AllZones == 0 {
		return
	}
	for i := range req.Reservations {
		if r := &req.Reservations[i]; r.inHeaders() && r.Zone.Name != first.Zone {
			quota := r.quota()
			quota.SetHeaders(header, formats&reply.Drafts)
		}
	}
}

// RefundedBy reports whether such an answer gets its charge back. A
// client that leaves before its answer gets nothing back.
func (r *Reservation) RefundedBy(status int, header http.Header) bool {
	return status != response.StatusClientGone && r.Zone.Refunds(status, header)
}

// NoteStatus takes the status of the answer, before the reservation settles.
func (r *Reservation) NoteStatus(status int) {
	if z := r.Zone; status == response.StatusClientGone && r.Charged && z.Ban > 0 && len(z.CountResponse) > 0 {
		z.Departed.Note(r.Key, z.Queue.Now().Add(r.Limit.Window()))
	}
}

func (req *Request) clientGone() bool { return req.HTTP.Context().Err() != nil }

func (req *Request) tellsQuota() bool {
	for i := range req.Reservations {
		if r := &req.Reservations[i]; r.inHeaders() {
			return true
		}
	}
	return false
}

func (req *Request) tightestQuota() (tightest reply.Quota, formats reply.Formats) {
	for i := range req.Reservations {
		r := &req.Reservations[i]
		if !r.inHeaders() {
			continue
		}
		if quota := r.quota(); formats == 0 || quota.Tighter(&tightest) {
			tightest = quota
		}
		formats |= r.directive.Formats
	}
	return tightest, formats
}

func (r *Reservation) quota() reply.Quota {
	quota := reply.Quota{
		Zone: r.Zone.Name, Limit: r.Limit, Suspended: r.Suspended(), Source: r.Zone.Cost.Source,
		Remaining: max(r.Remaining-r.Ceiling()+r.size(), 0), Reset: r.Reset, Exceeded: r.Refuses(), Monitor: r.Monitor,
	}
	if !r.Zone.CountsKeys() { // the placeholders show the zone's slots, not the key's weight
		quota.Limit, _ = ratelimit.InFlight(int64(max(r.Zone.Slots.Stats().Capacity, 1)))
	}
	if quota.Suspended {
		quota.Reset = ratelimit.Never
	} else if r.Refuses() && r.RetryAfter != ratelimit.Never {
		quota.Wait = cmp.Or(r.RetryAfter, time.Second) // nobody knows when a slot comes free
	}
	return quota
}
