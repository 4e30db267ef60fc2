package rate

import (
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

var rates = map[string]Rate{
	"100r/s":    {1, 10 * time.Millisecond, 100},
	"100/m":     {1, 600 * time.Millisecond, 100},
	"100R/M":    {1, 600 * time.Millisecond, 100},
	"0.7r/s":    {7, 10 * time.Second, 1},
	".5/sec":    {1, 2 * time.Second, 1},
	"2.5/s":     {1, 400 * time.Millisecond, 3},
	"5/minute":  {1, 12 * time.Second, 5},
	"1000/hour": {1, 3600 * time.Millisecond, 1000},
	"10k/day":   {1, 8640 * time.Millisecond, 10_000},
	"1.5Kr/h":   {1, 2400 * time.Millisecond, 1500},
	"30/10s":    {3, time.Second, 30},
	"1_000/1d":  {1, 86400 * time.Millisecond, 1000},
	"010/s":     {1, 100 * time.Millisecond, 10},
	"7/1h30m":   {7, 90 * time.Minute, 7},
	"1/1.5s":    {1, 1500 * time.Millisecond, 1},
	"1/2weeks":  {1, 14 * day, 1},
	"1/year":    {1, 365 * day, 1},
	"3000000/s": {3, time.Microsecond, 3_000_000},
}

var mistakes = map[string]string{
	"":                         "needs a count and a period",
	"100":                      "needs a count and a period",
	"100rps":                   "needs a count and a period",
	"1,000/m":                  "needs a count and a period",
	"1.000/m":                  "could be a decimal point or mark thousands",
	"1e3/m":                    "needs a count and a period",
	"0/s":                      "count must be above zero",
	"-1/s":                     "count must be above zero",
	"1/0s":                     "period must be above zero",
	"1/-1s":                    "period must be above zero",
	"1/60":                     "is not one of",
	"1/367d":                   "over a year",
	"1/99999999999999999999d":  "over a year",
	"1/9000h30m":               "over a year",
	"1000000000000000/s":       "too large",
	"0.0000000000000000001r/s": "too many decimals",
}

func TestParse(t *testing.T) {
	for text, want := range rates {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s: got %v (%v), want %v", text, got, err, want)
		}
	}
	for text, want := range mistakes {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range rates {
		f.Add(text)
	}
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Parse(text)
		if err != nil {
			return
		}
		if _, err := ratelimit.TokenBucket(r.Count, r.Period, r.Burst); err != nil || r.Count < 1 || r.Period > Year {
			t.Errorf("%q gave %v: %v", text, r, err)
		}
	})
}
