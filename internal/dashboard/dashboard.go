// Package dashboard serves a read-only live page of the running config's zones.
//
// The page, its assets and its data have one URL, and differ in the query. So
// they work under any path, and whatever guards one guards the others.
package dashboard

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/netip"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// A Handler serves the page and its data.
type Handler struct {
	allow []netip.Prefix
	// Zones in Redis are listed apart, so that a slow Redis holds up no others.
	local, shared *lister
}

// New returns a handler that also lets in the networks of allow. It works only
// while someone asks, and stops when ctx ends.
func New(ctx context.Context, allow []netip.Prefix) *Handler {
	return &Handler{allow: allow, local: newLister(ctx, scan), shared: newLister(ctx, scan)}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header, query := w.Header(), r.URL.Query()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	send := func(contentType, text string) {
		header.Set("Content-Type", contentType+"; charset=utf-8")
		_, _ = io.WriteString(w, text) // it fails only if the client has left
	}

	switch objection := h.objection(r); {
	case objection != "":
		http.Error(w, objection, http.StatusForbidden)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "This page is read-only.", http.StatusMethodNotAllowed)
	case query.Has("script"):
		send("text/javascript", script)
	case query.Has("style"):
		send("text/css", style)
	case !query.Has("data"):
		send("text/html", page)
	case isFromAnotherSite(r): // even if the site sets CORS headers
		http.Error(w, "Other sites cannot read this page's data.", http.StatusForbidden)
	default:
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(h.snapshot(zone.Live(), query.Get("filter")))
	}
}
