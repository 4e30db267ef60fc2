package routing

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// A Step is a directive, or a route that may or may not match.
type Step[D comparable] struct {
	directive       D
	route           *caddyhttp.Route
	then, otherwise *Step[D]
}

// enteredGroups is where Caddy notes the groups of exclusive routes, such as
// handle blocks, that a request has been in.
const enteredGroups = caddy.CtxKey("route_group")

// AppendDirectives appends the directives that Caddy will run for r from this
// step on, up to the first other handler. Where it cannot tell, it stops, and
// the later directives decide for themselves.
func (s *Step[D]) AppendDirectives(dst []D, r *http.Request) []D {
	var room [4]string
	groups := room[:0]
	for s != nil {
		if s.route == nil {
			dst, s = append(dst, s.directive), s.then
			continue
		}
		if group := s.route.Group; group != "" {
			entered, ok := r.Context().Value(enteredGroups).(map[string]struct{})
			if !ok {
				break
			}
			if _, done := entered[group]; done || slices.Contains(groups, group) {
				s = s.otherwise
				continue
			}
		}
		switch matches, err := s.route.MatcherSets.AnyMatchWithError(r); {
		case err != nil:
			s = nil
		case !matches:
			s = s.otherwise
		case s.route.Group != "":
			groups, s = append(groups, s.route.Group), s.then
		default:
			s = s.then
		}
	}
	return dst
}
