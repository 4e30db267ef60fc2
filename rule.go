package caddyratelimit

import (
	"cmp"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/dustin/go-humanize"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The values of if_missing.
const (
	missingIP     = "ip"
	missingShared = "shared"
	missingSkip   = "skip"
	missingReject = "reject"
)

const (
	keyIP     = "ip"
	keyGlobal = "global"

	defaultMaxWaiting = 1000
	leastMaxMemory    = 1 << 10
)

// A rule is a compiled [Zone] in one directive: the zone, and how a request
// comes to be counted in it.
type rule struct {
	*zone.Zone
	directive *Handler

	matchers    caddyhttp.MatcherSets
	exempt      []netip.Prefix
	constantKey ratelimit.Key
	ifMissing   string
	cost        int64
	costFrom    string // the name of a placeholder
	planFrom    string // the name of a placeholder
	countStatus []int  // codes, and classes as one digit

	// repeated is set if a request can meet the zone in another directive too.
	repeated bool

	warnedOfProxy, warnedOfAddress, warnedOfUnknown atomic.Bool
}

// counts reports whether an answer with this status keeps its charge.
func (r *rule) counts(status int) bool {
	return len(r.countStatus) == 0 ||
		slices.ContainsFunc(r.countStatus, func(code int) bool { return caddyhttp.StatusCodeMatches(status, code) })
}

// compile checks the zone. It needs no Caddy context, so the Caddyfile adapter
// can call it too.
func (z *Zone) compile(name string) (*rule, error) {
	r := &rule{
		Zone: &zone.Zone{
			Name: name, Wait: time.Duration(z.Wait), MaxWaiting: cmp.Or(z.MaxWaiting, defaultMaxWaiting),
			Ban: time.Duration(z.Ban), Monitor: z.Monitor, Distributed: z.Distributed,
			MaxKeys: cmp.Or(z.MaxKeys, ratelimit.DefaultMaxKeys),
		},
		matchers: z.matchers,
	}
	for _, step := range []func(*rule) error{
		z.compileLimit, z.compilePlans, z.compileKey, z.compileExempt, z.compileCost, z.compileStatuses, z.compileBounds, z.checkPolicies,
	} {
		if err := step(r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (z *Zone) compileKey(r *rule) error {
	key := cmp.Or(z.Key, keyIP)
	if z.hasLegacyKey() {
		key = keyGlobal
	}
	r.Keys = keys.Compile(key, keys.Grouping{IPv4: cmp.Or(z.IPv4Prefix, 32), IPv6: cmp.Or(z.IPv6Prefix, 64)})
	if r.Keys.Constant() {
		r.constantKey = r.Keys.Key([]string{r.Keys.Parts[0].Name})
	}
	r.ifMissing = cmp.Or(z.IfMissing, missingIP)
	return cmp.Or(
		checkChoice("if_missing", z.IfMissing, missingIP, missingShared, missingSkip, missingReject),
		checkCount("ipv4_prefix", z.IPv4Prefix, 32),
		checkCount("ipv6_prefix", z.IPv6Prefix, 128),
	)
}

// hasLegacyKey reports whether the zone is one bucket for everyone only because
// it is so in mholt/caddy-ratelimit.
func (z *Zone) hasLegacyKey() bool { return z.Key == "" && z.MaxEvents != 0 }

func (z *Zone) compileExempt(r *rule) (err error) {
	r.exempt, err = parseNetworks("exempt", z.Exempt)
	return err
}

func parseNetworks(option string, words []string) (networks []netip.Prefix, err error) {
	for _, word := range words {
		ranges := []string{word}
		if word == "private_ranges" {
			ranges = caddyhttp.PrivateRangesCIDR()
		}
		for _, text := range ranges {
			network, err := caddyhttp.CIDRExpressionToPrefix(text)
			if err != nil {
				return nil, badOption(option, "%s takes addresses, networks such as 10.0.0.0/8, or private_ranges, not %q", option, word)
			}
			if addr := keys.Unmap(network.Addr()); addr.Is4() && network.Bits() >= 96 {
				network = netip.PrefixFrom(addr, network.Bits()-96)
			}
			networks = append(networks, network)
		}
	}
	return networks, nil
}

var onePlaceholder = regexp.MustCompile(`^\{([^{}]+)\}$`)

func (z *Zone) compileCost(r *rule) (err error) {
	if match := onePlaceholder.FindStringSubmatch(string(z.Cost)); match != nil {
		r.costFrom = match[1]
		return nil
	}
	if r.cost, err = strconv.ParseInt(string(cmp.Or(z.Cost, "1")), 10, 64); err != nil || r.cost < 1 {
		return badOption("cost", "cost must be a whole number above zero or one placeholder, such as 5 or {http.vars.cost}, not %q", z.Cost)
	}
	largest := r.Limit.Size()
	for _, plan := range r.Plans {
		if plan != nil {
			largest = max(largest, plan.Size())
		}
	}
	if r.cost > largest {
		return badOption("cost", "cost %d is above the limit of %d, so no request could pass; lower the cost or raise the limit", r.cost, largest)
	}
	return nil
}

var statusOrClass = regexp.MustCompile(`^[1-5](\d\d|xx)$`)

func (z *Zone) compileStatuses(r *rule) error {
	for _, status := range z.CountStatus {
		text := strings.ToLower(string(status))
		if !statusOrClass.MatchString(text) {
			return badOption("count_status", "count_status takes statuses such as 401, or classes such as 4xx, not %q", status)
		}
		code, _ := strconv.Atoi(strings.TrimSuffix(text, "xx"))
		r.countStatus = append(r.countStatus, code)
	}
	return nil
}

func (z *Zone) compileBounds(r *rule) error {
	r.MaxMemory = ratelimit.DefaultMaxBytes
	if z.MaxMemory != "" {
		size, err := humanize.ParseBytes(string(z.MaxMemory))
		if err != nil || size < leastMaxMemory || size > math.MaxInt64 {
			return badOption("max_memory", "max_memory must be a size of at least 1KiB, such as 64MiB, not %q", z.MaxMemory)
		}
		r.MaxMemory = int64(size)
	}
	return cmp.Or(checkCount("max_keys", z.MaxKeys, math.MaxInt32), checkCount("max_waiting", z.MaxWaiting, math.MaxInt32))
}

// checkPolicies refuses options that make no sense with the zone's kind of limit.
func (z *Zone) checkPolicies(*rule) error {
	switch {
	case z.Wait != 0 && z.MaxEvents != 0:
		return badOption("wait", `wait does not work with events; to pace requests, use a rate, as in "rate 10r/s" with "burst 1"`)
	case z.MaxWaiting != 0 && z.Wait == 0:
		return badOption("max_waiting", `max_waiting needs wait; add how long to hold a request, as in "wait 2s"`)
	case z.Concurrent != 0 && len(z.CountStatus) > 0:
		return badOption("count_status", "count_status does not work with concurrent, which hands every place back; use it with rate or events")
	case z.Concurrent != 0 && z.Distributed:
		return badOption("distributed", "concurrent counts per node and cannot be distributed; remove distributed, and divide the limit among the nodes")
	}
	return cmp.Or(checkDuration("wait", z.Wait), checkDuration("ban", z.Ban))
}
