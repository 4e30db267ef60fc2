// Package warn logs what is amiss with a config that loads: at the load, or when
// a request first shows it.
package warn

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// Warnings collects the warnings about one config. Each says how to fix the config,
// and is logged only once.
type Warnings struct {
	Logger *zap.Logger

	mu     sync.Mutex
	byZone map[string][]string
}

// Warn logs a warning about a zone. An empty name means the config as a whole.
func (w *Warnings) Warn(zone, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.byZone[zone], message) {
		return
	}
	if w.byZone == nil {
		w.byZone = map[string][]string{}
	}
	if w.byZone[zone] = append(w.byZone[zone], message); zone == "" {
		w.Logger.Warn(message)
	} else {
		w.Logger.Warn(message, zap.String("zone", zone))
	}
}

// About returns the warnings that have been logged about a zone, sorted.
func (w *Warnings) About(zone string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(w.byZone[zone]))
}

// A Warner logs the warnings about one zone. Requests call it too, since some
// mistakes only show in traffic, so it is safe for concurrent use.
type Warner struct {
	Warnings *Warnings
	Zone     string
	// TrustsProxies is set if the zone's server has trusted proxies.
	TrustsProxies bool

	warnedOfProxy, warnedOfAddress, warnedOfUnknown, warnedOfMatch, warnedOfPlan, warnedOfCost, warnedOfLimit, warnedOfStart atomic.Bool
}

// Warn logs a warning about the zone.
func (w *Warner) Warn(format string, args ...any) { w.Warnings.Warn(w.Zone, format, args...) }

// firstTime sets the flag, and reports whether this call was the first to do so.
// It reads before it writes, so that later requests do not contend for the flag.
func firstTime(warned *atomic.Bool) bool { return !warned.Load() && !warned.Swap(true) }

// MeantToVary matches a literal key, such as "remote_ip", whose author surely
// expected it to differ between clients.
var MeantToVary = regexp.MustCompile(`(?i)^(ip|host|path|uri|authorization|user([-_]?(id|agent))?|api[-_]?key|token|(remote|client)([-_.]?(ip|host|addr))?)$` +
	`|^(x-|cf-|http\.|(header|query|cookie)\b)|[{}$]`)

// namesRequest finds a word in a literal key that names a part of a request, as in
// binary_remote_addr. namesEveryone finds one that says a single bucket is meant.
var (
	namesRequest = regexp.MustCompile(`(?i)(^|[^a-z])(ip(v[46])?|host|user|key|token|path|ur[il]|query|arg|body|email|id)($|[^a-z])` +
		`|addr|remote|client|forwarded|real.?ip|source.?ip|header|cookie|session|username|authorization`)
	namesEveryone = regexp.MustCompile(`(?i)global|static|shared|every|total|(^|[^a-z])all($|[^a-z])`)
)

// OfKey warns of a key that does not tell clients apart as it seems to.
func (w *Warner) OfKey(key *keys.Template, server *caddyhttp.Server) {
	text := strings.TrimSpace(key.String())
	if key.Constant() && (text == "" || MeantToVary.MatchString(text) || namesRequest.MatchString(text) && !namesEveryone.MatchString(text)) {
		w.Warn(`the key %q holds no placeholder, so all clients share one bucket; write "key ip", "key header <name>", a placeholder in braces, or "key global"`, key)
	}
	for _, part := range key.Parts {
		w.ofPart(part, server)
	}
}

func (w *Warner) ofPart(part keys.Part, server *caddyhttp.Server) {
	switch {
	case part.Placeholder == "http.request.remote" || part.Placeholder == "http.request.remote.port":
		w.Warn(`the key holds the source port, so each new connection gets a fresh bucket; write "key ip", or {client_ip} in a template`)
	case part.Placeholder == "http.request.hostport" || part.Placeholder == "http.request.port":
		w.Warn(`the key holds the port that the client wrote in Host, so each other port gets a fresh bucket; write {host}, with {http.request.local.port} if ports count apart`)
	case part.Source != keys.Body && (part.Placeholder == "http.request.body" || part.Placeholder == "http.request.body_base64"):
		w.Warn(`the key holds the whole body, so a request of any size is read into memory; for one field of a form or of JSON, write "key body <field>"`)
	case strings.HasPrefix(part.Placeholder, "http.request.body."):
		w.warnUnknown(part.Placeholder)
	case part.Source == keys.Header && part.Name == "X-Forwarded-For":
		w.Warn(`the key holds X-Forwarded-For as it was sent, which clients can forge; set trusted_proxies and trusted_proxies_strict on the server, and write "key ip"`)
	case part.Source == keys.RemoteHost && w.TrustsProxies:
		w.Warn(`the key holds {remote_host}, which is the proxy's address on a server with trusted_proxies; write "key ip", or {client_ip} in a template`)
	case part.Source == keys.Header && caddycompat.DropsHeader(server, part.Name):
		w.Warn(`Caddy drops request headers with "_" or "." in their name, so %s is missing from every key; use a name with hyphens, `+
			`or list it in the server's expected_underscore_headers or expected_dot_headers`, part.Name)
	}
}

// bodyField matches the placeholders that one might expect for a field of the body.
var bodyField = regexp.MustCompile(`^(http\.request\.)?(body|form|json)\.`)

// OfUnknown warns of a placeholder that a request lacks. That cannot be known
// sooner, because handlers define placeholders as they run.
func (w *Warner) OfUnknown(name string) {
	if firstTime(&w.warnedOfUnknown) {
		w.warnUnknown(name)
	}
}

func (w *Warner) warnUnknown(name string) {
	written := caddyfile.Segment{{Text: "{" + name + "}"}}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&written)
	fix := "check its spelling, and that the handler that sets it runs before rate_limit"
	switch {
	case strings.HasPrefix(name, "http.auth."):
		fix = "it is only set after authentication, so put the authentication and then rate_limit in a route block"
	case bodyField.MatchString(name):
		fix = fmt.Sprintf(`Caddy has none for a field of the body; to count by that field, write "key body %s"`, bodyField.ReplaceAllString(name, ""))
	case written[0].Text != "{"+name+"}":
		fix = "shorthands do not work in JSON, so write " + written[0].Text
	case strings.Contains(name, "remote") || strings.Contains(name, "client_ip"):
		fix = `for the client's address write "key ip", or {client_ip} in a template`
	}
	w.Warn("the placeholder {%s} is unknown here and counts as empty; %s", name, fix)
}

// OfNoAddress warns that a request has no client address.
func (w *Warner) OfNoAddress() {
	if firstTime(&w.warnedOfAddress) {
		w.Warn("a request has no client address, as on a Unix socket, so all such clients share one bucket; set trusted_proxies_unix on the server, or use another key")
	}
}

// OfMatchError warns of a matcher that failed. The error can quote the request.
func (w *Warner) OfMatchError(err error) {
	if firstTime(&w.warnedOfMatch) {
		w.Warn("match failed with %.200q, so the zone does not count such requests; write it so that it cannot fail, as by testing a value before converting it", err)
	}
}

// OfPlanSpelling warns of a value that differs from a plan's name only in letter
// case or in the spaces around it.
func (w *Warner) OfPlanSpelling(placeholder, plan string) {
	if firstTime(&w.warnedOfPlan) {
		w.Warn("{%s} had a value that differs from the plan %q in letter case or spaces, so the request got the zone's own limit; "+
			"spell the plan as the value is spelled, or list both spellings", placeholder, plan)
	}
}

// OfCost warns of a cost that is read before its placeholder has a value.
func (w *Warner) OfCost(text string) {
	name := syntax.Placeholder(text)
	for _, late := range []string{"http.response.", "http.reverse_proxy.", "http.intercept.", "http.request.duration"} {
		if strings.HasPrefix(name, late) {
			header := "<name>"
			if _, named, ok := strings.Cut(name, ".header."); ok {
				header = named
			}
			w.Warn(`cost is read before the request starts, when %s has no value yet, so each request counts as 1; `+
				`write "cost response_header %s", "cost response_bytes", "cost response_time" or "cost llm_tokens"`, text, header)
		}
	}
}

// OfBadCost warns of a response whose header holds no cost.
func (w *Warner) OfBadCost(header, value string) {
	if firstTime(&w.warnedOfCost) {
		w.Warn("a response had %.50q in %s, so its request cost the reserve; have the upstream send a number that is not negative, such as 3 or 2.5", value, header)
	}
}

// OfBadValue warns of a value of limit_from or period_start that cannot be read.
func (w *Warner) OfBadValue(option string, err error) {
	warned := &w.warnedOfLimit
	if option == "period_start" {
		warned = &w.warnedOfStart
	}
	if firstTime(warned) {
		w.Warn("a request had a value of %s that cannot be read, so its key keeps its last good one, if it has any: %v", option, err)
	}
}

// OfOpenTerms warns of an option whose placeholder a client can set.
func (w *Warnings) OfOpenTerms(zone, option, placeholder string) {
	if header := keys.HeaderOf(placeholder); header != "" {
		w.Warn(zone, `%s reads the header %s, and no earlier handler always sets or deletes it, so a client can choose its own terms; `+
			`in a route block, put "request_header -%[2]s" first, then the handler that sets it, and then rate_limit`, option, header)
	} else {
		w.Warn(zone, "%s reads {%s}, so a client can choose its own terms; take the value from a header that forward_auth sets, or from map", option, placeholder)
	}
}

// OfUnnamed warns of a distributed zone that has a generated name. The Caddyfile
// adapter calls it, because the JSON does not show which names were generated.
func OfUnnamed(zone string, at caddyfile.Token) {
	caddy.Log().Named("rate_limit").Warn(
		`the distributed zone has no name, so it is named after its site, and nodes with different site addresses count apart; add one, as in "name api"`,
		zap.String("zone", zone), zap.String("file", at.File), zap.Int("line", at.Line))
}
