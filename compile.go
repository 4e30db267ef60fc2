package caddyratelimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/limits"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// This file compiles a handler and the app's Redis. Zones are compiled in zone.go.

const maxNodes = 100_000

// The values of the handler's log.
const (
	logSampled = "sampled"
	logAll     = "all"
	logOff     = "off"
)

// compile checks the handler's own options, and returns a directive that has no zones yet.
func (h *Handler) compile() (*gate.Directive, error) {
	d := &gate.Directive{Status: cmp.Or(h.Status, http.StatusTooManyRequests), Reply: h.Reply, Jitter: h.Jitter, Peek: h.Peek}
	d.OverloadStatus = cmp.Or(h.Status, http.StatusServiceUnavailable)
	if d.Status < 400 || d.Status > 599 {
		return nil, syntax.BadOption("status", "status must be an error status from 400 to 599, such as 429, not %d", h.Status)
	}
	if h.Jitter < 0 || math.IsNaN(h.Jitter) || math.IsInf(h.Jitter, 0) {
		return nil, syntax.BadOption("jitter", "jitter must be a share from 0 to 1, such as 0.2, not %v", h.Jitter)
	}
	if h.Jitter > 1 {
		d.Jitter /= 100
	}
	var err error
	if d.Formats, err = headerFormats(h.Headers); err != nil {
		return nil, err
	}
	if h.Peek {
		d.Formats = cmp.Or(d.Formats, reply.XRateLimit)
	}
	if d.Origins, err = reply.ParseOrigins(h.CORS); err != nil {
		return nil, syntax.BadOption("cors", "%v", err)
	}
	if h.Peek && (h.Status != 0 || h.Reply != "" || h.Jitter != 0) {
		return nil, syntax.BadOption("peek", "peek refuses nothing, so status, reply and jitter have no effect; move them to the directive that counts")
	}
	return d, cmp.Or(h.checkZones(h.RateLimits), h.options().checkValues())
}

// checkZones refuses the zones that do not go with the handler's own options. A
// global zone may have on_error without being distributed here, since another handler
// may distribute it.
func (h *Handler) checkZones(zones map[string]*Zone) error {
	for name, z := range zones {
		switch {
		case z == nil:
		case h.Monitor && z.Capacity == limits.Auto:
			return syntax.BadOption("monitor", "zone %q: monitor %s", name, monitorNeedsNumber)
		case z.OnError != "" && !h.distributes(z) && h.RateLimits[name] != nil:
			return syntax.BadOption("on_error", "zone %q: on_error says what to do while Redis fails, and the zone does not count there; add distributed, or remove on_error; for slots, both go in a zone block", name)
		}
	}
	return nil
}

// distributes reports whether the zone is to count in Redis. The handler's own option has
// always left slots per node, so only a zone's can share those.
func (h *Handler) distributes(z *Zone) bool {
	return z.Distributed || h.Distributed != nil && !h.Distributed.off && z.kind()&(limits.Concurrent|limits.Capacity|limits.Bandwidth) == 0
}

// compileZones gives the directive the handler's own zones, and the global ones
// that it uses.
func (h *Handler) compileZones(ctx caddy.Context) error {
	if err := provisionZones(ctx, h.RateLimits); err != nil {
		return err
	}
	configs := map[string]*Zone{}
	maps.Copy(configs, h.RateLimits)
	for _, name := range h.Use {
		switch {
		case h.app.Zones[name] == nil:
			return unknownGlobalZone(name, h.app.Zones)
		case configs[name] != nil:
			return fmt.Errorf("zone %q is in this handler twice; remove one", name)
		}
		configs[name] = h.app.Zones[name]
		h.app.used.Store(name, true)
	}

	if err := h.checkZones(configs); err != nil {
		return err
	}

	announcer := &zone.Announcer{Context: ctx, Logger: ctx.Logger(), Events: h.app.events, All: h.Log == logAll}
	if h.Log == logOff {
		announcer.Logger = zap.NewNop()
	}
	for _, name := range syntax.Names(configs) {
		config, warner := configs[name], &warn.Warner{Warnings: &h.app.warnings, Zone: name}
		warner.TrustsProxies = caddycompat.TrustsProxies(h.directive.Server)
		z, err := config.compile(name, warner)
		if err != nil {
			return fmt.Errorf("zone %q: %w", name, err)
		}
		z.Monitor, z.Metrics, z.LogKey, z.Announcer = z.Monitor || h.Monitor, !h.DisableMetrics, h.LogKey || z.ShowKeys, announcer
		z.SweepInterval = cmp.Or(time.Duration(h.SweepInterval), time.Minute)
		if z.Distributed = h.distributes(config); !z.Distributed && h.distributes(new(Zone)) {
			warnOfPerNode(config, name, warner)
		}
		h.warnOfZone(config, z, warner)
		h.directive.Zones = append(h.directive.Zones, z)
	}
	return nil
}

// provisionZones loads the zones' matchers.
func provisionZones(ctx caddy.Context, zones map[string]*Zone) error {
	for name, z := range zones {
		if z == nil {
			return fmt.Errorf("zone %q: %w", name, limits.ErrNoLimit)
		}
		if err := z.loadMatchers(ctx, "MatcherSetsRaw", z.MatcherSetsRaw, &z.matchers); err != nil {
			return fmt.Errorf("zone %q: match: %w", name, err)
		}
		if err := z.loadMatchers(ctx, "PriorityRaw", z.PriorityRaw, &z.priority); err != nil {
			return fmt.Errorf("zone %q: priority: %w", name, err)
		}
	}
	return nil
}

func (c *Zone) loadMatchers(ctx caddy.Context, field string, raw caddyhttp.RawMatcherSets, into *caddyhttp.MatcherSets) error {
	if len(raw) == 0 {
		return nil
	}
	loaded, err := ctx.LoadModule(c, field)
	if err != nil {
		return err
	}
	return into.FromInterface(loaded)
}

// headerFormats reads the words of the option headers.
func headerFormats(words []string) (formats reply.Formats, err error) {
	for _, word := range words {
		if err := syntax.CheckChoice("headers", cmp.Or(word, `""`), syntax.Names(reply.FormatNames)...); err != nil {
			return 0, err
		}
		formats |= reply.FormatNames[word]
	}
	switch {
	case formats&reply.XRateLimit != 0 && formats&reply.XRateLimitEpoch != 0:
		return 0, syntax.BadOption("headers", "x-ratelimit and x-ratelimit-epoch are two ways to write X-RateLimit-Reset; remove one")
	case formats&reply.AllZones != 0 && formats&reply.Drafts == 0:
		return 0, syntax.BadOption("headers", `all lists every zone in the headers of a draft, so it needs one, as in "headers draft-10 all"`)
	}
	return formats, nil
}

// check does not parse the URL, because its placeholders may have no value until Caddy runs.
func (r *Redis) check() error {
	if !strings.Contains(r.URL, "://") && !strings.Contains(r.URL, "{") {
		return syntax.BadOption("redis", "redis needs a URL, such as redis://127.0.0.1:6379")
	}
	return r.options().checkValues()
}

// connect expands the placeholders and sets up the connection, without dialing it.
func (r *Redis) connect() (*store.Connection, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	url, err := caddy.NewReplacer().ReplaceOrErr(r.URL, true, false)
	if err != nil {
		return nil, fmt.Errorf("the URL: %w", err)
	}
	prefix, err := caddy.NewReplacer().ReplaceOrErr(r.Prefix, true, false)
	if err != nil {
		return nil, fmt.Errorf("prefix: %w", err)
	}
	return store.Connect(store.Endpoint{URL: url, Prefix: prefix, Timeout: time.Duration(r.Timeout)})
}

// namedPlans is how many of a zone's plans its description names.
const namedPlans = 5

// describe lists for operators the zone's options that can explain a refusal, much as a
// Caddyfile has them.
func (c *Zone) describe(z *zone.Zone) (options []string) {
	if c.Cost != "" {
		options = append(options, "cost "+string(c.Cost))
	}
	if z.Slows == meter.Upload {
		options = append(options, "direction upload")
	}
	if len(z.CountResponse) > 0 {
		options = append(options, describeResponses(z.CountResponse))
	}
	if plans := slices.Sorted(maps.Keys(z.Plans)); len(plans) > namedPlans {
		options = append(options, fmt.Sprint(len(plans), " plans"))
	} else if len(plans) > 0 {
		options = append(options, "plans "+strings.Join(plans, ", "))
	}
	for _, o := range [][2]string{{"limit_from", c.LimitFrom}, {"period_start", c.PeriodStart}, {"overage", string(c.Overage)}, {"notify", strings.Join(c.Notify, " ")}} {
		if o[1] != "" {
			options = append(options, o[0]+" "+o[1])
		}
	}
	if c.Wait != 0 {
		options = append(options, "wait"+durations(c.Wait))
	}
	if z.Ban != 0 {
		options = append(options, "ban"+durations(c.Ban)+durations(c.BanRepeat...))
	}
	if z.BansEverywhere {
		options = append(options, "ban_scope all")
	}
	return options
}

func durations(all ...caddy.Duration) (text string) {
	for _, d := range all {
		text += " " + rate.FormatDuration(time.Duration(d))
	}
	return text
}

// describeResponses lists the statuses that count. It leaves out headers, whose values
// may be secrets.
func describeResponses(matchers []caddyhttp.ResponseMatcher) string {
	words := []string{"count_status"}
	for _, matcher := range matchers {
		if len(matcher.Headers) > 0 {
			return "count_response"
		}
		for _, status := range matcher.StatusCode {
			word := strconv.Itoa(status)
			if status < 10 {
				word += "xx"
			}
			words = append(words, word)
		}
	}
	return strings.Join(words, " ")
}

// The rest warn of a config that loads, but is unlikely to do what was meant.

func (h *Handler) warnOfOptions(warnings *warn.Warnings) {
	if len(h.directive.Zones) == 0 {
		warnings.Warn("", `a rate_limit directive has no zone and limits nothing; give it a rate, as in "rate_limit 100r/m"`)
	}
	if h.Jitter > 1 {
		warnings.Warn("", "jitter %v is read as %[1]v%%; write it as a share from 0 to 1, such as 0.2", h.Jitter)
	}
	if d := h.Distributed; d != nil && (d.ReadInterval != 0 || d.WriteInterval != 0 || d.PurgeAge != 0) {
		warnings.Warn("", "read_interval, write_interval and purge_age have no effect, because distributed zones count in Redis; remove them")
	}
	if len(h.Storage) > 0 {
		warnings.Warn("", "storage in rate_limit has no effect; remove it, and use the global options redis to share counts or persist to keep them")
	}
}

func warnOfPerNode(c *Zone, name string, w *warn.Warner) {
	if kind := c.kind().Name(); c.Bandwidth != "" || c.Capacity == limits.Auto {
		w.Warn("%s counts per node, whatever distributed says; divide the limit among the nodes", kind)
	} else {
		fields, _ := json.Marshal(c) // they came from JSON
		w.Warn("%s counts per node under the directive's distributed; for one limit over all nodes, put the word in a zone block:\n%s",
			kind, warn.AsZoneBlock(name, fields, len(c.matchers) > 0, len(c.priority) > 0))
	}
}

func (h *Handler) warnOfZone(c *Zone, z *zone.Zone, w *warn.Warner) {
	if c.hasLegacyKey() {
		w.Warn(`the zone has no key, so all clients share one bucket; add "key ip" to count per client, or "key global" to keep it so`)
	}
	w.OfKey(z.Keys, h.directive.Server)
	w.OfCost(string(c.Cost))
	if persists := h.app.Persist != nil && !h.app.Persist.off; c.Quota != "" && !z.Distributed && !persists {
		w.Warn(`the quota has neither persist nor distributed, so a restart gives every key a new one; add to the global options: rate_limit { persist }, ` +
			`which is apps.rate_limit.persist in JSON`)
	}
	if z.Keys.Constant() && z.Ban > 0 {
		w.Warn(`all clients share one key, so a ban that one of them earns shuts out all; remove ban, or put it in a zone with "key ip"`)
	}
	if c.Plans["default"] != nil {
		w.Warn(`the plan "default" is only for requests whose value is that word; all other values get the zone's own limit, so set that instead`)
	}
	if z.Distributed && h.app.Redis == nil {
		w.Warn(`distributed needs Redis, so the zone counts on this node alone; add to the global options: rate_limit { redis redis://127.0.0.1:6379 }, ` +
			`which is apps.rate_limit.redis.url in JSON`)
	}
}
