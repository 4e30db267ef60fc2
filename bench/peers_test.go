package bench

import (
	"container/list"
	"context"
	"hash/maphash"
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"
)

// Each peer runs in its fastest form: unbounded where it can be, and with no
// background cleaning.

func xTimeRate(int) admitFunc {
	var limiters sync.Map
	return func(v *visitor) bool {
		l, ok := limiters.Load(v.text)
		if !ok {
			l, _ = limiters.LoadOrStore(v.text, rate.NewLimiter(ampleRate, ampleBurst))
		}
		return l.(*rate.Limiter).Allow()
	}
}

func sethvargoLimiter(int) admitFunc {
	store := built(memorystore.New(&memorystore.Config{Tokens: ampleBurst, Interval: time.Hour, DisablePurge: true}))
	return func(v *visitor) bool {
		_, _, _, ok, err := store.Take(context.Background(), v.text)
		return ok && err == nil
	}
}

func throttledUnbounded(int) admitFunc { return throttledBounded(0) }

func throttledBounded(keys int) admitFunc {
	quota := throttled.RateQuota{MaxRate: throttled.PerSec(ampleRate), MaxBurst: ampleBurst}
	gcra := built(throttled.NewGCRARateLimiterCtx(built(memstore.NewCtx(keys)), quota))
	gcra.SetMaxCASAttemptsLimit(math.MaxInt) // or threads that share a key get errors
	return func(v *visitor) bool {
		limited, _, err := gcra.RateLimitCtx(context.Background(), v.text, 1)
		return !limited && err == nil
	}
}

func ululeLimiter(int) admitFunc {
	l := limiter.New(memory.NewStoreWithOptions(limiter.StoreOptions{}), limiter.Rate{Period: time.Hour, Limit: ampleBurst})
	return func(v *visitor) bool {
		state, err := l.Get(context.Background(), v.text)
		return !state.Reached && err == nil
	}
}

const peerShards = 64

// shardedLRU is the limiter that one would write by hand.
func shardedLRU(int) admitFunc { return shardedLRUBounded(math.MaxInt) }

func shardedLRUBounded(keys int) admitFunc {
	type bucket struct {
		key    string
		tokens float64
		last   time.Duration
	}
	shards := new([peerShards]struct {
		sync.Mutex
		buckets map[string]*list.Element
		recent  list.List
		_       [64]byte
	})
	for i := range shards {
		shards[i].buckets = map[string]*list.Element{}
	}
	seed, epoch := maphash.MakeSeed(), time.Now()
	return func(v *visitor) bool {
		now := time.Since(epoch)
		s := &shards[maphash.String(seed, v.text)%peerShards]
		s.Lock()
		defer s.Unlock()
		element := s.buckets[v.text]
		if element == nil {
			if len(s.buckets) >= keys/peerShards {
				delete(s.buckets, s.recent.Remove(s.recent.Back()).(*bucket).key)
			}
			element = s.recent.PushFront(&bucket{v.text, ampleBurst, now})
			s.buckets[v.text] = element
		}
		s.recent.MoveToFront(element)
		b := element.Value.(*bucket)
		b.tokens, b.last = min(b.tokens+(now-b.last).Seconds()*ampleRate, ampleBurst), now
		if b.tokens < 1 {
			return false
		}
		b.tokens--
		return true
	}
}

// floor is no limiter, but the least that one does: a clock read, a hash, a
// lock, and a probe of a flat table that never grows.
func floor(keys int) admitFunc {
	type slot struct {
		hash uint64
		seen time.Duration
	}
	shards := new([peerShards]struct {
		sync.Mutex
		slots []slot
		_     [96]byte
	})
	mask := uint64(1)<<bits.Len(uint(keys/peerShards*3/2+16)) - 1
	for i := range shards {
		shards[i].slots = make([]slot, mask+1)
	}
	seed, epoch := maphash.MakeSeed(), time.Now()
	return func(v *visitor) bool {
		now, hash := time.Since(epoch), maphash.String(seed, v.text)
		s := &shards[hash>>32%peerShards]
		s.Lock()
		i := hash & mask
		for s.slots[i].hash != hash && s.slots[i].hash != 0 {
			i = (i + 1) & mask
		}
		s.slots[i] = slot{hash, now}
		s.Unlock()
		return true
	}
}
