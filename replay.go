package caddyratelimit

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/replay"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// This file lends the app and the handler's own steps to package replay.

// replayedApp implements [replay.Plugin].
type replayedApp struct{ app *App }

func loadReplayedApp(ctx caddy.Context) (replay.Plugin, error) {
	app, err := loadApp[*App](ctx, appName)
	if err != nil {
		return nil, err
	}
	app.Redis = new(Redis) // one process sees all requests, so distributed zones lack nothing
	return replayedApp{app}, nil
}

func (a replayedApp) Link(clock ratelimit.Clock) (zones *zone.Set, rules []replay.Rule) {
	a.app.linkOnce.Do(func() { a.app.linkTo(zone.Options{Clock: clock}) })
	for _, h := range a.app.handlers {
		for _, rule := range h.rules {
			placeholders := []string{rule.planFrom, rule.costFrom}
			for _, part := range rule.Keys.Parts {
				if part.Source != keys.Literal {
					placeholders = append(placeholders, part.Placeholder)
				}
			}
			rules = append(rules, replay.Rule{Zone: rule.Zone, Placeholders: placeholders})
		}
	}
	return a.app.zones, rules
}

func (replayedApp) Directive(handler caddyhttp.MiddlewareHandler) replay.Directive {
	h, ok := handler.(*Handler)
	if !ok {
		return nil
	}
	return func(r *http.Request) (replay.Visit, error) {
		v := beginVisit(r)
		if err := v.gather(h); err != nil {
			v.end()
			return nil, err
		}
		return replayedVisit{v}, nil
	}
}

func (replayedApp) Drops(server *caddyhttp.Server, header string) bool { return drops(server, header) }

func (a replayedApp) Warnings() map[string][]string {
	byZone := map[string][]string{}
	for key := range a.app.warnings.Range {
		w, _ := key.(warning)
		byZone[w.zone] = append(byZone[w.zone], w.message)
		slices.Sort(byZone[w.zone])
	}
	return byZone
}

// replayedVisit implements [replay.Visit].
type replayedVisit struct{ *visit }

func (v replayedVisit) Decision() *zone.Decision { return &v.decision }
func (v replayedVisit) Hits() int                { return len(v.hits) }
func (v replayedVisit) Zone(hit int) *zone.Zone  { return v.hits[hit].Zone }
func (v replayedVisit) Label(hit int) string     { return v.label(v.hits[hit], v.decision.Claim(hit).Key) }
func (v replayedVisit) Answer(status int)        { v.Answered(status) }
func (v replayedVisit) End()                     { v.end() }

func (v replayedVisit) HandsBack(hit, status int) bool {
	return status != statusClientGone && !v.hits[hit].counts(status)
}

func (v replayedVisit) Keyless() *zone.Zone {
	if v.keyless == nil {
		return nil
	}
	return v.keyless.Zone
}

func (v replayedVisit) RefusalStatus() int {
	if v.keyless != nil {
		return http.StatusBadRequest
	}
	for i, hit := range v.hits {
		if !v.decision.Claim(i).OK && !hit.Monitor {
			return cmp.Or(hit.directive.Status, http.StatusTooManyRequests)
		}
	}
	return http.StatusTooManyRequests
}
