package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// Every process that runs this shares 100 requests a minute for each API key.
func Example() {
	store, err := redisstore.New(redisstore.Options{
		URL:      "redis://127.0.0.1:6379",
		OnChange: func(err error) { log.Println("Redis is up:", err == nil, err) },
	})
	if err != nil {
		log.Fatal(err)
	}
	limit, err := ratelimit.TokenBucket(100, time.Minute, 100)
	if err != nil {
		log.Fatal(err)
	}
	store.Start()
	defer store.Close()

	claims := []redisstore.Claim{{
		Zone:   "api",
		Demand: ratelimit.Demand{Key: ratelimit.DigestKey([]byte("an API key")), Limit: limit, Cost: 1},
	}}
	switch pass, err := store.Decide(context.Background(), claims); {
	case err != nil:
		fmt.Println("undecided:", err)
	case pass:
		fmt.Println("allowed")
	default:
		fmt.Println("try again in", claims[0].RetryAfter)
	}
}
