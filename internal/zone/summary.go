package zone

import (
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Summary is a zone's settings, and its figures on this node.
type Summary struct {
	Name string `json:"name"`
	// Kind is the option that gives the limit, such as "rate" or "events".
	Kind        string   `json:"kind"`
	Limit       string   `json:"limit"`
	Unit        string   `json:"unit"`
	Key         string   `json:"key"`
	Options     []string `json:"options,omitempty"`
	Monitor     bool     `json:"monitor"`
	Paused      bool     `json:"paused"`
	Distributed bool     `json:"distributed"`

	Keys           int64 `json:"keys"`
	MaxKeys        int   `json:"max_keys"`
	MemoryBytes    int64 `json:"memory_bytes"`
	MaxMemoryBytes int64 `json:"max_memory_bytes"`
	Waiting        int64 `json:"waiting"`
	InUse          int64 `json:"in_use"`
	// Banned is the bans in force, as the last [Census] has them.
	Banned int64 `json:"banned"`

	// CountingSince is when the totals below began, in Unix seconds.
	CountingSince int64   `json:"counting_since"`
	Requests      int64   `json:"requests"`
	Allowed       int64   `json:"allowed"`
	Refused       int64   `json:"refused"`
	WouldRefuse   int64   `json:"would_refuse"`
	Vetoed        int64   `json:"vetoed"`
	Held          int64   `json:"held"`
	WaitSeconds   float64 `json:"wait_seconds"`
	Used          int64   `json:"used,omitempty"`
	Estimates     int64   `json:"estimates,omitempty"`
	Unreadable    int64   `json:"unreadable_terms,omitempty"`
	Bans          int64   `json:"bans"`
	Evictions     int64   `json:"evictions"`
	RedisErrors   int64   `json:"redis_errors"`

	Capacity *CapacitySummary `json:"capacity,omitempty"`
}

// Summary scans nothing. Its number of bans is that of the last [Census].
func (z *Zone) Summary() Summary {
	stats, totals := z.table.Stats(), &z.Totals
	s := Summary{
		Name: z.Name, Kind: string(z.Kind()), Limit: z.LimitText, Unit: z.Unit(), Key: z.Keys.String(), Options: z.Options,
		Monitor: z.Monitor, Paused: z.Paused(), Distributed: z.IsShared(),

		Keys: stats.Keys, MaxKeys: z.MaxKeys, MemoryBytes: stats.Bytes, MaxMemoryBytes: z.MaxMemory,
		Waiting: z.Queue.Len(), InUse: totals.InUse.Load(), Banned: z.Census.Load().BansInForce(),

		CountingSince: z.created.Unix(),
		Allowed:       totals.Allowed.Load(), Refused: totals.Refused.Load(), WouldRefuse: totals.WouldRefuse.Load(), Vetoed: totals.Vetoed.Load(),
		Held: totals.Held.Load(), WaitSeconds: float64(totals.Waited.Load()) / 1e6, Used: totals.Used.Load(),
		Unreadable: totals.Unreadable.Load(),
		Estimates:  totals.Estimates.Load(), Bans: totals.Bans.Load(), Evictions: stats.Evictions, RedisErrors: totals.RedisErrors.Load(),
	}
	if s.Capacity = z.capacitySummary(); s.Capacity != nil {
		s.InUse = int64(s.Capacity.InUse)
	}
	s.Requests = s.Allowed + s.Refused + s.WouldRefuse + s.Vetoed
	return s
}

// Summaries returns the summary of each of [Set.Zones].
func (s *Set) Summaries() []Summary {
	summaries := make([]Summary, len(s.Zones()))
	for i, z := range s.Zones() {
		summaries[i] = z.Summary()
	}
	return summaries
}

// A Census is what one scan of a zone's keys found. Bans end and keys are
// evicted without notice, so only a scan can tell which are in force.
type Census struct {
	Err error

	Taken   time.Time
	Took    time.Duration
	Due     time.Time // of the next scan
	Changes uint64    // as [Changes] had them before the scan

	Bans   int64
	Banned []ratelimit.Status // the most refused, in that order
	Users  []ratelimit.Status // those that have used most and are not banned, in that order
}

// Age returns how long ago the scan began.
func (c *Census) Age() time.Duration { return time.Since(c.Taken) }

// BansInForce leaves out the bans that are known to have ended since the scan.
func (c *Census) BansInForce() int64 {
	if c == nil {
		return 0
	}
	n, age := c.Bans, c.Age()
	for i := range c.Banned {
		if c.Banned[i].Ban <= age {
			n--
		}
	}
	return n
}
