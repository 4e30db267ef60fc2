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
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/cli"
	"github.com/caddyratelimit/caddy-ratelimit/internal/dashboard"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/replay"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

func init() {
	caddy.RegisterModule(new(Handler))
	caddy.RegisterModule(new(App))
	caddy.RegisterModule(new(Dashboard))
	caddy.RegisterModule(new(MatchOverloaded))
	caddy.RegisterModule(admin.Module{Directives: directiveOf})
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "rate-limit",
		Short: "Shows who is rate limited, frees, bans or blocks clients, and replays logs",
		Long:  "Shows and changes the rate limits of a running Caddy, through its admin API,\nand tries rate limits on access logs.",
		CobraFunc: func(cmd *cobra.Command) {
			cli.AddAdminCommands(cmd)
			cmd.AddCommand(replay.Command(loadForReplay))
		},
	})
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

	// The status of a refusal. Default: 429, but 503 for lack of capacity.
	Status int `json:"status,omitempty"`

	// "error" makes a refusal a Caddy error, for error routes to shape. "body"
	// writes a short answer. Default: "error" where an error route could apply.
	// "grpc" answers a gRPC call in gRPC, and other requests as the default does.
	Reply string `json:"reply,omitempty"`

	// Formats of quota headers to send: "x-ratelimit" or "x-ratelimit-epoch",
	// "draft-10", "draft-12". With "all", the drafts list every zone.
	Headers []string `json:"headers,omitempty"`

	// The origins whose pages may read a refusal, or "*". With any, CORS preflights
	// count in a bucket of their own, by address.
	CORS []string `json:"cors,omitempty"`

	// Spends and refuses nothing, and only sets the placeholders and quota headers.
	Peek bool `json:"peek,omitempty"`

	// Adds up to this share to Retry-After, at random. 0.2 is 20%.
	Jitter float64 `json:"jitter,omitempty"`

	// Which refusals to log: "sampled" (ten a second in each zone), "all" or
	// "off". Default: "sampled".
	Log string `json:"log,omitempty"`

	// Shows keys in logs, events and listings even if they may be secrets.
	LogKey bool `json:"log_key,omitempty"`

	// Makes all of the handler's zones monitors.
	Monitor bool `json:"monitor,omitempty"`

	// Makes all of the handler's zones count in Redis, but for those with concurrent,
	// capacity or bandwidth. The first two can have a distributed of their own.
	Distributed *Distributed `json:"distributed,omitempty"`

	// Leaves the handler's zones out of the metrics.
	DisableMetrics bool `json:"disable_metrics,omitempty"`

	// How often idle keys are dropped. Default: 1m.
	SweepInterval caddy.Duration `json:"sweep_interval,omitempty"`

	// Has no effect. Accepted for configs of mholt/caddy-ratelimit.
	Storage json.RawMessage `json:"storage,omitempty"`

	app       *App
	directive *gate.Directive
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
	var err error
	if h.directive, err = h.compile(); err != nil {
		return err
	}
	if h.app, err = loadApp[*App](ctx, appName); err != nil {
		return err
	}
	h.directive.Server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if err := h.compileZones(ctx); err != nil {
		return err
	}
	h.warnOfOptions(&h.app.warnings)
	h.app.add(h.directive)
	return nil
}

// ServeHTTP takes a request through its life: it reserves in the zones that match
// it, may wait, starts or is refused, and settles.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h.app.link()
	if err := gate.AwaitHandshake(w, r); err != nil {
		return err
	}
	req := gate.Begin(r)
	defer req.End()
	if h.Peek {
		return req.Peek(h.directive, w, next)
	}

	req.Match(h.directive)
	if req.Keyless != nil {
		return req.RefuseKeyless(w)
	}
	if req.Unlimited() {
		return next.ServeHTTP(w, r)
	}

	verdict := req.Start(r.Context())
	if verdict == gate.Held {
		verdict = req.Hold()
	}
	if verdict != gate.Admitted {
		return req.Refuse(w, verdict)
	}
	req.BeginBilling(w)
	return req.Serve(w, next)
}

// directiveOf returns nil for a handler of another kind.
func directiveOf(handler caddyhttp.MiddlewareHandler) *gate.Directive {
	if h, ok := handler.(*Handler); ok {
		return h.directive
	}
	return nil
}

// Dashboard serves a read-only live page of all rate limit zones. It answers 403
// unless the request has passed Caddy's authentication, comes from an allowed
// address, or comes straight from loopback with no forwarding header.
type Dashboard struct {
	// Clients that may see the page without authentication: addresses, networks
	// or "private_ranges".
	Allow []string `json:"allow,omitempty"`

	page http.Handler
}

// CaddyModule returns the Caddy module information.
func (*Dashboard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.handlers.rate_limit_dashboard",
		New: func() caddy.Module { return new(Dashboard) },
	}
}

// parseDashboard reads:
//
//	rate_limit_dashboard [<matcher>] [{ allow <address, CIDR or private_ranges>... }]
func parseDashboard(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	d, p := new(Dashboard), syntax.Parser{Helper: h}
	if p.Next(); p.NextArg() {
		return nil, p.Errf(`unexpected %q; the line takes only a matcher, as in "%s /limits*", and allow goes in a block`, p.Val(), dashboardDirective)
	}
	return d, p.EachOption(func(p syntax.Parser, name string) error {
		if name != "allow" {
			return p.UnknownOption([]string{"allow"})
		}
		if err := p.Read(syntax.Seen{}, name, syntax.Words(&d.Allow, "10.0.0.0/8")); err != nil {
			return err
		}
		_, err := syntax.Networks("allow", d.Allow)
		return syntax.ErrorAt(p.Token(), err)
	})
}

// Provision implements caddy.Provisioner.
func (d *Dashboard) Provision(ctx caddy.Context) error {
	allow, err := syntax.Networks("allow", d.Allow)
	if err != nil {
		return err
	}
	app, err := loadApp[*App](ctx, appName)
	if err != nil {
		return err
	}
	d.page = dashboard.New(allow)
	app.hasDashboard.Store(true)
	return nil
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	d.page.ServeHTTP(w, r)
	return nil
}

// MatchOverloaded matches every request while a capacity zone has a standing
// queue, and for about ten seconds after.
type MatchOverloaded struct {
	// The name of the zone. Default: any.
	Zone string `json:"zone,omitempty"`

	overload *overload.Matcher
}

// CaddyModule returns the Caddy module information.
func (*MatchOverloaded) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "http.matchers.rate_limit_overloaded",
		New: func() caddy.Module { return new(MatchOverloaded) },
	}
}

// UnmarshalCaddyfile reads:
//
//	rate_limit_overloaded [<zone>]
func (m *MatchOverloaded) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); d.NextArg() {
		m.Zone = d.Val()
	}
	if d.Next() {
		return d.Err("rate_limit_overloaded takes the name of one zone, or nothing for any zone, and stands once in a matcher")
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (m *MatchOverloaded) Provision(ctx caddy.Context) error {
	app, err := loadApp[*App](ctx, appName)
	if err == nil {
		m.overload = app.overloads.Of(m.Zone)
	}
	return err
}

// MatchWithError implements caddyhttp.RequestMatcherWithError.
func (m *MatchOverloaded) MatchWithError(*http.Request) (bool, error) {
	return m.overload.Active(), nil
}

var (
	_ caddy.Provisioner                 = (*MatchOverloaded)(nil)
	_ caddyhttp.RequestMatcherWithError = (*MatchOverloaded)(nil)
	_ caddy.Provisioner                 = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler       = (*Handler)(nil)
	_ caddy.Provisioner                 = (*Dashboard)(nil)
	_ caddyhttp.MiddlewareHandler       = (*Dashboard)(nil)
)
