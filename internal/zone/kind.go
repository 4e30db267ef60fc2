package zone

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/identity"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Kind is a kind of limit, named by the option that gives it.
type Kind string

// The kinds.
const (
	KindRate       Kind = "rate"
	KindEvents     Kind = "events"
	KindConcurrent Kind = "concurrent"
	KindQuota      Kind = "quota"
	KindBandwidth  Kind = "bandwidth"
	KindCapacity   Kind = "capacity"
)

var kinds = [...]Kind{
	ratelimit.KindTokenBucket: KindRate, ratelimit.KindSlidingWindow: KindEvents,
	ratelimit.KindInFlight: KindConcurrent, ratelimit.KindQuota: KindQuota,
}

// Kind returns the zone's kind of limit.
func (z *Zone) Kind() Kind {
	switch {
	case !z.CountsKeys():
		return KindCapacity
	case z.Slows != 0:
		return KindBandwidth
	}
	return kinds[z.Limit.Kind()]
}

// CountsKeys reports whether a store keeps a count for each of the zone's keys. If not,
// the keys share the zone's [Slots], and a key's limit is its weight among them.
func (z *Zone) CountsKeys() bool { return z.Capacity == nil }

// All yields the status of each key that the zone counts. The table of a capacity zone
// holds nothing but terms.
func (z *Zone) All(ctx context.Context) iter.Seq2[ratelimit.Status, error] {
	if !z.CountsKeys() {
		return func(func(ratelimit.Status, error) bool) {}
	}
	return z.Store.All(ctx, z.Counts)
}

// OfKind returns the zones of one kind.
func OfKind(zones []*Zone, kind Kind) []*Zone {
	return slices.DeleteFunc(slices.Clone(zones), func(z *Zone) bool { return z.Kind() != kind })
}

// Size returns the most that the zone allows at once to a key that is on no plan.
func (z *Zone) Size() int64 { return z.sizeOf(z.Limit) }

// sizeOf is [Zone.Size] for a key with a limit of the zone's kind. Whatever its
// weight, a key can have all the slots.
func (z *Zone) sizeOf(limit *ratelimit.Limit) int64 {
	if z.CountsKeys() {
		return limit.Size()
	}
	return cmp.Or(int64(z.Capacity.Capacity), ratelimit.MaxSize)
}

// Identity returns what pairs the zone with its counts from an earlier config or run.
// Snapshots store its text, so that must not change.
func (z *Zone) Identity() identity.ID {
	var limit strings.Builder
	limit.WriteString(z.measure())
	describe := func(l *ratelimit.Limit) {
		if l != nil {
			count, period := l.Rate()
			fmt.Fprintf(&limit, "%d %d %d/%d %d;", l.Kind(), z.sizeOf(l), count, period, l.Window())
		}
	}
	describe(z.Limit)
	if _, timeZone := z.Limit.Calendar(); timeZone != "" {
		limit.WriteString(timeZone + ";")
	}
	for _, plan := range slices.Sorted(maps.Keys(z.Plans)) {
		fmt.Fprintf(&limit, "%q ", plan)
		describe(z.Plans[plan])
	}
	if !z.CountsKeys() {
		fmt.Fprintf(&limit, "%d-%d;", z.Capacity.MinCapacity, z.Capacity.MaxCapacity)
	}
	if z.Accounts.ReadsRequests() {
		fmt.Fprintf(&limit, "accounts %t %t;", z.Accounts.LimitFrom != "", z.Accounts.PeriodStart != "")
	}
	if z.Distributed {
		limit.WriteString("distributed;")
	}
	if z.Monitor { // or it would spend the counts of a zone that refuses
		limit.WriteString("monitor;")
	}
	return identity.ID{Name: z.Name, Limit: limit.String(), InFlight: z.Limit.Kind() == ratelimit.KindInFlight}
}

// measure is empty for a zone that counts requests. Counts never pass between
// measures: a debt of bytes would shut a key out for years if it became requests.
func (z *Zone) measure() string {
	switch {
	case !z.CountsKeys():
		return "capacity:"
	case z.Slows != 0:
		return z.Slows.String() + ":"
	case z.Cost.Source != 0 && z.Cost.Source != meter.Header:
		return z.Unit() + ":"
	}
	return ""
}

// sharedMeasure is measure in Redis, where slots must not meet counts of another kind.
func (z *Zone) sharedMeasure() string {
	if z.Kind() == KindConcurrent {
		return "slots:"
	}
	return z.measure()
}

// Identities returns the identity of each zone.
func Identities(zones []*Zone) []identity.ID {
	ids := make([]identity.ID, len(zones))
	for i, z := range zones {
		ids[i] = z.Identity()
	}
	return ids
}
