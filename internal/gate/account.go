package gate

import (
	"cmp"
	"context"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// An accountUse is what a reservation needs in a zone with accounts.
type accountUse struct {
	values account.Values
	// keyText is for the thresholds of a zone that shows its keys but does not store them.
	keyText string
}

// readAccount takes the request's values for the latest reservation.
func (req *Request) readAccount(r *Reservation) {
	if r.values = r.Zone.Keying.Values(&req.Request); len(r.Zone.Accounts.Thresholds) > 0 && !r.Zone.ShowKeys {
		r.keyText = req.Label(r)
	}
}

// applyAccount puts the key's terms in place of the limit that its plan or its override gives.
func (r *Reservation) applyAccount(isOverride bool) {
	rules, base := r.counted.Accounts, account.Base{Limit: r.Limit, IsOverride: isOverride}
	if r.unlimited {
		base.Limit = nil
	}
	terms := rules.Terms(r.values, base)
	if terms.BadLimit != nil || terms.BadStart != nil {
		r.recallValues(terms)
		terms = rules.Terms(r.values, base)
	}
	r.Limit, r.unlimited, r.Account = cmp.Or(terms.Limit, r.counted.Limit), terms.Limit == nil, &terms.Account
	if text := r.keyText; text != "" {
		named := terms.Account
		r.Account, named.OnThreshold = &named, func(t ratelimit.Threshold) {
			t.Label = text
			rules.OnThreshold(t)
		}
	}
}

// recallValues replaces the values that cannot be read with the key's last good ones.
func (r *Reservation) recallValues(terms *account.Terms) {
	z := r.counted
	stored, _ := z.Store.Terms(context.Background(), z.Counts, r.Key) // without them, the values count as empty
	last := account.ValuesIn(stored)
	if r.unreadable = true; terms.BadLimit != nil {
		r.values.Limit = last.Limit
		z.Accounts.OnBadValue("limit_from", terms.BadLimit)
	}
	if terms.BadStart != nil {
		r.values.Start = last.Start
		z.Accounts.OnBadValue("period_start", terms.BadStart)
	}
}

// Suspended reports whether the key's account has a limit of zero.
func (r *Reservation) Suspended() bool { return r.Account != nil && r.Account.Suspended }

// size returns the limit as clients see it, which is without any overage.
func (r *Reservation) size() int64 { return min(r.Limit.Size(), r.Ceiling()) }

// HasOwnLimit reports whether the request names a plan or a limit, in place of the zone's.
func (r *Reservation) HasOwnLimit() bool {
	_, onPlan := r.Zone.Plans[r.Plan]
	return onPlan || r.values.Limit != ""
}
