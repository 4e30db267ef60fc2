package limits

import (
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// Amounts are those of a zone in a Caddyfile, by option. They are kept as they were written
// until the zone is complete, because their meaning depends on its cost, which may come later.
type Amounts map[string]amount

type amount struct {
	text  string
	field *int64
	// notMoney is the error unless the zone counts money.
	notMoney error
}

// Read reads a count, a size, a duration or money.
func (a Amounts) Read(p syntax.Parser, into *int64, example string) error {
	option := p.Val()
	err := p.Amount(into, example)
	a[option] = amount{p.Val(), into, err}
	if millionths, notMoney := rate.ParseMoney(p.Val()); err != nil && notMoney == nil && millionths > 0 {
		*into, err = millionths, nil
	}
	return err
}

// Finish checks the units of the amounts, and makes those of money millionths.
func (a Amounts) Finish(l Spec) (err error) {
	for _, option := range syntax.Names(a) {
		switch written := a[option]; {
		case l.Source == meter.Price:
			if *written.field, err = l.ParseAmount(written.text); err != nil {
				return syntax.BadOption(option, "%s: %v", option, err)
			}
		case written.notMoney != nil:
			return syntax.Located{Err: written.notMoney}
		default:
			if err := l.CheckUnit(option, written.text); err != nil {
				return err
			}
		}
	}
	return nil
}
