package replay

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
)

// This file compares what the rules read with what the logs have.

// credentials are the request headers that Caddy redacts.
var credentials = []string{"Authorization", "Cookie", "Proxy-Authorization"}

// unmetNeeds returns a note for each thing that is read on the way to a zone and
// that the logs cannot give.
func (p *player) unmetNeeds() (notes []string) {
	var all needs
	all.addZones(p.rules.Apps.RateLimit.Zones)
	for _, s := range p.servers.all {
		all = append(all, s.needs...)
	}
	for _, n := range all {
		if gap := p.gap(n.placeholder); gap != "" {
			notes = append(notes, fmt.Sprintf("%s reads %s, but %s", n.reader, describe(n.placeholder), gap))
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

func describe(placeholder string) string {
	switch header := keys.HeaderOf(placeholder); {
	case header != "":
		return "the header " + header
	case placeholder == schemePlaceholder:
		return "the scheme"
	case placeholder == filesOnDisk:
		return "files"
	}
	return "{" + placeholder + "}"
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
	case placeholder == schemePlaceholder && l.common > 0:
		return "the log lacks it for " + quantity(l.common, "request") + ", so it is taken to be http"
	case kind == filesOnDisk:
		return "replay sees the disk of this machine as it is now"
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
	lacking := l.noHeaders
	switch name {
	case "Referer", "User-Agent":
		lacking = l.noCombined
	case "X-Forwarded-For":
		lacking = l.noForwardedFor
	}
	switch {
	case l.redacted[name] && slices.Contains(credentials, name):
		return "the log redacts " + name + "; Caddy logs it only with the server option log_credentials"
	case l.redacted[name]:
		return "the log redacts " + name
	case lacking > 0:
		return "the log lacks the headers of " + quantity(lacking, "request")
	}
	return ""
}
