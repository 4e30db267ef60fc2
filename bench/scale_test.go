package bench

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // for what pools and finalizers held through the first
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// The time is that of filling a limiter, and B/key the heap that it then holds.
func BenchmarkMemory(b *testing.B) {
	ours := contender{"ours", ourTable}
	for _, c := range append([]contender{ours}, bucketPeers...) {
		fillAndWeigh(b, c, 100_000)
	}
	fillAndWeigh(b, ours, 1_000_000)
}

func fillAndWeigh(b *testing.B, c contender, keys int) {
	b.Run(fmt.Sprintf("keys=%d/%s", keys, c.name), func(b *testing.B) {
		var admit admitFunc
		var v visitor
		for b.Loop() {
			admit = c.make(keys)
			for i := range keys {
				v.addr = addressOf(i)
				v.text = v.addr.String()
				admit(&v)
			}
		}
		with := liveHeap()
		runtime.KeepAlive(admit)
		b.ReportMetric((with-liveHeap())/float64(keys), "B/key")
	})
}

func BenchmarkListing(b *testing.B) {
	limit := built(ratelimit.TokenBucket(1, time.Hour, ampleBurst))
	walkUnderLoad(b, limit, func(table *ratelimit.Table) (listed int) {
		for range table.All(func(last *ratelimit.Limit) *ratelimit.Limit { return last }) {
			listed++
		}
		return listed
	})
}

// Every key has refilled, so the sweep removes them all.
func BenchmarkSweep(b *testing.B) {
	limit := built(ratelimit.TokenBucket(1, time.Nanosecond, ampleBurst))
	walkUnderLoad(b, limit, func(table *ratelimit.Table) int { return table.Sweep(limit) })
}

func BenchmarkSnapshot(b *testing.B) {
	const leastRecordSize = 25
	limit := built(ratelimit.TokenBucket(1, time.Hour, ampleBurst))
	walkUnderLoad(b, limit, func(table *ratelimit.Table) int { return len(table.AppendSnapshot(nil)) / leastRecordSize })
}

// walkUnderLoad times walk, which returns how many keys it saw, while another
// goroutine makes decisions. stall-ms is the longest that one of those took.
func walkUnderLoad(b *testing.B, limit *ratelimit.Limit, walk func(*ratelimit.Table) int) {
	for _, keys := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprintf("keys=%d/ours", keys), func(b *testing.B) {
			b.ReportAllocs()
			table := built(ratelimit.NewTable(roomFor(2 * keys)))
			var stall time.Duration
			for b.Loop() {
				b.StopTimer()
				if table.Stats().Keys < int64(keys) {
					for i := range keys {
						chargeAddress(table, limit, i)
					}
				}
				runtime.GC()
				stop := startDeciding(table, keys)
				b.StartTimer()

				if seen := walk(table); seen < keys {
					b.Fatalf("saw %d of %d keys", seen, keys)
				}
				stall = max(stall, stop())
			}
			b.ReportMetric(stall.Seconds()*1000, "stall-ms")
		})
	}
}

func chargeAddress(table *ratelimit.Table, limit *ratelimit.Limit, number int) {
	demand := ratelimit.Demand{Key: ratelimit.NetworkKey(addressOf(number), 32), Limit: limit, Cost: 1}
	ratelimit.Decide([]ratelimit.Claim{{Table: table, Demand: demand}})
}

// startDeciding keeps charging 1,024 addresses from the given number on, which
// touches every shard, until stop is called.
func startDeciding(table *ratelimit.Table, first int) (stop func() (longest time.Duration)) {
	limit := ampleBucket()
	var stopped atomic.Bool
	result := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for i := 0; !stopped.Load(); i++ {
			start := time.Now()
			chargeAddress(table, limit, first+i%1024)
			longest = max(longest, time.Since(start))
		}
		result <- longest
	}()
	return func() time.Duration {
		stopped.Store(true)
		return <-result
	}
}
