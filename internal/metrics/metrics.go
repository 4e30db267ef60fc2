// Package metrics exposes the zones of the running config to Prometheus.
package metrics

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

type metric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*zone.Summary) float64
}

func define[Number int64 | float64](kind prometheus.ValueType, name, help string, value func(*zone.Summary) Number) metric {
	return metric{describe(name, help, "zone"), kind, func(s *zone.Summary) float64 { return float64(value(s)) }}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("caddy_rate_limit_"+name, help, labels, nil)
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var all = []metric{
	define(counter, "requests_total", "Requests that the zone has judged.",
		func(s *zone.Summary) int64 { return s.Requests }),
	define(counter, "declined_requests_total", "Requests that the zone has refused.",
		func(s *zone.Summary) int64 { return s.Refused }),
	define(counter, "monitored_refusals_total", "Requests that a monitor zone would have refused.",
		func(s *zone.Summary) int64 { return s.WouldRefuse }),
	define(counter, "held_requests_total", "Requests that the zone has made wait.",
		func(s *zone.Summary) int64 { return s.Held }),
	define(counter, "wait_seconds_total", "Time that requests have waited in the zone.",
		func(s *zone.Summary) float64 { return s.WaitSeconds }),
	define(counter, "used_units_total", "Tokens, bytes, milliseconds or millionths of money that the zone has charged, if it counts those.",
		func(s *zone.Summary) int64 { return s.Used }),
	define(counter, "estimated_costs_total", "Requests charged an estimate, for lack of a report of their tokens.",
		func(s *zone.Summary) int64 { return s.Estimates }),
	define(counter, "unreadable_terms_total", "Requests whose value of limit_from or period_start could not be read.",
		func(s *zone.Summary) int64 { return s.Unreadable }),
	define(counter, "bans_total", "Bans that have begun in the zone.",
		func(s *zone.Summary) int64 { return s.Bans }),
	define(counter, "evictions_total", "Keys forgotten for lack of room while they owed something.",
		func(s *zone.Summary) int64 { return s.Evictions }),
	define(counter, "redis_errors_total", "Calls to Redis that failed, or were not made while it was down.",
		func(s *zone.Summary) int64 { return s.RedisErrors }),
	define(gauge, "keys_total", "Keys that the zone holds on this node.",
		func(s *zone.Summary) int64 { return s.Keys }),
	define(gauge, "waiting_requests", "Requests that the zone is holding.",
		func(s *zone.Summary) int64 { return s.Waiting }),
	define(gauge, "slots_in_use", "Slots that requests hold in a concurrent or capacity zone.",
		func(s *zone.Summary) int64 { return s.InUse }),
	define(gauge, "banned_keys", "Bans in force in the zone.",
		func(s *zone.Summary) int64 { return s.Banned }),
	define(gauge, "memory_bytes", "Memory that the zone's keys take.",
		func(s *zone.Summary) int64 { return s.MemoryBytes }),
	define(gauge, "max_memory_bytes", "The bound on the zone's memory.",
		func(s *zone.Summary) int64 { return s.MaxMemoryBytes }),
}

// Overrides belong to no one zone.
var (
	overrides = describe("overrides", "Overrides in force. Each network of a list counts as one.", "action")
	blocked   = describe("blocked_requests_total", "Requests that a block override has refused.")
)

// Register adds the metrics to a config's registry, unless it has them.
func Register(registry *prometheus.Registry) error {
	if registry == nil {
		return nil
	}
	for _, c := range []prometheus.Collector{collector{}, capacityCollector{}} {
		err := registry.Register(c)
		if _, registered := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !registered {
			return fmt.Errorf("registering metrics: %w", err)
		}
	}
	return nil
}

// The collector holds nothing. It reads the live zones at each scrape, so
// counters go on across reloads and the series of a removed zone end.
type collector struct{}

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, m := range all {
		descs <- m.desc
	}
	descs <- overrides
	descs <- blocked
}

func (collector) Collect(metrics chan<- prometheus.Metric) {
	live := zone.Live()
	zones := slices.DeleteFunc(slices.Clone(live.Zones()), func(z *zone.Zone) bool { return !z.Metrics })
	if len(zones) == 0 {
		return
	}
	for action, n := range live.Overrides.Counts() {
		metrics <- prometheus.MustNewConstMetric(overrides, gauge, float64(n), string(action))
	}
	metrics <- prometheus.MustNewConstMetric(blocked, counter, float64(live.Overrides.Blocked.Load()))

	listing.CountBans(zones)
	sums := map[string][]float64{} // zones of one name share their series
	for _, z := range zones {
		name, summary := strings.ToValidUTF8(z.Name, "\uFFFD"), z.Summary()
		if sums[name] == nil {
			sums[name] = make([]float64, len(all))
		}
		for i, m := range all {
			sums[name][i] += m.value(&summary)
		}
	}
	for name, values := range sums {
		for i, m := range all {
			metrics <- prometheus.MustNewConstMetric(m.desc, m.kind, values[i], name)
		}
	}
}
