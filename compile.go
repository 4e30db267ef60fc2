package caddyratelimit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/reply"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The values of the handler's reply and log.
const (
	replyError = "error"
	replyBody  = "body"

	logSampled = "sampled"
	logAll     = "all"
	logOff     = "off"
)

// An optionError names the Caddyfile option at fault, so that the same checks
// serve JSON and still give a Caddyfile's errors their line.
type optionError struct {
	option  string
	message string
}

func (e *optionError) Error() string { return e.message }

func badOption(option, format string, args ...any) error {
	return &optionError{option, fmt.Sprintf(format, args...)}
}

// checkChoice accepts the empty string, which stands for the default.
func checkChoice(option, value string, choices ...string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return badOption(option, "%s cannot be %q; %s", option, value, suggest.Hint(value, choices))
}

// checkDuration accepts zero, which stands for the default.
func checkDuration(option string, duration caddy.Duration) error {
	switch d := time.Duration(duration); {
	case d < 0:
		return badOption(option, "%s must be above zero, not %v", option, d)
	case d > 0 && d < time.Millisecond:
		return badOption(option, `%s is %v, which is under 1ms; a number in JSON is nanoseconds, so give a unit, as in "60s"`, option, d)
	case d > rate.Year:
		return badOption(option, "%s is over a year; the longest is 366d", option)
	}
	return nil
}

// checkCount accepts zero, which stands for the default.
func checkCount[N int | int64](option string, n N, most int64) error {
	if n < 0 || int64(n) > most {
		return badOption(option, "%s must be from 1 to %d, not %d", option, most, n)
	}
	return nil
}

// compileOptions checks the options that are the directive's own.
func (h *Handler) compileOptions() error {
	if h.Status != 0 && (h.Status < 400 || h.Status > 599) {
		return badOption("status", "status must be an error status from 400 to 599, such as 429, not %d", h.Status)
	}
	if h.Jitter < 0 || math.IsNaN(h.Jitter) || math.IsInf(h.Jitter, 0) {
		return badOption("jitter", "jitter must be a share from 0 to 1, such as 0.2, not %v", h.Jitter)
	}
	for _, name := range h.Headers {
		if err := checkChoice("headers", cmp.Or(name, `""`), slices.Collect(maps.Keys(reply.FormatNames))...); err != nil {
			return err
		}
		h.formats |= reply.FormatNames[name]
	}
	return cmp.Or(
		checkChoice("reply", h.Reply, replyError, replyBody),
		checkChoice("log", h.Log, logSampled, logAll, logOff),
		checkDuration("sweep_interval", h.SweepInterval),
	)
}

// compileRules returns a rule for each of the handler's own zones, and for each
// global zone that it uses.
func (h *Handler) compileRules(ctx caddy.Context) ([]*rule, error) {
	if err := provisionZones(ctx, h.RateLimits); err != nil {
		return nil, err
	}
	zones := map[string]*Zone{}
	maps.Copy(zones, h.RateLimits)
	for _, name := range h.Use {
		switch {
		case h.app.Zones[name] == nil:
			return nil, unknownGlobalZone(name, h.app.Zones)
		case zones[name] != nil:
			return nil, fmt.Errorf("zone %q is in this handler twice; remove one", name)
		}
		zones[name] = h.app.Zones[name]
	}

	announcer := &zone.Announcer{Context: ctx, Logger: ctx.Logger(), Events: h.app.events, All: h.Log == logAll}
	if h.Log == logOff {
		announcer.Logger = zap.NewNop()
	}
	rules := make([]*rule, 0, len(zones))
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		rule, err := zones[name].compile(name)
		if err != nil {
			return nil, fmt.Errorf("zone %q: %w", name, err)
		}
		rule.directive, rule.Announcer = h, announcer
		rule.Monitor = rule.Monitor || h.Monitor
		if h.Distributed != nil && !h.Distributed.off {
			if rule.Distributed = rule.Limit.Kind() != ratelimit.KindInFlight; !rule.Distributed {
				rule.warn("concurrent counts per node, whatever distributed says; divide the limit among the nodes")
			}
		}
		rule.Metrics, rule.LogKey = !h.DisableMetrics, h.LogKey
		rule.SweepInterval = cmp.Or(time.Duration(h.SweepInterval), time.Minute)
		rule.warnOfConfig(zones[name])
		rules = append(rules, rule)
	}
	return rules, nil
}

// provisionZones loads the zones' matchers.
func provisionZones(ctx caddy.Context, zones map[string]*Zone) error {
	for name, z := range zones {
		if z == nil {
			return fmt.Errorf("zone %q: %w", name, errNoLimit)
		}
		if len(z.MatcherSetsRaw) == 0 {
			continue
		}
		loaded, err := ctx.LoadModule(z, "MatcherSetsRaw")
		if err == nil {
			err = z.matchers.FromInterface(loaded)
		}
		if err != nil {
			return fmt.Errorf("zone %q: match: %w", name, err)
		}
	}
	return nil
}

func unknownGlobalZone(name string, zones map[string]*Zone) error {
	message := fmt.Sprintf("there is no global zone %q", name)
	if nearest, ok := suggest.Nearest(name, slices.Collect(maps.Keys(zones))); ok {
		return fmt.Errorf("%s; did you mean %q?", message, nearest)
	}
	if len(zones) > 0 {
		message += " among " + strings.Join(slices.Sorted(maps.Keys(zones)), ", ")
	}
	return errors.New(message + `; define it in the global options, as in "rate_limit { zone ` + name + ` 100r/m }", which is apps.rate_limit.zones in JSON`)
}
