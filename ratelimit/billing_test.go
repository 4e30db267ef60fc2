package ratelimit

import (
	"testing"
	"time"
)

func TestTheTermsOfBothPeriodsOutliveARestart(t *testing.T) {
	pro, free := must(Quota(10, Month, "")), must(Quota(5, Month, ""))
	f := quotaAt(t, "2027-01-31T23:00:00Z", pro)
	f.passes(Demand{Cost: 8, Plan: "pro"})
	f.setTo("2027-02-01T00:00:00Z")
	f.passes(Demand{Limit: free, Plan: "free"})
	snapshot := f.table.AppendSnapshot(nil)
	equal(t, "format", snapshot[0], 3)

	next := quotaAt(t, "2027-02-01T00:01:00Z", free)
	must(next.table.Restore(snapshot, time.Minute, nil))
	equal(t, "status", figures(next.status(Key{})), Status{
		Used: 1, Remaining: 4, Plan: "free", PeriodStart: dated("2027-02-01T00:00:00Z"), Previous: 8, PreviousSize: 10, PreviousPlan: "pro",
		PreviousStart: dated("2027-01-01T00:00:00Z"),
	})
}

func TestAFullTableForgetsTheQuotasThatUsedLeast(t *testing.T) {
	const customers = 20
	trial := must(Quota(1, Month, ""))
	for name, ban := range map[string]time.Duration{"refused": 0, "banned": time.Hour} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, must(Quota(1000, Month, "")), Options{MaxKeys: 2000})
			f.setTo("2027-01-31T23:00:00Z")
			for i := range customers {
				if i == customers/2 { // so half of them have used only the previous period
					f.setTo("2027-02-01T00:00:00Z")
				}
				f.passes(Demand{Key: client(i), Cost: 900})
			}
			for i := range 30_000 {
				f.decide(Demand{Key: client(firstStranger + i/3), Limit: trial, Ban: ban})
			}
			equal(t, "customers forgotten", f.forgotten(customers), 0)
		})
	}
}

func TestAQuotaOnAPlanAllocatesNothing(t *testing.T) {
	c := &Claim{Table: must(NewTable(Options{})), Demand: Demand{Limit: must(Quota(MaxSize, Month, "")), Cost: 1, Plan: "pro"}}
	equal(t, "allocations", testing.AllocsPerRun(100, func() { Claims{c}.Decide() }), 0)
}
