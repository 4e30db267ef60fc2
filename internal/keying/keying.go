// Package keying reads from a request the key, plan and cost that it has in one zone.
package keying

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The values of [Options.IfMissing].
const (
	MissingIP     = "ip"
	MissingShared = "shared"
	MissingStrict = "strict"
	MissingSkip   = "skip"
	MissingReject = "reject"
)

// Options are the checked options of a zone that say how to read its requests.
type Options struct {
	Template  *keys.Template
	IfMissing string
	Exempt    []netip.Prefix

	// Cost is what each request takes, unless CostFrom names a placeholder that holds that.
	Cost     int64
	CostFrom string

	// PlanFrom names the placeholder that picks one of Plans.
	PlanFrom string
	Plans    map[string]*ratelimit.Limit

	// LimitFrom and PeriodStart name the placeholders of those options.
	LimitFrom, PeriodStart string

	Warner *warn.Warner
}

// A Reader reads the requests of one zone. It implements zone.Keying.
type Reader struct {
	Options

	constantKey ratelimit.Key     // if the template has no placeholder
	planLike    map[string]string // the names of the plans, by their lower case

	limitHeader, startHeader string // if that is what LimitFrom and PeriodStart name
}

// NewReader returns a Reader that is safe for concurrent use.
func NewReader(opts Options) *Reader {
	k := &Reader{Options: opts, planLike: map[string]string{}}
	k.limitHeader, k.startHeader = keys.HeaderOf(k.LimitFrom), keys.HeaderOf(k.PeriodStart)
	if k.Template.Constant() {
		k.constantKey = k.Template.Key([]string{k.Template.Parts[0].Name})
	}
	for name := range k.Plans {
		k.planLike[strings.ToLower(name)] = name
	}
	return k
}

// Key returns the request's key, and whether the zone counts the request. With
// preflight, it returns the separate key of the client's CORS preflights.
func (k *Reader) Key(r *keys.Request, preflight bool) (ratelimit.Key, keys.Treatment) {
	ifMissing := k.IfMissing
	switch {
	case len(k.Exempt) > 0 && k.isExempt(r):
		return ratelimit.Key{}, keys.Skip
	case preflight:
		return k.Template.PreflightKey(k.client(r)), keys.Count
	case k.Template.IsClientIP():
		if client := k.client(r); client.IsValid() {
			return k.Template.Grouping.Key(client), keys.Count
		}
	case k.Template.Constant():
		return k.constantKey, keys.Count
	default:
		values, ambiguous := k.expand(r)
		if values != nil {
			return k.Template.Key(values), keys.Count
		}
		switch {
		case ambiguous && ifMissing == MissingSkip: // the application may still find a key
			ifMissing = MissingIP
		case ambiguous && ifMissing == MissingStrict: // so that many addresses gain nothing by hiding it
			ifMissing = MissingShared
		}
	}
	if ifMissing == MissingReject && reply.IsPreflight(r.HTTP) { // a browser cannot put a key in one
		ifMissing = MissingIP
	}
	return k.fallbackKey(r, ifMissing)
}

// fallbackKey returns the key of a request that has none, as if_missing says. It marks
// an address with [ratelimit.Key.Twin], so that a client who sends another's address as
// its key cannot spend that address's bucket.
func (k *Reader) fallbackKey(r *keys.Request, ifMissing string) (ratelimit.Key, keys.Treatment) {
	switch ifMissing {
	case MissingReject:
		return ratelimit.Key{}, keys.Reject
	case MissingSkip:
		return ratelimit.Key{}, keys.Skip
	case MissingIP, MissingStrict:
		if client := k.client(r); client.IsValid() {
			return k.Template.Grouping.Key(client).Twin(), keys.Count
		}
		k.Warner.OfNoAddress()
	}
	return keys.Shared, keys.Count
}

// client returns Caddy's {client_ip}, or the zero Addr.
func (k *Reader) client(r *keys.Request) netip.Addr {
	client := r.Client()
	k.Warner.IfProxyHidesClient(r, client)
	return client
}

func (k *Reader) isExempt(r *keys.Request) bool {
	client := k.client(r)
	return slices.ContainsFunc(k.Exempt, func(network netip.Prefix) bool { return network.Contains(client) })
}

// expand reads the parts of the key, each once: what a client sent is
// never expanded again. There are no values if all the placeholders are empty,
// or if one is ambiguous: see [keys.Part.Read].
func (k *Reader) expand(r *keys.Request) (values []string, ambiguous bool) {
	first, present := len(r.Values), false
	for i := range k.Template.Parts {
		part := &k.Template.Parts[i]
		value, ambiguous := k.read(r, part)
		if ambiguous && (value == "" || k.IfMissing != MissingStrict) {
			return nil, true
		}
		present = present || value != "" && part.Source != keys.Literal
		r.Values = append(r.Values, value)
	}
	if !present {
		return nil, false
	}
	return r.Values[first:], false
}

func (k *Reader) read(r *keys.Request, part *keys.Part) (value string, ambiguous bool) {
	switch part.Source {
	case keys.Literal:
		return part.Name, false
	case keys.ClientIP:
		if !k.client(r).IsValid() {
			k.Warner.OfNoAddress()
		}
		return r.ClientIP(), false
	case keys.RemoteHost:
		return r.RemoteIP(), false
	case keys.Placeholder:
		return part.Normalize(k.placeholder(r, part.Name)), false
	default:
		return part.Read(r.HTTP)
	}
}

func (k *Reader) placeholder(r *keys.Request, name string) string {
	repl, ok := r.HTTP.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	if !ok {
		return ""
	}
	value, known := repl.GetString(name)
	if !known {
		k.Warner.OfUnknown(name)
	}
	return value
}

// Price returns the name of the request's plan, and the units that it takes.
func (k *Reader) Price(r *keys.Request) (plan string, units int64) {
	if k.PlanFrom != "" {
		plan = k.plan(r)
	}
	if k.CostFrom != "" {
		return plan, parseCost(k.placeholder(r, k.CostFrom))
	}
	return plan, k.Cost
}

func (k *Reader) plan(r *keys.Request) string {
	plan := k.placeholder(r, k.PlanFrom)
	if _, listed := k.Plans[plan]; !listed {
		if meant, ok := k.planLike[strings.ToLower(strings.TrimSpace(plan))]; ok {
			k.Warner.OfPlanSpelling(k.PlanFrom, meant)
		}
	}
	return plan
}

// parseCost reads a cost that a client may have written, so a bad value must not be
// cheaper than a good one. Anything but a whole number above zero costs 1, and a number
// that overflows costs more than any limit.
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

// Values returns what the request has in limit_from and period_start.
func (k *Reader) Values(r *keys.Request) account.Values {
	return account.Values{Limit: k.value(r, k.LimitFrom, k.limitHeader), Start: k.value(r, k.PeriodStart, k.startHeader)}
}

// value reads a header by itself, since Caddy allocates for its placeholder.
func (k *Reader) value(r *keys.Request, placeholder, header string) string {
	switch {
	case header != "":
		return strings.Join(r.HTTP.Header[header], ",")
	case placeholder != "":
		return k.placeholder(r, placeholder)
	}
	return ""
}

// Placeholders names all the placeholders that Key, Price and Values read.
func (k *Reader) Placeholders() []string {
	names := []string{k.PlanFrom, k.CostFrom, k.LimitFrom, k.PeriodStart}
	for _, part := range k.Template.Parts {
		names = append(names, part.Placeholder)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
