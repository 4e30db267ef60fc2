package caddyratelimit

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/routing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// statusClientGone is what Caddy's proxy logs for a client that has left.
const statusClientGone = 499

// admit passes the request on. The response is watched only if some zone has to
// know of it.
func (v *visit) admit(w http.ResponseWriter, next caddyhttp.Handler) error {
	watch := false
	for i, hit := range v.hits {
		c := v.decision.Claim(i)
		if !c.OK {
			v.report(i, true)
		}
		if !c.OK || c.Quota {
			v.publish(i)
		}
		watch = watch || c.Quota && !hit.Monitor || len(hit.countStatus) > 0
	}
	if !watch {
		return next.ServeHTTP(w, v.r)
	}
	writer := reply.NewWriter(w, v)
	defer writer.Detach() // after a panic there is no answer, so charges stay
	err := next.ServeHTTP(writer, v.r)
	writer.Finish(err)
	return err
}

func (v *visit) publish(i int) {
	quota := v.quota(i)
	quota.Publish(v.r.Context())
}

// Answered implements [reply.Listener]. It hands back the charges that the
// status does not count for, before the client can send its next request.
func (v *visit) Answered(status int) (reply.Quota, reply.Formats) {
	clientGone := status == statusClientGone || v.clientGone()
	for i, hit := range v.hits {
		if c := v.decision.Claim(i); c.Charged && !clientGone && !hit.counts(status) {
			v.decision.Return(i)
			if c.Remaining += c.Cost; c.Remaining >= c.Limit.Size() {
				c.Remaining, c.Reset = c.Limit.Size(), 0
			}
		}
	}
	quota, formats := v.tightestQuota()
	if formats != 0 && status >= http.StatusBadRequest {
		if refusal, ok := reply.TakeUntold(v.r.Context()); ok {
			return refusal, formats
		}
	}
	return quota, formats
}

func (v *visit) clientGone() bool { return v.r.Context().Err() != nil }

func (v *visit) tightestQuota() (tightest reply.Quota, formats reply.Formats) {
	for i, hit := range v.hits {
		if !v.decision.Claim(i).Quota || hit.Monitor {
			continue
		}
		if quota := v.quota(i); formats == 0 || quota.Tighter(&tightest) {
			tightest = quota
		}
		formats |= hit.directive.formats
	}
	return tightest, formats
}

func (v *visit) quota(i int) reply.Quota {
	c := v.decision.Claim(i)
	quota := reply.Quota{Zone: v.hits[i].Name, Limit: c.Limit, Remaining: c.Remaining, Exceeded: !c.OK, Monitor: v.hits[i].Monitor}
	if c.Reset > 0 {
		quota.Reset = ratelimit.RetryAfterSeconds(c.Reset)
	}
	if !c.OK && c.RetryAfter != ratelimit.Never {
		quota.RetryAfter = ratelimit.RetryAfterSeconds(c.RetryAfter)
	}
	return quota
}

// refuse answers a request that was not admitted.
func (v *visit) refuse(w http.ResponseWriter, verdict zone.Verdict) error {
	switch {
	case verdict == zone.Refused:
		return v.refuseExceeded(w)
	case verdict == zone.Abandoned && v.clientGone():
		w.WriteHeader(statusClientGone)
		return nil
	}
	// Redis has failed, or Caddy is exiting.
	i := max(slices.IndexFunc(v.hits, func(h hit) bool {
		return verdict == zone.Unavailable && h.Distributed || verdict == zone.Abandoned && h.Wait > 0
	}), 0)
	v.noteInAccessLog(v.hits[i].rule, "unavailable")
	return v.hits[i].directive.send(w, v.r, &reply.Refusal{
		Status: http.StatusServiceUnavailable, Reason: "The service is unavailable. Try again shortly.\n", RetryAfter: 1,
	})
}

func (v *visit) refuseKeyless(w http.ResponseWriter) error {
	v.noteInAccessLog(v.keyless, "missing_key")
	return v.keyless.directive.send(w, v.r, &reply.Refusal{
		Status: http.StatusBadRequest, Reason: "The request does not say whose it is, or says so more than once.\n",
	})
}

// refuseExceeded answers for the zone with the longest wait, so that a client
// that waits that long gets in.
func (v *visit) refuseExceeded(w http.ResponseWriter) error {
	longest := -1
	for i, hit := range v.hits {
		c := v.decision.Claim(i)
		if !c.OK && !hit.Monitor && (longest < 0 || c.RetryAfter > v.decision.Claim(longest).RetryAfter) {
			longest = i
		}
	}
	h, c := v.hits[longest].directive, v.decision.Claim(longest)
	c.RetryAfter = h.withJitter(c.RetryAfter)
	for i, hit := range v.hits {
		if i != longest && !v.decision.Claim(i).OK {
			v.report(i, hit.Monitor)
		}
	}
	v.report(longest, true)

	_, formats := v.tightestQuota()
	formats |= h.formats
	quota := v.quota(longest)
	quota.Untold = formats == 0
	quota.Publish(v.r.Context())
	quota.SetHeaders(w.Header(), formats)
	refusal := reply.Refusal{
		Status: cmp.Or(h.Status, http.StatusTooManyRequests), Zone: quota.Zone, RetryAfter: quota.RetryAfter,
		Reason: "This request costs more than the rate limit ever allows.\n",
	}
	if quota.RetryAfter > 0 {
		refusal.Reason = "Too many requests. Try again in " + strconv.FormatInt(quota.RetryAfter, 10) + " s.\n"
	}
	return h.send(w, v.r, &refusal)
}

func (h *Handler) withJitter(wait time.Duration) time.Duration {
	if h.Jitter == 0 || wait == ratelimit.Never {
		return wait
	}
	share := h.Jitter
	if share > 1 {
		share /= 100
	}
	return wait + time.Duration(min(float64(wait)*share*rand.Float64(), float64(ratelimit.Never-wait)/2))
}

// send leaves the body to the error routes if there are any for it.
func (h *Handler) send(w http.ResponseWriter, r *http.Request, refusal *reply.Refusal) error {
	refusal.SetHeaders(w.Header())
	couldServe := func(routes *routing.ErrorRoutes) bool {
		// An error inside an error route only gets logged.
		return r.Context().Value(caddyhttp.ErrorCtxKey) == nil && routes.CouldServe(r, refusal.Status)
	}
	if h.Reply == replyError || h.Reply == "" && slices.ContainsFunc(h.place.Errors, couldServe) {
		return caddyhttp.Error(refusal.Status, nil)
	}
	refusal.WriteBody(w, r)
	return nil
}

// report tells operators that the i-th zone refuses the request, or would. A
// request that several zones refuse is announced for one of them.
func (v *visit) report(i int, announce bool) {
	hit, c := v.hits[i], v.decision.Claim(i)
	notice := zone.Notice{Key: c.Key, Label: v.label(hit, c.Key), Wait: c.RetryAfter, RemoteIP: v.remoteIP(), ClientIP: v.clientIP()}
	v.decision.Label(v.r.Context(), i, notice.Label)
	if announce {
		hit.AnnounceRefusal(notice)
		outcome := "refused"
		if hit.Monitor {
			outcome = "would_refuse"
		}
		v.noteInAccessLog(hit.rule, outcome)
	}
	if c.NewBan {
		notice.Wait = hit.Ban
		hit.AnnounceBan(notice)
	}
}

func (v *visit) noteInAccessLog(rule *rule, outcome string) {
	if server := rule.directive.server; server == nil || server.Logs == nil {
		return
	}
	if extra, ok := v.r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok {
		extra.Set(zap.String("rate_limit_zone", rule.Name))
		extra.Set(zap.String("rate_limit_outcome", outcome))
	}
}
