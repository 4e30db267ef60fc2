package routing

import (
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// picksByHost reports whether a route applies to all requests for its hosts.
func picksByHost(route *caddyhttp.Route) bool {
	return route.Group == "" && !slices.ContainsFunc(route.MatcherSets, func(set caddyhttp.MatcherSet) bool {
		return len(hostMatchers(set)) < len(set)
	})
}

func hostMatchers(set caddyhttp.MatcherSet) (hosts caddyhttp.MatcherSet) {
	for _, matcher := range set {
		if m, ok := matcher.(*caddyhttp.MatchHost); ok {
			hosts = append(hosts, m)
		}
	}
	return hosts
}

// readsDecision reports whether a matcher tests a placeholder that directives set.
func readsDecision(sets caddyhttp.MatcherSets) bool {
	var texts []string
	for _, matcher := range slices.Concat(sets...) {
		switch m := matcher.(type) {
		case *caddyhttp.MatchNot:
			if readsDecision(m.MatcherSets) {
				return true
			}
		case *caddyhttp.MatchExpression:
			texts = append(texts, m.Expr)
		case *caddyhttp.VarsMatcher:
			texts = slices.AppendSeq(texts, maps.Keys(*m))
		case *caddyhttp.MatchVarsRE:
			texts = slices.AppendSeq(texts, maps.Keys(*m))
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "http.rate_limit.") })
}
