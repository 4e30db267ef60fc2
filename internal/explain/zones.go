package explain

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// meet adds what a directive would do with the request.
func (e *Explanation) meet(d *gate.Directive, r *http.Request) error {
	preview := d.Preview(r)
	if o := preview.Ruling; o != nil {
		e.Override = new(o.Listing())
		if e.note("The %s override %s covers %s.", o.Action, o.ID, e.Client); o.Action == override.Block {
			e.Outcome = Blocked
		}
	}
	for i := range preview.Zones {
		z, err := judge(r.Context(), &preview.Zones[i])
		if err != nil {
			return err
		}
		e.add(z)
		e.noteValues(&preview.Zones[i], &z)
	}
	for _, check := range preview.BanChecks {
		row, err := listing.Inspect(r.Context(), check.Zone, check.Key)
		if err != nil {
			e.note("The bans of zone %q cannot be read, so they refuse nobody: %v.", check.Zone.Name, err)
		} else if row.RetryAfter = row.BanLeft; row.Banned {
			e.note("A ban in zone %q holds in every directive.", row.Zone)
			e.add(Zone{Row: row, Outcome: Banned, bucket: check.Zone.Bucket(check.Key)})
		}
	}
	return nil
}

// noteValues says where the request's terms are not those that it seems to have.
func (e *Explanation) noteValues(p *gate.Prospect, z *Zone) {
	switch last := account.ValuesIn(z.Status.Terms).Limit; {
	case p.Unreadable:
		e.note("In zone %q, a value of limit_from or period_start cannot be read, so the key keeps its last good one, if it has any.", z.Zone)
	case z.LimitFrom == "" && last != "" && p.Account != nil:
		e.note("In zone %q, this request has no value for limit_from, and the key's last one had %q.", z.Zone, last)
	}
}

// add lists a zone once, and takes its outcome into that of the request.
func (e *Explanation) add(z Zone) {
	if slices.ContainsFunc(e.Zones, func(other Zone) bool {
		return other.bucket == z.bucket || z.Outcome == NotCounted && other.Zone == z.Zone
	}) {
		return
	}
	e.Zones = append(e.Zones, z)
	switch {
	case z.Outcome == Refused, z.Outcome == Banned, z.Outcome == MissingKey:
		e.Outcome = Refused
	case z.Outcome == Held && e.Outcome == Allowed:
		e.Outcome = Held
	}
}

func judge(ctx context.Context, p *gate.Prospect) (Zone, error) {
	z := Zone{Row: listing.Row{Zone: p.Zone.Name}, Cost: p.Cost, Outcome: NotCounted, bucket: p.Zone.Bucket(p.Key)}
	if p.Keyless {
		z.Outcome = MissingKey
	}
	if p.Limit == nil {
		return z, nil
	}
	var err error
	if z.Row, err = listing.InspectUnder(ctx, p.Zone, &p.Demand); err != nil {
		return z, err
	}
	if p.KeyText != "" {
		z.KeyName = p.Zone.NameKey(p.Key, p.KeyText)
	}
	if _, onPlan := p.Zone.Plans[p.Plan]; onPlan && z.Override == "" {
		z.Plan = p.Plan
	}
	if p.Unlimited {
		z.Unlimited, z.Limit, z.RetryAfter, z.NoRetry = true, 0, z.BanLeft, false
	}
	if pause := p.Zone.Pause(); pause != nil {
		z.Override = pause.ID
	}
	if z.Endpoint, z.ShareBy = p.Endpoint, p.ShareBy; p.Zone.CountsKeys() || p.Suspended() {
		z.Outcome = outcomeOf(p, &z.Row)
	} else {
		z.Outcome = shareSlots(p, &z.Row)
	}
	return z, nil
}

// shareSlots gives the row the figures of the whole zone, as no slot is a key's own.
func shareSlots(p *gate.Prospect, row *listing.Row) (outcome string) {
	stats := p.Zone.Slots.Stats()
	row.Used, row.Limit, row.Remaining = int64(stats.InUse), int64(stats.Capacity), int64(max(stats.Capacity-stats.InUse, 0))
	switch {
	case row.Limit == 0 || row.Remaining > 0 || p.Unlimited:
		return Allowed
	case p.Monitor:
		return WouldRefuse
	}
	return Held
}

func outcomeOf(p *gate.Prospect, row *listing.Row) string {
	need := p.Cost
	if p.Estimate && p.Zone.IsQuota() {
		need = 1 // the reserve shrinks to what is left
	}
	switch {
	case !row.Banned && need+p.Ahead <= p.Ceiling()-row.Used, !row.Banned && p.Cost == 0:
		return Allowed
	case p.Monitor:
		return WouldRefuse
	case row.Banned:
		return Banned
	case p.MaxWait > 0 && p.Cost <= row.Limit && waitFor(p, row) <= p.MaxWait:
		return Held
	}
	return Refused
}

// waitFor estimates how long the request would wait for its turn. It is zero
// where that depends on requests in flight.
func waitFor(p *gate.Prospect, row *listing.Row) time.Duration {
	count, period := p.Limit.Rate()
	if p.Limit.Kind() != ratelimit.KindTokenBucket {
		return row.Status.RetryAfter
	}
	lacking := p.Cost + p.Ahead - max(row.Remaining, 1) // RetryAfter covers the first unit
	return row.Status.RetryAfter + time.Duration(min(float64(lacking)*float64(period)/float64(count), float64(rate.Year)))
}
