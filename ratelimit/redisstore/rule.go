package redisstore

import (
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const ruleSize = 1 + 3*8

var errKind = errors.New("redisstore: the limit is nil, or did not come from a constructor of package ratelimit")

// A rule is a limit in the script's terms: a bucket refills count tokens per
// period, a window is one period long, and periods are in microseconds. A quota
// has its [ratelimit.Period] as count, and the usual length of that as period.
type rule struct {
	kind                ratelimit.Kind
	size, count, period int64
	offset              time.Duration // a quota's
	bounds              string        // a quota's, which are sent and not stored in its record
}

// ledgerFlag returns the flag that a claim under the rule needs, if it needs one.
func (r rule) ledgerFlag() byte { return flagIf(r.kind == ratelimit.KindQuota, flagHasLedger) }

// anyRule serves the operations that judge nothing.
var anyRule = rule{kind: ratelimit.KindTokenBucket, size: 1, count: 1, period: 1}

func ruleOf(limit *ratelimit.Limit) (rule, error) {
	if limit == nil {
		return rule{}, errKind
	}
	r := rule{kind: limit.Kind(), size: limit.Size()}
	switch r.kind {
	case ratelimit.KindTokenBucket:
		r.count, r.period = perMicrosecond(limit.Rate())
	case ratelimit.KindSlidingWindow:
		r.period = microseconds(limit.Window())
	case ratelimit.KindInFlight:
	case ratelimit.KindQuota:
		period, _ := limit.Calendar()
		r.count, r.period, r.offset = int64(period), min(microseconds(limit.Window()), maxExact-1), limit.Offset()
	default:
		return rule{}, errKind
	}
	if r.period >= maxExact {
		return rule{}, fmt.Errorf("redisstore: a period must be under %v", maxExact*time.Microsecond)
	}
	return r, nil
}

// perMicrosecond restates a rate with numbers that the script can hold. That is
// exact for every rate that can be written with a period of whole microseconds.
// Any other that does not fit is rounded down, by less than one part in 10^12
// unless it refills the largest bucket within a microsecond.
func perMicrosecond(count int64, period time.Duration) (tokens, micros int64) {
	tokens, micros = count*int64(time.Microsecond), int64(period)
	fits := func() bool { return tokens <= ratelimit.MaxSize && micros < maxExact }
	if fits() {
		return tokens, micros // unreduced, so that a debt has the same parts as in memory
	}
	rate := big.NewRat(tokens, micros)
	if tokens, micros = rate.Num().Int64(), rate.Denom().Int64(); fits() {
		return tokens, micros
	}
	if tokens < micros {
		return count, microseconds(period)
	}
	micros = max(ratelimit.MaxSize/(tokens/micros+1), 1)
	scaled := new(big.Int).Mul(rate.Num(), big.NewInt(micros))
	return min(scaled.Quo(scaled, rate.Denom()).Int64(), ratelimit.MaxSize), micros
}

// timeToRefill is for a bucket. It rounds down, and is at most a few decades.
func (r rule) timeToRefill(tokens int64) time.Duration {
	return time.Duration(min(float64(tokens)*float64(r.period)*float64(time.Microsecond)/float64(r.count), 1e18))
}

func (r rule) appendTo(b []byte) []byte {
	return append(appendNumbers(append(b, byte(r.kind)), r.size, r.count, r.period), r.bounds...)
}

func (r *reader) rule() rule {
	return rule{kind: ratelimit.Kind(r.byte()), size: r.number(), count: r.number(), period: r.number()}
}

// limit is the inverse of ruleOf. A rule lacks the time zone that a quota needs.
func (r rule) limit(timeZone string) (*ratelimit.Limit, error) {
	switch period := time.Duration(r.period) * time.Microsecond; r.kind {
	case ratelimit.KindTokenBucket:
		return ratelimit.TokenBucket(r.count, period, r.size)
	case ratelimit.KindSlidingWindow:
		return ratelimit.SlidingWindow(r.size, period)
	case ratelimit.KindInFlight:
		return ratelimit.InFlight(r.size)
	case ratelimit.KindQuota:
		return shiftedQuota(r.size, ratelimit.Period(r.count), timeZone, r.offset)
	default:
		return nil, errKind
	}
}

func shiftedQuota(size int64, period ratelimit.Period, timeZone string, offset time.Duration) (*ratelimit.Limit, error) {
	limit, err := ratelimit.Quota(size, period, timeZone)
	if err != nil {
		return nil, err
	}
	return limit.Shifted(offset), nil
}
