// Package listing shows operators where keys stand: one key, the most refused, the
// banned, or what each has used. It changes no count.
package listing

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/load"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Row is where one key stands in one zone. Times are in seconds.
type Row struct {
	Zone string `json:"zone"`
	zone.KeyName
	// Unknown marks a key of which the zone has no counts and no ban.
	Unknown bool `json:"unknown,omitempty"`

	Refused    int64 `json:"refused"`
	Remaining  int64 `json:"remaining"`
	RetryAfter int64 `json:"retry_after"`
	Banned     bool  `json:"banned"`
	BanLeft    int64 `json:"ban_left"`

	Used  int64  `json:"used"`
	Limit int64  `json:"limit"`
	Unit  string `json:"unit,omitempty"`
	// Plan is the one that the key was last charged under.
	Plan string `json:"plan"`
	// Override is the id of the override that gives the key its own limit.
	Override  string `json:"override,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
	// NoRetry is set if the key is refused, and no wait changes that.
	NoRetry bool `json:"no_retry,omitempty"`
	Account
	// Overruled is set if the key's counts and ban do not decide about its requests.
	Overruled *zone.Overruling `json:"overruled,omitempty"`

	// Load is only in the rows of a capacity zone. There, Used and Refused are the
	// requests of the last minute, and a key has no limit.
	Load *load.Figures `json:"load,omitempty"`

	// Status is what the store said.
	Status ratelimit.Status `json:"-"`
}

// An Account is the part of a [Row] that only a zone with accounts has.
type Account struct {
	// LimitFrom is the key's last good value of that option.
	LimitFrom string `json:"limit_from,omitempty"`
	// Overage passes beyond Limit. Remaining leaves it out.
	Overage          int64 `json:"overage,omitempty"`
	OverageUnlimited bool  `json:"overage_unlimited,omitempty"`
	// PeriodStart is that of a quota's current period, in its time zone.
	PeriodStart time.Time `json:"period_start,omitzero"`
}

// overrule makes a row say what happens to the key's requests. BanLeft stays, since
// the ban holds again if the override ends first.
func overrule(z *zone.Zone, row Row) Row {
	if row.Overruled = z.Overruling(row.Status.Key); row.Overruled != nil {
		row.Banned, row.RetryAfter, row.NoRetry = false, 0, false
	}
	return row
}

// banHolds reports whether a key is banned, and nothing overrules that.
func banHolds(z *zone.Zone, s ratelimit.Status) bool { return s.Ban > 0 && z.Overruling(s.Key) == nil }

func rowOf(z *zone.Zone, s ratelimit.Status) Row { return overrule(z, countedRow(z, s, z.Terms(&s))) }

// countedRow is the row by the key's counts and terms alone.
func countedRow(z *zone.Zone, s ratelimit.Status, terms zone.Terms) Row {
	row := Row{
		Zone: z.Name, KeyName: z.NameKey(s.Key, s.Label), Status: s,
		Refused: s.Refusals, Remaining: s.Remaining, Banned: s.Ban > 0,
		Used: s.Used, Limit: cmp.Or(s.Limit, z.Limit).Size(), Unit: z.Unit(),
		Plan: terms.Plan, Override: terms.Override, Unlimited: terms.Limit == nil,
	}
	if row.Banned {
		row.BanLeft = ratelimit.RetryAfterSeconds(s.Ban)
	}
	if z.Accounts != nil {
		row.Account = accountOf(z, &s, &terms.Account)
	}
	switch {
	case row.Unlimited:
		row.Limit, row.RetryAfter = 0, row.BanLeft
	case terms.Account.Suspended:
		row.Limit, row.Remaining, row.NoRetry = 0, 0, true
	case s.Remaining > 0:
	case s.Used < row.Limit+terms.Account.Overage && terms.Account.Overage > 0:
		row.RetryAfter = row.BanLeft
	case s.RetryAfter == ratelimit.Never:
		row.NoRetry = true
	default:
		row.RetryAfter = ratelimit.RetryAfterSeconds(s.RetryAfter)
	}
	return row
}

func accountOf(z *zone.Zone, s *ratelimit.Status, a *ratelimit.Account) Account {
	shown := Account{LimitFrom: account.ValuesIn(a.Terms).Limit, PeriodStart: z.InTimeZone(s.PeriodStart)}
	switch {
	case a.Suspended:
	case a.Overage == ratelimit.MaxSize:
		shown.OverageUnlimited = true
	default:
		shown.Overage = a.Overage
	}
	return shown
}

// Inspect returns where a key stands. It spends nothing.
func Inspect(ctx context.Context, z *zone.Zone, key ratelimit.Key) (Row, error) {
	if !z.CountsKeys() {
		return inspectClient(ctx, z, key), nil
	}
	status, known, err := z.StatusUnder(ctx, key, nil)
	if err != nil {
		return Row{}, err
	}
	row := rowOf(z, status)
	row.Unknown = !known
	return row, nil
}

// InspectUnder is [Inspect] under the terms that a request would have. It leaves out
// any [zone.Overruling].
func InspectUnder(ctx context.Context, z *zone.Zone, d *ratelimit.Demand) (Row, error) {
	status, known, err := z.StatusUnder(ctx, d.Key, d.Limit)
	if err != nil {
		return Row{}, err
	}
	terms := zone.Terms{Terms: account.Terms{Limit: d.Limit, Account: *cmp.Or(d.Account, new(ratelimit.Account))}}
	if own, ok := z.OwnLimit(d.Key); ok {
		terms.Override = own.Override.ID
	}
	row := countedRow(z, status, terms)
	row.Unknown = !known
	return row, nil
}

// listed returns the row for a status from a scan. A scan judges a key by the
// limit that it was last charged under, so a key is asked for again if its terms
// have changed since.
func listed(ctx context.Context, z *zone.Zone, s ratelimit.Status) (Row, error) {
	terms := z.Terms(&s)
	if z.IsOutdated(&s, terms) {
		return Inspect(ctx, z, s.Key)
	}
	return overrule(z, countedRow(z, s, terms)), nil
}

// Rows yields the row of every key, in no order, and ends after an error.
func Rows(ctx context.Context, z *zone.Zone) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		for status, err := range z.All(ctx) {
			var row Row
			if err == nil {
				row, err = listed(ctx, z, status)
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
}

// Top returns the n most refused keys of the zones, most refused first.
func Top(ctx context.Context, zones []*zone.Zone, n int) ([]Row, error) {
	rows, err := top(ctx, zones, n, false)
	if err != nil {
		return nil, err
	}
	for _, z := range zones {
		for _, c := range overload.Clients(z) {
			rows = append(rows, clientRow(z, c))
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(b.Status.Refusals, a.Status.Refusals) })
	return rows[:min(len(rows), n)], nil
}

// Banned is [Top] for the keys that are banned.
func Banned(ctx context.Context, zones []*zone.Zone, n int) ([]Row, error) {
	return top(ctx, zones, n, true)
}

func top(ctx context.Context, zones []*zone.Zone, n int, onlyBanned bool) ([]Row, error) {
	best := ranking{size: n, order: worseOff}
	var candidate ranked // outside the loops, so that it is allocated once
	for _, z := range zones {
		for status, err := range z.All(ctx) {
			if err != nil {
				return nil, fmt.Errorf("zone %q: %w", z.Name, err)
			}
			if candidate = (ranked{z, status}); !onlyBanned || banHolds(z, status) {
				best.offer(&candidate)
			}
		}
	}
	return rowsOf(ctx, best.sorted())
}

func rowsOf(ctx context.Context, entries []*ranked) (rows []Row, err error) {
	rows = make([]Row, len(entries))
	for i, r := range entries {
		if rows[i], err = listed(ctx, r.zone, r.Status); err != nil {
			return nil, fmt.Errorf("zone %q: %w", r.zone.Name, err)
		}
	}
	return rows, nil
}
