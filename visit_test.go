package caddyratelimit

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestAdjacentDirectivesAllocateNothing(t *testing.T) {
	first, r := provision(t, "rate_limit 1000000r/s\nrate_limit 1000000r/s key global\nrate_limit 2000000r/s")
	first.app.link()
	var chain caddyhttp.Handler = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })
	for i := range first.app.handlers {
		h, next := first.app.handlers[len(first.app.handlers)-1-i], chain
		chain = caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return h.ServeHTTP(w, r, next) })
	}
	// The race detector makes sync.Pool drop some of what it gets.
	w, fewest := httptest.NewRecorder(), 1e9
	for range 100 {
		fewest = min(fewest, testing.AllocsPerRun(1, func() { _ = chain.ServeHTTP(w, r) }))
	}
	if fewest != 0 || w.Code != http.StatusOK {
		t.Errorf("%v allocations, and status %d", fewest, w.Code)
	}
}
