// Package admin serves the routes under /rate_limit/ of Caddy's admin API. They
// always act on the running config.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/explain"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/operate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// The paths of the routes.
const (
	ZonesPath   = "/rate_limit/zones"
	LoadPath    = "/rate_limit/load"
	TopPath     = "/rate_limit/top"
	InspectPath = "/rate_limit/inspect"
	ResetPath   = "/rate_limit/reset"
	BanPath     = "/rate_limit/ban"
	AdjustPath  = "/rate_limit/adjust"
	ExportPath  = "/rate_limit/export"

	OverridesPath = "/rate_limit/overrides"
	ExplainPath   = "/rate_limit/explain"
)

const (
	defaultTop = 20
	maxTop     = 10_000
)

func routes(directives explain.Directives) []caddy.AdminRoute {
	return []caddy.AdminRoute{
		route(ZonesPath, methods{http.MethodGet: answer(zones)}),
		route(LoadPath, methods{http.MethodGet: answer(loads)}),
		route(TopPath, methods{http.MethodGet: answer(top)}),
		route(InspectPath, methods{http.MethodPost: answer(inspect)}),
		route(ResetPath, methods{http.MethodPost: answer(reset)}),
		route(BanPath, methods{http.MethodPost: answer(ban)}),
		route(AdjustPath, methods{http.MethodPost: answer(adjust)}),
		route(ExportPath, methods{http.MethodGet: exportZone}),
		route(ExplainPath, methods{http.MethodPost: answer(explainWith(directives))}),
		route(OverridesPath, methods{
			http.MethodGet: answer(listOverrides), http.MethodPost: answer(addOverrides), http.MethodDelete: answer(liftOverride),
		}),
	}
}

type methods map[string]caddy.AdminHandlerFunc

func route(path string, handlers methods) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if serve := handlers[r.Method]; serve != nil {
			return serve(w, r)
		}
		allowed := strings.Join(slices.Sorted(maps.Keys(handlers)), ", ")
		w.Header().Set("Allow", allowed)
		return failure(http.StatusMethodNotAllowed, "%s takes %s", path, allowed)
	})}
}

// answer sends the result of serve as JSON.
func answer[Result any](serve func(*http.Request) (Result, error)) caddy.AdminHandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		result, err := serve(r)
		if err != nil {
			return withStatus(err)
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(result)
	}
}

// failure is logged by Caddy, so it must not hold a key.
func failure(status int, format string, args ...any) error {
	return caddy.APIError{HTTPStatus: status, Err: fmt.Errorf(format, args...)}
}

func withStatus(err error) error {
	if _, ok := errors.AsType[caddy.APIError](err); ok {
		return err
	}
	switch {
	case errors.Is(err, operate.ErrUnknownID), errors.Is(err, operate.ErrUnknownKey), errors.Is(err, override.ErrUnknownID):
		return failure(http.StatusNotFound, "%w", err)
	case errors.Is(err, operate.ErrBadKey), errors.Is(err, operate.ErrMonitor), errors.Is(err, operate.ErrBadAdjustment),
		errors.Is(err, override.ErrTooMany), errors.Is(err, explain.ErrBadRequest):
		return failure(http.StatusBadRequest, "%w", err)
	}
	return failure(http.StatusServiceUnavailable, "%w", err) // Redis or the storage has failed
}

func named(name string) ([]*zone.Zone, error) {
	live := zone.Live()
	if zones := live.Named(name); len(zones) > 0 {
		return zones, nil
	}
	names := make([]string, len(live.Zones()))
	for i, z := range live.Zones() {
		names[i] = z.Name
	}
	if nearest, ok := suggest.Nearest(name, names); ok {
		return nil, failure(http.StatusNotFound, "unknown zone %q; did you mean %q?", name, nearest)
	}
	return nil, failure(http.StatusNotFound, `unknown zone %.200q; "caddy rate-limit zones" lists them`, name)
}

func zones(*http.Request) ([]zone.Summary, error) {
	live := zone.Live()
	listing.CountBans(live.Zones())
	return live.Summaries(), nil
}

// top covers all zones if none is named.
func top(r *http.Request) (rows []listing.Row, err error) {
	query, zones, n := r.URL.Query(), zone.Live().Zones(), defaultTop
	if query.Has("n") {
		if n, err = strconv.Atoi(query.Get("n")); err != nil || n < 1 || n > maxTop {
			return nil, failure(http.StatusBadRequest, "n must be a number from 1 to %d", maxTop)
		}
	}
	if query.Has("zone") {
		if zones, err = named(query.Get("zone")); err != nil {
			return nil, err
		}
	}
	if query.Has("banned") {
		if banned, err := strconv.ParseBool(cmp.Or(query.Get("banned"), "true")); err != nil {
			return nil, failure(http.StatusBadRequest, "banned must be true or false")
		} else if banned {
			return listing.Banned(r.Context(), zones, n)
		}
	}
	return listing.Top(r.Context(), zones, n)
}

func explainWith(directives explain.Directives) func(*http.Request) (explain.Explanation, error) {
	return func(r *http.Request) (explain.Explanation, error) {
		var req explain.Request
		if err := decode(r.Body, &req); err != nil {
			return explain.Explanation{}, failure(http.StatusBadRequest,
				`%w; send {"method": "GET", "url": "https://example.com/api", "client": "192.0.2.1", "headers": ["X-Api-Key: abc"]}`, err)
		}
		return explain.Explain(r.Context(), req, directives)
	}
}

func inspect(r *http.Request) (listing.Row, error) {
	req, err := readRequest(r.Body, InspectPath)
	if err != nil {
		return listing.Row{}, err
	}
	zones, err := named(req.Zone)
	if err != nil {
		return listing.Row{}, err
	}
	target, err := operate.Resolve(r.Context(), zones, req.Key)
	if err != nil {
		return listing.Row{}, err
	}
	return target.Inspect(r.Context())
}

// reset answers for the key "*" when it resets all keys.
func reset(r *http.Request) (listing.Row, error) {
	req, err := readRequest(r.Body, ResetPath)
	if err != nil {
		return listing.Row{}, err
	}
	if !req.All {
		return resetKey(r.Context(), req)
	}
	zones, err := named(req.Zone)
	if err != nil {
		return listing.Row{}, err
	}
	size := zones[0].Size()
	return listing.Row{Zone: req.Zone, KeyName: zone.KeyName{Key: "*"}, Remaining: size, Limit: size, Unit: zones[0].Unit()}, operate.ResetAll(r.Context(), zones)
}

// resetKey calls the key unknown only if there was nothing to forget.
func resetKey(ctx context.Context, req Request) (listing.Row, error) {
	target, err := find(ctx, req.Zone, req.Key)
	if err != nil {
		return listing.Row{}, err
	}
	before, _ := target.Inspect(ctx) // while Redis is down, this node's counts are still to be reset
	if err := target.Reset(ctx); err != nil {
		return listing.Row{}, err
	}
	after, err := target.Inspect(ctx)
	after.Unknown = before.Unknown
	return after, err
}

func ban(r *http.Request) (listing.Row, error) {
	req, err := readRequest(r.Body, BanPath)
	if err != nil {
		return listing.Row{}, err
	}
	target, err := find(r.Context(), req.Zone, req.Key)
	if err == nil {
		err = target.Ban(r.Context(), req.banFor)
	}
	if err != nil {
		return listing.Row{}, err
	}
	return target.Inspect(r.Context())
}

func find(ctx context.Context, zoneName, key string) (operate.Target, error) {
	zones, err := named(zoneName)
	if err != nil {
		return nil, err
	}
	return operate.Find(ctx, zones, key)
}
