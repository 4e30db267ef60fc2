package rate

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Unit is what an amount was written in.
type Unit uint8

// The units. A bare number is a Count, of whatever its zone counts.
const (
	Count Unit = iota
	Bytes
	Milliseconds
)

var (
	countSyntax    = regexp.MustCompile(`(?i)^(\d+(?:_\d+)*(?:\.\d+)?)(k?)r?$`)
	sizeSyntax     = regexp.MustCompile(`(?i)^\d+(?:_\d+)*(?:\.\d+)?(?:[kmgt]i?)?b$`)
	bitsSyntax     = regexp.MustCompile(`^[\d_.]+(?:[KMGT]i?b|(?i:[kmgt]?(?:bits?|bps)))$`)
	durationSyntax = regexp.MustCompile(`^(?:\d+(?:\.\d+)?(?:ms|s|m|h|d|sec|min))+$`)

	calendarWords = map[string]ratelimit.Period{
		"hour": ratelimit.Hour, "day": ratelimit.Day, "week": ratelimit.Week, "month": ratelimit.Month, "year": ratelimit.Year,
		"h": ratelimit.Hour, "d": ratelimit.Day, "w": ratelimit.Week, "y": ratelimit.Year,
		"lifetime": ratelimit.Lifetime,
	}
)

// UnitOf returns the unit of an amount, or of the count of a rate or quota. It
// does not check the rest.
func UnitOf(text string) Unit {
	switch amount, _, _ := strings.Cut(text, "/"); {
	case sizeSyntax.MatchString(amount), bitsSyntax.MatchString(amount):
		return Bytes
	case durationSyntax.MatchString(amount):
		return Milliseconds
	default:
		return Count
	}
}

// ParseAmount reads a whole number such as 10k, a size such as 4GB, or a duration
// such as 20s. It returns sizes in bytes, and durations in milliseconds.
func ParseAmount(text string) (int64, error) {
	amount, err := parseAmount(text)
	switch {
	case err != nil:
		return 0, err
	case amount.Sign() <= 0 || !amount.IsInt():
		return 0, fmt.Errorf("%q must come to a whole number above zero", text)
	case amount.Num().Cmp(big.NewInt(ratelimit.MaxSize)) > 0:
		return 0, fmt.Errorf("%q is too large", text)
	}
	return amount.Num().Int64(), nil
}

func parseAmount(text string) (*big.Rat, error) {
	plain := strings.ReplaceAll(text, "_", "")
	switch match := countSyntax.FindStringSubmatch(text); {
	case len(text) > 100:
		return nil, errors.New("the amount is over 100 characters long")
	case bitsSyntax.MatchString(text):
		return nil, fmt.Errorf("%q reads as bits; write bytes, such as 5MB for 40 Mbit", text)
	case sizeSyntax.MatchString(text):
		size, err := humanize.ParseBigBytes(plain)
		if err != nil {
			return nil, err
		}
		return new(big.Rat).SetInt(size), nil
	case durationSyntax.MatchString(text):
		d, err := ParsePeriod(text)
		if err != nil {
			return nil, fmt.Errorf("%q must be a duration from 1ms to a year", text)
		}
		return big.NewRat(int64(d), int64(time.Millisecond)), nil
	case match == nil:
		return nil, fmt.Errorf("%q is no number such as 10k or 5_000_000, size such as 4GB, or duration such as 20s", text)
	case thousands.MatchString(match[1]):
		return nil, fmt.Errorf("the dot in %q could be a decimal point or mark thousands; write 1_000", text)
	default:
		count, _ := new(big.Rat).SetString(strings.ReplaceAll(match[1], "_", ""))
		if match[2] != "" {
			count.Mul(count, big.NewRat(1000, 1))
		}
		return count, nil
	}
}

// ParseMeasured is [Parse] for a rate whose count may be a size or a duration.
func ParseMeasured(text string) (Rate, error) {
	if UnitOf(text) == Count {
		return Parse(text)
	}
	amount, period, _ := strings.Cut(text, "/")
	n, err := ParseAmount(amount)
	var r Rate
	if err == nil {
		r, err = parse(fmt.Sprintf("%d/%s", n, strings.ToLower(period)))
	}
	if err != nil {
		return Rate{}, fmt.Errorf("invalid rate %q: %w; write it as 5MB/s or 20s/m", text, err)
	}
	return r, nil
}

// ParseQuota reads <amount>/<hour|day|week|month|year|lifetime>.
func ParseQuota(text string) (int64, ratelimit.Period, error) {
	amount, word, _ := strings.Cut(text, "/")
	period := calendarWords[strings.ToLower(word)]
	if period == 0 {
		return 0, 0, fmt.Errorf("invalid quota %q: write <count>/<hour|day|week|month|year>, such as 10k/month, or <count>/lifetime; for any other span, use events and window", text)
	}
	n, err := ParseAmount(amount)
	if err != nil {
		return 0, 0, fmt.Errorf("invalid quota: %w", err)
	}
	return n, period, nil
}

// multiples are the suffixes of each unit, from the largest down.
var multiples = map[Unit][]struct {
	suffix string
	worth  int64
}{
	Bytes: {
		{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"KB", 1e3}, {"B", 1},
	},
	Milliseconds: {{"h", 3_600_000}, {"m", 60_000}, {"s", 1000}, {"ms", 1}},
}

// FormatAmount is the inverse of [ParseAmount]. It never rounds.
func FormatAmount(n int64, unit Unit) string {
	for _, m := range multiples[unit] {
		if n%m.worth == 0 && n > 0 {
			return fmt.Sprint(n/m.worth, m.suffix)
		}
	}
	return strconv.FormatInt(n, 10)
}
