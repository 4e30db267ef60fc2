package replay

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// This file says where the logs tell too little for a replay to be exact.

var (
	// credentials are the request headers that Caddy redacts.
	credentials = []string{"Authorization", "Cookie", "Proxy-Authorization"}
	// combinedHeaders are those that the Combined format has.
	combinedHeaders = []string{"Referer", "User-Agent"}

	headerMatcher = regexp.MustCompile(`"header(?:_regexp)?"\s*:\s*\{\s*"([^"]+)"`)
)

// notes returns what concerns the replay as a whole.
func (p *player) notes() []string {
	l, notes := p.logs, slices.Concat([]string{}, p.logs.unused, p.plugin.Warnings()[""])
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if l.guessedUnit > 0 {
		note("the duration of %s is a whole number, read as seconds below 1000 and as nanoseconds from there; "+
			"if the log has a duration_format, give it with --duration-format", quantity(l.guessedUnit, "request"))
	}
	if l.noAddress > 0 {
		note("the log has no client address for %s, as with a Unix socket, a host name or a hash; a key of ip takes those for one client",
			quantity(l.noAddress, "request"))
	}
	if l.noHost > 0 && p.opts.Host == "" && len(p.servers.limitedSites) > 1 {
		note("the log has no host for %s, so %s is assumed; choose another site with --host", quantity(l.noHost, "request"), p.servers.defaultHost())
	}
	if len(directiveInJSON.FindAll(p.rules.source, -1)) > p.servers.replayed {
		note("a rate_limit directive in handle_errors, or inside a handler such as reverse_proxy, is left out, since a log does not say which requests got there")
	}
	if p.failures > 0 {
		note("a matcher failed for %s, first with: %v", quantity(p.failures, "request"), p.firstFailure)
	}
	matched := map[string]bool{}
	for _, match := range headerMatcher.FindAllSubmatch(p.rules.source, -1) {
		matched[http.CanonicalHeaderKey(string(match[1]))] = true
	}
	for _, name := range slices.Sorted(maps.Keys(matched)) {
		if gap := l.headerGap(name); gap != "" {
			note("a matcher reads the header %s, but %s", name, gap)
		}
	}
	return notes
}

// zoneNotes returns what concerns one zone.
func (p *player) zoneNotes(t *tally, requests int64, warnings []string) []string {
	l, notes := p.logs, slices.Concat([]string{}, warnings)
	note := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
	}
	for _, rule := range p.zoneRules {
		if p.tallyOf(rule.Zone) != t {
			continue
		}
		for _, name := range rule.Placeholders {
			if gap := p.gap(name); gap != "" {
				note("the zone needs {%s}, but %s", name, gap)
			}
		}
	}
	if t.fallbacks > 0 {
		note("%s had no key, and counted as if_missing says", quantity(t.fallbacks, "request"))
	}
	if t.keyless > 0 {
		note("%s had no key, and would get 400 under if_missing reject; the figures leave those out", quantity(t.keyless, "request"))
	}
	if t.unanswered > 0 {
		note("the log shows a rate limit's refusal and not the application's answer for %s, so count_status takes those to count",
			quantity(t.unanswered, "request"))
	}
	switch inFlight := t.Limit.Kind() == ratelimit.KindInFlight; {
	case requests == 0 && t.keyless == 0:
		note("no request reached this zone; check its site and matchers against the log, or give --host")
	case inFlight && l.untimed > 0:
		note("concurrent needs each request's duration, but the log lacks it for %s, which never overlap others", quantity(l.untimed, "request"))
	case l.wholeSeconds == l.requests && t.Limit.Window() < 10*time.Second:
		note("the log has times in whole seconds, which is coarse for this limit: the requests of one second seem to come at once")
	}
	return notes
}

// gap says why the logs cannot give a placeholder's value, if they cannot.
func (p *player) gap(placeholder string) string {
	l, field := p.logs, strings.TrimPrefix(placeholder, "http.request.")
	kind, detail, _ := strings.Cut(field, ".")
	switch {
	case kind == "header":
		return l.headerGap(http.CanonicalHeaderKey(detail))
	case kind == "cookie":
		return l.headerGap("Cookie")
	case (kind == "host" || kind == "hostport") && l.noHost > 0 && p.opts.Host == "":
		return "the log lacks the host of " + quantity(l.noHost, "request") + "; give it with --host"
	case placeholder == "http.auth.user.id":
		if l.withUser == 0 {
			return "the log names no user"
		}
	case strings.HasPrefix(placeholder, "http.auth."), slices.Contains([]string{"tls", "body", "body_base64", "local"}, kind):
		return "an access log lacks it"
	case strings.HasPrefix(placeholder, "time."):
		return "that is the time of the replay, not of the log"
	}
	return ""
}

func (l *logs) headerGap(name string) string {
	switch {
	case l.redacted[name] && slices.Contains(credentials, name):
		return "the log redacts " + name + "; Caddy logs it only with the server option log_credentials"
	case l.redacted[name]:
		return "the log redacts " + name
	case l.noHeaders > 0 && !slices.Contains(combinedHeaders, name):
		return "the log lacks the headers of " + quantity(l.noHeaders, "request")
	}
	return ""
}
