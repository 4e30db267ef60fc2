package account

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// An Overage is how much passes beyond a quota. The zero value is none.
type Overage struct {
	units int64
	share ratelimit.Share
}

// ParseOverage reads "unlimited", a share, or an amount that parseAmount takes.
func ParseOverage(text string, parseAmount func(string) (int64, error)) (o Overage, err error) {
	switch {
	case text == "":
	case text == "unlimited":
		o.units = ratelimit.MaxSize
	case strings.HasSuffix(text, "%"):
		o.share, err = rate.ParseShare(text)
	default:
		o.units, err = parseAmount(text)
	}
	return o, err
}

// Beyond returns the units that pass beyond a quota of this size. It rounds down.
func (o Overage) Beyond(size int64) int64 {
	units := new(big.Int).Mul(big.NewInt(size), big.NewInt(int64(o.share)))
	return min(units.Quo(units, big.NewInt(int64(ratelimit.Whole))).Int64()+o.units, ratelimit.MaxSize)
}

const maxThresholds = 20

// ParseThresholds reads shares in any order, and returns them in rising order.
func ParseThresholds(words []string) (shares []ratelimit.Share, err error) {
	if len(words) > maxThresholds {
		return nil, fmt.Errorf("there are %d shares; keep at most %d", len(words), maxThresholds)
	}
	for _, word := range words {
		share, err := rate.ParseShare(word)
		if err != nil {
			return nil, err
		}
		shares = append(shares, share)
	}
	slices.Sort(shares)
	return slices.Compact(shares), nil
}
