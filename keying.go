package caddyratelimit

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// key returns the request's key in a zone, and whether the zone counts it.
func (v *visit) key(rule *rule) (key ratelimit.Key, counted bool) {
	switch {
	case rule.Keys.IsClientIP():
		if client := v.clientAddress(rule); client.IsValid() {
			return rule.Keys.Grouping.Key(client), true
		}
	case rule.Keys.Constant():
		return rule.constantKey, true
	default:
		if values, present := v.expand(rule); present {
			return rule.Keys.Key(values), true
		}
	}
	return v.fallbackKey(rule)
}

// fallbackKey applies if_missing. An address gets its twin, so that sending a
// client's address as one's key does not reach that client's bucket.
func (v *visit) fallbackKey(rule *rule) (key ratelimit.Key, counted bool) {
	switch rule.ifMissing {
	case missingReject:
		if !rule.Monitor {
			v.keyless = rule
		}
		return key, false
	case missingSkip:
		return key, false
	case missingIP:
		if client := v.clientAddress(rule); client.IsValid() {
			return rule.Keys.Grouping.Key(client).Twin(), true
		}
		rule.warnOfNoAddress()
	}
	return keys.Shared, true
}

// clientAddress returns Caddy's {client_ip}, or the zero Addr.
func (v *visit) clientAddress(rule *rule) netip.Addr {
	if !v.clientKnown {
		v.client, v.clientKnown = keys.ParseAddress(v.clientIP()), true
	}
	if v.client.IsPrivate() || v.client.IsLoopback() {
		rule.warnIfProxyUntrusted(v.r)
	}
	return v.client
}

func (v *visit) clientIP() string {
	text, _ := caddyhttp.GetVar(v.r.Context(), caddyhttp.ClientIPVarKey).(string)
	return text
}

// remoteIP is empty on a Unix socket.
func (v *visit) remoteIP() string {
	host, _, _ := net.SplitHostPort(v.r.RemoteAddr)
	return host
}

func (v *visit) isExempt(rule *rule) bool {
	client := v.clientAddress(rule)
	return slices.ContainsFunc(rule.exempt, func(network netip.Prefix) bool { return network.Contains(client) })
}

// expand reads the parts of the rule's key, each once: what a client sent is
// never expanded again. The key is not present if all its placeholders are
// empty, or if a repeated header or parameter makes it ambiguous.
func (v *visit) expand(rule *rule) (values []string, present bool) {
	first := len(v.values)
	for i := range rule.Keys.Parts {
		part := &rule.Keys.Parts[i]
		value, ambiguous := v.read(rule, part)
		if ambiguous {
			return nil, false
		}
		present = present || value != "" && part.Source != keys.Literal
		v.values = append(v.values, value)
	}
	return v.values[first:], present
}

func (v *visit) read(rule *rule, part *keys.Part) (value string, ambiguous bool) {
	switch part.Source {
	case keys.Literal:
		return part.Name, false
	case keys.ClientIP:
		if !v.clientAddress(rule).IsValid() {
			rule.warnOfNoAddress()
		}
		return v.clientIP(), false
	case keys.RemoteHost:
		return v.remoteIP(), false
	case keys.Header:
		return only(v.r.Header[part.Name])
	case keys.Query:
		return only(v.r.URL.Query()[part.Name])
	default:
		return part.Normalize(v.placeholder(rule, part.Name)), false
	}
}

func only(values []string) (value string, ambiguous bool) {
	if len(values) == 1 {
		return values[0], false
	}
	return "", len(values) > 1
}

func (v *visit) placeholder(rule *rule, name string) string {
	repl, ok := v.r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if !ok {
		return ""
	}
	value, known := repl.GetString(name)
	if !known {
		rule.warnOfUnknown(name)
	}
	return value
}

// demand returns the limit of the request's plan and the request's cost. An
// unlimited plan costs nothing, which leaves only a ban to refuse it.
func (v *visit) demand(rule *rule) (limit *ratelimit.Limit, cost int64) {
	limit, cost = rule.Limit, rule.cost
	if rule.planFrom != "" {
		if plan, ok := rule.Plans[v.placeholder(rule, rule.planFrom)]; ok {
			if plan == nil {
				return limit, 0
			}
			limit = plan
		}
	}
	if rule.costFrom != "" {
		cost = parseCost(v.placeholder(rule, rule.costFrom))
	}
	return limit, cost
}

// parseCost lets no value gain anything: one that is no whole number above zero
// costs one, and one too large to hold costs more than any limit.
func parseCost(text string) int64 {
	if text = strings.TrimPrefix(strings.TrimSpace(text), "+"); text == "" || strings.Trim(text, "0123456789") != "" {
		return 1
	}
	cost, err := strconv.ParseInt(text, 10, 64)
	if errors.Is(err, strconv.ErrRange) {
		return math.MaxInt64
	}
	return max(cost, 1)
}

// label returns the text of a hit's key, if it needs one and may be shown.
func (v *visit) label(h hit, key ratelimit.Key) string {
	if !h.Reveals() || !h.Keys.NeedsLabel(key) {
		return ""
	}
	return h.Keys.Label(v.values[h.firstValue:][:len(h.Keys.Parts)])
}
