package ratelimit

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func dated(text string) time.Time { return must(time.Parse(time.RFC3339, text)) }

func (c *fakeClock) setTo(text string) { c.advance(dated(text).Sub(c.Now())) }

func quotaAt(t *testing.T, now string, limit *Limit) *fixture {
	f := newFixture(t, limit, Options{})
	f.setTo(now)
	return f
}

func TestAQuotaStartsAnewWithTheCalendar(t *testing.T) {
	for name, c := range map[string]struct {
		period           Period
		zone, start, end string
	}{
		"a month of 31 days":          {Month, "", "2027-01-01T00:00:00Z", "2027-02-01T00:00:00Z"},
		"February":                    {Month, "UTC", "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"},
		"February of a leap year":     {Month, "Asia/Tokyo", "2028-02-01T00:00:00+09:00", "2028-03-01T00:00:00+09:00"},
		"a leap day":                  {Day, "UTC", "2028-02-29T00:00:00Z", "2028-03-01T00:00:00Z"},
		"a leap year":                 {Year, "America/New_York", "2028-01-01T00:00:00-05:00", "2029-01-01T00:00:00-05:00"},
		"a week across the new year":  {Week, "Pacific/Kiritimati", "2026-12-28T00:00:00+14:00", "2027-01-04T00:00:00+14:00"},
		"a month with daylight saved": {Month, "Europe/Berlin", "2027-03-01T00:00:00+01:00", "2027-04-01T00:00:00+02:00"},
		"a day of 23 hours":           {Day, "Europe/Berlin", "2027-03-28T00:00:00+01:00", "2027-03-29T00:00:00+02:00"},
		"a day of 25 hours":           {Day, "Europe/Berlin", "2027-10-31T00:00:00+02:00", "2027-11-01T00:00:00+01:00"},
		"the hour before the gap":     {Hour, "Europe/Berlin", "2027-03-28T01:00:00+01:00", "2027-03-28T03:00:00+02:00"},
		"an hour that is repeated":    {Hour, "Europe/Berlin", "2027-10-31T02:00:00+02:00", "2027-10-31T02:00:00+01:00"},
		"its repetition":              {Hour, "Europe/Berlin", "2027-10-31T02:00:00+01:00", "2027-10-31T03:00:00+01:00"},
		"a day with no midnight":      {Day, "America/Havana", "2024-03-10T01:00:00-04:00", "2024-03-11T00:00:00-04:00"},
		"a day with two":              {Day, "America/Havana", "2024-11-03T00:00:00-04:00", "2024-11-04T00:00:00-05:00"},
		"an hour at a quarter to":     {Hour, "Asia/Kathmandu", "2027-01-01T05:00:00+05:45", "2027-01-01T06:00:00+05:45"},
		"a change of half an hour":    {Hour, "Australia/Lord_Howe", "2024-10-06T02:30:00+11:00", "2024-10-06T03:00:00+11:00"},
	} {
		t.Run(name, func(t *testing.T) {
			start, end := dated(c.start), dated(c.end)
			f := quotaAt(t, c.start, must(Quota(2, c.period, c.zone)))
			for _, at := range []time.Time{start, end.Add(-1)} {
				if from, to := f.limit.Span(at); !from.Equal(start) || !to.Equal(end) {
					t.Errorf("%v lies in %v to %v", at, from, to)
				}
			}
			f.allowed("k", 2)
			f.denied("k", end.Sub(start))
			f.advance(end.Sub(start) - 1)
			f.denied("k", 1)
			f.advance(1)
			f.allowed("k", 2)
		})
	}
}

func TestQuotaNamesWhatIsWrong(t *testing.T) {
	for cause, err := range map[string]error{
		"count":        second(Quota(0, Day, "")),
		"period":       second(Quota(1, Lifetime+1, "")),
		"Europe/Berln": second(Quota(1, Day, "Europe/Berln")),
	} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want it to name %s", err, cause)
		}
	}
}

func second(_ *Limit, err error) error { return err }

func (f *fixture) uses(used, previous int64) {
	f.Helper()
	status := f.status(Key{})
	equal(f.T, "used now and before", [2]int64{status.Used, status.Previous}, [2]int64{used, previous})
}

func TestAQuotaRemembersOnePeriod(t *testing.T) {
	f := quotaAt(t, "2027-01-31T23:00:00Z", must(Quota(10, Month, "")))
	f.passes(Demand{Cost: 7})
	f.setTo("2027-02-28T23:59:59Z")
	equal(t, "swept", f.table.Sweep(nil), 0)
	f.uses(0, 7)
	f.passes(Demand{Cost: 2})
	f.uses(2, 7)
	equal(t, "start", f.status(Key{}).PeriodStart, dated("2027-02-01T00:00:00Z"))
	f.setTo("2027-03-01T00:00:00Z")
	f.uses(0, 2)
	f.setTo("2027-04-01T00:00:00Z")
	equal(t, "swept", f.table.Sweep(nil), 1)
}

func TestAClockThatStepsBackGrantsNoQuota(t *testing.T) {
	f := quotaAt(t, "2027-02-01T00:00:05Z", must(Quota(3, Month, "")))
	f.passes(Demand{Cost: 2})
	f.setTo("2027-01-31T23:00:00Z")
	f.passes(Demand{Open: true}).Return()
	f.passes(Demand{})
	f.refused(Demand{}, 28*day+time.Hour)

	restarted := quotaAt(t, "2026-12-01T00:00:00Z", f.limit)
	must(restarted.table.Restore(f.table.AppendSnapshot(nil), -62*day, nil))
	for _, f := range []*fixture{f, restarted} {
		f.setTo("2027-02-01T00:00:00Z")
		f.refused(Demand{}, 28*day)
	}
}

func TestAQuotaSettlesAcrossItsBoundary(t *testing.T) {
	f := quotaAt(t, "2027-01-31T23:59:59Z", must(Quota(100, Month, "")))
	cheap, dear := f.passes(Demand{Cost: 50, Open: true}), f.passes(Demand{Cost: 50, Open: true})
	equal(t, "pending", f.refused(Demand{Ban: time.Hour}, time.Second).Pending, true)
	f.advance(time.Second)
	f.passes(Demand{Cost: 30})
	cheap.Settle(10)
	f.uses(30, 60)
	dear.Settle(550)
	f.uses(530, 60)
	f.refused(Demand{}, 28*day)
	f.setTo("2027-03-01T00:00:00Z")
	f.passes(Demand{Cost: 100})
}

func TestAQuotaKeepsWhatWasUsedUnderAnotherLimit(t *testing.T) {
	f := quotaAt(t, "2027-01-15T12:00:00Z", windowOf(10, time.Hour))
	f.passes(Demand{Cost: 3})
	for i, limit := range []*Limit{must(Quota(20, Month, "")), must(Quota(20, Day, "Asia/Tokyo")), bucketOf(1, time.Hour, 20)} {
		equal(t, "remaining", f.passes(Demand{Limit: limit, Quota: true}).Remaining, int64(16-i))
	}
}

func TestQuotasAndTheirLabelsOutliveARestart(t *testing.T) {
	f := quotaAt(t, "2027-01-31T23:59:00+01:00", must(Quota(10, Month, "Europe/Berlin")))
	f.passes(Demand{Key: client(1), Cost: 10, Label: "acme"})
	f.passes(Demand{Key: client(2)})
	f.table.SetLabel(client(2), "a secret")
	snapshot := f.table.AppendSnapshot(nil)
	equal(t, "format", snapshot[0], 2)

	next := quotaAt(t, "2027-02-01T00:01:00+01:00", f.limit)
	equal(t, "restored", must(next.table.Restore(snapshot, 2*time.Minute, nil)), 2)
	status, _ := next.table.Inspect(client(1), nil)
	equal(t, "status", figures(status), Status{
		Key: client(1), Label: "acme", Remaining: 10, Previous: 10, PreviousSize: 10,
		PeriodStart: dated("2027-01-31T23:00:00Z"), PreviousStart: dated("2026-12-31T23:00:00Z"),
	})
	equal(t, "a label that SetLabel gave", next.status(client(2)).Label, "")
	for cut := 1; cut < len(snapshot); cut++ {
		if n, err := must(NewTable(Options{Clock: f.fakeClock})).Restore(snapshot[:cut], 0, nil); n == 2 {
			t.Fatalf("%d of %d bytes gave both keys: %v", cut, len(snapshot), err)
		}
	}
}

func TestAnAccountIsPackedWhole(t *testing.T) {
	forSeeds(t, 200, func(random *rand.Rand) {
		a := balance{pick[int64](random, 1, MaxSize), random.Int64N(MaxSize), pick(random, lastTick, random.Int64N(lastTick))}
		equal(t, "account", unpack(a.pack()), a)
		equal(t, "fits a snapshot", a.pack().hi <= maxAge, true)
	})
}

func TestDrawsTakeTurnsAtTheRate(t *testing.T) {
	f := newFixture(t, bucketOf(100, time.Second, 100), Options{})
	for _, step := range []struct {
		n    int64
		wait time.Duration
	}{{100, 0}, {200, 2 * time.Second}, {100, 3 * time.Second}, {-200, time.Second}, {-999, 0}, {100, 0}} {
		equal(t, "wait", f.table.Draw(Key{}, f.limit, step.n), step.wait)
	}
}
