package zone

import (
	"context"
	"iter"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// counts is what an operator can do to a zone, wherever it counts.
type counts interface {
	inspect(ctx context.Context, key ratelimit.Key) (status ratelimit.Status, known bool, err error)
	all(ctx context.Context) iter.Seq2[ratelimit.Status, error]
	ban(ctx context.Context, key ratelimit.Key, d time.Duration) error
	reset(ctx context.Context, key ratelimit.Key) error
	resetAll(ctx context.Context) error
}

func (z *Zone) counts() counts {
	if z.shared != nil {
		return z.shared
	}
	return localCounts{z}
}

// limitFor returns the limit of the plan that a key was last charged under.
func (z *Zone) limitFor(last *ratelimit.Limit) *ratelimit.Limit {
	if last != nil {
		if name, ok := z.planOf[*last]; ok && z.Plans[name] != nil {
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

type localCounts struct{ zone *Zone }

func (l localCounts) inspect(_ context.Context, key ratelimit.Key) (ratelimit.Status, bool, error) {
	status, known := l.zone.table.Inspect(key, l.zone.limitFor)
	return status, known, nil
}

func (l localCounts) all(context.Context) iter.Seq2[ratelimit.Status, error] {
	return func(yield func(ratelimit.Status, error) bool) {
		for status := range l.zone.table.All(l.zone.limitFor) {
			if !yield(status, nil) {
				return
			}
		}
	}
}

func (l localCounts) ban(_ context.Context, key ratelimit.Key, d time.Duration) error {
	l.zone.table.Ban(key, l.zone.Limit, d)
	return nil
}

func (l localCounts) reset(_ context.Context, key ratelimit.Key) error {
	l.zone.table.Reset(key)
	return nil
}

func (l localCounts) resetAll(context.Context) error {
	l.zone.table.ResetAll()
	return nil
}
