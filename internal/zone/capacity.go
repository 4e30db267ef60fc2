package zone

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/endpoint"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/load"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// Capacity is the options of a zone that shares an upstream's slots among its
// keys. Such a zone counts nothing by key, so its table has only the terms of accounts.
type Capacity struct {
	capacity.Options

	// UntilEnd keeps a slot past the response's header.
	UntilEnd bool
	Priority caddyhttp.MatcherSets
	Pass     bool

	// Endpoint and ShareBy are nil without those options.
	Endpoint, ShareBy *keys.Template
	// OnUnknown is told of their placeholders that a request lacks.
	OnUnknown func(name string)
}

// Auto reports whether the zone finds the number of slots by itself.
func (c *Capacity) Auto() bool { return c.Capacity == 0 }

// IssuesPasses reports whether the zone sets the cookie in an overload.
func (z *Zone) IssuesPasses() bool { return z.Capacity != nil && z.Capacity.Pass }

// GoesFirst reports whether a request has priority in a capacity zone.
func (z *Zone) GoesFirst(r *http.Request) bool { return z.anyMatches(z.Capacity.Priority, r) }

// Slots is what a capacity zone keeps across reloads: its queue, with all that it
// has learned, and the totals of each class.
type Slots struct {
	*capacity.Queue
	Endpoints endpoint.Names

	Classes [capacity.Part + 1]ClassTotals
	Load    *load.Recorder
	// Overloads counts those that have begun.
	Overloads atomic.Int64
}

// newSlots returns nil for the nil options of another kind of zone.
func newSlots(c *Capacity, clock ratelimit.Clock) *Slots {
	if c == nil {
		return nil
	}
	queue, _ := capacity.New(c.Options, clock) // the options have been checked
	return &Slots{Queue: queue, Load: load.NewRecorder(time.Now())}
}

// configure gives the slots the options of a config that has gone live.
func (s *Slots) configure(c *Capacity) {
	if s != nil {
		_ = s.Configure(c.Options) // they have been checked
	}
}

// WaitBounds are the upper bounds of [ClassTotals.Waits].
var WaitBounds = [...]time.Duration{
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 5 * time.Second, 15 * time.Second, time.Minute,
}

// ClassTotals count the requests of one class that found no free slot.
type ClassTotals struct {
	Refused atomic.Int64
	// Waits counts the waits that led to a slot, by length. The last has no bound.
	Waits  [len(WaitBounds) + 1]atomic.Int64
	Waited atomic.Int64 // their sum, in microseconds
}

// Count notes how a request's wait ended.
func (s *Slots) Count(status capacity.Status) {
	totals := &s.Classes[status.Class]
	if status.State != capacity.Granted {
		totals.Refused.Add(1)
		return
	}
	bucket, _ := slices.BinarySearch(WaitBounds[:], status.Waited)
	totals.Waits[bucket].Add(1)
	totals.Waited.Add(status.Waited.Microseconds())
}

// A CapacitySummary is the part of a [Summary] that only a capacity zone has.
type CapacitySummary struct {
	Auto bool `json:"auto"`
	// Slots is 0 while there is no limit, because the upstream keeps up.
	Slots      int  `json:"slots"`
	InUse      int  `json:"in_use"`
	Overloaded bool `json:"overloaded"`
	// LatencyMS is about how long the last few requests held their slots.
	LatencyMS float64 `json:"latency_ms"`
	// Refused is by the name of the class.
	Refused map[string]int64 `json:"refused"`
}

func (z *Zone) capacitySummary() *CapacitySummary {
	if z.Capacity == nil {
		return nil
	}
	stats := z.Slots.Stats()
	s := &CapacitySummary{
		Auto: z.Capacity.Auto(), Slots: stats.Capacity, InUse: stats.InUse, Overloaded: z.Slots.Overloaded(),
		LatencyMS: float64(stats.Latency.Microseconds()) / 1000, Refused: map[string]int64{},
	}
	for class := range z.Slots.Classes {
		s.Refused[capacity.Class(class).String()] = z.Slots.Classes[class].Refused.Load()
	}
	return s
}
