package meter

import (
	"testing"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter/llm"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func TestPrices(t *testing.T) {
	var prices Prices
	prices.Add("org/small.1-*", TokenPrices{Input: 250_000, Output: 2_000_000, Cached: 25_000, CacheWrite: 250_000})
	prices.Add("free", TokenPrices{})
	prices.Add("*-long", TokenPrices{Input: 20_000_000, Output: 1})
	prices.Add("large-*", TokenPrices{Input: 3_000_000, Output: 15_000_000, Cached: 300_000, CacheWrite: 3_750_000})
	for usage, want := range map[llm.Usage]int64{
		{Model: "large-2", Input: 1000, Output: 100, Cached: 10, CacheWrite: 4}: 3000 + 1500 + 3 + 15,
		{Model: "ORG/Small.1-a/b", Cached: 41}:                                  2, // 1.025, rounded up once
		{Model: "org/small.1-", Input: 1, Cached: 1}:                            1,
		{Model: "free", Input: 1000}:                                            0,
		{Model: "large-long", Output: 1_000_000}:                                1,
		{Model: "org/smallx1-a", Input: 1}:                                      20,
		{Output: 1}:                                                             15,
		{Model: "large-2", Input: ratelimit.MaxSize, Output: ratelimit.MaxSize}: ratelimit.MaxSize,
	} {
		if got := prices.of(usage); got != want {
			t.Errorf("%+v costs %d, want %d", usage, got, want)
		}
	}
}
