package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

const redisCallers = 64

// A redisContender makes a client that ends with the benchmark.
type redisContender struct {
	name string
	make func(b *testing.B) admitFunc
}

// warmed returns a client that is connected, and has seen every visitor.
func (c redisContender) warmed(b *testing.B, visitors []visitor) admitFunc {
	admit := c.make(b)
	for i := range visitors {
		admit(&visitors[i])
	}
	return admit
}

func ourRedis(b *testing.B, server *redistest.Server, limit *ratelimit.Limit) admitFunc {
	store := built(redisstore.New(redisstore.Options{URL: server.URL(), Timeout: 10 * time.Second}))
	store.Start()
	b.Cleanup(store.Close)
	return func(v *visitor) bool {
		demand := ratelimit.Demand{Key: ratelimit.NetworkKey(v.addr, 32), Limit: limit, Cost: 1}
		return built(store.Decide(b.Context(), []redisstore.Claim{{Zone: "bench", Demand: demand}}))
	}
}

// redisRate has a connection for each caller, so that none waits for the pool.
func redisRate(b *testing.B, server *redistest.Server, limit redis_rate.Limit) admitFunc {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: redisCallers})
	b.Cleanup(func() { client.Close() })
	limiter := redis_rate.NewLimiter(client)
	return func(v *visitor) bool { return built(limiter.Allow(b.Context(), v.text, limit)).Allowed > 0 }
}

// Keys stay in debt, so that every decision reads a value and writes it.
func BenchmarkRedis(b *testing.B) {
	const burst = 10_000_000
	server := redistest.Start(b, redistest.Options{})
	contenders := []redisContender{
		{"ours", func(b *testing.B) admitFunc {
			return ourRedis(b, server, built(ratelimit.TokenBucket(1, time.Second, burst)))
		}},
		{"ours-sliding-window", func(b *testing.B) admitFunc {
			return ourRedis(b, server, built(ratelimit.SlidingWindow(burst, time.Minute)))
		}},
		{"redis-rate", func(b *testing.B) admitFunc {
			return redisRate(b, server, redis_rate.Limit{Rate: 1, Period: time.Second, Burst: burst})
		}},
	}
	for _, size := range []struct{ callers, keys int }{{redisCallers, 1024}, {redisCallers, 1}, {1, 1024}} {
		visitors := shuffledVisitors(size.keys, 1)
		for _, c := range contenders {
			b.Run(fmt.Sprintf("callers=%d,keys=%d/%s", size.callers, size.keys, c.name), func(b *testing.B) {
				server.Do("FLUSHALL")
				admitAll(b, c.warmed(b, visitors), visitors, size.callers)
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "decisions/s")
			})
		}
	}
}
