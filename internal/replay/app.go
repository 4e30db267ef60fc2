// Package replay runs access logs through rate_limit directives, on the logs'
// own clock, and reports whom they would have refused.
//
// It has no limiter, matcher or key of its own. It loads the config's routes with
// stand-ins for the handlers that would do something, and takes each request
// through Caddy's router to the real directives. Authentication stops a request that was
// logged with 401 and no user. A matcher of another plugin runs as it does in Caddy.
//
// Caddy logs a request when it ends, so its duration is taken off. A request with no host
// goes to one site that has a limit. Where a log has only a proxy's address, the rules'
// static trusted_proxies apply to its headers.
package replay

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// An App is the rate_limit app of a config that never starts.
type App struct {
	Directives *gate.Config
	Warnings   *warn.Warnings
	// Link gives the zones empty counts, once all directives are provisioned.
	Link func(zone.Options) *zone.Set
}

// An AppLoader finds the app in a context.
type AppLoader func(caddy.Context) (*App, error)
