package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyratelimit/caddy-ratelimit"
)

const quietOptions = "{\nadmin off\npersist_config off\ndefault_bind 127.0.0.1\nlog {\noutput discard\n}\n}\n"

func load(b *testing.B, caddyfile string) {
	b.Helper()
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(quietOptions+caddyfile), nil)
	if err == nil {
		err = caddy.Load(config, true)
	}
	if err != nil {
		b.Fatal(err)
	}
}

// isolate keeps Caddy's files in a scratch folder, and stops it in the end.
func isolate(b *testing.B) {
	b.Setenv("XDG_DATA_HOME", b.TempDir())
	caddy.DefaultStorage.Path = b.TempDir()
	b.Cleanup(func() { _ = caddy.Stop() })
}

// The handler is called directly, in a running config, with a request that
// Caddy has prepared. "ours" is the library call, to give the ratios.
func BenchmarkHandler(b *testing.B) {
	isolate(b)
	b.Run("admit/ours", func(b *testing.B) {
		visitors := shuffledVisitors(1, 1)
		admitAll(b, contender{"ours", ourLimiter}.warmed(visitors), visitors, 1)
	})
	const ample = "1r/s burst 1000000000000"
	for _, c := range [][2]string{
		{"key-ip", ample},
		{"key-header", ample + " key header X-Api-Key"},
		{"plans", "1r/s {\nplans {header.X-Plan} {\npro " + ample + "\n}\n}"},
		{"limit-from", "1r/s {\nlimit_from {header.X-Limit}\n}"},
		{"auto", "auto"},
		{"three-zones", "{\nzone a " + ample + "\nzone b " + ample + "\nzone c " + ample + "\n}"},
	} {
		b.Run("admit/handler-"+c[0], func(b *testing.B) {
			load(b, ":0 {\nrate_limit "+c[1]+"\n}")
			server := built(caddy.ActiveContext().App("http")).(*caddyhttp.App).Servers["srv0"]
			handler, w, r := server.Routes[0].Handlers[0], httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
			r.Header.Set("X-Api-Key", "3f8a1c9e7b2d4f60a5c8e1b7d9f2a4c6")
			r.Header.Set("X-Plan", "pro")
			r.Header.Set("X-Limit", ample)
			r.RemoteAddr = "203.0.113.57:40000"
			r = caddyhttp.PrepareRequest(r, caddy.NewReplacer(), w, server)
			admitted := 0
			var next caddyhttp.Handler = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error {
				admitted++
				return nil
			})
			for b.Loop() {
				_ = handler.ServeHTTP(w, r, next)
			}
			if admitted != b.N {
				b.Fatalf("admitted %d of %d", admitted, b.N)
			}
		})
	}
}

// manyRoutes returns a JSON config with a route for each of n paths.
func manyRoutes(n int, handler string) json.RawMessage {
	routes := make([]string, n)
	for i := range routes {
		routes[i] = fmt.Sprintf(`{"match": [{"path": ["/%d"]}], "handle": [%s]}`, i, strings.ReplaceAll(handler, "NAME", fmt.Sprint("z", i)))
	}
	return json.RawMessage(`{"admin": {"disabled": true, "config": {"persist": false}},
		"logging": {"logs": {"default": {"writer": {"output": "discard"}}}},
		"apps": {"http": {"servers": {"s": {"listen": ["127.0.0.1:0"], "routes": [` + strings.Join(routes, ",") + `]}}}}}`)
}

// The peer is the same routes with "respond" in place of the zone.
func BenchmarkManyZones(b *testing.B) {
	isolate(b)
	empty := manyRoutes(0, "")
	mustLoad := func(b *testing.B, config json.RawMessage) {
		if err := caddy.Load(config, true); err != nil {
			b.Fatal(err)
		}
	}
	for _, zones := range []int{1000, 10_000} {
		for _, c := range [][2]string{
			{"ours", `{"handler": "rate_limit", "rate_limits": {"NAME": {"rate": "100r/m"}}}`},
			{"respond", `{"handler": "static_response", "body": "NAME"}`},
		} {
			config := manyRoutes(zones, c[1])
			b.Run(fmt.Sprintf("load,zones=%d/%s", zones, c[0]), func(b *testing.B) {
				var before float64
				for b.Loop() {
					b.StopTimer()
					mustLoad(b, empty)
					before = liveHeap()
					b.StartTimer()
					mustLoad(b, config)
				}
				b.ReportMetric((liveHeap()-before)/float64(zones), "B/zone")
			})
			b.Run(fmt.Sprintf("reload,zones=%d/%s", zones, c[0]), func(b *testing.B) {
				mustLoad(b, config)
				for b.Loop() {
					mustLoad(b, config)
				}
			})
		}
	}
}
