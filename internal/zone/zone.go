// Package zone holds the zones of a config, the counts that outlive it, and the
// one path by which a request is judged against them.
package zone

import (
	"fmt"
	"maps"
	"slices"
	"strings"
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

// An Identity is what pairs a zone with its counts from an earlier config or run.
type Identity struct {
	Name     string
	Limit    string // equal for zones of one name that share counts
	InFlight bool
}

// Identity returns the zone's identity.
func (z *Zone) Identity() Identity {
	var limit strings.Builder
	describe := func(l *ratelimit.Limit) {
		if l != nil {
			count, period := l.Rate()
			fmt.Fprintf(&limit, "%d %d %d/%d %d;", l.Kind(), l.Size(), count, period, l.Window())
		}
	}
	describe(z.Limit)
	for _, plan := range slices.Sorted(maps.Keys(z.Plans)) {
		fmt.Fprintf(&limit, "%q ", plan)
		describe(z.Plans[plan])
	}
	if z.Distributed {
		limit.WriteString("distributed;")
	}
	if z.Monitor { // or it would spend the counts of a zone that refuses
		limit.WriteString("monitor;")
	}
	return Identity{z.Name, limit.String(), z.Limit.Kind() == ratelimit.KindInFlight}
}

// Pair returns for each zone the index of its counts in earlier, or -1. Within
// a name, an unchanged limit keeps its counts, and the rest pair up in order.
func Pair(zones []*Zone, earlier []Identity) []int {
	free := map[string][]int{}
	for i, id := range earlier {
		free[id.Name] = append(free[id.Name], i)
	}
	pairs := slices.Repeat([]int{-1}, len(zones))
	for _, sameLimit := range []bool{true, false} {
		for i, z := range zones {
			if pairs[i] >= 0 || len(free[z.Name]) == 0 {
				continue
			}
			id, candidates := z.Identity(), free[z.Name]
			if j := slices.IndexFunc(candidates, func(c int) bool {
				return earlier[c] == id || !sameLimit && earlier[c].InFlight == id.InFlight
			}); j >= 0 {
				pairs[i] = candidates[j]
				free[z.Name] = slices.Delete(candidates, j, j+1)
			}
		}
	}
	return pairs
}

// AppendSnapshot appends the zone's counts on this node.
func (z *Zone) AppendSnapshot(dst []byte) []byte { return z.table.AppendSnapshot(dst) }

// Restore adds the counts of a snapshot taken elapsed ago.
func (z *Zone) Restore(snapshot []byte, elapsed time.Duration) (keys int, err error) {
	return z.table.Restore(snapshot, elapsed, z.Limit)
}
