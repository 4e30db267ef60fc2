package limits

import (
	"fmt"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// CheckUnit refuses a size or a duration in a zone that counts something else. The
// text is an amount such as 5MB, or a rate or quota that begins with one.
func (l Spec) CheckUnit(option, text string) error {
	amount, _, _ := strings.Cut(text, "/")
	switch unit := rate.UnitOf(text); {
	case unit == rate.Bytes && l.Source != meter.Bytes && l.Bandwidth == "":
		return syntax.BadOption(option, `%s is a size, and the zone counts %s; add "cost response_bytes", or to slow bodies write "bandwidth 5MB/s"`, amount, l.unit())
	case unit == rate.Milliseconds && l.Bandwidth != "":
		return syntax.BadOption(option, "%s is a duration, and bandwidth counts bytes; write a size, such as 5MB", amount)
	case unit == rate.Milliseconds && l.Source != meter.Time:
		return syntax.BadOption(option, `%s is a duration, and the zone counts %s; add "cost response_time", or write a number such as 10k or 5_000_000`, amount, l.unit())
	}
	return nil
}

func (l Spec) unit() string { return meter.Cost{Source: l.Source}.Unit() }

// ParseSize reads a limit of l's kind from the words that follow a plan's name,
// such as "1000r/m burst 200", "50", "4GB" or "unlimited".
func (l Spec) ParseSize(words []string) (size Size, err error) {
	var amount, burst string
	for i := 0; i < len(words); i++ {
		switch word := words[i]; {
		case burst == "" && word == "burst" && i+1 < len(words):
			i++
			burst = words[i]
		case burst == "" && strings.HasPrefix(word, "burst=") && word != "burst=":
			burst = strings.TrimPrefix(word, "burst=")
		case amount == "" && (word == "unlimited" || rate.Resembles(word) || l.Source == meter.Price):
			amount = word
		default:
			return size, fmt.Errorf(`unexpected %q; write a limit such as "1000r/m burst 200", "50" or "unlimited"`, word)
		}
	}
	switch {
	case amount == "":
	case amount == "unlimited":
		size.Unlimited = true
	case l.Capacity != "" && !strings.Contains(amount, "/"):
		size.Weight, err = l.ParseAmount(amount)
	case l.Quota != "":
		size.Quota = amount
	case l.Bandwidth != "":
		size.Bandwidth = amount
	case strings.Contains(amount, "/"):
		size.Rate = amount
	case l.Concurrent != 0:
		size.Concurrent, err = l.ParseAmount(amount)
	default:
		size.MaxEvents, err = l.ParseAmount(amount)
	}
	if burst != "" && err == nil {
		size.Burst, err = l.ParseAmount(burst)
	}
	return size, err
}

// ParseAmount reads an amount above zero in the zone's unit.
func (l Spec) ParseAmount(text string) (int64, error) {
	count, err := l.asCount("", text)
	if err != nil {
		return 0, err
	}
	return rate.ParseAmount(count)
}

// asCount checks the unit of an amount, or of a rate or quota, and rewrites money as millionths.
func (l Spec) asCount(option, text string) (count string, err error) {
	if l.Source != meter.Price {
		return text, l.CheckUnit(option, text)
	}
	if count, err = rate.InMillionths(text); err != nil {
		return "", syntax.BadOption(option, "%v", err)
	}
	return count, nil
}

// formatAmount writes an amount in the zone's unit.
func (l Spec) formatAmount(n int64) string {
	switch {
	case l.Source == meter.Bytes || l.Bandwidth != "":
		return rate.FormatAmount(n, rate.Bytes)
	case l.Source == meter.Price:
		return rate.FormatMoney(n)
	case l.Source == meter.Time:
		return rate.FormatAmount(n, rate.Milliseconds)
	}
	return rate.FormatAmount(n, rate.Count)
}
