// Package admin serves the routes under /rate_limit/ of Caddy's admin API. They
// always act on the running config.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// The paths of the routes.
const (
	ZonesPath   = "/rate_limit/zones"
	TopPath     = "/rate_limit/top"
	InspectPath = "/rate_limit/inspect"
	ResetPath   = "/rate_limit/reset"
	BanPath     = "/rate_limit/ban"
)

const (
	defaultTop = 20
	maxTop     = 10_000
)

// Routes returns the routes.
func Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		route(http.MethodGet, ZonesPath, zones),
		route(http.MethodGet, TopPath, top),
		route(http.MethodPost, InspectPath, inspect),
		route(http.MethodPost, ResetPath, reset),
		route(http.MethodPost, BanPath, ban),
	}
}

func route[Answer any](method, path string, serve func(*http.Request) (Answer, error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			w.Header().Set("Allow", method)
			return failure(http.StatusMethodNotAllowed, "%s takes %s", path, method)
		}
		answer, err := serve(r)
		if err != nil {
			return withStatus(err)
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(answer)
	})}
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
	case errors.Is(err, zone.ErrUnknownID):
		return failure(http.StatusNotFound, "%w", err)
	case errors.Is(err, zone.ErrBadKey), errors.Is(err, zone.ErrMonitor):
		return failure(http.StatusBadRequest, "%w", err)
	}
	return failure(http.StatusServiceUnavailable, "%w", err) // only Redis can fail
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

func zones(*http.Request) ([]zone.Summary, error) { return zone.Live().Summaries(), nil }

// top covers all zones if none is named.
func top(r *http.Request) (rows []zone.Row, err error) {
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
	return zone.Top(r.Context(), zones, n)
}

func inspect(r *http.Request) (zone.Row, error) {
	req, err := readRequest(r.Body, InspectPath)
	if err != nil {
		return zone.Row{}, err
	}
	return act(r, req, func(zone.Target) error { return nil })
}

// reset answers for the key "*" when it resets all keys.
func reset(r *http.Request) (zone.Row, error) {
	req, err := readRequest(r.Body, ResetPath)
	if err != nil {
		return zone.Row{}, err
	}
	if !req.All {
		return act(r, req, func(t zone.Target) error { return t.Reset(r.Context()) })
	}
	zones, err := named(req.Zone)
	if err != nil {
		return zone.Row{}, err
	}
	return zone.Row{Zone: req.Zone, Key: "*", Remaining: zones[0].Limit.Size()}, zone.ResetAll(r.Context(), zones)
}

func ban(r *http.Request) (zone.Row, error) {
	req, err := readRequest(r.Body, BanPath)
	if err != nil {
		return zone.Row{}, err
	}
	return act(r, req, func(t zone.Target) error { return t.Ban(r.Context(), req.banFor) })
}

// act applies an action to the key, and returns where it then stands.
func act(r *http.Request, req Request, action func(zone.Target) error) (zone.Row, error) {
	zones, err := named(req.Zone)
	if err != nil {
		return zone.Row{}, err
	}
	target, err := zone.Find(r.Context(), zones, req.Key)
	if err == nil {
		err = action(target)
	}
	if err != nil {
		return zone.Row{}, err
	}
	return target.Inspect(r.Context())
}
