package reply

import (
	"context"
	"math"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
)

// quotaVar holds the *Quota that a request's placeholders read. The first
// provider of a placeholder wins, so later directives update this one.
const quotaVar = "rate_limit.quota"

// Publish sets the placeholders from q, unless they already tell of a zone that
// is exceeded or tighter.
func (q *Quota) Publish(ctx context.Context) {
	if shown, ok := caddyhttp.GetVar(ctx, quotaVar).(*Quota); ok {
		if q.Exceeded || !shown.Exceeded && q.Tighter(shown) {
			*shown = *q
		}
		return
	}
	if repl, ok := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		shown := new(*q)
		caddyhttp.SetVar(ctx, quotaVar, shown)
		repl.Map(shown.placeholder)
	}
}

// PublishNone makes the placeholders known and empty, unless they tell of a zone.
func PublishNone(ctx context.Context) {
	(&Quota{Monitor: true, Remaining: math.MaxInt64}).Publish(ctx)
}

// WasRefused reports whether a directive has refused the request.
func WasRefused(ctx context.Context) bool {
	shown, ok := caddyhttp.GetVar(ctx, quotaVar).(*Quota)
	return ok && shown.Exceeded && !shown.Monitor
}

// TakeUntold returns the quota of a later directive's refusal, once, for the
// headers of an earlier directive to describe.
func TakeUntold(ctx context.Context) (refusal Quota, ok bool) {
	shown, ok := caddyhttp.GetVar(ctx, quotaVar).(*Quota)
	if !ok || !shown.Untold {
		return refusal, false
	}
	shown.Untold = false
	return *shown, true
}

func (q *Quota) placeholder(name string) (value any, known bool) {
	if q.Limit == nil {
		return "", strings.HasPrefix(name, "http.rate_limit.")
	}
	switch name {
	case "http.rate_limit.exceeded.name":
		if !q.Exceeded {
			return "", true
		}
		return q.Zone, true
	case "http.rate_limit.limit":
		return q.placeholderOf(q.size()), true
	case "http.rate_limit.remaining":
		return q.placeholderOf(q.Remaining), true
	case "http.rate_limit.reset":
		if !q.renews() {
			return "", true
		}
		return seconds(q.Reset), true
	case "http.rate_limit.retry_after":
		if q.Exceeded && q.Wait == 0 {
			return "", true
		}
		return seconds(q.Wait), true
	}
	return nil, false
}

// placeholderOf keeps a count a number, which Caddy's expressions can compare.
func (q *Quota) placeholderOf(amount int64) any {
	if q.Source == meter.Price {
		return q.format(amount)
	}
	return amount
}
