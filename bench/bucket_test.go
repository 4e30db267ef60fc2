package bench

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	uber "go.uber.org/ratelimit"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func ourLimiter(keys int) admitFunc {
	limiter := built(ratelimit.New(ampleBucket(), roomFor(keys)))
	return func(v *visitor) bool { return limiter.Allow(v.text).OK }
}

// ourTable decides as the handler does: one claim, keyed by address.
func ourTable(keys int) admitFunc {
	table, limit := built(ratelimit.NewTable(roomFor(keys))), ampleBucket()
	return func(v *visitor) bool {
		var claims [1]ratelimit.Claim
		c := &claims[0]
		c.Table, c.Key, c.Limit, c.Cost = table, ratelimit.NetworkKey(v.addr, 32), limit, 1
		return ratelimit.Decide(claims[:])
	}
}

var bucketPeers = []contender{
	{"x-time-rate", xTimeRate},
	{"sethvargo", sethvargoLimiter},
	{"throttled", throttledUnbounded},
	{"ulule", ululeLimiter},
	{"sharded-lru", shardedLRU},
}

// compare times each contender at each number of keys, on one thread and two.
// Nothing is built for the cases that a filter leaves out.
func compare(b *testing.B, keyCounts []int, contenders []contender) {
	for _, keys := range keyCounts {
		visitors := sync.OnceValue(func() []visitor { return shuffledVisitors(keys, 1) })
		for _, c := range contenders {
			admit := sync.OnceValue(func() admitFunc {
				defer runtime.GC()
				return c.warmed(visitors())
			})
			for threads := 1; threads <= 2; threads++ {
				b.Run(fmt.Sprintf("keys=%d,threads=%d/%s", keys, threads, c.name), func(b *testing.B) {
					admitAll(b, admit(), visitors(), threads)
				})
			}
		}
	}
}

func BenchmarkTokenBucket(b *testing.B) {
	contenders := []contender{{"ours", ourLimiter}, {"ours-by-address", ourTable}, {"floor", floor}}
	compare(b, []int{1, 8192, 1_000_000}, append(contenders, bucketPeers...))
}

// The window is short enough that events expire as fast as they come.
func BenchmarkSlidingWindow(b *testing.B) {
	window := func(keys int) admitFunc {
		limiter := built(ratelimit.New(built(ratelimit.SlidingWindow(ampleBurst, 20*time.Millisecond)), roomFor(keys)))
		return func(v *visitor) bool { return limiter.Allow(v.text).OK }
	}
	compare(b, []int{1, 8192}, []contender{{"ours", window}, {"ours-token-bucket", ourLimiter}})
}

// The peer asks three limiters in turn, so it is not all or nothing.
func BenchmarkThreeZones(b *testing.B) {
	together := func(keys int) admitFunc {
		var tables [3]*ratelimit.Table
		for i := range tables {
			tables[i] = built(ratelimit.NewTable(roomFor(keys)))
		}
		limit := ampleBucket()
		return func(v *visitor) bool {
			var claims [len(tables)]ratelimit.Claim
			for i := range claims {
				c := &claims[i]
				c.Table, c.Key, c.Limit, c.Cost = tables[i], ratelimit.NetworkKey(v.addr, 32), limit, 1
			}
			return ratelimit.Decide(claims[:])
		}
	}
	inTurn := func(keys int) admitFunc {
		first, second, third := xTimeRate(keys), xTimeRate(keys), xTimeRate(keys)
		return func(v *visitor) bool { return first(v) && second(v) && third(v) }
	}
	compare(b, []int{8192}, []contender{{"ours", together}, {"x-time-rate", inTurn}})
}

// Every key is new and the limiter is full, so each decision evicts. Only peers
// that have a bound take part.
func BenchmarkFlood(b *testing.B) {
	const capacity = 100_000
	ours := func(keys int) admitFunc {
		// Keys stay in debt, which is when eviction has most to compare.
		limit := built(ratelimit.TokenBucket(1, time.Hour, ampleBurst))
		limiter := built(ratelimit.New(limit, ratelimit.Options{MaxKeys: keys}))
		return func(v *visitor) bool { return limiter.Allow(v.text).OK }
	}
	visitors := sync.OnceValue(func() []visitor { return shuffledVisitors(10*capacity, 2) })
	for _, c := range []contender{{"ours", ours}, {"throttled", throttledBounded}, {"sharded-lru", shardedLRUBounded}} {
		for threads := 1; threads <= 2; threads++ {
			b.Run(fmt.Sprintf("capacity=%d,threads=%d/%s", capacity, threads, c.name), func(b *testing.B) {
				admitAll(b, c.warmed(visitors()[:capacity]), visitors()[capacity:], threads)
			})
		}
	}
}

// The rate is so high that no take waits.
func BenchmarkPacer(b *testing.B) {
	const perSecond = 1_000_000_000
	ours := func(int) admitFunc {
		pacer := built(ratelimit.NewPacer(perSecond, time.Second, ratelimit.PacerOptions{}))
		return func(*visitor) bool { return !pacer.Take().IsZero() }
	}
	peer := func(int) admitFunc {
		pacer := uber.New(perSecond)
		return func(*visitor) bool { return !pacer.Take().IsZero() }
	}
	for _, c := range []contender{{"ours", ours}, {"uber", peer}} {
		for threads := 1; threads <= 2; threads++ {
			b.Run(fmt.Sprintf("threads=%d/%s", threads, c.name), func(b *testing.B) {
				admitAll(b, c.make(1), make([]visitor, 1), threads)
			})
		}
	}
}
