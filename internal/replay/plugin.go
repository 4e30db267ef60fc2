// Package replay runs access logs through rate_limit directives, on the logs'
// own clock, and reports whom they would have refused.
//
// It has no limiter, matcher or key of its own. It loads the config's routes with
// stand-ins for the handlers that would do something, and takes each request
// through Caddy's router to the real directives.
package replay

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Plugin is the rate_limit app and the handlers that it has provisioned, as a
// replay drives them.
type Plugin interface {
	// Link gives the zones empty counts on the clock, and returns the rules of
	// all directives.
	Link(clock ratelimit.Clock) (*zone.Set, []Rule)
	// Directive returns nil for a handler of another kind.
	Directive(handler caddyhttp.MiddlewareHandler) Directive
	// Drops reports whether the server removes a header before any route sees it.
	Drops(server *caddyhttp.Server, header string) bool
	// Warnings lists what the app has warned of, by zone.
	Warnings() map[string][]string
}

// A PluginLoader finds the plugin in a context.
type PluginLoader func(caddy.Context) (Plugin, error)

// A Rule is a zone in one directive.
type Rule struct {
	Zone *zone.Zone
	// Placeholders names all that its key, plan and cost read.
	Placeholders []string
}

// A Directive matches and keys a request, and leaves the decision to its caller.
type Directive func(*http.Request) (Visit, error)

// A Visit is one request at a directive and those adjacent to it. Its hits are
// numbered as the claims of its decision.
type Visit interface {
	Decision() *zone.Decision
	Hits() int
	Zone(hit int) *zone.Zone
	// Label returns the text of the key, if it needs one and may be shown.
	Label(hit int) string
	// HandsBack reports whether an answer with this status returns the charge.
	HandsBack(hit, status int) bool
	// Keyless returns the zone that rejects the request for lack of a key, or nil.
	Keyless() *zone.Zone
	// RefusalStatus is the status of the request if it is not admitted.
	RefusalStatus() int

	// Answer settles the charges that depend on the status.
	Answer(status int)
	// End frees the places in flight. It is the last call.
	End()
}
