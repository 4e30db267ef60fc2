package routing

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ErrorRoutes are the error routes of a server or a subroute.
type ErrorRoutes struct {
	routes caddyhttp.RouteList

	// hosts maps a status to the caddyhttp.MatcherSets of the hosts that have a
	// route for it. An empty set among them stands for any host.
	hosts sync.Map
}

func withErrorRoutes(outer []*ErrorRoutes, config *caddyhttp.HTTPErrorConfig) []*ErrorRoutes {
	if config == nil || len(config.Routes) == 0 {
		return outer
	}
	return append(slices.Clip(outer), &ErrorRoutes{routes: config.Routes})
}

// CouldServe reports whether a route could apply to an error with this status.
// One site's handle_errors is in the routes of every site on its port, and may
// name other statuses. Any other matcher is taken to match.
func (e *ErrorRoutes) CouldServe(r *http.Request, status int) bool {
	cached, ok := e.hosts.Load(status)
	if !ok {
		cached, _ = e.hosts.LoadOrStore(status, hostsServing(e.routes, status))
	}
	hosts, _ := cached.(caddyhttp.MatcherSets)
	matches, _ := hosts.AnyMatchWithError(r) // host matchers return no errors
	return matches && len(hosts) > 0
}

func hostsServing(routes caddyhttp.RouteList, status int) (hosts caddyhttp.MatcherSets) {
	for _, route := range routes {
		if !serves(route, status) {
			continue
		}
		if len(route.MatcherSets) == 0 {
			return caddyhttp.MatcherSets{{}}
		}
		for _, set := range route.MatcherSets {
			var host caddyhttp.MatcherSet
			for _, matcher := range set {
				if m, ok := matcher.(*caddyhttp.MatchHost); ok {
					host = append(host, m)
				}
			}
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func serves(route caddyhttp.Route, status int) bool {
	allows := func(set caddyhttp.MatcherSet) bool {
		for _, matcher := range set {
			if m, ok := matcher.(*caddyhttp.MatchExpression); ok && rulesOut(m.Expr, status) {
				return false
			}
		}
		return true
	}
	if len(route.MatcherSets) > 0 && !slices.ContainsFunc(route.MatcherSets, allows) {
		return false
	}
	return slices.ContainsFunc(route.Handlers, func(handler caddyhttp.MiddlewareHandler) bool {
		sub, ok := handler.(*caddyhttp.Subroute)
		return !ok || slices.ContainsFunc(sub.Routes, func(inner caddyhttp.Route) bool { return serves(inner, status) })
	})
}

// The terms that "handle_errors 404 5xx" is adapted to, and plain equality.
var (
	statusList  = regexp.MustCompile(`^\s*\{http\.error\.status_code\} (?:in \[([\d, ]+)\]|== (\d+))\s*$`)
	statusRange = regexp.MustCompile(`^\s*\{http\.error\.status_code\} >= (\d)00 && \{http\.error\.status_code\} <= (\d)99\s*$`)
)

// rulesOut reports whether the expression is certain to be false for the status.
func rulesOut(expression string, status int) bool {
	code := strconv.Itoa(status)
	for term := range strings.SplitSeq(expression, "||") {
		if m := statusList.FindStringSubmatch(term); m != nil && !strings.Contains(m[1]+m[2], code) {
			continue
		}
		if m := statusRange.FindStringSubmatch(term); m != nil && (code[:1] < m[1] || code[:1] > m[2]) {
			continue
		}
		return false
	}
	return true
}
