package replay

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// This file says where the logs tell too little for a replay to be exact.

// guesses record where requests needed something that no log or rule gave.
type guesses struct {
	site            string // taken for requests with no host
	unloadedProxies string // a source of trusted_proxies that would have applied

	trusted, forwarded int64  // requests whose client the rules' trusted_proxies found, and did not
	forwardingHeader   string // of the last of the latter

	failedLogins        int64 // 401s in the Common format, taken to be basic_auth's
	metForwardAuth      bool
	deniedByForwardAuth int64
}

// An arrivalGuess is what one request adds to the guesses before any route sees it.
type arrivalGuess struct {
	site, unloadedProxies, forwardingHeader string
	trusted                                 bool
}

func (g *guesses) add(one arrivalGuess) {
	g.site, g.unloadedProxies = cmp.Or(g.site, one.site), cmp.Or(one.unloadedProxies, g.unloadedProxies)
	g.forwardingHeader = cmp.Or(one.forwardingHeader, g.forwardingHeader)
	countIf(&g.trusted, one.trusted)
	countIf(&g.forwarded, one.forwardingHeader != "")
}

// notes returns what concerns the replay as a whole.
func (p *player) notes() []string {
	l, notes := p.logs, slices.Concat([]string{}, p.logs.unused, p.app.Warnings.About(""))
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	for _, z := range p.leftOut {
		note("zone %q is left out: %s", z.Name, whyLeftOut(z))
	}
	if l.guessedUnit > 0 {
		note("the duration of %s is a whole number, read as seconds below 1000 and as nanoseconds from there; "+
			"if the log has a duration_format, give it with --duration-format", quantity(l.guessedUnit, "request"))
	}
	if l.noStatus > 0 {
		note("the log has no status for %s, so 200 is assumed", quantity(l.noStatus, "request"))
	}
	if l.refused*4 >= l.requests {
		note("%s of the logged requests were refused by a limit already, as with status 429; refused clients retry or give up, "+
			"so the suggestions fit their retries and not their needs; use a log from a time with no limit, or with monitor", percent(l.refused, l.requests))
	}
	if p.countsByAddress() {
		notes = append(notes, p.addressNotes()...)
	}
	g := &p.guesses
	if g.site != "" && p.servers.sites > 1 {
		note("the log has no host for %s, so %s is assumed; choose another site with --host", quantity(l.noHost, "request"), g.site)
	}
	if g.unloadedProxies != "" {
		note("trusted_proxies %s is not loaded, so requests that were logged with a proxy's address keep it; "+
			"give the proxies' ranges as trusted_proxies static", g.unloadedProxies)
	}
	if g.metForwardAuth {
		note("forward_auth is not asked, so the zones after it lack the headers that it copies, and see the requests that it denied with any status but 401")
	}
	if g.deniedByForwardAuth > 0 {
		note("the log does not say whether forward_auth or the application answered 401 to %s, so no zone after forward_auth sees those; "+
			"to count them, take forward_auth out of the rules", quantity(g.deniedByForwardAuth, "request"))
	}
	if g.failedLogins > 0 {
		note("the log does not say whether basic_auth or the application answered 401 to %s, so no zone after basic_auth sees those",
			quantity(g.failedLogins, "request"))
	}
	if len(directiveInJSON.FindAll(p.rules.source, -1)) > p.servers.replayed {
		note("a rate_limit directive in handle_errors, or inside a handler such as reverse_proxy, is left out, since a log does not say which requests got there")
	}
	if p.failures > 0 {
		note("a matcher failed for %s, first with: %v", quantity(p.failures, "request"), p.firstFailure)
	}
	return append(notes, p.unmetNeeds()...)
}

// countsByAddress reports whether the key of any zone has an address in it.
func (p *player) countsByAddress() bool {
	return slices.ContainsFunc(p.tallies, func(t *tally) bool {
		return t.fallbacks > 0 || slices.ContainsFunc(t.Keys.Parts, func(part keys.Part) bool {
			return part.Source == keys.ClientIP || part.Source == keys.RemoteHost
		})
	})
}

// zoneNotes returns what concerns one zone.
func (p *player) zoneNotes(t *tally, requests int64) []string {
	l, notes := p.logs, slices.Concat([]string{}, p.app.Warnings.About(t.Name))
	note := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
	}
	for _, z := range p.app.Directives.Zones() {
		if p.tallyOf(z) != t {
			continue
		}
		if gap := l.responseGap(z); gap != "" {
			note("%s", gap)
		}
		for _, gap := range accountGaps(z) {
			note("%s", gap)
		}
		for _, name := range z.Keying.Placeholders() {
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
		note("the log shows a rate limit's refusal and not the application's answer for %s, so those keep what they took at their start",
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

// accountGaps says what no log tells of a zone's accounts.
func accountGaps(z *zone.Zone) (gaps []string) {
	if z.IsQuota() && !z.HasPeriods() {
		gaps = append(gaps, "the log does not say what keys had used before it begins, so each starts with all of its credit")
	}
	if z.Accounts == nil {
		return gaps
	}
	if z.Accounts.ReadsRequests() {
		gaps = append(gaps, "no account service is asked, so a request whose line in the log lacks the value of limit_from or period_start "+
			"gets the zone's own limit and calendar; suggestions are only for those without a limit_from")
	}
	if len(z.Accounts.Thresholds) > 0 {
		gaps = append(gaps, "notify is left out: a replay emits no event")
	}
	return gaps
}
