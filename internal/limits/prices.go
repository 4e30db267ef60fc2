package limits

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// A Price is one line of a zone's prices, as its config has it.
type Price struct{ Model, Input, Output, Cached, CacheWrite string }

const priceShape = `write the model, then what a million tokens of input and of output cost, as in "large-* 3 15 cached 0.30 cache_write 3.75"`

// PriceOption is the name under which the line of the ith price is remembered, so that
// an error in it points to that line.
func PriceOption(i int) string { return fmt.Sprint("prices ", i) }

// ReadPrice reads "<model> <input> <output> [cached <price>] [cache_write <price>]".
func ReadPrice(p syntax.Parser) (Price, error) {
	price := Price{Model: p.Val()}
	if !p.Args(&price.Input, &price.Output) {
		return price, p.Errf("%q lacks a price; %s", price.Model, priceShape)
	}
	for p.NextArg() {
		word := p.Val()
		if field := map[string]*string{"cached": &price.Cached, "cache_write": &price.CacheWrite}[word]; field == nil || *field != "" || !p.Args(field) {
			return price, p.Errf("unexpected %q among the prices of %q; %s", word, price.Model, priceShape)
		}
	}
	return price, nil
}

// Prices checks the prices of a zone that counts money.
func Prices(lines []Price) (*meter.Prices, error) {
	if len(lines) == 0 {
		return nil, syntax.BadOption("cost", `cost llm_price needs prices, since none are built in; add a block such as "prices { * 3 15 }", with a model on each line`)
	}
	prices := new(meter.Prices)
	for i, line := range lines {
		parsed, err := line.parse()
		if err == nil && prices.Covers(line.Model) { // with each * taken for itself
			err = errors.New("an earlier line matches all of its models, and the first match wins; move this line up, or remove it")
		}
		if err != nil {
			return nil, syntax.BadOption(PriceOption(i), "the prices of %q: %v", line.Model, err)
		}
		prices.Add(line.Model, parsed)
	}
	return prices, nil
}

func (p Price) parse() (prices meter.TokenPrices, err error) {
	if slices.Contains([]string{p.Model, p.Input, p.Output}, "") {
		return prices, errors.New(`it needs a model, input and output, as in {"model": "large-*", "input": "3", "output": "15"}`)
	}
	var errs [4]error
	prices.Input, errs[0] = rate.ParseMoney(p.Input)
	prices.Output, errs[1] = rate.ParseMoney(p.Output)
	prices.Cached, errs[2] = rate.ParseMoney(cmp.Or(p.Cached, p.Input))
	prices.CacheWrite, errs[3] = rate.ParseMoney(cmp.Or(p.CacheWrite, p.Input))
	return prices, cmp.Or(errs[:]...)
}
