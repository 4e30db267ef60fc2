package ratelimit

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"
)

// Decisions with accounts are tested in package redisstore, for both stores at once.

// useAccounts gives three keys all that a snapshot of format 4 can hold.
func useAccounts(f *fixture, account *Account) {
	f.passes(Demand{Key: client(1), Limit: f.limit, Cost: 3, Label: "acme"})
	f.advance(31 * day)
	f.passes(Demand{Key: client(1), Limit: f.limit, Cost: 8, Account: account})
	f.passes(Demand{Key: client(1), Limit: f.limit.Shifted(20 * day), Account: account})
	f.passes(Demand{Key: client(2), Limit: must(Quota(50, Lifetime, "")), Cost: 7})
	f.passes(Demand{Key: client(3), Limit: inFlightOf(2), Account: &Account{Terms: "2"}}).Return()
	f.table.Adjust(Adjustment{Key: client(2), Limit: must(Quota(50, Lifetime, "")), By: -2, ID: "refund"})
}

// testdata/counts-4 was written by useAccounts, and must never change.
func TestAccountsOutliveARestart(t *testing.T) {
	reports := 0
	account := &Account{Terms: "10\n2026-03-21", Thresholds: []Share{8000}, OnThreshold: func(Threshold) { reports++ }}
	f := quotaAt(t, "2027-01-05T00:00:00Z", must(Quota(10, Month, "Europe/Berlin")))
	useAccounts(f, account)
	for _, snapshot := range [][]byte{f.table.AppendSnapshot(nil), must(os.ReadFile("testdata/counts-4"))} {
		equal(t, "format", snapshot[0], 4)
		next := quotaAt(t, "2027-02-05T01:00:00Z", f.limit)
		equal(t, "restored", must(next.table.Restore(snapshot, time.Hour, f.limit)), 3)
		checkTable(t, next.table)
		status, _ := next.table.Inspect(client(1), nil)
		equal(t, "status", figures(status), Status{
			Key: client(1), Label: "acme", Used: 9, Remaining: 1, Terms: account.Terms, PeriodStart: dated("2027-01-20T23:00:00Z"),
			Previous: 3, PreviousSize: 10, PreviousStart: dated("2026-12-31T23:00:00Z"),
		})
		next.passes(Demand{Key: client(1), Limit: status.Limit, Account: account})
		equal(t, "reports", reports, 1)
		status, _ = next.table.Inspect(client(2), nil)
		equal(t, "the credit", fmt.Sprint(status.Used, next.table.Adjust(Adjustment{Key: client(2), Limit: status.Limit, By: -2, ID: "refund"})), "5 false")
		equal(t, "the terms of slots", next.status(client(3)).Terms, "2")
	}
}

func TestTermsKeepAnIdleKeyForADay(t *testing.T) {
	f := newFixture(t, bucketOf(10, time.Second, 10), Options{})
	f.passes(Demand{Key: client(1), Account: &Account{Terms: "10r/s"}})
	f.table.Adjust(Adjustment{Key: client(2), Limit: f.limit, By: 1, ID: "once"})
	f.table.ResetAll()
	f.advance(day - 1)
	equal(t, "swept before", f.table.Sweep(nil), 0)
	f.advance(1)
	equal(t, "swept after", f.table.Sweep(nil), 2)
	checkTable(t, f.table)
}

func TestMemoryIsBoundedWithALimitForEachKey(t *testing.T) {
	const keys, bound = 1_000_000, 16 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	f := newFixture(t, inFlightOf(1), Options{MaxBytes: bound})
	for i := range keys {
		limit := must(Quota(int64(i+1), Month, "")).Shifted(time.Duration(i) * time.Second)
		Decide([]Claim{{Table: f.table, Demand: Demand{Key: client(i), Limit: limit, Cost: 1, Account: &Account{Terms: fmt.Sprint(i+1, "\n", 1_700_000_000+i)}}}})
	}
	if stats, grown := f.table.Stats(), heap()-before; stats.Bytes > bound || grown > bound || stats.Keys < bound/500 {
		t.Errorf("%+v, and the heap grew by %d", stats, grown)
	}
	checkTable(t, f.table)
}
