// Package explain tells what the running config would do with a request,
// without spending anything or sending anything upstream.
package explain

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// ErrBadRequest is wrapped by the errors that are the operator's to fix.
var ErrBadRequest = errors.New("cannot explain that request")

// The outcomes, of a whole request or in one zone.
const (
	Allowed     = "allowed"
	Held        = "held"
	Refused     = "refused"
	Banned      = "banned"
	WouldRefuse = "would_refuse" // in a zone that is a monitor, or paused
	MissingKey  = "missing_key"
	NotCounted  = "not_counted" // by a zone that matches
	Blocked     = "blocked"     // by an override
	Failed      = "failed"      // a matcher has an error
)

// An Explanation is what a request would meet.
type Explanation struct {
	Client  string `json:"client"` // Caddy's {client_ip}
	Outcome string `json:"outcome"`
	// Override is the block or allow that covers the client.
	Override *override.Listing `json:"override,omitempty"`
	Zones    []Zone            `json:"zones"`
	Notes    []string          `json:"notes,omitempty"`
}

// A Zone is where the request's key stands in one zone.
type Zone struct {
	listing.Row
	Cost    int64  `json:"cost"`
	Outcome string `json:"outcome"`
	// Endpoint and ShareBy are the request's marks in a capacity zone.
	Endpoint string `json:"endpoint,omitempty"`
	ShareBy  string `json:"share_by,omitempty"`

	bucket zone.Bucket
}

// note adds a sentence for the operator, unless it is there already.
func (e *Explanation) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(e.Notes, note) {
		e.Notes = append(e.Notes, note)
	}
}

// Directives returns the directive that a handler is, or nil.
type Directives func(caddyhttp.MiddlewareHandler) *gate.Directive

// Explain takes the request through the server that listens on its URL's port.
// If several do, it is the first in which the request meets anything.
func Explain(ctx context.Context, req Request, directives Directives) (Explanation, error) {
	_, port, err := req.build(ctx)
	if err != nil {
		return Explanation{}, err
	}
	servers, err := serversOn(port)
	if err != nil {
		return Explanation{}, err
	}
	var e Explanation
	for _, server := range servers {
		r, _, _ := req.build(ctx) // anew, since handlers change it
		r = caddyhttp.PrepareRequest(r, caddy.NewReplacer(), discard{http.Header{}}, server)
		e = Explanation{Outcome: Allowed, Zones: []Zone{}}
		e.Client, _ = caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
		w := walk{Explanation: &e, server: server, directives: directives, r: r, given: r.Header.Clone()}
		if w.routes(server.Routes); w.err != nil || len(e.Zones) > 0 || e.Override != nil {
			return e, w.err
		}
	}
	return e, nil
}

// serversOn returns the servers that listen on a port. If none does, it returns
// those on Unix sockets and inherited descriptors, whose port is not known.
func serversOn(port string) ([]*caddyhttp.Server, error) {
	module, _ := caddy.ActiveContext().AppIfConfigured("http")
	app, ok := module.(*caddyhttp.App)
	if !ok {
		return nil, fmt.Errorf("%w: the running config has no site", ErrBadRequest)
	}
	wanted, _ := strconv.ParseUint(port, 10, 16) // one that is too large matches nothing
	var onPort, portless []*caddyhttp.Server
	var listeners []string
	for _, name := range slices.Sorted(maps.Keys(app.Servers)) {
		server := app.Servers[name]
		listeners = append(listeners, server.Listen...)
		for _, listener := range server.Listen {
			switch address, _ := caddy.ParseNetworkAddress(listener); { // Caddy has checked it
			case address.IsUnixNetwork() || address.IsFdNetwork():
				portless = append(portless, server)
			case address.StartPort <= uint(wanted) && uint(wanted) <= address.EndPort:
				onPort = append(onPort, server)
			}
		}
	}
	switch {
	case len(onPort) > 0:
		return onPort, nil
	case len(portless) > 0:
		return portless, nil
	}
	return nil, fmt.Errorf("%w: no server listens on port %s; give the URL the port of one of %s", ErrBadRequest, port, strings.Join(listeners, ", "))
}
