package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// ErrBadAdjustment is wrapped by the errors about an adjustment that does not fit its zone.
var ErrBadAdjustment = errors.New("cannot adjust that")

// An Amount is a change as an operator gives it: Text as a limit of the zone would have it,
// with a sign, or else Units.
type Amount struct {
	Text  string
	Units int64
}

func (a Amount) in(z *zone.Zone) (units int64, err error) {
	if a.Text == "" {
		if a.Units == 0 || a.Units < -ratelimit.MaxSize || a.Units > ratelimit.MaxSize {
			return 0, fmt.Errorf("by must be an amount other than zero, of at most %d either way", int64(ratelimit.MaxSize))
		}
		return a.Units, nil
	}
	if amount, negative := strings.CutPrefix(a.Text, "-"); negative {
		units, err = z.ParseAmount(amount)
		return -units, err
	}
	return z.ParseAmount(strings.TrimPrefix(a.Text, "+"))
}

// An Adjustment is a change to what a key has used, which has been checked but not made.
type Adjustment struct {
	zone *zone.Zone
	ratelimit.Adjustment
}

// A Change is an adjustment as an operator gives it.
type Change struct {
	By       Amount
	Previous bool
	ID       string
	// Terms are for a key that the zone has none of, as after a loss.
	Terms account.Values
}

// Adjustment checks a change to the target, which was found by text. It is for the key
// that [Target.Inspect] shows, so that nothing is counted twice.
func (t Target) Adjustment(ctx context.Context, text string, c Change) (Adjustment, error) {
	t = slices.DeleteFunc(slices.Clone(t), func(b targetBucket) bool {
		return b.zone.Kind() == zone.KindConcurrent || b.zone.Kind() == zone.KindBandwidth
	})
	if len(t) == 0 {
		return Adjustment{}, fmt.Errorf("%w: only a zone with a rate, events or a quota keeps what a key has used", ErrBadAdjustment)
	}
	b, row, err := t.worst(ctx)
	if err != nil {
		return Adjustment{}, err
	}
	z := b.zone
	a := Adjustment{z, ratelimit.Adjustment{Key: b.key, Limit: row.Status.Limit, Previous: c.Previous, ID: c.ID}}
	if a.By, err = c.By.in(z); err != nil {
		return a, fmt.Errorf("%w: %w", ErrBadAdjustment, err)
	}
	if err := a.takeTerms(row.Status, c.Terms); err != nil {
		return a, fmt.Errorf("%w: %w", ErrBadAdjustment, err)
	}
	if c.Previous && (!z.IsQuota() || a.Limit.Window() == ratelimit.Never && row.Status.Previous == 0) {
		return a, fmt.Errorf("%w: %w", ErrBadAdjustment, listing.ErrNoQuota)
	}
	if a.Label = row.Status.Label; !z.Public() {
		a.Label = ""
	} else if a.Label == "" && len(z.Keys.Parts) == 1 && z.Keys.NeedsLabel(b.key) && !keys.IsID(text) {
		a.Label = z.Keys.Label([]string{text})
	}
	return a, nil
}

// takeTerms gives the adjustment the key's terms, or else the given ones.
func (a *Adjustment) takeTerms(status ratelimit.Status, given account.Values) error {
	z := a.zone
	if given.Limit != "" && (z.Accounts == nil || z.Accounts.LimitFrom == "") || given.Start != "" && (z.Accounts == nil || z.Accounts.PeriodStart == "") {
		return errors.New("limit_from and period_start apply only in a zone that has that option")
	}
	status.Terms = cmp.Or(status.Terms, given.Stored())
	terms := z.Terms(&status)
	if err := cmp.Or(terms.BadLimit, terms.BadStart); err != nil && given != (account.Values{}) {
		return err
	}
	if terms.Limit == nil {
		return nil
	}
	if a.Account = &terms.Account; status.Terms != "" {
		a.Limit = terms.Limit
	} else if z.Accounts.ReadsRequests() && status.Used == 0 {
		terms.Account.Thresholds = nil // they wait for a request, which brings the key's limit
	}
	return nil
}

// Make returns where the key stands afterwards. isNew is false if an adjustment with the
// same id was made before.
func (a Adjustment) Make(ctx context.Context) (row listing.Row, isNew bool, err error) {
	if isNew, err = a.zone.Store.Adjust(ctx, a.zone.Counts, a.Adjustment); err != nil {
		return row, false, err
	}
	if isNew {
		a.zone.AnnounceAdjustment(&a.Adjustment)
	}
	row, err = listing.Inspect(ctx, a.zone, a.Key)
	return row, isNew, err
}
