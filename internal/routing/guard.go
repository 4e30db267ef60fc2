package routing

import (
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// Guarded returns the directives that no request reaches with a header as its client sent
// it, because an earlier handler always sets or deletes that.
func Guarded[D comparable](server *caddyhttp.Server, header string, directiveOf func(caddyhttp.MiddlewareHandler) D) map[D]bool {
	g := guard[D]{server: server, header: header, directiveOf: directiveOf, guarded: map[D]bool{}}
	if server != nil {
		g.routes(server.Routes, state{})
	}
	return g.guarded
}

type guard[D comparable] struct {
	server      *caddyhttp.Server
	header      string
	directiveOf func(caddyhttp.MiddlewareHandler) D
	guarded     map[D]bool
	invokes     []string // the named routes that the walk is in
	rewrites    int      // how many the walk has passed
}

// A state is what is known of the header at one point of the routes.
type state struct {
	// safe says that no request gets here with the client's value.
	safe bool
	// safeUnder lists the matchers whose requests are safe.
	safeUnder []condition
}

// A condition is matchers, which pick the same requests until the next rewrite.
type condition struct {
	matchers caddyhttp.MatcherSets
	rewrites int
}

// The next three methods return the state after their argument.

func (g *guard[D]) routes(routes caddyhttp.RouteList, s state) state {
	for i := range routes {
		s = g.route(&routes[i], s)
	}
	return s
}

func (g *guard[D]) route(route *caddyhttp.Route, before state) state {
	s, own := before, condition{route.MatcherSets, g.rewrites}
	s.safe = s.safe || slices.ContainsFunc(s.safeUnder, func(c condition) bool { return reflect.DeepEqual(c, own) })
	for _, handler := range route.Handlers {
		s = g.handler(handler, s)
	}
	switch {
	case route.Group != "" || route.Terminal: // another route may have run in its place
	case len(route.MatcherSets) == 0:
		return s
	case s.safe && !before.safe:
		before.safeUnder = append(slices.Clip(before.safeUnder), own)
	}
	return before
}

func (g *guard[D]) handler(handler caddyhttp.MiddlewareHandler, s state) state {
	switch h := handler.(type) {
	case *headers.Handler:
		s.safe = s.safe || g.replaces(h.Request)
	case *rewrite.Rewrite:
		g.rewrites++
	case *caddyhttp.Subroute:
		return g.routes(h.Routes, s)
	case *caddyhttp.Invoke:
		if route := g.server.NamedRoutes[h.Name]; route != nil && !slices.Contains(g.invokes, h.Name) {
			g.invokes = append(g.invokes, h.Name)
			s = g.route(route, s)
			g.invokes = g.invokes[:len(g.invokes)-1]
		}
	case *caddyhttp.StaticResponse, *caddyhttp.StaticError:
		s.safe = true // no request goes on
	case *reverseproxy.Handler: // a request goes on only through one of these, as under forward_auth
		safe := true
		for _, response := range h.HandleResponse {
			safe = g.routes(response.Routes, s).safe && safe
		}
		s.safe = safe
	}
	if d := g.directiveOf(handler); d != *new(D) {
		elsewhere, seen := g.guarded[d]
		g.guarded[d] = s.safe && (elsewhere || !seen)
	}
	return s
}

func (g *guard[D]) replaces(ops *headers.HeaderOps) bool {
	if ops == nil {
		return false
	}
	for name := range ops.Set {
		if http.CanonicalHeaderKey(name) == g.header {
			return true
		}
	}
	return slices.ContainsFunc(ops.Delete, func(pattern string) bool {
		matches, _ := path.Match(strings.ToLower(pattern), strings.ToLower(g.header)) // a malformed one matches nothing
		return matches
	})
}
