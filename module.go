// Package caddyratelimit is the rate limiter for Caddy: the HTTP handler
// http.handlers.rate_limit, the Caddyfile directive rate_limit, and the app,
// admin routes and commands that go with them.
//
// The limiters themselves are in package
// [github.com/caddyratelimit/caddy-ratelimit/ratelimit], which works without Caddy.
package caddyratelimit

import (
	"encoding/json"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/routing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

func init() {
	caddy.RegisterModule(new(Handler))
}

// Handler limits the rate of requests. A request passes only if every zone that
// matches it allows it, and a refused request costs nothing in any of them.
// Handlers with no other handler between them act as one in this.
//
// A refusal carries Retry-After, and sets these placeholders:
//
// Placeholder | Description
// ------------|------------
// `{http.rate_limit.exceeded.name}` | The zone that refused
// `{http.rate_limit.limit}` | The size of its limit
// `{http.rate_limit.remaining}` | What the key has left of it
// `{http.rate_limit.reset}` | Seconds until the key has more
// `{http.rate_limit.retry_after}` | Seconds until the request would pass
type Handler struct {
	// The zones, by name. Zones with one name and one limit share their counts,
	// across handlers and sites.
	RateLimits map[string]*Zone `json:"rate_limits,omitempty"`

	// Names of zones that the rate_limit app defines.
	Use []string `json:"use,omitempty"`

	// The status of a refusal. Default: 429.
	Status int `json:"status,omitempty"`

	// "error" makes a refusal a Caddy error, for error routes to shape. "body"
	// writes a short answer. Default: "error" where an error route could apply.
	Reply string `json:"reply,omitempty"`

	// Formats of quota headers to send: "x-ratelimit", "draft-10", "draft-12".
	Headers []string `json:"headers,omitempty"`

	// Adds up to this share to Retry-After, at random. 0.2 is 20%.
	Jitter float64 `json:"jitter,omitempty"`

	// Which refusals to log: "sampled" (ten a second in each zone), "all" or
	// "off". Default: "sampled".
	Log string `json:"log,omitempty"`

	// Shows keys in logs, events and listings even if they may be secrets.
	LogKey bool `json:"log_key,omitempty"`

	// Makes all of the handler's zones monitors.
	Monitor bool `json:"monitor,omitempty"`

	// Makes all of the handler's zones count in Redis, but for concurrent ones.
	Distributed *Distributed `json:"distributed,omitempty"`

	// Leaves the handler's zones out of the metrics.
	DisableMetrics bool `json:"disable_metrics,omitempty"`

	// How often idle keys are dropped. Default: 1m.
	SweepInterval caddy.Duration `json:"sweep_interval,omitempty"`

	// Has no effect. Accepted for configs of mholt/caddy-ratelimit.
	Storage json.RawMessage `json:"storage,omitempty"`

	app     *App
	server  *caddyhttp.Server
	rules   []*rule
	formats reply.Formats
	place   routing.Place[*Handler] // set by App.link
}

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.handlers.rate_limit",
		New: func() caddy.Module { return new(Handler) },
	}
}

// Provision compiles the zones. It touches no counts: those are attached once
// the whole config is known, so a config that fails here changes nothing.
func (h *Handler) Provision(ctx caddy.Context) error {
	if err := h.compileOptions(); err != nil {
		return err
	}
	app, err := loadApp[*App](ctx, appName)
	if err != nil {
		return err
	}
	h.app = app
	h.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if h.rules, err = h.compileRules(ctx); err != nil {
		return err
	}
	h.warnOfOptions()
	app.register(h)
	return nil
}

// ServeHTTP takes a request through four steps: match, key, decide and reply.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h.app.link()
	v := beginVisit(r)
	defer v.end() // frees places in flight, however the request ends

	if err := v.gather(h); err != nil {
		return err
	}
	if v.keyless != nil {
		return v.refuseKeyless(w)
	}
	if len(v.hits) == 0 {
		return next.ServeHTTP(w, r)
	}

	verdict := v.decision.Decide(r.Context())
	if verdict == zone.Held {
		verdict = v.hold()
	}
	if verdict != zone.Admitted {
		return v.refuse(w, verdict)
	}
	return v.admit(w, next)
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
