package redisstore

import (
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A calendar identifies the periods of a quota.
type calendar struct {
	period   ratelimit.Period
	timeZone string
}

// bounds are the starts of the periods around the one from start to end, encoded.
// The script knows no time zones, and picks among them by the server's clock.
type bounds struct {
	start, end time.Time
	encoded    string
}

// periodsAround is how many periods the bounds have on each side of the present.
const periodsAround = 2

// scriptRule converts a limit to the script's arguments. For a quota it adds the
// nearby period boundaries, since Lua has no calendar.
func (s *Store) scriptRule(limit *ratelimit.Limit) (rule, error) {
	r, err := ruleOf(limit)
	if err != nil || r.kind != ratelimit.KindQuota {
		return r, err
	}
	if r.bounds = s.calendarBounds(limit).encoded; r.offset != 0 {
		// Offsets are too many to keep. The calendar's bounds follow, for a key that had none so far.
		r.bounds = boundsAround(limit, s.now()).encoded + string(appendNumbers(nil, microseconds(r.offset))) + r.bounds
	}
	return r, nil
}

// calendarBounds returns a quota's bounds around the present, without its offset.
func (s *Store) calendarBounds(limit *ratelimit.Limit) *bounds {
	now := s.now()
	var c calendar
	c.period, c.timeZone = limit.Calendar()
	cached, _ := s.calendars.Load(c)
	b, _ := cached.(*bounds)
	if b == nil || now.Before(b.start) || !now.Before(b.end) {
		b = boundsAround(limit.Shifted(0), now)
		s.calendars.Store(c, b)
	}
	return b
}

func boundsAround(limit *ratelimit.Limit, now time.Time) *bounds {
	var b bounds
	b.start, b.end = limit.Span(now)
	at := b.start
	for range periodsAround {
		at, _ = limit.Span(at.Add(-time.Second))
	}
	var encoded []byte
	for range 2*periodsAround + 2 {
		encoded = appendNumbers(encoded, at.UnixMicro())
		_, at = limit.Span(at)
	}
	b.encoded = string(encoded)
	return &b
}
