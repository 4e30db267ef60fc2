package caddyratelimit

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/goleak"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "caddy-data")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	os.Setenv("XDG_DATA_HOME", dir)
	caddy.DefaultStorage.Path = dir
	m.Run()
}

// quiet decodes a config, with its admin endpoint and its logs off.
func quiet(adapted []byte) (*caddy.Config, error) {
	config := new(caddy.Config)
	if err := json.Unmarshal(caddy.RemoveMetaFields(adapted), config); err != nil {
		return nil, err
	}
	config.Admin = &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}}
	config.Logging = &caddy.Logging{Logs: map[string]*caddy.CustomLog{
		"default": {BaseLog: caddy.BaseLog{WriterRaw: json.RawMessage(`{"output": "discard"}`)}},
	}}
	return config, nil
}

// validate does what "caddy validate" does.
func validate(adapted []byte) error {
	config, err := quiet(adapted)
	if err != nil {
		return err
	}
	return caddy.Validate(config)
}

// provision returns the handlers of a site, and a request for it.
func provision(t *testing.T, directives string) ([]caddyhttp.MiddlewareHandler, *http.Request) {
	t.Helper()
	config, err := quiet(mustAdapt(t, inSite(directives)))
	if err != nil {
		t.Fatal(err)
	}
	ctx, err := caddy.ProvisionContext(config)
	if err != nil {
		t.Fatal(err)
	}
	app, err := loadApp[*caddyhttp.App](ctx, "http")
	if err != nil {
		t.Fatal(err)
	}
	var handlers []caddyhttp.MiddlewareHandler
	server := app.Servers["srv0"]
	for _, route := range server.Routes {
		handlers = append(handlers, route.Handlers...)
	}
	r := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil)
	r.Header.Set("X-Api-Key", "3f8a1c9e7b2d4f60a5c8e1b7d9f2a4c6")
	return handlers, caddyhttp.PrepareRequest(r, caddy.NewReplacer(), nil, server)
}

func TestAdmittingAllocatesNothing(t *testing.T) {
	for name, directives := range map[string]string{
		"key ip":      "rate_limit 1000000r/s",
		"header key":  "rate_limit 1000000r/s key header X-Api-Key",
		"missing key": "rate_limit 1000000r/s key header X-Absent",
		"template":    "rate_limit 1000000r/s key {remote_host}/{header.X-Api-Key}",
		"three zones": options("zone a 1000000r/s; zone b 1000000r/s key global; " + block("zone c", "concurrent 5")),
		"adjacent":    "rate_limit 1000000r/s\nrate_limit 1000000r/s key global\nrate_limit 2000000r/s",
		"limit_from":  options("rate 1r/s; limit_from {header.X-Limit}"),
		"account":     options("quota 1/month; limit_from {header.X-Quota}; period_start {header.X-Since}; overage 5%; notify 80%"),
		"may wait":    "rate_limit 1000000r/s wait 1s",
	} {
		t.Run(name, func(t *testing.T) {
			handlers, r := provision(t, directives)
			maps.Copy(r.Header, http.Header{"X-Limit": {"1000000r/s"}, "X-Quota": {"5000"}, "X-Since": {"2026-01-31"}})
			w, passed := httptest.NewRecorder(), 0
			var next caddyhttp.Handler = caddyhttp.HandlerFunc(func(got http.ResponseWriter, _ *http.Request) error {
				if got == w {
					passed++
				}
				return nil
			})
			for _, h := range slices.Backward(handlers) {
				rest := next
				next = caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return h.ServeHTTP(w, r, rest) })
			}
			fewest := fewestAllocations(func() { _ = next.ServeHTTP(w, r) })
			if fewest != 0 || passed != 200 {
				t.Errorf("%v allocations, and %d of 200 requests passed with their own writer", fewest, passed)
			}
		})
	}
}

// The one allocation is the writer that watches for the response's header.
func TestAdmittingToACapacityZoneAllocatesOnce(t *testing.T) {
	handlers, r := provision(t, "rate_limit auto")
	w := httptest.NewRecorder()
	var next caddyhttp.Handler = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
	if n := fewestAllocations(func() { _ = handlers[0].ServeHTTP(w, r, next) }); n > 1 || w.Code != http.StatusOK {
		t.Errorf("%v allocations, and status %d", n, w.Code)
	}
}

// fewestAllocations takes the best of 100 single runs, each with a warm-up, since
// the race detector makes sync.Pool drop a quarter of what it gets.
func fewestAllocations(f func()) float64 {
	fewest := 1e9
	for range 100 {
		fewest = min(fewest, testing.AllocsPerRun(1, f))
	}
	return fewest
}

func TestValidateStartsNothing(t *testing.T) {
	adapted := mustAdapt(t, "{\n"+options("redis redis://127.0.0.1:1; persist")+"\n}\n"+inSite("rate_limit 1r/s distributed"))
	if err := validate(mustAdapt(t, inSite("respond ok"))); err != nil { // starts what Caddy itself does
		t.Fatal(err)
	}
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), goleak.IgnoreAnyFunction("github.com/caddyserver/certmagic.(*Cache).maintainAssets"))
	if err := validate(adapted); err != nil {
		t.Fatal(err)
	}
	if zone.Live() != nil {
		t.Error("the zones went live")
	}
}

func TestAnIntegerOfMoneyInJSONIsMillionths(t *testing.T) {
	var z Zone
	err := json.Unmarshal([]byte(`{"cost": "llm_price", "overage": 1500000, "plans": {"a": {"quota": "7"}, "b": {"quota": 2500000}, "c": {"quota": 0.5}}}`), &z)
	if got := [...]Text{z.Overage, z.Plans["a"].Quota, z.Plans["b"].Quota, z.Plans["c"].Quota}; err != nil || got != [...]Text{"1.50", "7", "2.50", "0.5"} {
		t.Errorf("got %q, %v", got, err)
	}
}
