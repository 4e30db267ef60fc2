package caddyratelimit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/routing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// register notes a provisioned handler for link.
func (a *App) register(h *Handler) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.zones == nil {
		a.handlers = append(a.handlers, h)
		return
	}
	// Some module provisions handlers while the config runs.
	zone.NewSet(zonesOf([]*Handler{h}), zone.Options{Previous: a.zones, Fleet: a.fleet})
}

// link does what needs the whole config: it finds each handler's place among
// the routes, and gives each zone its counts. Apps start in any order, so a
// request can be what calls it first.
func (a *App) link() {
	a.linkOnce.Do(func() {
		previous := zone.Live()
		a.linkTo(zone.Options{Previous: previous, Fleet: a.fleet})
		if a.saver != nil && previous == nil {
			a.saver.Restore(a.ctx, a.zones)
		} else if a.saver != nil {
			a.saver.RestoreAdded(a.zones, previous)
		}
		if a.fleet != nil && slices.ContainsFunc(a.zones.Zones(), func(z *zone.Zone) bool { return z.Distributed }) {
			a.fleet.Store.Start()
		}
	})
}

func (a *App) linkTo(opts zone.Options) {
	a.mu.Lock()
	defer a.mu.Unlock()
	byServer := map[*caddyhttp.Server][]*Handler{}
	for _, h := range a.handlers {
		byServer[h.server] = append(byServer[h.server], h)
	}
	// Caddy provisions servers in random order. Zones of one name are told apart
	// by their order, so it must be the same on each load.
	a.handlers = a.handlers[:0]
	for _, server := range slices.SortedFunc(maps.Keys(byServer), compareServers) {
		a.handlers = append(a.handlers, placeHandlers(server, byServer[server])...)
	}
	a.zones = zone.NewSet(zonesOf(a.handlers), opts)
	for _, handlers := range byServer {
		markRepeated(handlers)
	}
	a.warnOfZones()
}

func compareServers(a, b *caddyhttp.Server) int {
	return slices.Compare(cmp.Or(a, new(caddyhttp.Server)).Listen, cmp.Or(b, new(caddyhttp.Server)).Listen)
}

// placeHandlers returns a server's handlers in the order of its routes.
func placeHandlers(server *caddyhttp.Server, handlers []*Handler) []*Handler {
	survey := routing.NewSurvey[*Handler](server)
	position := map[*Handler]int{}
	for i, h := range survey.Order {
		position[h] = i - len(survey.Order) // before those that the survey cannot see
	}
	for _, h := range handlers {
		h.place = survey.Place(h)
	}
	slices.SortStableFunc(handlers, func(a, b *Handler) int { return cmp.Compare(position[a], position[b]) })
	return handlers
}

func zonesOf(handlers []*Handler) (zones []*zone.Zone) {
	for _, h := range handlers {
		for _, rule := range h.rules {
			zones = append(zones, rule.Zone)
		}
	}
	return zones
}

// markRepeated finds the rules of one server whose zone a request can meet
// twice, so that all others are spared the ledger.
func markRepeated(handlers []*Handler) {
	type use struct {
		counts zone.Bucket
		site   int
	}
	const inAll = -1
	uses := map[use]int{}
	for _, h := range handlers {
		for _, rule := range h.rules {
			uses[use{rule.Bucket(ratelimit.Key{}), h.place.Site}]++
			uses[use{rule.Bucket(ratelimit.Key{}), inAll}]++
		}
	}
	for _, h := range handlers {
		for _, rule := range h.rules {
			counts := rule.Bucket(ratelimit.Key{})
			reachable := uses[use{counts, h.place.Site}] + uses[use{counts, routing.Anywhere}]
			if h.place.Site == routing.Anywhere {
				reachable = uses[use{counts, inAll}]
			}
			rule.repeated = reachable > 1 || h.place.Invoked
		}
	}
}
