package explain

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
)

// maxInvokes ends the walk through named routes that invoke one another.
const maxInvokes = 100

// A walk takes a request through a server's routes as Caddy would. It runs only
// the handlers that are known to do nothing but change the request.
type walk struct {
	*Explanation
	server     *caddyhttp.Server
	directives Directives
	r          *http.Request
	given      http.Header // as the operator wrote it

	groups  []string // of exclusive routes that it has entered
	invokes int
	skipped []string // handlers not run since the last directive
	err     error
}

// The methods below report whether the request goes on after their argument.

func (w *walk) routes(routes caddyhttp.RouteList) bool {
	for i := range routes {
		if !w.route(&routes[i]) {
			return false
		}
	}
	return true
}

func (w *walk) route(route *caddyhttp.Route) bool {
	if slices.Contains(w.groups, route.Group) {
		return true
	}
	matches, err := route.MatcherSets.AnyMatchWithError(w.r)
	if err != nil {
		w.note("A matcher fails, which ends the request: %v.", err)
		w.Outcome = Failed
		return false
	}
	if !matches {
		return true
	}
	if route.Group != "" {
		w.groups = append(w.groups, route.Group)
	}
	for _, handler := range route.Handlers {
		if !w.handler(handler) {
			return false
		}
	}
	return !route.Terminal
}

func (w *walk) handler(handler caddyhttp.MiddlewareHandler) bool {
	if directive := w.directives(handler); directive != nil {
		return w.directive(directive)
	}
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		return w.routes(h.Routes)
	case *caddyhttp.Invoke:
		w.invokes++
		route := w.server.NamedRoutes[h.Name]
		return route != nil && w.invokes <= maxInvokes && w.route(route)
	case *caddyauth.Authentication:
		if len(h.Providers) == 1 && h.Providers["http_basic"] != nil { // other providers may call out
			return w.authenticate(h)
		}
	case *reverseproxy.Handler:
		if h.Rewrite == nil || len(h.HandleResponse) == 0 {
			return false
		}
		w.skipped = append(w.skipped, "forward_auth")
		w.standInFor(h)
		return true
	case *fileserver.FileServer:
		if !h.PassThru {
			return false
		}
	}
	switch name := moduleName(handler); name {
	case "vars", "map", "rewrite", "headers":
		return w.run(handler)
	case "static_response", "error", "metrics", "rate_limit_dashboard":
		return false
	case "encode", "log_append", "tracing", "request_body", "templates", "push", "intercept", "timeouts":
		return true // these decide nothing about the way that a request takes
	default:
		w.skipped = append(w.skipped, name)
		return true
	}
}

// standInFor takes the operator's headers for those that forward_auth would copy. An
// earlier handler may have deleted them, as it should a client's.
func (w *walk) standInFor(auth *reverseproxy.Handler) {
	for _, response := range auth.HandleResponse {
		for _, route := range response.Routes {
			for _, handler := range route.Handlers {
				if h, ok := handler.(*headers.Handler); ok && h.Request != nil {
					w.restore(h.Request.Set)
				}
			}
		}
	}
}

func (w *walk) restore(names http.Header) {
	for name := range names {
		if values := w.given.Values(name); len(values) > 0 && w.r.Header.Get(name) == "" {
			w.r.Header[http.CanonicalHeaderKey(name)] = values
			w.note("The header %s is taken as given, as if forward_auth had copied it.", name)
		}
	}
}

func moduleName(handler caddyhttp.MiddlewareHandler) string {
	if module, ok := handler.(caddy.Module); ok {
		return module.CaddyModule().ID.Name()
	}
	return fmt.Sprintf("%T", handler)
}

func (w *walk) directive(d *gate.Directive) bool {
	for _, name := range w.skipped {
		w.note("%s was not run. The zones after it are shown as if it had let the request pass unchanged.", name)
	}
	w.skipped = nil
	w.err = w.meet(d, w.r)
	return w.err == nil && w.Outcome != Blocked && w.Outcome != Failed
}

func (w *walk) authenticate(h *caddyauth.Authentication) bool {
	passed := w.run(h)
	if !passed {
		w.note("basic_auth answers 401, so the request meets no zone after it.")
	}
	return passed
}

func (w *walk) run(handler caddyhttp.MiddlewareHandler) (passed bool) {
	// An error ends the request, which is all that matters here.
	_ = handler.ServeHTTP(discard{http.Header{}}, w.r, caddyhttp.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) error {
		w.r, passed = r, true
		return nil
	}))
	return passed
}

// discard is a response that nobody reads.
type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}
