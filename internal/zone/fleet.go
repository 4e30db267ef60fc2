package zone

import (
	"context"
	"iter"
	"strconv"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// OnError is what distributed zones do while Redis fails.
type OnError string

// The choices of OnError.
const (
	CountLocally OnError = "local"
	AllowAll     OnError = "allow"
	RefuseAll    OnError = "refuse"
)

// A Fleet is the nodes that share one Redis.
type Fleet struct {
	Store   *redisstore.Store
	OnError OnError
	Nodes   int64
}

// sharedCounts are the counts of one zone in Redis.
type sharedCounts struct {
	*Fleet
	zone *Zone
	name string
}

// countsOf names the counts by the zone's name alone, so that nodes go on
// sharing them while a change of limit rolls out. variant tells apart the zones
// of one name and different limits.
func (f *Fleet) countsOf(z *Zone, variant int) *sharedCounts {
	name := z.Name
	if variant > 0 {
		name += "\x00" + strconv.Itoa(variant)
	}
	return &sharedCounts{f, z, name}
}

// share returns one node's part of a limit.
func (f *Fleet) share(limit *ratelimit.Limit) *ratelimit.Limit {
	size := max(limit.Size()/f.Nodes, 1)
	part, err := ratelimit.SlidingWindow(size, limit.Window())
	if count, period := limit.Rate(); limit.Kind() == ratelimit.KindTokenBucket {
		nodes := time.Duration(f.Nodes)
		part, err = ratelimit.TokenBucket(count, min(period, ratelimit.Never/nodes)*nodes, size)
	}
	if err != nil {
		return limit
	}
	return part
}

func (s *sharedCounts) setLabel(ctx context.Context, key ratelimit.Key, label string) {
	if s.Store.SetLabel(ctx, s.name, key, label) != nil {
		s.zone.redisErrors.Add(1)
	}
}

func (s *sharedCounts) inspect(ctx context.Context, key ratelimit.Key) (ratelimit.Status, bool, error) {
	return s.Store.Inspect(ctx, s.name, key, s.zone.limitFor)
}

func (s *sharedCounts) all(ctx context.Context) iter.Seq2[ratelimit.Status, error] {
	return s.Store.All(ctx, s.name, s.zone.limitFor)
}

// ban leaves this node's fallback counts alone: a reset through another node
// could not lift it there.
func (s *sharedCounts) ban(ctx context.Context, key ratelimit.Key, d time.Duration) error {
	return s.Store.Ban(ctx, s.name, key, s.zone.Limit, d)
}

// Resets apply to this node's fallback counts too, even while Redis is down.

func (s *sharedCounts) reset(ctx context.Context, key ratelimit.Key) error {
	s.zone.table.Reset(key)
	return s.Store.Reset(ctx, s.name, key)
}

func (s *sharedCounts) resetAll(ctx context.Context) error {
	s.zone.table.ResetAll()
	return s.Store.ResetAll(ctx, s.name)
}
