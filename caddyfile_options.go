package caddyratelimit

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
)

// A draft is a zone as it is being read.
type draft struct {
	Zone
	name  string
	start caddyfile.Token
	seen  seenOptions
}

func newDraft(start caddyfile.Token) *draft { return &draft{start: start, seen: seenOptions{}} }

func (p parser) applyToZone(z *draft, name string) error {
	return p.apply(z.seen, name, func() error { return zoneOptions[name](p, z) })
}

// finish checks the zone as a whole.
func (z *draft) finish(name string) error {
	for _, plan := range z.Plans {
		if z.Concurrent != 0 { // a plan's number was read before the zone's kind was known
			plan.Concurrent, plan.MaxEvents = plan.MaxEvents, 0
		}
	}
	_, err := z.compile(name)
	if variable, ok := strings.CutPrefix(z.Key, "{env."); ok && errors.Is(err, errNoLimit) {
		err = fmt.Errorf("there is no limit, as %s is read as the key; to take the rate from the environment, write {$%s", z.Key, variable)
	}
	if err != nil && z.name != "" {
		err = fmt.Errorf("zone %q: %w", name, err)
	}
	return z.seen.locate(err, z.start)
}

// Each option's function starts on its name, and reads its values.
var zoneOptions = map[string]func(parser, *draft) error{
	"rate":         func(p parser, z *draft) error { return p.rate(&z.Rate) },
	"burst":        func(p parser, z *draft) error { return count(p, &z.Burst, "burst 20") },
	"events":       func(p parser, z *draft) error { return count(p, &z.MaxEvents, "events 100") },
	"window":       func(p parser, z *draft) error { return p.duration(&z.Window, "window 1m") },
	"concurrent":   func(p parser, z *draft) error { return count(p, &z.Concurrent, "concurrent 10") },
	"key":          parseKey,
	"if_missing":   func(p parser, z *draft) error { return p.text(&z.IfMissing, "if_missing reject") },
	"ipv4_prefix":  func(p parser, z *draft) error { return p.prefixLength(&z.IPv4Prefix, "ipv4_prefix 24") },
	"ipv6_prefix":  func(p parser, z *draft) error { return p.prefixLength(&z.IPv6Prefix, "ipv6_prefix 56") },
	"match":        parseMatch,
	"exempt":       func(p parser, z *draft) error { return list(p, &z.Exempt, "exempt 10.0.0.0/8") },
	"wait":         func(p parser, z *draft) error { return p.duration(&z.Wait, "wait 2s") },
	"max_waiting":  func(p parser, z *draft) error { return count(p, &z.MaxWaiting, "max_waiting 100") },
	"cost":         func(p parser, z *draft) error { return p.text((*string)(&z.Cost), "cost 5") },
	"count_status": func(p parser, z *draft) error { return list(p, &z.CountStatus, "count_status 401 403") },
	"ban":          func(p parser, z *draft) error { return p.duration(&z.Ban, "ban 1h") },
	"plans":        parsePlans,
	"name":         parseName,
	"monitor":      func(_ parser, z *draft) error { return turnOn(&z.Monitor) },
	"distributed":  func(_ parser, z *draft) error { return turnOn(&z.Distributed) },
	"max_keys":     func(p parser, z *draft) error { return count(p, &z.MaxKeys, "max_keys 100000") },
	"max_memory":   func(p parser, z *draft) error { return p.text((*string)(&z.MaxMemory), "max_memory 64MiB") },
}

var directiveOptions = map[string]func(parser, *Handler) error{
	"status":          func(p parser, h *Handler) error { return count(p, &h.Status, "status 503") },
	"reply":           func(p parser, h *Handler) error { return p.text(&h.Reply, "reply body") },
	"headers":         parseHeaders,
	"jitter":          parseJitter,
	"log":             func(p parser, h *Handler) error { return p.text(&h.Log, "log all") },
	"log_key":         func(_ parser, h *Handler) error { return turnOn(&h.LogKey) },
	"monitor":         func(_ parser, h *Handler) error { return turnOn(&h.Monitor) },
	"distributed":     parseDistributed,
	"disable_metrics": func(_ parser, h *Handler) error { return turnOn(&h.DisableMetrics) },
	"sweep_interval":  func(p parser, h *Handler) error { return p.anyDuration(&h.SweepInterval, "sweep_interval 1m") },
	"storage":         parseStorage,
}

func turnOn(flag *bool) error {
	*flag = true
	return nil
}

func (p parser) rate(into *string) error {
	if err := p.text(into, "rate 100r/m"); err != nil {
		return err
	}
	_, err := rate.Parse(*into)
	return errorAt(p.Token(), err)
}

// skipDefault passes over a value that mholt/caddy-ratelimit takes for the
// default, and reports whether there was one.
func (p parser) skipDefault(value string) bool {
	if !p.NextArg() {
		return false
	}
	if p.Val() != value {
		p.Prev()
		return false
	}
	return true
}

func (p parser) prefixLength(into *int, example string) error {
	if p.skipDefault("0") {
		return nil
	}
	return count(p, into, example)
}

func parseKey(p parser, z *draft) error {
	if p.skipDefault("") {
		return nil
	}
	if err := p.text(&z.Key, "key ip"); err != nil || z.Key != "header" {
		return err
	}
	if !p.NextArg() || !httpguts.ValidHeaderFieldName(p.Val()) {
		return p.Err(`key header needs the name of a header, as in "key header X-Api-Key"`)
	}
	z.Key = "{http.request.header." + p.Val() + "}"
	return nil
}

func parseName(p parser, z *draft) error {
	if z.name != "" {
		return p.Errf("the zone is already named %q; remove name", z.name)
	}
	return p.text(&z.name, "name api")
}

func parseMatch(p parser, z *draft) error {
	if p.NextArg() {
		word := p.Val()
		p.Prev()
		if word == "*" || strings.HasPrefix(word, "/") || strings.HasPrefix(word, "@") {
			matchers, _, err := p.MatcherToken()
			if err != nil {
				return p.Errf(`match: %w; define it in the same site, or write the matcher out, as in "match path /api/*"`, err)
			}
			if matchers == nil {
				matchers = caddy.ModuleMap{}
			}
			z.MatcherSetsRaw = append(z.MatcherSetsRaw, matchers)
			return nil
		}
	}
	start := p.Token()
	matchers, err := caddyhttp.ParseCaddyfileNestedMatcherSet(p.Dispenser)
	if err != nil {
		return errorAt(start, fmt.Errorf(`match takes Caddy's matchers, as in "match path /api/*": %w`, err))
	}
	z.MatcherSetsRaw = append(z.MatcherSetsRaw, matchers)
	return nil
}

// parsePlans reads "plans <placeholder> { <value> <limit> ... }".
func parsePlans(p parser, z *draft) error {
	if err := p.text(&z.Plan, "plans {header.X-Plan}"); err != nil {
		return err
	}
	z.Plans = map[string]*Plan{}
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name, plan := p.Val(), new(Plan)
		if z.Plans[name] != nil {
			return p.givenTwice(fmt.Sprintf("plan %q", name))
		}
		z.Plans[name], z.seen[planOption(name)] = plan, p.Token()
		if err := p.parsePlan(plan); err != nil {
			return err
		}
	}
	return nil
}

func (p parser) parsePlan(plan *Plan) (err error) {
	name := p.Val()
	for err == nil && p.NextArg() {
		word, hasLimit := p.Val(), *plan != Plan{Burst: plan.Burst}
		switch option, _, _ := strings.Cut(word, "="); {
		case option == "burst" && plan.Burst == 0:
			err = count(p.atWord(), &plan.Burst, "burst 200")
		case hasLimit || word != "unlimited" && !rate.Resembles(word):
			err = p.Errf(`unexpected %q in plan %q; write "%[2]s 1000r/m burst 200", "%[2]s 50" or "%[2]s unlimited"`, word, name)
		case word == "unlimited":
			plan.Unlimited = true
		case strings.Contains(word, "/"):
			plan.Rate = word
		default:
			plan.MaxEvents, err = parseCount[int64](p, "a plan's limit", "pro 50")
		}
	}
	return err
}

func parseHeaders(p parser, h *Handler) error {
	if h.Headers = p.RemainingArgs(); len(h.Headers) == 0 {
		h.Headers = []string{"x-ratelimit"}
	}
	return nil
}

func parseJitter(p parser, h *Handler) error {
	var text string
	if err := p.text(&text, "jitter 20%"); err != nil {
		return err
	}
	number, isPercent := strings.CutSuffix(text, "%")
	jitter, err := strconv.ParseFloat(number, 64)
	if err != nil || isPercent && jitter > 100 {
		return p.Errf("jitter must be a share up to 100%%, such as 0.2 or 20%%, not %q", text)
	}
	if h.Jitter = jitter; isPercent {
		h.Jitter /= 100
	}
	return nil
}

// The rest have no effect, and are read as mholt/caddy-ratelimit reads them.

var distributedOptions = map[string]func(parser, *Distributed) error{
	"read_interval":  func(p parser, d *Distributed) error { return p.anyDuration(&d.ReadInterval, "read_interval 5s") },
	"write_interval": func(p parser, d *Distributed) error { return p.anyDuration(&d.WriteInterval, "write_interval 5s") },
	"purge_age":      func(p parser, d *Distributed) error { return p.anyDuration(&d.PurgeAge, "purge_age 1h") },
}

func parseDistributed(p parser, h *Handler) error {
	h.Distributed = new(Distributed)
	return parseOptions(p, distributedOptions, h.Distributed, seenOptions{})
}

// parseStorage keeps only the module's name, which need not be in this build.
func parseStorage(p parser, h *Handler) error {
	var module string
	if err := p.text(&module, "storage file_system"); err != nil {
		return err
	}
	p.NextSegment()
	h.Storage = caddyconfig.JSON(map[string]string{"module": module}, nil)
	return nil
}
