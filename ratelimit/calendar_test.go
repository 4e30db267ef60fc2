package ratelimit

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// A wallCalendar finds boundaries as a person would: it watches the clocks until they
// show the day and the time. It shares no arithmetic with the real one.
type wallCalendar struct {
	period Period
	anchor time.Time
}

func daysIn(year int, month time.Month) int {
	if month == time.February && year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		return 29
	}
	return [...]int{31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}[month-1]
}

// isDue reports whether a period begins on the date of t, at the time that t shows or earlier.
func (w wallCalendar) isDue(t time.Time) bool {
	onTheDay := t.Day() == w.anchor.Day() || t.Day() < w.anchor.Day() && t.Day() == daysIn(t.Year(), t.Month())
	return t.Format("15:04") >= w.anchor.Format("15:04") && map[Period]bool{
		Day: true, Week: t.Weekday() == w.anchor.Weekday(), Month: onTheDay, Year: onTheDay && t.Month() == w.anchor.Month(),
	}[w.period]
}

// boundaries returns the first n after a time. All are on a quarter of an hour.
func (w wallCalendar) boundaries(after time.Time, n int) (found []time.Time) {
	begun := map[string]bool{}
	for t := after.Add(-3 * day); len(found) < n; t = t.Add(15 * time.Minute) {
		if w.period >= Month && t.Day() < w.anchor.Day()-5 && t.Day() < 25 {
			t = t.Add(day) // only to be quick
		} else if date := t.Format(time.DateOnly); w.isDue(t) && !begun[date] {
			if begun[date] = true; t.After(after) {
				found = append(found, t)
			}
		}
	}
	return found
}

func TestOwnPeriodsAgreeWithAWallCalendar(t *testing.T) {
	check := func(period Period, timeZone, anchor, from string, periods int) {
		place := must(time.LoadLocation(timeZone))
		model := wallCalendar{period, dated(anchor + ":00Z")}
		f := quotaAt(t, from+"T12:00:00Z", must(Quota(1, period, timeZone)).Shifted(period.Offset(model.anchor)))
		f.allowed("k", 1)
		for _, boundary := range model.boundaries(f.Now().In(place), periods) {
			if _, end := f.limit.Span(f.Now()); !end.Equal(boundary) {
				t.Fatalf("a %v from %s in %s ends at %v, want %v", period, anchor, timeZone, end, boundary)
			}
			f.denied("k", boundary.Sub(f.Now()))
			f.advance(boundary.Sub(f.Now()) - 1)
			f.denied("k", 1)
			f.advance(1)
			f.allowed("k", 1)
		}
	}
	check(Month, "UTC", "2027-01-31T00:00", "2027-01-01", 27)
	check(Month, "Europe/Berlin", "2026-12-30T23:45", "2099-11-01", 6) // 2100 is no leap year
	check(Year, "Asia/Tokyo", "2024-02-29T09:00", "2027-01-01", 3)
	check(Month, "Europe/Berlin", "2027-01-28T02:30", "2027-01-01", 4) // skipped on 28 March
	check(Month, "Europe/Berlin", "2027-01-31T02:30", "2027-09-01", 4) // repeated on 31 October
	check(Day, "America/Havana", "2027-01-01T00:30", "2027-03-10", 10)
	check(Day, "Australia/Lord_Howe", "2027-01-01T01:45", "2027-04-01", 10)
	check(Day, "Europe/Berlin", "2027-01-01T18:00", "2040-12-28", 6)
	forSeeds(t, 30, func(r *rand.Rand) {
		anchor := fmt.Sprintf("2024-%02d-%02dT%02d:%02d", pick(r, 1, 3, 10, 12), pick(r, 1, 14, 28, 29, 30, 31), r.IntN(4), 15*r.IntN(4))
		check(pick(r, Day, Week, Month), pick(r, "Europe/Berlin", "America/New_York", "America/Santiago", "Asia/Kathmandu"), anchor,
			fmt.Sprintf("%d-%02d-05", 2027+r.IntN(2), pick(r, 1, 3, 9, 10)), 5)
	})
}

func TestTimesWithTheSameBoundariesHaveOneOffset(t *testing.T) {
	for period, times := range map[Period][2]string{
		Hour: {"2027-01-01T05:10:07Z", "2030-06-09T23:10:07Z"}, Day: {"2027-01-01T05:10:07Z", "2030-06-09T05:10:07Z"},
		Week: {"2027-01-01T05:10:07Z", "2027-02-05T05:10:07Z"}, Month: {"2027-01-31T05:10:07Z", "2020-08-31T05:10:07Z"},
		Year: {"2028-02-29T00:00:00Z", "2020-02-29T00:00:00Z"},
	} {
		first := dated(times[0])
		equal(t, period.String(), period.Offset(dated(times[1])), period.Offset(first))
		start, _ := must(Quota(1, period, "")).Shifted(period.Offset(first)).Span(first)
		equal(t, "the start of its first "+period.String(), start, first)
	}
}
