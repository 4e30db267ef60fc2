// Package zone holds the zones of a config, the counts that outlive it, and the
// one path by which a request is judged against them.
package zone

import (
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Zone is one limit as one directive has it. It does not change once it is in
// a [Set]. Zones with one name and one limit share their counts.
type Zone struct {
	Name  string
	Keys  *keys.Template
	Limit *ratelimit.Limit
	// LimitText is the limit as a Caddyfile would have it.
	LimitText string
	// Plans holds nil for a plan that is unlimited.
	Plans map[string]*ratelimit.Limit

	Wait       time.Duration
	MaxWaiting int
	Ban        time.Duration
	Monitor    bool

	Distributed bool

	MaxKeys       int
	MaxMemory     int64
	SweepInterval time.Duration

	Metrics   bool
	LogKey    bool
	Announcer *Announcer

	*state
	shared *sharedCounts // nil unless the zone counts in Redis

	// These two are only in the zones that a Set lists.
	templates []*keys.Template           // of all zones that share the counts
	planOf    map[ratelimit.Limit]string // also for limits that plans had earlier
}

// state is all of a zone that outlives its config. It holds no limit, so a
// config that is rejected cannot harm it.
type state struct {
	table   *ratelimit.Table
	sampler sampler
	swept   atomic.Int64 // when last, on the housekeeper's clock

	_ [64]byte // keeps the writes below away from the reads above

	allowed, refused, monitored atomic.Int64
	vetoed                      atomic.Int64 // within this limit, but refused by another
	held, bans                  atomic.Int64
	redisErrors, heldForRedis   atomic.Int64
}

// A Bucket identifies the counts of one key in one zone.
type Bucket struct {
	state *state
	key   ratelimit.Key
}

// Bucket returns the same value for all zones that share counts.
func (z *Zone) Bucket(key ratelimit.Key) Bucket { return Bucket{z.state, key} }

// Reveals reports whether the zone's keys may be shown in full.
func (z *Zone) Reveals() bool { return z.LogKey || z.Keys.Public() }

// AppendSnapshot appends the zone's counts on this node.
func (z *Zone) AppendSnapshot(dst []byte) []byte { return z.table.AppendSnapshot(dst) }

// Restore adds the counts of a snapshot taken elapsed ago.
func (z *Zone) Restore(snapshot []byte, elapsed time.Duration) (keys int, err error) {
	return z.table.Restore(snapshot, elapsed, z.Limit)
}
