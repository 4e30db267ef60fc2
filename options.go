package caddyratelimit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig"

	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keying"
	"github.com/caddyratelimit/caddy-ratelimit/internal/limits"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// This file has a table of options for each block of the config. A row is all that
// reads and checks an option, in a Caddyfile and in JSON alike.

// An option is one row of a table. Only its name and its value are required.
type option struct {
	// name is the option's name in a Caddyfile, and in errors.
	name string
	// value points to the option's field, and knows how to read and check it.
	value syntax.Value
	// kinds are the kinds of limit that take a zone's option. The default is all.
	kinds scope
	// needs is what else must be true of a zone that has the option.
	needs condition
	// merge settles the option among zones that share their counts. The default is the
	// value of the first. Requests still follow the zone of their own directive.
	merge merger
}

// options returns the table of a zone's options, tied to the fields of c. The draft is
// only for reading a Caddyfile, and is nil otherwise.
func (c *Zone) options(d *draft) table {
	return table{
		{name: "name", value: syntax.Field(new(string), d.readName, "api")}, // no field, since JSON lists zones by name
		{name: "match", value: syntax.Matchers(&c.MatcherSetsRaw, &c.matchers)},

		{name: "key", value: syntax.Field(&c.Key, syntax.Parser.Key, keyIP)},
		{name: "ignore_case", value: syntax.Flag(&c.IgnoreCase), needs: textKey},
		{name: "if_missing", value: syntax.Choice(&c.IfMissing, keying.MissingReject, keying.MissingIP, keying.MissingShared, keying.MissingStrict, keying.MissingSkip)},
		{name: "ipv4_prefix", value: syntax.PrefixLength(&c.IPv4Prefix, 32, "24")},
		{name: "ipv6_prefix", value: syntax.PrefixLength(&c.IPv6Prefix, 128, "56")},
		{name: "exempt", value: syntax.Words(&c.Exempt, "10.0.0.0/8")},

		// Package limits checks the size of a limit, since plans and overrides have one too.
		{name: "rate", value: syntax.Field(&c.Rate, syntax.Parser.Rate, "100r/m")},
		{name: "burst", value: syntax.Field(&c.Burst, d.readAmount, "20"), kinds: buckets},
		{name: "events", value: syntax.Field(&c.MaxEvents, d.readAmount, "100")},
		{name: "window", value: syntax.Duration(&c.Window, "1m")},
		{name: "concurrent", value: syntax.Number(&c.Concurrent, "10")},
		{name: "quota", value: syntax.Word(&c.Quota, "10k/month")},
		{name: "timezone", value: syntax.Word(&c.Timezone, "Europe/Berlin"), kinds: quotas},
		{name: "bandwidth", value: syntax.Word(&c.Bandwidth, "5MB/s")},
		{name: "direction", value: syntax.Choice(&c.Direction, meter.Upload.String(), meter.Download.String()), kinds: bandwidths},
		{name: "plans", value: syntax.Field(&c.Plan, d.readPlans, "{header.X-Plan}")},

		{name: "limit_from", value: syntax.OnePlaceholder(&c.LimitFrom, "{header.X-Limit}")},
		{name: "period_start", value: syntax.OnePlaceholder(&c.PeriodStart, "{header.X-Since}"), kinds: quotas, needs: periods},
		{name: "overage", value: syntax.Word((*string)(&c.Overage), "20%"), kinds: billable, merge: mergeAccounts},
		{name: "notify", value: syntax.Words(&c.Notify, "80% 100%"), kinds: billable},

		{name: "capacity", value: syntax.Word((*string)(&c.Capacity), limits.Auto)},
		{name: "min_capacity", value: syntax.Count(&c.MinCapacity, limits.MaxSlots, "4"), needs: autoCapacity},
		{name: "max_capacity", value: syntax.Count(&c.MaxCapacity, limits.MaxSlots, "200"), needs: autoCapacity},
		{name: "until", value: syntax.Choice(&c.Until, "end", "headers"), kinds: capacities},
		{name: "priority", value: syntax.Matchers(&c.PriorityRaw, &c.priority), kinds: capacities},
		{name: "pass", value: syntax.Choice(&c.Pass, "off", "on"), kinds: capacities, merge: mergePass},
		{name: "endpoint", value: syntax.Template(&c.Endpoint, "{query.action}"), kinds: capacities},
		{name: "share_by", value: syntax.Template(&c.ShareBy, "{header.X-Fingerprint}"), kinds: capacities, needs: ipKey("tells a flood from visitors")},

		{name: "cost", value: syntax.Field((*string)(&c.Cost), syntax.Parser.Cost, "5"), kinds: counting},
		{name: "prices", value: syntax.Slice(&c.Prices, d.readPrices, ""), needs: costInMoney},
		{name: "reserve", value: syntax.Field(&c.Reserve, d.readAmount, "1000"), needs: costFromResponse},
		{name: "count_status", value: syntax.Words(&c.CountStatus, "401 403"), kinds: refunding},
		{name: "count_response", value: syntax.ResponseMatchers(&c.CountResponse), kinds: refunding},

		{name: "wait", value: syntax.Duration(&c.Wait, "2s"), kinds: allBut(limits.Bandwidth), merge: mergeWait},
		{name: "max_waiting", value: syntax.Count(&c.MaxWaiting, math.MaxInt32, "100"), needs: waiting, merge: mergeMaxWaiting},
		{name: "ban", value: syntax.Durations(&c.Ban, &c.BanRepeat, "1h", "10m 1h 1d"), kinds: counting, merge: func(z, other *zone.Zone) { z.Ban = max(z.Ban, other.Ban) }},
		{name: "ban_scope", value: syntax.Choice(&c.BanScope, "all", "zone"), needs: banning, merge: func(z, other *zone.Zone) { z.BansEverywhere = z.BansEverywhere || other.BansEverywhere }},
		{name: "monitor", value: syntax.Flag(&c.Monitor).Repeatable(), needs: noAutoCapacity},

		{name: "on_error", value: onError(&c.OnError), kinds: distributable, needs: knownCapacity},
		{name: "distributed", value: syntax.Flag(&c.Distributed).Repeatable(), kinds: distributable, needs: knownCapacity},
		{name: "show_keys", value: syntax.Flag(&c.ShowKeys)},
		{name: "max_keys", value: syntax.Count(&c.MaxKeys, math.MaxInt32, "100000"), kinds: allBut(limits.Capacity), merge: func(z, other *zone.Zone) { z.MaxKeys = max(z.MaxKeys, other.MaxKeys) }},
		{name: "max_memory", value: syntax.Word((*string)(&c.MaxMemory), "64MiB"), kinds: allBut(limits.Capacity), merge: func(z, other *zone.Zone) { z.MaxMemory = max(z.MaxMemory, other.MaxMemory) }},
	}
}

// options returns the table of a directive's own options, tied to the fields of h.
func (h *Handler) options() table {
	return table{
		{name: "status", value: syntax.Number(&h.Status, "503")},
		{name: "reply", value: syntax.Choice(&h.Reply, gate.ReplyBody, gate.ReplyError, gate.ReplyGRPC)},
		{name: "headers", value: syntax.Slice(&h.Headers, readHeaders, "")},
		{name: "cors", value: syntax.Words(&h.CORS, "https://app.example.com")},
		{name: "peek", value: syntax.Flag(&h.Peek)},
		{name: "jitter", value: syntax.Field(&h.Jitter, syntax.Parser.Jitter, "20%")},
		{name: "log", value: syntax.Choice(&h.Log, logAll, logSampled, logOff)},
		{name: "log_key", value: syntax.Flag(&h.LogKey).Repeatable(), merge: func(z, other *zone.Zone) { z.LogKey = z.LogKey || other.LogKey }},
		{name: "monitor", value: syntax.Flag(&h.Monitor).Repeatable()},
		{name: "distributed", value: syntax.Field(&h.Distributed, readDistributed, "").Repeatable()},
		{name: "disable_metrics", value: syntax.Flag(&h.DisableMetrics).Repeatable(), merge: func(z, other *zone.Zone) { z.Metrics = z.Metrics || other.Metrics }},
		{name: "sweep_interval", value: syntax.OptionalDuration(&h.SweepInterval, "1m"), merge: func(z, other *zone.Zone) { z.SweepInterval = min(z.SweepInterval, other.SweepInterval) }},
		{name: "storage", value: syntax.Slice(&h.Storage, readStorage, "file_system")},
	}
}

func (r *Redis) options() table {
	return table{
		{name: "timeout", value: syntax.Duration(&r.Timeout, "100ms")},
		{name: "on_error", value: onError(&r.OnError)},
		{name: "nodes", value: syntax.Count(&r.Nodes, maxNodes, "3")},
		{name: "prefix", value: syntax.Word(&r.Prefix, "caddy:rl:")},
	}
}

// These have no effect, and are read as mholt/caddy-ratelimit reads them.
func (d *Distributed) options() table {
	return table{
		{name: "read_interval", value: syntax.AnyDuration(&d.ReadInterval, "5s")},
		{name: "write_interval", value: syntax.AnyDuration(&d.WriteInterval, "5s")},
		{name: "purge_age", value: syntax.AnyDuration(&d.PurgeAge, "1h")},
	}
}

// These are tied to no config, and serve to look up names and merges.
var (
	zoneOptions      = new(Zone).options(nil)
	directiveOptions = new(Handler).options()
)

// A scope is the kinds of limit that take an option. The zero scope is all of them.
type scope struct {
	excluded limits.Kind
	// refusal is the error in a zone of an excluded kind. It is a format that can use
	// the option's name, the kind's name and the kind's reason, in that order.
	refusal string
}

func only(kinds limits.Kind, refusal string) scope { return scope{^kinds, refusal} }

func allBut(kinds limits.Kind) scope { return scope{kinds, "%s does not work with %s, %s"} }

var (
	buckets    = only(limits.Bucket|limits.Bandwidth, `%[1]s needs a rate, as in "rate 100r/m"; with events, concurrent or quota, the whole limit is the burst`)
	quotas     = only(limits.Quota, `%[1]s needs a quota, as in "quota 10k/month"; no other limit follows the calendar`)
	billable   = only(limits.Quota, `%[1]s needs a quota, as in "quota 10k/month"; remove it, or move it to a zone with one`)
	bandwidths = only(limits.Bandwidth, `%[1]s needs a bandwidth, as in "bandwidth 5MB/s"`)
	capacities = only(limits.Capacity, `%[1]s needs a zone with a capacity, as in "capacity auto" or "capacity 4"; remove it, or move it there`)

	// counting is the kinds that count what a key uses, and refuse it past its limit.
	counting = allBut(limits.Bandwidth | limits.Capacity)
	// refunding is the kinds that keep a charge after the response, and so can give it back.
	refunding = allBut(limits.Bandwidth | limits.Capacity | limits.Concurrent)

	distributable = scope{limits.Bandwidth, "%[2]s counts per node and cannot be distributed, so it never asks Redis; remove %[1]s, and divide the limit among the nodes"}
)

func (s scope) has(kind limits.Kind) bool { return s.excluded&kind == 0 }

// A condition is what an option needs of the compiled zone. It returns "" if the zone
// has that, and else the error, less the option's name at its start.
type condition func(z *zone.Zone) string

func unless(holds bool, complaint string) string {
	if holds {
		return ""
	}
	return complaint
}

func ipKey(purpose string) condition {
	return func(z *zone.Zone) string {
		return unless(z.Keys.IsClientIP(), purpose+`, so it needs "key ip"; remove it, since other keys share equally or by plans`)
	}
}

func textKey(z *zone.Zone) string {
	return unless(!z.Keys.Constant() && !z.Keys.IsClientIP(),
		fmt.Sprintf(`has no effect on the key %q; remove it, or count by text, as in "key {query.user}"`, z.Keys))
}

func autoCapacity(z *zone.Zone) string {
	return unless(z.Capacity != nil && z.Capacity.Auto(), `is a bound for "capacity auto"; remove it, or make that the zone's limit`)
}

func noAutoCapacity(z *zone.Zone) string {
	return unless(z.Capacity == nil || !z.Capacity.Auto(), monitorNeedsNumber)
}

func knownCapacity(z *zone.Zone) string {
	return unless(noAutoCapacity(z) == "", `does not work with auto, since such a capacity counts per node; remove it, or give a number, as in "capacity 20"`)
}

const monitorNeedsNumber = `needs a number, as in "capacity 20": auto finds the capacity by holding requests, which a monitor never does`

func costFromResponse(z *zone.Zone) string {
	return unless(z.Cost.Source != 0, "needs a cost that comes from the response; add cost with one of: "+strings.Join(meter.Names, ", "))
}

func costInMoney(z *zone.Zone) string {
	return unless(z.Cost.Source == meter.Price, `needs "cost llm_price"; add that, and write the limit in money, as in "quota 50.00/month"`)
}

func periods(z *zone.Zone) string {
	return unless(z.HasPeriods(), "does not work with a lifetime, which has no periods; remove it")
}

func waiting(z *zone.Zone) string {
	return unless(z.Patience() > 0, `needs wait; add how long to hold a request, as in "wait 2s"`)
}

func banning(z *zone.Zone) string {
	return unless(z.Ban > 0, `needs ban; add how long a ban lasts, as in "ban 1h"`)
}

// A merger folds one option of other into z, which stands for all zones that share
// their counts. Such zones have one kind of limit.
type merger func(z, other *zone.Zone)

// mergeWait gives a shared queue the longest wait. Zero stays, since it lets the queue
// choose the wait of the requests whose zone has none.
func mergeWait(z, other *zone.Zone) {
	switch c := z.Capacity; {
	case c == nil:
	case c.Wait == 0 || other.Capacity.Wait == 0:
		c.Wait = 0
	default:
		c.Wait = max(c.Wait, other.Capacity.Wait)
	}
}

func mergeMaxWaiting(z, other *zone.Zone) {
	if c := z.Capacity; c != nil {
		c.MaxWaiting = max(c.MaxWaiting, other.Capacity.MaxWaiting)
	}
}

func mergeAccounts(z, other *zone.Zone) { z.Accounts = cmp.Or(z.Accounts, other.Accounts) }

func mergePass(z, other *zone.Zone) {
	if c := z.Capacity; c != nil {
		c.Pass = c.Pass || other.Capacity.Pass
	}
}

// mergeZones applies the merge of every option.
func mergeZones(z, other *zone.Zone) {
	for _, options := range []table{zoneOptions, directiveOptions} {
		for _, o := range options {
			if o.merge != nil {
				o.merge(z, other)
			}
		}
	}
}

// A table is the options of one block.
type table []option

func (t table) names() (names []string) {
	for _, o := range t {
		names = append(names, o.name)
	}
	return names
}

func (t table) has(name string) bool { return t.index(name) >= 0 }

func (t table) index(name string) int {
	return slices.IndexFunc(t, func(o option) bool { return o.name == name })
}

// read reads one option from a Caddyfile, and notes its place in seen.
func (t table) read(p syntax.Parser, seen syntax.Seen, name string) error {
	if i := t.index(name); i >= 0 {
		return p.Read(seen, name, t[i].value)
	}
	return p.UnknownOption(t.names())
}

// readBlock reads a block that has no options but the table's.
func (t table) readBlock(p syntax.Parser, seen syntax.Seen) error {
	return p.EachOption(func(p syntax.Parser, name string) error { return t.read(p, seen, name) })
}

// given returns the options that the config sets.
func (t table) given() table {
	return slices.DeleteFunc(slices.Clone(t), func(o option) bool { return !o.value.Given() })
}

// checkValues refuses a value that is wrong whatever the other options are.
func (t table) checkValues() error {
	for _, o := range t.given() {
		if err := o.value.Check(o.name); err != nil {
			return err
		}
	}
	return nil
}

// checkKind refuses an option that a zone of this kind does not take.
func (t table) checkKind(kind limits.Kind) error {
	for _, o := range t.given() {
		if !o.kinds.has(kind) {
			return syntax.BadOption(o.name, o.kinds.refusal, o.name, kind.Name(), kind.Reason())
		}
	}
	return nil
}

// checkNeeds refuses an option whose condition the compiled zone does not meet.
func (t table) checkNeeds(z *zone.Zone) error {
	for _, o := range t.given() {
		if o.needs == nil {
			continue
		}
		if complaint := o.needs(z); complaint != "" {
			return syntax.BadOption(o.name, "%s %s", o.name, complaint)
		}
	}
	return nil
}

// The rest are the values that only the tables above have.

func onError(field *string) syntax.Value {
	return syntax.Choice(field, string(store.CountLocally), string(store.AllowAll), string(store.RefuseAll))
}

// readHeaders reads the formats of quota headers. The word alone means x-ratelimit.
func readHeaders(p syntax.Parser, into *[]string, _ string) error {
	if *into = p.RemainingArgs(); len(*into) == 0 {
		*into = []string{"x-ratelimit"}
	}
	return nil
}

// readPrices reads "prices { <price> ... }".
func (z *draft) readPrices(p syntax.Parser, into *[]Price, _ string) error {
	if !p.OpensBlock() {
		return p.Err(`prices takes a block with a model on each line, as in "large-* 3 15"`)
	}
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		z.seen[limits.PriceOption(len(*into))] = p.Token()
		line, err := limits.ReadPrice(p)
		if err != nil {
			return err
		}
		*into = append(*into, Price{line.Model, Text(line.Input), Text(line.Output), Text(line.Cached), Text(line.CacheWrite)})
	}
	return nil
}

func readDistributed(p syntax.Parser, into **Distributed, _ string) error {
	*into = new(Distributed)
	return (*into).options().readBlock(p, syntax.Seen{})
}

// readStorage keeps only the module's name, since the module need not be in this build.
func readStorage(p syntax.Parser, into *json.RawMessage, example string) error {
	var module string
	if err := p.Text(&module, example); err != nil {
		return err
	}
	p.NextSegment()
	*into = caddyconfig.JSON(map[string]string{"module": module}, nil)
	return nil
}
