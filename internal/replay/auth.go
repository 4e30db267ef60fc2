package replay

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/accesslog"
)

// This file has the stand-ins for authentication, which go by the logged status
// and user.

// authenticate stands in for basic_auth. Caddy logs the user of a request that
// passed it, even if the application then answers 401.
func authenticate(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	x := exchangeOf(r)
	if x.unauthorized() {
		countIf(&x.guesses.failedLogins, x.entry.Has(accesslog.Common))
		return nil
	}
	x.identify()
	return next.ServeHTTP(w, r)
}

// forwardAuth stands in for forward_auth, whose answer no log has.
func forwardAuth(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	x := exchangeOf(r)
	x.guesses.metForwardAuth = true
	if x.unauthorized() {
		x.guesses.deniedByForwardAuth++
		return nil
	}
	x.identify()
	return next.ServeHTTP(w, r)
}

func (x *exchange) unauthorized() bool {
	return x.entry.User == "" && x.entry.Status == http.StatusUnauthorized
}

// identify sets the placeholder that authentication would have set.
func (x *exchange) identify() {
	if x.entry.User != "" {
		x.replacer.Set("http.auth.user.id", x.entry.User)
	}
}
