package ratelimit

import (
	"cmp"
	"fmt"
	"sync"
	"time"
)

// A Period is a unit of the calendar. Its number is stored in snapshots.
type Period uint8

// The periods. A week begins on Monday, and a Lifetime does not end.
const (
	Hour Period = iota + 1
	Day
	Week
	Month
	Year
	Lifetime
)

const (
	day        = 24 * time.Hour
	daySeconds = 24 * 3600

	// An offset counts every month as this long, so that it names a day of any of them.
	longestMonth = 31
	// A lifetime is one period, from 1970 to this second in 2106.
	lifetimeSeconds = 1 << 32
)

var periods = [...]struct {
	name           string
	usual, offsets time.Duration // its length, and the bound of its offsets
}{
	Hour: {"hour", time.Hour, time.Hour}, Day: {"day", day, day}, Week: {"week", 7 * day, 7 * day},
	Month: {"month", 30 * day, longestMonth * day}, Year: {"year", 365 * day, 12 * longestMonth * day},
	Lifetime: {"lifetime", Never, time.Second},
}

func (p Period) isValid() bool { return Hour <= p && p <= Lifetime }

// String returns the period's name in lower case.
func (p Period) String() string {
	if !p.isValid() {
		return fmt.Sprintf("Period(%d)", p)
	}
	return periods[p].name
}

// Offset returns the argument of [Limit.Shifted] that makes periods begin at the date
// and the time of day that t shows. Times that give the same periods have the same offset.
func (p Period) Offset(t time.Time) time.Duration {
	days := 0
	switch p {
	case Hour, Day:
	case Week:
		days = sinceMonday(t)
	case Month, Year:
		days = (int(t.Month())-1)*longestMonth + t.Day() - 1
	default:
		return 0
	}
	hour, minute, second := t.Clock()
	return time.Duration(days*daySeconds+hour*3600+minute*60+second) * time.Second % periods[p].offsets
}

func sinceMonday(t time.Time) int { return (int(t.Weekday()) + 6) % 7 }

// A calendar divides time into periods, in one time zone.
type calendar struct {
	period   Period
	location *time.Location
}

// A span is one period and the start of the one before it, in Unix seconds.
type span struct{ previous, start, end int64 }

type calendarName struct {
	period   Period
	timeZone string
}

// calendars makes equal calendars one value, so that equal limits are ==.
var calendars = struct {
	sync.Mutex
	byName map[calendarName]*calendar
}{byName: map[calendarName]*calendar{}}

func calendarOf(period Period, timeZone string) (*calendar, error) {
	if !period.isValid() {
		return nil, fmt.Errorf("ratelimit: the period must be Hour, Day, Week, Month, Year or Lifetime, not %d", period)
	}
	calendars.Lock()
	defer calendars.Unlock()
	name := calendarName{period, cmp.Or(timeZone, "UTC")}
	if calendars.byName[name] == nil {
		location, err := time.LoadLocation(timeZone)
		if err != nil {
			return nil, fmt.Errorf("ratelimit: %w", err)
		}
		calendars.byName[name] = &calendar{period, location}
	}
	return calendars.byName[name], nil
}

// spanAt returns the period that holds a second, if periods begin offset seconds late.
func (c *calendar) spanAt(second, offset int64) span {
	switch c.period {
	case Lifetime:
		start := second &^ (lifetimeSeconds - 1)
		return span{start - lifetimeSeconds, start, start + lifetimeSeconds}
	case Hour:
		start, end := hourBounds(time.Unix(second-offset, 0).In(c.location))
		previous, _ := hourBounds(time.Unix(start-1, 0).In(c.location))
		return span{previous + offset, start + offset, end + offset}
	}
	date, n := time.Unix(second, 0).In(c.location), 0
	s := span{start: c.start(date, 0, offset), end: c.start(date, 1, offset)}
	for ; s.start > second; n-- {
		s.start, s.end = c.start(date, n-1, offset), s.start
	}
	for ; s.end <= second; n++ { // only where the clocks go back past a boundary
		s.start, s.end = s.end, c.start(date, n+2, offset)
	}
	for s.previous = s.start; s.previous == s.start; n-- { // a date can be skipped whole
		s.previous = c.start(date, n-1, offset)
	}
	return s
}

// start returns when the period begins that is n after the date's day, week, month or year.
func (c *calendar) start(date time.Time, n int, offset int64) int64 {
	y, m, d := date.Date()
	switch days := int(offset / daySeconds); c.period {
	case Day:
		d += n
	case Week:
		d += 7*n - sinceMonday(date) + days
	case Month:
		m += time.Month(n)
		d = min(days+1, lastDay(y, m))
	default:
		y, m = y+n, time.Month(days/longestMonth+1)
		d = min(days%longestMonth+1, lastDay(y, m))
	}
	return c.firstShowing(time.Date(y, m, d, 0, 0, 0, 0, time.UTC).Unix() + offset%daySeconds)
}

func lastDay(y int, m time.Month) int { return time.Date(y, m+1, 0, 0, 0, 0, 0, time.UTC).Day() }

// firstShowing returns the first second at which the clocks show a time, or a later one.
// The time is given as if it were UTC. time.Date will not do, because it does not say which
// second it picks where daylight saving skips or repeats a time.
func (c *calendar) firstShowing(clock int64) int64 {
	for from := clock - daySeconds; ; { // no time zone is further from UTC
		t := time.Unix(from, 0).In(c.location)
		_, ahead := t.Zone()
		_, change := t.ZoneBounds()
		if second := max(clock-int64(ahead), from); second < change.Unix() || change.Unix() <= from {
			return second
		}
		from = change.Unix()
	}
}

// hourBounds gives an hour that the clocks repeat a period of its own. Where they
// change by half an hour, the period is cut at the change.
func hourBounds(t time.Time) (start, end int64) {
	start = t.Unix() - int64(t.Minute()*60+t.Second())
	end = start + 3600
	from, to := t.ZoneBounds()
	if aheadAt(start, t.Location()) != aheadAt(t.Unix(), t.Location()) {
		start = from.Unix()
	}
	if aheadAt(end-1, t.Location()) != aheadAt(t.Unix(), t.Location()) {
		end = to.Unix()
	}
	return start, end
}

// aheadAt returns the seconds by which a time zone is ahead of UTC.
func aheadAt(second int64, location *time.Location) int {
	_, ahead := time.Unix(second, 0).In(location).Zone()
	return ahead
}
