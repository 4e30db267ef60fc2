package bench

import (
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func BenchmarkTokenBucket(b *testing.B) {
	b.Run("keys=1,threads=1/ours", func(b *testing.B) {
		limit, err := ratelimit.TokenBucket(1e9, time.Second, 1e9)
		if err != nil {
			b.Fatal(err)
		}
		limiter, err := ratelimit.New(limit, ratelimit.Options{})
		if err != nil {
			b.Fatal(err)
		}
		for b.Loop() {
			limiter.Allow("192.0.2.1")
		}
	})
}
