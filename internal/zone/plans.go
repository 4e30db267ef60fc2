package zone

import (
	"cmp"
	"context"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// limitFor returns the limit to list a key under, given its last one.
func (z *Zone) limitFor(last *ratelimit.Limit) *ratelimit.Limit {
	if z.isOwnLimit(last) || last != nil && z.Accounts.ReadsRequests() && last.Kind() == z.Limit.Kind() {
		return last
	}
	return z.planLimit(last)
}

// planLimit returns the limit of the plan that a key was last charged under.
func (z *Zone) planLimit(last *ratelimit.Limit) *ratelimit.Limit {
	if last != nil {
		if name, ok := z.planOf[*last.Shifted(0)]; ok && z.Plans[name] != nil {
			return z.Plans[name]
		}
	}
	return z.Limit
}

func (z *Zone) notePlans() {
	if z.planOf == nil && len(z.Plans) > 0 {
		z.planOf = map[ratelimit.Limit]string{}
	}
	for name, limit := range z.Plans {
		if limit != nil {
			z.planOf[*limit] = name
		}
	}
	delete(z.planOf, *z.Limit)
}

// noPlan is what a store keeps for a key that is on none of its zone's plans. The
// empty name is left to zones without plans, and to the counts of earlier releases.
const noPlan = "\x00"

// LimitOf returns the limit of a request on a plan, or nil if that is unlimited. It
// also returns the plan's name as a store is to keep it.
func (z *Zone) LimitOf(plan string) (limit *ratelimit.Limit, stored string) {
	limit, onPlan := z.Plans[plan]
	if !onPlan {
		limit, plan = z.Limit, noPlan
	}
	if !z.IsQuota() {
		plan = ""
	}
	return limit, plan
}

// PlanOf returns the name of the plan that has or had a limit, or "".
func (z *Zone) PlanOf(limit *ratelimit.Limit) string { return z.planOf[*limit.Shifted(0)] }

// StatusUnder returns where a key stands under a limit. For nil, that is the one of its
// [Zone.Terms].
func (z *Zone) StatusUnder(ctx context.Context, key ratelimit.Key, limit *ratelimit.Limit) (s ratelimit.Status, known bool, err error) {
	counts := *z.Counts
	counts.Limit = func(last *ratelimit.Limit) *ratelimit.Limit { return cmp.Or(limit, z.Counts.Limit(last)) }
	if s, known, err = z.Store.Inspect(ctx, &counts, key); err != nil || limit != nil {
		return s, known, err
	}
	if terms := z.Terms(&s); z.IsOutdated(&s, terms) {
		return z.StatusUnder(ctx, key, cmp.Or(terms.Limit, z.Limit))
	}
	return s, known, nil
}

// IsOutdated reports whether a status is under another limit than its key's terms have.
func (z *Zone) IsOutdated(s *ratelimit.Status, terms Terms) bool {
	return *cmp.Or(terms.Limit, z.Limit).Shifted(0) != *s.Limit.Shifted(0)
}

// Terms are those in force for a key, as far as its last request tells.
type Terms struct {
	account.Terms
	// Plan is stored only by a quota. In other zones it is known by its limit, and so is
	// unknown while the key has one of its own.
	Plan string
	// Override is the id of the one that gives the key its limit.
	Override string
}

// Terms returns those of the key that a status is of.
func (z *Zone) Terms(s *ratelimit.Status) (t Terms) {
	limit, plan := z.planLimit(s.Limit), ""
	if s.Plan != "" {
		limit, plan = z.LimitOf(s.Plan)
	}
	own, isOverride := z.OwnLimit(s.Key)
	if isOverride {
		limit, t.Override = own.Limit, own.Override.ID
	}
	if t.Limit = limit; z.Accounts != nil {
		t.Terms = *z.Accounts.Read(account.ValuesIn(s.Terms), account.Base{Limit: limit, IsOverride: isOverride})
	}
	if t.Plan = strings.TrimPrefix(plan, noPlan); s.Plan == "" && !isOverride && !t.IsOwn {
		t.Plan = z.PlanOf(limit)
	}
	return t
}

// PreviousTerms returns the size and the plan of a quota's previous period. They are those
// of the key's last request in it, whatever has changed since.
func (z *Zone) PreviousTerms(s *ratelimit.Status) (size int64, plan string) {
	size, plan = s.PreviousSize, s.PreviousPlan
	if plan == "" && !z.Accounts.ReadsRequests() {
		for limit, name := range z.planOf {
			if limit.Size() == size && size != z.Limit.Size() {
				plan = max(plan, name)
			}
		}
	}
	return size, strings.TrimPrefix(plan, noPlan)
}
