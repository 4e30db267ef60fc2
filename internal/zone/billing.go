package zone

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// IsQuota reports whether the zone counts by the calendar, and so may be billed.
func (z *Zone) IsQuota() bool { return z.Limit.Kind() == ratelimit.KindQuota }

// HasPeriods reports whether the zone is a quota that renews.
func (z *Zone) HasPeriods() bool { return z.IsQuota() && z.Limit.Window() != ratelimit.Never }

// HasQuota reports whether any zone of the set is a quota.
func (s *Set) HasQuota() bool { return slices.ContainsFunc(s.Kept(), (*Zone).IsQuota) }

// A Loss is counts of this node's quotas that are missing.
type Loss struct {
	Zone string `json:"zone,omitempty"` // empty for all zones
	store.Loss
}

// lossKept is two periods of the longest quota.
const lossKept = 2 * 366 * 24 * time.Hour

// losses has the latest of each zone and cause. It is process-wide, since a lost
// snapshot also concerns the zones that later configs add.
var losses struct {
	sync.Mutex
	latest []Loss
}

// NoteLoss has exports tell of a loss. It reports whether none like it came in the
// minute before.
func NoteLoss(loss Loss) (isNews bool) {
	losses.Lock()
	defer losses.Unlock()
	i := slices.IndexFunc(losses.latest, func(l Loss) bool { return l.Zone == loss.Zone && l.Cause == loss.Cause })
	if i < 0 {
		losses.latest = append(losses.latest, loss)
		return true
	}
	earlier := losses.latest[i].At
	if loss.At.After(earlier) {
		losses.latest[i] = loss
	}
	return loss.At.Truncate(time.Minute).After(earlier)
}

// Losses returns what [NoteLoss] has noted, as far as an export can still cover it.
func Losses() []Loss {
	losses.Lock()
	defer losses.Unlock()
	return slices.DeleteFunc(slices.Clone(losses.latest), func(l Loss) bool { return time.Since(l.At) > lossKept })
}

// LossesSince returns the losses of a quota's counts from a time on.
func (z *Zone) LossesSince(ctx context.Context, since time.Time) []store.Loss {
	found := z.Store.Losses(ctx)
	z.noteEvictions()
	for _, loss := range Losses() {
		if loss.Zone == z.Name || loss.Zone == "" && !z.remote {
			found = append(found, loss.Loss)
		}
	}
	return slices.DeleteFunc(found, func(l store.Loss) bool { return l.At.Before(since) })
}

// noteEvictions notes a loss if a quota has forgotten used keys since the last call.
// The table of a distributed zone does not hold its usage.
func (z *Zone) noteEvictions() {
	evictions := z.table.Stats().Evictions
	if z.evictionsNoted.Swap(evictions) >= evictions || !z.IsQuota() || z.remote {
		return
	}
	if NoteLoss(Loss{z.Name, store.Loss{At: time.Now(), Cause: "the zone was full, and forgot the keys that had used least"}}) {
		z.Announcer.Logger.Warn("a quota is full, and forgets the keys that have used least; raise max_keys or max_memory",
			zap.String("zone", z.Name), zap.Int64("forgotten", evictions), zap.Int("max_keys", z.MaxKeys), zap.Int64("max_memory", z.MaxMemory))
	}
}
