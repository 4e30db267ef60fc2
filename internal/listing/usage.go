package listing

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// ErrNoQuota is for the previous period of a zone that has no periods.
var ErrNoQuota = errors.New("the zone is no quota that renews, so it has no previous period")

// A Usage is what one key has used.
type Usage struct {
	zone.KeyName
	Used int64 `json:"used"`
	// Limit is zero if the key is Unlimited.
	Limit     int64 `json:"limit"`
	Unlimited bool  `json:"unlimited,omitempty"`
	// Unit is set only for money.
	Unit string `json:"unit,omitempty"`
	Plan string `json:"plan"`
	// PeriodStart is in the quota's time zone, and zero without periods.
	PeriodStart time.Time `json:"period_start,omitzero"`
}

// Usages yields the keys that have used something in the current period, or in the
// previous one. It ends after an error.
func Usages(ctx context.Context, zones []*zone.Zone, previous bool) iter.Seq2[Usage, error] {
	return func(yield func(Usage, error) bool) {
		for _, z := range zones {
			keysMayRenew := z.IsQuota() && (z.Accounts.ReadsRequests() || z.Plans != nil)
			if previous && !z.HasPeriods() && !keysMayRenew {
				yield(Usage{}, ErrNoQuota)
				return
			}
		}
		for _, z := range zones {
			place := z.InTimeZone(time.Now()).Location()
			for row, err := range Rows(ctx, z) {
				if err != nil {
					yield(Usage{}, err)
					return
				}
				usage := Usage{KeyName: row.KeyName, Used: row.Used, Limit: row.Limit, Unlimited: row.Unlimited, Plan: row.Plan, PeriodStart: row.Status.PeriodStart}
				if previous {
					usage.Used, usage.Unlimited, usage.PeriodStart = row.Status.Previous, false, row.Status.PreviousStart
					usage.Limit, usage.Plan = z.PreviousTerms(&row.Status)
				}
				if usage.PeriodStart = usage.PeriodStart.In(place); row.Unit == meter.MoneyUnit {
					usage.Unit = row.Unit
				}
				if usage.Used > 0 && !yield(usage, nil) {
					return
				}
			}
		}
	}
}

// maxLosses keeps the answer's header small.
const maxLosses = 10

// Losses returns a line for each of the latest losses that may have left the usages
// of a quota too low. A loss after the end of a period takes that period with it.
func Losses(ctx context.Context, zones []*zone.Zone, previous bool) (lines []string) {
	for _, z := range zones {
		if !z.IsQuota() {
			continue
		}
		for _, loss := range z.LossesSince(ctx, earliestStart(z, previous)) {
			lines = append(lines, loss.At.UTC().Format(time.RFC3339)+": "+loss.Cause)
		}
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	return lines[max(len(lines)-maxLosses, 0):]
}

// earliestStart returns a time before which no key's current period began, or else no
// key's previous one. Under limit_from, it allows for keys with months in a zone with days.
func earliestStart(z *zone.Zone, previous bool) time.Time {
	limit, rules := z.Limit, cmp.Or(z.Accounts, new(account.Rules))
	if period, timeZone := limit.Calendar(); rules.LimitFrom != "" {
		limit, _ = ratelimit.Quota(1, max(period, ratelimit.Month), timeZone) // the zone has this time zone
	}
	start, _ := limit.Span(time.Now())
	for _, goesBack := range []bool{rules.PeriodStart != "", previous} {
		if goesBack {
			start, _ = limit.Span(start.Add(-time.Second))
		}
	}
	return start
}
