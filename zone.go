package caddyratelimit

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keying"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/limits"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// This file makes a zone of the config into the zone that requests use.

const (
	keyIP     = "ip"
	keyGlobal = "global"

	defaultMaxWaiting   = 1000
	defaultAnswerWait   = 5 * time.Second
	defaultCapacityWait = 5 * time.Second
	// releaseWait covers the time that Redis takes to learn of a request that has ended on
	// another node. Without it, a client that sends one request after another could be refused.
	releaseWait    = 100 * time.Millisecond
	showKeysMemory = 256 << 20 // holds the default of max_keys, each with its text
	accountsMemory = 512 << 20 // and each with terms of its own
	maxBanRepeats  = 20
)

// compile checks the zone's options and returns the zone. It needs no Caddy context, so
// the Caddyfile adapter runs the same checks as a load. The warner may be nil if the
// result will serve no request.
func (c *Zone) compile(name string, warner *warn.Warner) (*zone.Zone, error) {
	options := c.options(nil)
	kind, err := c.limit().Kind()
	if err := cmp.Or(err, options.checkKind(kind), options.checkValues()); err != nil {
		return nil, err
	}
	z := &zone.Zone{
		Name:         name,
		Matchers:     c.matchers,
		OnMatchError: warner.OfMatchError,
		OnBadCost:    warner.OfBadCost,
		Monitor:      c.Monitor,
		Distributed:  c.Distributed,
		OnError:      store.OnError(c.OnError),
		ShowKeys:     c.ShowKeys,
		MaxWaiting:   cmp.Or(c.MaxWaiting, defaultMaxWaiting),
	}
	// Each step may read what those before it have set.
	for _, step := range []func(*zone.Zone) error{
		c.compileLimit, c.compileKey, c.compileWait, c.compileCapacity, c.compilePlans, c.compileBans, c.compileBounds, c.compileAccounts, options.checkNeeds,
	} {
		if err := step(z); err != nil {
			return nil, err
		}
	}
	if z.Capacity != nil {
		z.Capacity.OnUnknown = warner.OfUnknown
	}
	if z.Accounts != nil {
		z.Accounts.OnBadValue = warner.OfBadValue
	}
	z.Options = c.describe(z)
	z.Keying, err = c.requestReader(z, warner)
	return z, err
}

func (c *Zone) limit() limits.Spec {
	cost, _ := meter.ParseCost(string(c.Cost)) // compileLimit reports the error
	return limits.Spec{
		Size:   limits.Size{Rate: c.Rate, Burst: c.Burst, MaxEvents: c.MaxEvents, Concurrent: c.Concurrent, Quota: c.Quota, Bandwidth: c.Bandwidth},
		Window: time.Duration(c.Window), TimeZone: c.Timezone, Source: cost.Source, Capacity: string(c.Capacity),
	}
}

func (c *Zone) kind() limits.Kind {
	kind, _ := c.limit().Kind() // compile reports the error
	return kind
}

// compileLimit sets the zone's limit, and what it counts.
func (c *Zone) compileLimit(z *zone.Zone) (err error) {
	if z.Cost, err = meter.ParseCost(string(c.Cost)); err != nil {
		return syntax.BadOption("cost", "%v", err)
	}
	if z.Cost.Source == meter.Price {
		lines := make([]limits.Price, len(c.Prices))
		for i, p := range c.Prices {
			lines[i] = limits.Price{Model: p.Model, Input: string(p.Input), Output: string(p.Output), Cached: string(p.Cached), CacheWrite: string(p.CacheWrite)}
		}
		if z.Cost.Prices, err = limits.Prices(lines); err != nil {
			return err
		}
	}
	limit := c.limit()
	z.Resized, z.ParseLimit, z.ParseAmount = limit.Resized, limit.Parse, limit.ParseAmount
	if z.Limit, z.LimitText, err = limit.Make(); err != nil {
		return err
	}
	switch {
	case c.Concurrent != 0 && z.Cost.Source != 0:
		return syntax.BadOption("cost", "cost %s does not work with concurrent, which hands every slot back; use it with rate, events or quota", c.Cost)
	case c.Direction == meter.Upload.String():
		z.Slows = meter.Upload
	case c.Bandwidth != "":
		z.Slows = meter.Download
	}
	z.CountResponse, err = syntax.Responses(c.CountStatus, c.CountResponse)
	return err
}

func (c *Zone) compileKey(z *zone.Zone) error {
	key := cmp.Or(c.Key, keyIP)
	if c.hasLegacyKey() {
		key = keyGlobal
	}
	z.Keys = keys.Compile(key, keys.Grouping{IPv4: cmp.Or(c.IPv4Prefix, 32), IPv6: cmp.Or(c.IPv6Prefix, 64)})
	for _, part := range z.Keys.Parts {
		if part.Source == keys.Body && (slices.Contains(strings.Split(part.Name, "."), "") || strings.ContainsAny(part.Name, "{}")) {
			return syntax.BadOption("key", `key body needs the name of a field, with dots for depth and no placeholder, as in "key body user.email", not %q`, part.Name)
		}
	}
	if c.IgnoreCase {
		z.Keys.IgnoreCase()
	}
	return nil
}

// hasLegacyKey reports whether the zone is a window with no key. All clients then share
// one bucket, as they do in mholt/caddy-ratelimit.
func (c *Zone) hasLegacyKey() bool { return c.Key == "" && c.MaxEvents != 0 }

// compileWait sets how long a request may wait for its turn, and how long for the answers
// to its key's open requests. A window and a quota give no turns, so they have only the second.
func (c *Zone) compileWait(z *zone.Zone) error {
	if len(z.CountResponse) > 0 || z.Cost.Source != 0 {
		z.AnswerWait = cmp.Or(time.Duration(c.Wait), defaultAnswerWait)
	}
	if c.Concurrent != 0 && c.Distributed {
		z.AnswerWait = releaseWait
	}
	z.Open = c.Concurrent != 0 || z.AnswerWait != 0
	switch {
	case c.MaxEvents == 0 && c.Quota == "":
		z.Wait = time.Duration(c.Wait)
	case c.Wait == 0 || z.AnswerWait != 0:
	case c.Quota != "":
		return syntax.BadOption("wait", "wait does not work with quota, which frees nothing until its period ends; remove wait, or move it to a zone with a rate")
	default:
		return syntax.BadOption("wait", `wait does not work with events; to pace requests, use a rate, as in "rate 10r/s" with "burst 1"`)
	}
	return nil
}

func (c *Zone) compileCapacity(z *zone.Zone) (err error) {
	auto := c.Capacity == limits.Auto
	switch {
	case c.Capacity == "":
		return nil
	case auto && c.MaxCapacity > 0 && c.MinCapacity > c.MaxCapacity:
		return syntax.BadOption("min_capacity", "min_capacity %d is above max_capacity %d; lower it", c.MinCapacity, c.MaxCapacity)
	case c.Pass == "on" && !z.Keys.IsClientIP():
		return syntax.BadOption("pass", `a pass is for one address, so it needs "key ip"; remove pass`)
	}
	z.Capacity = &zone.Capacity{
		Options:  capacity.Options{MinCapacity: c.MinCapacity, MaxCapacity: c.MaxCapacity, Wait: z.Wait, MaxWaiting: z.MaxWaiting},
		UntilEnd: c.Until == "end" || c.Until == "" && !auto,
		Priority: c.priority,
		Pass:     c.Pass != "off" && z.Keys.IsClientIP(),
		Endpoint: optionalTemplate(c.Endpoint),
		ShareBy:  optionalTemplate(c.ShareBy),
	}
	if z.Wait = cmp.Or(z.Wait, defaultCapacityWait); !auto {
		z.Capacity.Wait = z.Wait
	}
	z.Capacity.Capacity, err = c.limit().Slots()
	return err
}

// optionalTemplate compiles the field of a [syntax.Template], or returns nil if it is empty.
func optionalTemplate(text string) *keys.Template {
	if text == "" {
		return nil
	}
	return keys.Compile(text, keys.Grouping{})
}

func (c *Zone) compilePlans(z *zone.Zone) (err error) {
	switch {
	case c.Plan == "" && len(c.Plans) == 0:
		return nil
	case syntax.Placeholder(c.Plan) == "":
		return syntax.BadOption("plans", "plans needs one placeholder that picks the plan (the field plan in JSON), such as {http.vars.tier}, not %q", c.Plan)
	case len(c.Plans) == 0:
		return syntax.BadOption("plans", `plans lists no plan; give one on each line of its block, as in "pro 1000r/m"`)
	}
	z.Plans = map[string]*ratelimit.Limit{}
	for _, name := range syntax.Names(c.Plans) {
		p := cmp.Or(c.Plans[name], new(Plan))
		if z.Plans[name], err = c.limit().Plan(limits.Size{
			Rate: p.Rate, Burst: p.Burst, MaxEvents: p.MaxEvents, Concurrent: p.Concurrent,
			Quota: string(p.Quota), Bandwidth: p.Bandwidth, Weight: p.Weight, Unlimited: p.Unlimited,
		}); err != nil {
			return syntax.BadOption(planOption(name), "plan %q: %v", name, err)
		}
	}
	return nil
}

// planOption is the name under which a Caddyfile's line for one plan is remembered, so
// that an error in the plan points to that line.
func planOption(name string) string { return "plans " + name }

func (c *Zone) compileBans(z *zone.Zone) error {
	z.Ban, z.BansEverywhere = time.Duration(c.Ban), c.BanScope == "all"
	byAddress := z.Keys.IsClientIP() || len(z.Keys.Parts) == 1 && z.Keys.Parts[0].Source == keys.RemoteHost
	switch {
	case z.Ban == 0 && len(c.BanRepeat) > 0:
		return syntax.BadOption("ban", `ban_repeat needs ban, the length of a key's first ban, as in "ban": "10m"`)
	case len(c.BanRepeat) > maxBanRepeats:
		return syntax.BadOption("ban", "ban takes %d lengths at most; the last one holds for all further bans", maxBanRepeats+1)
	case z.Ban != 0 && z.BansEverywhere && !byAddress:
		return syntax.BadOption("ban_scope", `ban_scope all shuts out an address, so it needs "key ip", not %q; add a zone that counts by address, and move it there`, z.Keys)
	}
	lengths := make([]time.Duration, len(c.BanRepeat))
	for i, repeat := range c.BanRepeat {
		if lengths[i] = time.Duration(repeat); repeat == 0 {
			return syntax.BadOption("ban", `each of ban_repeat must be above zero, as in ["1h", "1d"]`)
		} else if err := syntax.CheckDuration("ban", repeat); err != nil {
			return err
		}
	}
	z.Escalation = ratelimit.Escalate(lengths...)
	return nil
}

// compileBounds sets how many keys the zone may remember, and in how much memory.
func (c *Zone) compileBounds(z *zone.Zone) (err error) {
	z.MaxKeys = cmp.Or(c.MaxKeys, ratelimit.DefaultMaxKeys)
	switch {
	case c.MaxMemory != "":
		z.MaxMemory, err = syntax.MemorySize("max_memory", string(c.MaxMemory))
	case c.LimitFrom != "" || c.PeriodStart != "" || len(c.Notify) > 0:
		z.MaxMemory = accountsMemory
	case c.ShowKeys:
		z.MaxMemory = showKeysMemory
	default:
		z.MaxMemory = ratelimit.DefaultMaxBytes
	}
	return err
}

func (c *Zone) compileAccounts(z *zone.Zone) (err error) {
	if c.LimitFrom == "" && c.PeriodStart == "" && c.Overage == "" && len(c.Notify) == 0 {
		return nil
	}
	opts := account.Options{
		LimitFrom: syntax.Placeholder(c.LimitFrom), PeriodStart: syntax.Placeholder(c.PeriodStart),
		Own: z.Limit, Parse: z.ParseLimit, OnThreshold: z.NoteThreshold,
	}
	if opts.Overage, err = account.ParseOverage(string(c.Overage), z.ParseAmount); err != nil {
		return syntax.BadOption("overage", `overage takes an amount, a share such as 20%%, or unlimited: %v`, err)
	}
	if opts.Thresholds, err = account.ParseThresholds(c.Notify); err != nil {
		return syntax.BadOption("notify", "notify: %v", err)
	}
	z.Accounts = account.NewRules(opts, z.MaxMemory)
	return nil
}

// requestReader returns what reads the key, the plan and the cost of the zone's requests.
func (c *Zone) requestReader(z *zone.Zone, warner *warn.Warner) (_ *keying.Reader, err error) {
	opts := keying.Options{
		Template:    z.Keys,
		IfMissing:   cmp.Or(c.IfMissing, keying.MissingIP),
		PlanFrom:    syntax.Placeholder(c.Plan),
		Plans:       z.Plans,
		LimitFrom:   syntax.Placeholder(c.LimitFrom),
		PeriodStart: syntax.Placeholder(c.PeriodStart),
		Warner:      warner,
	}
	if opts.Cost, opts.CostFrom, err = c.charge(z); err != nil {
		return nil, err
	}
	opts.Exempt, err = syntax.Networks("exempt", c.Exempt)
	return keying.NewReader(opts), err
}

// charge returns the units that a request takes at its start, or else the name of the
// placeholder that holds them. If the response shows the cost, the units are the reserve,
// and zero stands for the default reserve.
func (c *Zone) charge(z *zone.Zone) (units int64, placeholder string, err error) {
	text := string(c.Cost)
	switch placeholder = syntax.Placeholder(text); {
	case z.Cost.Source != 0:
		return c.Reserve, "", cmp.Or(syntax.CheckCount("reserve", c.Reserve, ratelimit.MaxSize), checkFits("reserve", c.Reserve, z))
	case placeholder != "":
		return 0, placeholder, nil
	}
	if units, err = strconv.ParseInt(cmp.Or(text, "1"), 10, 64); err == nil && units > 0 {
		return units, "", checkFits("cost", units, z)
	}
	if nearest, ok := suggest.Nearest(text, meter.Names); ok {
		return 0, "", syntax.BadOption("cost", "cost cannot be %q; did you mean %q?", text, nearest)
	}
	return 0, "", syntax.BadOption("cost", "cost must be a whole number above zero or one placeholder, such as 5 or {http.vars.cost}, or one of %s, not %q",
		strings.Join(meter.Names, ", "), text)
}

// checkFits refuses a charge that is above the zone's limit and those of all its plans.
// Under limit_from, a key can have any limit.
func checkFits(option string, units int64, z *zone.Zone) error {
	largest := z.Size()
	for _, plan := range z.Plans {
		if plan != nil {
			largest = max(largest, plan.Size())
		}
	}
	if units > largest && (z.Accounts == nil || z.Accounts.LimitFrom == "") {
		return syntax.BadOption(option, "%s %s is above the limit of %s, so no request could pass; lower the %[1]s or raise the limit",
			option, z.Cost.Format(units), z.Cost.Format(largest))
	}
	return nil
}
