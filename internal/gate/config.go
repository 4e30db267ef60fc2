package gate

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/routing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Config is all the directives of one Caddy config.
type Config struct {
	// DirectiveOf returns nil for a handler of another kind.
	DirectiveOf func(caddyhttp.MiddlewareHandler) *Directive

	mu         sync.Mutex
	directives []*Directive
	zones      *zone.Set // nil until Link
}

// Add notes a directive for [Config.Link], and reports whether that has already
// run. A module can provision a directive while the config serves. Its zones then
// get their counts at once.
func (c *Config) Add(d *Directive) (late bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.zones == nil {
		c.directives = append(c.directives, d)
		return false
	}
	d.place = routing.NewSurvey(d.Server, c.DirectiveOf).Place(d)
	c.zones.AddLate(d.Zones)
	d.set = c.zones
	return true
}

// Link does what needs the whole config: it finds each directive's place among
// the routes, and gives each zone its counts.
func (c *Config) Link(previous *zone.Set, opts zone.Options) *zone.Set {
	c.mu.Lock()
	defer c.mu.Unlock()
	byServer := map[*caddyhttp.Server][]*Directive{}
	for _, d := range c.directives {
		byServer[d.Server] = append(byServer[d.Server], d)
	}
	// Caddy provisions servers in random order. Zones of one name are told apart
	// by their order, so it must be the same on each load.
	c.directives = c.directives[:0]
	for _, server := range slices.SortedFunc(maps.Keys(byServer), compareServers) {
		c.directives = append(c.directives, c.place(server, byServer[server])...)
	}
	c.zones = zone.NewSet(c.Zones(), previous, opts)
	for _, d := range c.directives {
		d.set = c.zones
	}
	for _, directives := range byServer {
		markRepeated(directives)
	}
	return c.zones
}

// Zones returns the zones of each directive in turn.
func (c *Config) Zones() (zones []*zone.Zone) {
	for _, d := range c.directives {
		zones = append(zones, d.Zones...)
	}
	return zones
}

func compareServers(a, b *caddyhttp.Server) int {
	return slices.Compare(cmp.Or(a, new(caddyhttp.Server)).Listen, cmp.Or(b, new(caddyhttp.Server)).Listen)
}

// place returns a server's directives in the order of its routes.
func (c *Config) place(server *caddyhttp.Server, directives []*Directive) []*Directive {
	survey := routing.NewSurvey(server, c.DirectiveOf)
	position := map[*Directive]int{}
	for i, d := range survey.Order {
		position[d] = i - len(survey.Order) // before those that the survey cannot see
	}
	for _, d := range directives {
		d.place = survey.Place(d)
	}
	slices.SortStableFunc(directives, func(a, b *Directive) int { return cmp.Compare(position[a], position[b]) })
	return directives
}

// markRepeated finds the zones of one server that a request can meet
// twice. Only in those does it need a [ledger].
func markRepeated(directives []*Directive) {
	type use struct {
		counts zone.Bucket
		site   int
	}
	const inAll = -1
	directives = slices.DeleteFunc(slices.Clone(directives), func(d *Directive) bool { return d.Peek })
	uses := map[use]int{}
	for _, d := range directives {
		for _, z := range d.Zones {
			uses[use{z.Bucket(ratelimit.Key{}), d.place.Site}]++
			uses[use{z.Bucket(ratelimit.Key{}), inAll}]++
		}
	}
	for _, d := range directives {
		for _, z := range d.Zones {
			counts := z.Bucket(ratelimit.Key{})
			reachable := uses[use{counts, d.place.Site}] + uses[use{counts, routing.Anywhere}]
			if d.place.Site == routing.Anywhere {
				reachable = uses[use{counts, inAll}]
			}
			z.Repeated = reachable > 1 || d.place.Invoked
		}
	}
}

// WarnOfOpenTerms calls warn for each option of a zone whose value a client can set.
func (c *Config) WarnOfOpenTerms(warn func(zone, option, placeholder string)) {
	type header struct {
		server *caddyhttp.Server
		name   string
	}
	guarded := map[header]map[*Directive]bool{}
	isOpen := func(d *Directive, placeholder string) bool {
		h := header{d.Server, keys.HeaderOf(placeholder)}
		if h.name == "" {
			return strings.HasPrefix(placeholder, "http.request.uri.") || strings.HasPrefix(placeholder, "http.request.cookie.")
		}
		if guarded[h] == nil {
			guarded[h] = routing.Guarded(d.Server, h.name, c.DirectiveOf)
		}
		return !guarded[h][d]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.directives {
		for _, z := range d.Zones {
			if z.Accounts != nil && isOpen(d, z.Accounts.LimitFrom) {
				warn(z.Name, "limit_from", z.Accounts.LimitFrom)
			}
			if z.Accounts != nil && isOpen(d, z.Accounts.PeriodStart) {
				warn(z.Name, "period_start", z.Accounts.PeriodStart)
			}
		}
	}
}
