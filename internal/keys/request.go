package keys

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// A Request is an HTTP request, and what has been read from it for its keys.
type Request struct {
	HTTP *http.Request
	// Values has those of each template that has been expanded, one after another.
	Values []string

	client      netip.Addr
	clientKnown bool
}

// A Treatment is what a zone does with a request, given its key or the lack of one.
type Treatment uint8

// The treatments.
const (
	Count  Treatment = iota
	Skip             // the zone does not apply
	Reject           // the request gets 400
)

// Reset empties r, and keeps its room.
func (r *Request) Reset() {
	clear(r.Values)
	r.HTTP, r.Values, r.clientKnown = nil, r.Values[:0], false
}

// Client returns Caddy's {client_ip}, or the zero Addr.
func (r *Request) Client() netip.Addr {
	if !r.clientKnown {
		r.client, r.clientKnown = ParseAddress(r.ClientIP()), true
	}
	return r.client
}

// ClientIP returns Caddy's {client_ip} as text.
func (r *Request) ClientIP() string {
	text, _ := caddyhttp.GetVar(r.HTTP.Context(), caddyhttp.ClientIPVarKey).(string)
	return text
}

// RemoteIP returns the address of the connection. It is empty on a Unix socket.
func (r *Request) RemoteIP() string {
	host, _, _ := net.SplitHostPort(r.HTTP.RemoteAddr)
	return host
}

// HeaderOf returns the canonical name of the request header that a placeholder reads, or "".
func HeaderOf(placeholder string) string {
	if name, ok := strings.CutPrefix(placeholder, "http.request.header."); ok {
		return http.CanonicalHeaderKey(name)
	}
	return ""
}
