// Package rate reads rates such as 100r/m and 0.7/s.
package rate

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const day = 24 * time.Hour

// Year is the longest period, window, wait or ban.
const Year = 366 * day

// A Rate is exactly Count per Period.
type Rate struct {
	Count  int64
	Period time.Duration

	// Burst is the count as it was written, rounded up.
	Burst int64
}

var (
	syntax    = regexp.MustCompile(`^(-?(?:\d+(?:_\d+)*)?\.?\d+(?:_\d+)*)(k?)r?/(.+)$`)
	thousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d\d0$`)
	span      = regexp.MustCompile(`^(\d*)([a-z]+)$`)

	units = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
		"y": 365 * day, "year": 365 * day, "years": 365 * day,
	}

	errTooLong = errors.New("the period is over a year")
)

// Resembles reports whether a word was meant as a rate, well formed or not.
func Resembles(word string) bool {
	return word != "" && strings.ContainsRune("0123456789.-", rune(word[0]))
}

// Parse reads <count>[r]/<period>, in any letter case.
func Parse(text string) (Rate, error) {
	r, err := parse(strings.ToLower(text))
	if err != nil {
		return Rate{}, fmt.Errorf("invalid rate %q: %w; write <count>r/<period>, such as 100r/m, 0.5r/s or 30/10s", text, err)
	}
	return r, nil
}

func parse(text string) (Rate, error) {
	match := syntax.FindStringSubmatch(text)
	if match == nil || len(text) > 100 {
		return Rate{}, errors.New("it needs a count and a period")
	}
	if thousands.MatchString(match[1]) {
		return Rate{}, errors.New("the dot could be a decimal point or mark thousands; drop the zeros after a decimal point, or write 1_000")
	}
	count, ok := new(big.Rat).SetString(strings.ReplaceAll(match[1], "_", ""))
	if !ok || count.Sign() <= 0 {
		return Rate{}, errors.New("the count must be above zero")
	}
	if match[2] == "k" {
		count.Mul(count, big.NewRat(1000, 1))
	}
	period, err := ParsePeriod(match[3])
	if err != nil {
		return Rate{}, err
	}
	perNanosecond := new(big.Rat).Quo(count, big.NewRat(int64(period), 1))
	most := big.NewInt(ratelimit.MaxSize)
	burst := new(big.Int).Add(count.Num(), count.Denom())
	burst.Sub(burst, big.NewInt(1)).Quo(burst, count.Denom())
	if burst.Cmp(most) > 0 || perNanosecond.Num().Cmp(most) > 0 {
		return Rate{}, errors.New("the count is too large")
	}
	if perNanosecond.Denom().Cmp(big.NewInt(int64(Year))) > 0 {
		return Rate{}, errors.New("the count has too many decimals: it takes over a year to reach a whole number")
	}
	return Rate{perNanosecond.Num().Int64(), time.Duration(perNanosecond.Denom().Int64()), burst.Int64()}, nil
}

// ParsePeriod reads a duration, whose unit may be a word and may stand alone.
func ParsePeriod(text string) (time.Duration, error) {
	period, err := caddy.ParseDuration(text)
	if match := span.FindStringSubmatch(text); match != nil && units[match[2]] > 0 {
		n, unit := big.NewInt(1), units[match[2]]
		if match[1] != "" {
			n.SetString(match[1], 10)
		}
		if n.Cmp(big.NewInt(int64(Year/unit))) > 0 {
			return 0, errTooLong
		}
		period, err = time.Duration(n.Int64())*unit, nil
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("the period %q is not one of s, m, h, d and w, or a duration such as 30d", text)
	case period <= 0:
		return 0, errors.New("the period must be above zero")
	case period > Year:
		return 0, errTooLong
	}
	return period, nil
}
