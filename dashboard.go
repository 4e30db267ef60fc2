package caddyratelimit

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/dashboard"
)

const dashboardDirective = "rate_limit_dashboard"

func init() {
	caddy.RegisterModule(new(Dashboard))
	httpcaddyfile.RegisterHandlerDirective(dashboardDirective, parseDashboard)
	httpcaddyfile.RegisterDirectiveOrder(dashboardDirective, httpcaddyfile.Before, "respond")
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

// UnmarshalJSON implements json.Unmarshaler.
func (d *Dashboard) UnmarshalJSON(data []byte) error {
	type fields Dashboard
	return decodeStrictly(data, (*fields)(d))
}

// Provision implements caddy.Provisioner.
func (d *Dashboard) Provision(ctx caddy.Context) error {
	allow, err := parseNetworks("allow", d.Allow)
	d.page = dashboard.New(ctx, allow)
	return err
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	d.page.ServeHTTP(w, r)
	return nil
}

// parseDashboard reads:
//
//	rate_limit_dashboard [<matcher>] [{ allow <address, CIDR or private_ranges>... }]
func parseDashboard(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	d, p := new(Dashboard), parser{h}
	if p.Next(); p.NextArg() {
		return nil, p.Errf(`unexpected %q; the line takes only a matcher, as in "%s /limits*", and allow goes in a block`, p.Val(), dashboardDirective)
	}
	return d, p.eachOption(func(p parser, name string) error {
		if name != "allow" {
			return p.unknownOption([]string{"allow"})
		}
		if err := list(p, &d.Allow, "allow 10.0.0.0/8"); err != nil {
			return err
		}
		_, err := parseNetworks("allow", d.Allow)
		return errorAt(p.Token(), err)
	})
}

var (
	_ caddy.Provisioner           = (*Dashboard)(nil)
	_ caddyhttp.MiddlewareHandler = (*Dashboard)(nil)
)
