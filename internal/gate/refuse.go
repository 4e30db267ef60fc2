package gate

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/response"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Refuse answers a request that was not admitted.
func (req *Request) Refuse(w http.ResponseWriter, verdict Verdict) error {
	switch {
	case verdict == Refused:
		return req.refuseExceeded(w)
	case verdict == Blocked:
		return req.refuseBlocked(w)
	case verdict == Abandoned && req.clientGone():
		w.WriteHeader(response.StatusClientGone)
		return nil
	}
	r := req.holder // Caddy is exiting
	if verdict == Unavailable {
		r = &req.Reservations[slices.IndexFunc(req.Reservations, func(r Reservation) bool { return r.FailedClosed })]
	}
	req.noteOutcome(r.directive, r.Zone.Name, "unavailable")
	return r.directive.send(w, req.HTTP, &reply.Refusal{
		Status: http.StatusServiceUnavailable, Reason: "The service is unavailable. Try again shortly.\n", Wait: time.Second,
	})
}

// RefuseKeyless answers a request that has [Request.Keyless].
func (req *Request) RefuseKeyless(w http.ResponseWriter) error {
	req.noteOutcome(req.keylessIn, req.Keyless.Name, "missing_key")
	return req.keylessIn.send(w, req.HTTP, &reply.Refusal{
		Status: http.StatusBadRequest, Reason: "The request does not say whose it is, or says so more than once.\n",
	})
}

// RefusalStatus returns the status of a request that is keyless or refused.
func (req *Request) RefusalStatus() int {
	if req.Keyless != nil {
		return http.StatusBadRequest
	}
	return req.refuser().directive.Status
}

// refuser returns the refusal with the longest wait, so that a client that waits
// that long gets in.
func (d *Decision) refuser() (longest *Reservation) {
	for i := range d.Reservations {
		if r := &d.Reservations[i]; r.Refuses() && !r.Monitor && (longest == nil || r.RetryAfter > longest.RetryAfter) {
			longest = r
		}
	}
	return longest
}

func (req *Request) refuseExceeded(w http.ResponseWriter) error {
	refuser := req.refuser()
	d := refuser.directive
	refusal := reply.Refusal{Status: d.Status, Cause: reply.QuotaExceeded, Zones: append(make([]string, 0, 4), refuser.Zone.Name)}
	for i := range req.Reservations {
		if r := &req.Reservations[i]; r != refuser && r.Refuses() {
			req.report(r, r.Monitor)
			if !r.Monitor && !slices.Contains(refusal.Zones, r.Zone.Name) {
				refusal.Zones = append(refusal.Zones, r.Zone.Name)
			}
		}
	}
	refuser.RetryAfter = d.withJitter(refuser.RetryAfter)
	req.report(refuser, true)

	_, formats := req.tightestQuota()
	formats |= d.Formats
	quota := refuser.quota()
	refusal.Wait = quota.Wait
	if s := req.slotOf(refuser); s != nil && !s.Suspended() { // the client has exceeded no quota, so no header tells of one
		quota.Publish(req.HTTP.Context())
		return req.refuseOverload(w, s, &refusal)
	}
	quota.Untold = formats == 0
	quota.Publish(req.HTTP.Context())
	req.describe(w.Header(), &quota, formats)
	switch {
	case quota.Wait > 0:
		refusal.Reason = "Too many requests. Try again in " + strconv.FormatInt(ratelimit.RetryAfterSeconds(quota.Wait), 10) + " s.\n"
	case refuser.Suspended():
		refusal.Reason = "The limit of this account allows no requests.\n"
	case refuser.Limit.Window() == ratelimit.Never:
		refusal.Reason = "This account has too little credit left.\n"
	default:
		refusal.Reason = "This request costs more than the rate limit ever allows.\n"
	}
	return d.send(w, req.HTTP, &refusal)
}

// report tells operators that a zone refuses the request, or would. A request
// that several zones refuse is announced for one of them.
func (req *Request) report(r *Reservation, announce bool) {
	notice := zone.Notice{Key: r.Key, Label: req.Label(r), Wait: r.RetryAfter, RemoteIP: req.RemoteIP(), ClientIP: req.ClientIP(), Monitor: r.Monitor}
	r.label(req.HTTP.Context(), notice.Label)
	r.Zone.Tally(notice)
	if announce {
		r.Zone.AnnounceRefusal(notice)
		outcome := "refused"
		if r.Monitor {
			outcome = "would_refuse"
		}
		req.noteOutcome(r.directive, r.Zone.Name, outcome)
	}
	if r.NewBan {
		notice.Wait = r.BanLength
		r.Zone.AnnounceBan(notice)
	}
}
