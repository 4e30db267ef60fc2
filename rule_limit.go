package caddyratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

var errNoLimit = errors.New(`there is no limit; give a rate as in "rate 100r/m", or events and a window as in "events 100" ` +
	`(max_events in JSON) and "window 1m", or "concurrent 10", each above zero`)

func (z *Zone) compileLimit(r *rule) (err error) {
	isWindow := z.MaxEvents != 0 || z.Window != 0
	switch {
	case z.Rate != "" && isWindow:
		return badOption("rate", "rate cannot go with events or window: a zone has one kind of limit; put each in a zone of its own")
	case z.Concurrent != 0 && (z.Rate != "" || isWindow):
		return badOption("concurrent", "concurrent cannot go with rate or events: a zone has one kind of limit; put each in a zone of its own")
	case z.Burst != 0 && z.Rate == "":
		return badOption("burst", `burst needs a rate, as in "rate 100r/m"; with events or concurrent, the whole limit is the burst`)
	case isWindow && z.Window == 0:
		return badOption("events", `events needs a window above zero, as in "window 1m"`)
	case isWindow && z.MaxEvents == 0:
		return badOption("window", `window needs events above zero, as in "events 100" (max_events in JSON)`)
	}
	if err := checkDuration("window", z.Window); err != nil {
		return err
	}
	own := Plan{Rate: z.Rate, Burst: z.Burst, MaxEvents: z.MaxEvents, Concurrent: z.Concurrent}
	if r.Limit, err = own.limit(time.Duration(z.Window)); err != nil {
		return err
	}
	switch r.Limit.Kind() {
	case ratelimit.KindTokenBucket:
		r.LimitText = fmt.Sprintf("%s burst %d", z.Rate, r.Limit.Size())
	case ratelimit.KindSlidingWindow:
		r.LimitText = fmt.Sprintf("%d per %s", z.MaxEvents, shortDuration(r.Limit.Window()))
	default:
		r.LimitText = fmt.Sprintf("%d concurrent", z.Concurrent)
	}
	return nil
}

// shortDuration writes 1h for 1h0m0s.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func (p *Plan) limit(window time.Duration) (*ratelimit.Limit, error) {
	if err := cmp.Or(
		checkCount("burst", p.Burst, ratelimit.MaxSize),
		checkCount("events", p.MaxEvents, ratelimit.MaxSize),
		checkCount("concurrent", p.Concurrent, ratelimit.MaxSize),
	); err != nil {
		return nil, err
	}
	switch {
	case p.Rate != "":
		r, err := rate.Parse(p.Rate)
		if err != nil {
			return nil, badOption("rate", "%v", err)
		}
		return ratelimit.TokenBucket(r.Count, r.Period, cmp.Or(p.Burst, r.Burst))
	case p.MaxEvents != 0:
		return ratelimit.SlidingWindow(p.MaxEvents, window)
	case p.Concurrent != 0:
		return ratelimit.InFlight(p.Concurrent)
	}
	return nil, errNoLimit
}

func (z *Zone) compilePlans(r *rule) error {
	if z.Plan == "" && len(z.Plans) == 0 {
		return nil
	}
	match := onePlaceholder.FindStringSubmatch(z.Plan)
	switch {
	case match == nil:
		return badOption("plans", "plans needs one placeholder that picks the plan (the field plan in JSON), such as {http.vars.tier}, not %q", z.Plan)
	case len(z.Plans) == 0:
		return badOption("plans", `plans lists no plan; give one on each line of its block, as in "pro 1000r/m"`)
	}
	r.planFrom, r.Plans = match[1], map[string]*ratelimit.Limit{}
	for _, name := range slices.Sorted(maps.Keys(z.Plans)) {
		limit, err := z.compilePlan(z.Plans[name], r.Limit.Kind())
		if err != nil {
			return badOption(planOption(name), "plan %q: %v", name, err)
		}
		r.Plans[name] = limit
	}
	return nil
}

// planOption is the option that an error in one plan is filed under.
func planOption(name string) string { return "plans " + name }

// compilePlan returns nil for a plan that is unlimited.
func (z *Zone) compilePlan(p *Plan, kind ratelimit.Kind) (limit *ratelimit.Limit, err error) {
	p = cmp.Or(p, new(Plan))
	fitting, want := Plan{Rate: p.Rate, Burst: p.Burst}, "a rate, such as 1000r/m"
	switch kind {
	case ratelimit.KindSlidingWindow:
		fitting, want = Plan{MaxEvents: p.MaxEvents}, "a number of events (max_events in JSON)"
	case ratelimit.KindInFlight:
		fitting, want = Plan{Concurrent: p.Concurrent}, "a number of concurrent requests"
	}
	switch *p {
	case Plan{Unlimited: true}:
	case Plan{}, Plan{Burst: p.Burst}:
		err = fmt.Errorf("it has no limit; give %s, or unlimited", want)
	case fitting:
		limit, err = p.limit(time.Duration(z.Window))
	default:
		err = fmt.Errorf("it must be of the zone's kind: either %s, or unlimited", want)
	}
	return limit, err
}
