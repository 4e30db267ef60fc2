package meter

import (
	"math/big"
	"regexp"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter/llm"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Prices are those of a zone that counts money. The first that matches a model holds.
type Prices struct{ rows []priceRow }

type priceRow struct {
	models *regexp.Regexp
	TokenPrices
}

// TokenPrices are what a million tokens of each kind cost, in millionths.
type TokenPrices struct{ Input, Output, Cached, CacheWrite int64 }

// Add appends the prices of the models that match a pattern, in any letter case. A * in
// it stands for any text.
func (p *Prices) Add(pattern string, prices TokenPrices) {
	expression := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "")), `\*`, ".*")
	p.rows = append(p.rows, priceRow{regexp.MustCompile("(?is)^" + expression + "$"), prices})
}

// Covers reports whether a model has prices.
func (p *Prices) Covers(model string) bool {
	_, found := p.find(model)
	return found
}

func (p *Prices) find(model string) (prices TokenPrices, found bool) {
	for _, row := range p.rows {
		if row.models.MatchString(model) {
			return row.TokenPrices, true
		}
	}
	return prices, false
}

// of returns what a call costs. If no row matches its model, or the answer names none,
// that is the most that any row would charge.
func (p *Prices) of(u llm.Usage) (millionths int64) {
	if prices, found := p.find(u.Model); found && u.Model != "" {
		return prices.of(u)
	}
	for _, row := range p.rows {
		millionths = max(millionths, row.of(u))
	}
	return millionths
}

// of rounds up.
func (p TokenPrices) of(u llm.Usage) (millionths int64) {
	const perTokens = 1_000_000
	sum := big.NewInt(perTokens - 1)
	for _, kind := range [...][2]int64{{u.Input, p.Input}, {u.Output, p.Output}, {u.Cached, p.Cached}, {u.CacheWrite, p.CacheWrite}} {
		sum.Add(sum, new(big.Int).Mul(big.NewInt(kind[0]), big.NewInt(kind[1])))
	}
	if sum.Quo(sum, big.NewInt(perTokens)); !sum.IsInt64() {
		return ratelimit.MaxSize
	}
	return min(sum.Int64(), ratelimit.MaxSize)
}
