package caddyratelimit

import (
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
)

// This file holds the warnings about configs that load but are unlikely to do
// what was meant. Each names the fix, and is logged once per zone and config.

type warning struct{ zone, message string }

func (a *App) warn(zone, message string) {
	if _, repeat := a.warnings.LoadOrStore(warning{zone, message}, true); repeat {
		return
	}
	if zone == "" {
		a.logger.Warn(message)
	} else {
		a.logger.Warn(message, zap.String("zone", zone))
	}
}

func (r *rule) warn(format string, args ...any) {
	r.directive.app.warn(r.Name, fmt.Sprintf(format, args...))
}

// firstTime keeps a warning that requests trigger from costing them anything.
func firstTime(warned *atomic.Bool) bool { return !warned.Load() && !warned.Swap(true) }

func (h *Handler) warnOfOptions() {
	if len(h.rules) == 0 {
		h.app.warn("", `a rate_limit directive has no zone and limits nothing; give it a rate, as in "rate_limit 100r/m"`)
	}
	if h.Jitter > 1 {
		h.app.warn("", fmt.Sprintf("jitter %v is read as %[1]v%%; write it as a share from 0 to 1, such as 0.2", h.Jitter))
	}
	if d := h.Distributed; d != nil && (d.ReadInterval != 0 || d.WriteInterval != 0 || d.PurgeAge != 0) {
		h.app.warn("", "read_interval, write_interval and purge_age have no effect, because distributed zones count in Redis; remove them")
	}
	if len(h.Storage) > 0 {
		h.app.warn("", "storage in rate_limit has no effect; remove it, and use the global options redis to share counts or persist to keep them")
	}
}

// meantToVary matches literal keys that were surely meant as something else.
var meantToVary = regexp.MustCompile(`(?i)^(ip|host|path|uri|authorization|user([-_]?(id|agent))?|api[-_]?key|token|(remote|client)([-_.]?(ip|host|addr))?)$` +
	`|^(x-|cf-|http\.|(header|query|cookie)\b)|[{}$]`)

func (r *rule) warnOfConfig(config *Zone) {
	switch {
	case config.hasLegacyKey():
		r.warn(`the zone has no key, so all clients share one bucket; add "key ip" to count per client, or "key global" to keep it so`)
	case r.Keys.Constant() && meantToVary.MatchString(config.Key):
		r.warn(`the key %q holds no placeholder, so all clients share one bucket; write "key ip", "key header <name>", a placeholder in braces, or "key global"`, config.Key)
	}
	if config.Plans["default"] != nil {
		r.warn(`the plan "default" is only for requests whose value is that word; all other values get the zone's own limit, so set that instead`)
	}
	if r.Distributed && r.directive.app.Redis == nil {
		r.warn(`distributed needs Redis, so the zone counts on this node alone; add to the global options: rate_limit { redis redis://127.0.0.1:6379 }, ` +
			`which is apps.rate_limit.redis.url in JSON`)
	}
	for _, part := range r.Keys.Parts {
		r.warnOfPart(part, r.directive.server)
	}
}

func (r *rule) warnOfPart(part keys.Part, server *caddyhttp.Server) {
	switch {
	case part.Placeholder == "http.request.remote" || part.Placeholder == "http.request.remote.port":
		r.warn(`the key holds the source port, so each new connection gets a fresh bucket; write "key ip", or {client_ip} in a template`)
	case part.Placeholder == "http.request.hostport" || part.Placeholder == "http.request.port":
		r.warn(`the key holds the port that the client wrote in Host, so each other port gets a fresh bucket; write {host}, with {http.request.local.port} if ports count apart`)
	case part.Source == keys.Header && part.Name == "X-Forwarded-For":
		r.warn(`the key holds X-Forwarded-For as it was sent, which clients can forge; set trusted_proxies and trusted_proxies_strict on the server, and write "key ip"`)
	case part.Source == keys.RemoteHost && trustsProxies(server):
		r.warn(`the key holds {remote_host}, which is the proxy's address on a server with trusted_proxies; write "key ip", or {client_ip} in a template`)
	case part.Source == keys.Header && drops(server, part.Name):
		r.warn(`Caddy drops request headers with "_" or "." in their name, so %s is missing from every key; use a name with hyphens, `+
			`or list it in the server's expected_underscore_headers or expected_dot_headers`, part.Name)
	}
}

// trustsProxies reads an unexported field, since provisioning clears the
// exported one before handlers can see it.
func trustsProxies(server *caddyhttp.Server) bool {
	if server == nil {
		return false
	}
	source := reflect.ValueOf(server).Elem().FieldByName("trustedProxies")
	return source.IsValid() && !source.IsZero()
}

func drops(server *caddyhttp.Server, header string) bool {
	if server == nil || !strings.ContainsAny(header, "_.") {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(server.ExpectedUnderscoreHeaders, server.ExpectedDotHeaders), func(expected string) bool {
		prefix, isPrefix := strings.CutSuffix(strings.ToLower(expected), "*")
		return strings.EqualFold(expected, header) || isPrefix && strings.HasPrefix(strings.ToLower(header), prefix)
	})
}

// warnOfUnknown waits for a request, because handlers define placeholders as
// they run.
func (r *rule) warnOfUnknown(name string) {
	if !firstTime(&r.warnedOfUnknown) {
		return
	}
	written := caddyfile.Segment{{Text: "{" + name + "}"}}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&written)
	fix := "check its spelling, and that the handler that sets it runs before rate_limit"
	switch {
	case strings.HasPrefix(name, "http.auth."):
		fix = "it is only set after authentication, so put the authentication and then rate_limit in a route block"
	case written[0].Text != "{"+name+"}":
		fix = "shorthands do not work in JSON, so write " + written[0].Text
	case strings.Contains(name, "remote") || strings.Contains(name, "client_ip"):
		fix = `for the client's address write "key ip", or {client_ip} in a template`
	}
	r.warn("the placeholder {%s} is unknown here and counts as empty; %s", name, fix)
}

func (r *rule) warnOfNoAddress() {
	if firstTime(&r.warnedOfAddress) {
		r.warn("a request has no client address, as on a Unix socket, so all such clients share one bucket; set trusted_proxies_unix on the server, or use another key")
	}
}

func (r *rule) warnIfProxyUntrusted(req *http.Request) {
	if r.warnedOfProxy.Load() || req.Header["X-Forwarded-For"] == nil {
		return
	}
	if trusted, _ := caddyhttp.GetVar(req.Context(), caddyhttp.TrustedProxyVarKey).(bool); !trusted && firstTime(&r.warnedOfProxy) {
		r.warn("requests carry X-Forwarded-For from a private address that is not trusted, so all clients of that proxy count as one; add it to the server's trusted_proxies")
	}
}

// warnOfZones needs the whole config.
func (a *App) warnOfZones() {
	used := map[string]bool{}
	for _, h := range a.handlers {
		for _, name := range h.Use {
			used[name] = true
		}
	}
	for name := range a.Zones {
		if !used[name] {
			a.warn(name, fmt.Sprintf(`no directive uses this global zone, so it limits nothing; add "rate_limit %s" to a site, or list it in a handler's "use"`, name))
		}
	}
	for _, z := range a.zones.Zones() {
		if len(a.zones.Named(z.Name)) > 1 {
			a.warn(z.Name, "zones of this name have different limits, so each keeps its own counts; give them names of their own, or one limit to share counts")
		}
	}
}
