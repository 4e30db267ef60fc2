package redisstore

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func init() { maps.Copy(scenarios, accountScenarios) }

func quotaOf(size int64, period ratelimit.Period) *ratelimit.Limit {
	return must(ratelimit.Quota(size, period, "UTC"))
}

// monthFrom returns a quota whose months begin on a day.
func monthFrom(dayOfMonth int) *ratelimit.Limit {
	return quotaOf(100, ratelimit.Month).Shifted(time.Duration(dayOfMonth-1) * day)
}

func withAccount(limit *ratelimit.Limit, cost int64, account ratelimit.Account) Claim {
	c := claim("z", customer, limit, cost)
	c.Account, c.Quota = &account, true
	return c
}

// A listener keeps the thresholds that it is told of.
type listener struct{ heard []string }

func (l *listener) at(shares ...ratelimit.Share) ratelimit.Account {
	return ratelimit.Account{Thresholds: shares, OnThreshold: func(t ratelimit.Threshold) {
		l.heard = append(l.heard, fmt.Sprintf("%d%% %d/%d %s", t.Share/100, t.Used, t.Size, t.PeriodStart.Format("Jan 2")))
	}}
}

func (l *listener) expect(t *testing.T, want string) {
	t.Helper()
	equal(t, "the thresholds", strings.Join(l.heard, ", "), want)
	l.heard = nil
}

func (s steps) periods(want string) {
	s.Helper()
	status, _ := s.inspect("z", customer, always(monthly))
	got := fmt.Sprint(status.Used, " from ", status.PeriodStart.Format("Jan 2"))
	if status.Previous > 0 {
		got += fmt.Sprint(", ", status.Previous, " from ", status.PreviousStart.Format("Jan 2"))
	}
	equal(s.T, "the periods", got, want)
}

// The clock of these scenarios starts on 1 January.
var accountScenarios = map[string]func(steps){
	"periods run from a key's own day": func(s steps) {
		s.advance(30 * day)
		s.allowed(claim("z", customer, monthFrom(31), 100))
		s.denied(claim("z", customer, monthFrom(31), 1), 28*day)
		s.advance(28 * day)
		s.allowed(claim("z", customer, monthFrom(31), 100))
		s.denied(claim("z", customer, monthFrom(31), 1), 31*day)
		s.periods("100 from Feb 28, 100 from Jan 31")
	},
	"a new billing day takes the current use along, and leaves the previous period": func(s steps) {
		s.allowed(claim("z", customer, monthly, 7))
		s.advance(32 * day)
		s.allowed(claim("z", customer, monthly, 90))
		s.advance(15 * day)
		s.denied(claim("z", customer, monthFrom(10), 11), 21*day)
		s.periods("90 from Feb 10, 7 from Jan 1")
		s.allowed(claim("z", customer, monthFrom(20), 10))
		s.periods("100 from Jan 20, 7 from Jan 1")
		s.advance(3 * day)
		s.periods("0 from Feb 20, 100 from Jan 20")
	},
	"a period that has ended is not carried over to a new billing day": func(s steps) {
		s.advance(8 * day)
		s.allowed(claim("z", customer, monthFrom(10), 100))
		s.advance(2 * day)
		s.allowed(claim("z", customer, monthFrom(5), 1))
		s.periods("1 from Jan 5, 100 from Dec 10")
	},
	"a request that is open during a change of billing day is refunded where it was charged": func(s steps) {
		s.advance(10*day - time.Minute)
		open := claim("z", customer, monthly, 50)
		open.Open = true
		_, settle := s.reserve(open)
		s.advance(2 * time.Minute)
		s.allowed(claim("z", customer, monthFrom(11), 1))
		settle(0, 20)
		s.periods("21 from Jan 11")
	},
	"a limit with another period takes the current use along, and leaves the previous period": func(s steps) {
		s.allowed(claim("z", customer, quotaOf(10, ratelimit.Day), 8))
		s.advance(day)
		s.allowed(claim("z", customer, quotaOf(10, ratelimit.Lifetime), 9))
		s.periods("9 from Jan 1, 8 from Jan 1")
		s.advance(40 * day)
		s.denied(claim("z", customer, quotaOf(5, ratelimit.Hour), 1), time.Hour)
		s.denied(claim("z", customer, quotaOf(10, ratelimit.Lifetime), 2), ratelimit.Never)
		s.allowed(claim("z", customer, monthly, 1))
		s.periods("10 from Feb 1, 8 from Jan 1")
	},
	"an adjustment gives its terms only to a key that has none": func(s steps) {
		s.denied(withAccount(monthly, 1, ratelimit.Account{Suspended: true}), ratelimit.Never)
		for _, terms := range []string{"first", "second"} {
			s.adjust("z", ratelimit.Adjustment{Key: numbered(1), Limit: monthFrom(15), By: 3, Account: &ratelimit.Account{Terms: terms}})
		}
		status, _ := s.inspect("z", numbered(1), always(monthly))
		equal(s.T, "the key", fmt.Sprint(status.Terms, " ", status.Used, " ", status.PeriodStart.Day()), "first 6 15")
	},
	"a reset leaves a key its billing day": func(s steps) {
		s.allowed(claim("z", customer, monthFrom(10), 5))
		s.advance(10 * day)
		s.allowed(claim("z", customer, monthFrom(10), 6))
		s.reset("z", customer)
		s.periods("0 from Jan 10, 5 from Dec 10")
	},
	"a lifetime never renews, and grows with its limit": func(s steps) {
		s.allowed(claim("z", customer, quotaOf(10, ratelimit.Lifetime), 10))
		s.advance(10 * year)
		s.denied(claim("z", customer, quotaOf(10, ratelimit.Lifetime), 1), ratelimit.Never)
		s.allowed(claim("z", customer, quotaOf(15, ratelimit.Lifetime), 5))
		s.denied(claim("z", customer, quotaOf(15, ratelimit.Lifetime), 1), ratelimit.Never)
	},
	"overage passes and is counted": func(s steps) {
		s.allowed(withAccount(monthly, 110, ratelimit.Account{Overage: 20}))
		equal(s.T, "what remains", s.outcome(withAccount(monthly, 9, ratelimit.Account{Overage: 20})).Remaining, 1)
		s.denied(withAccount(monthly, 2, ratelimit.Account{Overage: 20}), 31*day)
		s.uses(119, 0)
	},
	"a suspended key is refused for good in any kind of limit": func(s steps) {
		for _, limit := range []*ratelimit.Limit{tokenBucket(1, time.Hour, 5), window(5, time.Hour), monthly} {
			s.allowed(withAccount(limit, 1, ratelimit.Account{}))
			s.denied(withAccount(limit, 1, ratelimit.Account{Suspended: true}), ratelimit.Never)
		}
	},
	"terms stay with a key that is idle, refused or not counted": func(s steps) {
		limit := tokenBucket(10, time.Second, 1)
		for terms, cost := range map[string]int64{"admitted": 1, "refused": 2, "free": 0, "": 1} {
			s.decide(withAccount(limit, cost, ratelimit.Account{Terms: terms}))
			s.judge(withAccount(limit, 0, ratelimit.Account{Terms: "only a look"}))
			s.advance(23 * time.Hour)
			status, _ := s.inspect("z", customer, always(limit))
			equal(s.T, "the terms", status.Terms, terms)
		}
	},
	"each threshold is reported once in a period": func(s steps) {
		var l listener
		account := l.at(5000, 8000, ratelimit.Whole)
		s.allowed(withAccount(monthly, 49, account))
		l.expect(s.T, "")
		s.allowed(withAccount(monthly, 36, account))
		l.expect(s.T, "50% 85/100 Jan 1, 80% 85/100 Jan 1")
		s.adjust("z", ratelimit.Adjustment{Key: customer, Limit: monthly, By: -85, Account: &account})
		s.allowed(withAccount(monthFrom(20), 90, account))
		s.allowed(withAccount(quotaOf(110, ratelimit.Month).Shifted(19*day), 1, account))
		l.expect(s.T, "")
		s.adjust("z", ratelimit.Adjustment{Key: customer, Limit: monthly, By: 19, Account: &account})
		l.expect(s.T, "100% 110/110 Dec 20")
		s.advance(19 * day)
		s.allowed(withAccount(monthFrom(20), 50, account))
		l.expect(s.T, "50% 50/100 Jan 20")
	},
	"only settled use reaches a threshold": func(s steps) {
		var l listener
		open := withAccount(monthly, 45, l.at(8000))
		open.Open = true
		_, first := s.reserve(open)
		_, second := s.reserve(open)
		first(0, 10)
		l.expect(s.T, "")
		second(0, 70)
		l.expect(s.T, "80% 80/100 Jan 1")
	},
	"more credit lets thresholds be reached again": func(s steps) {
		var l listener
		account := l.at(8000)
		s.allowed(withAccount(quotaOf(10, ratelimit.Lifetime), 8, account))
		s.allowed(withAccount(quotaOf(10, ratelimit.Lifetime), 1, account))
		s.allowed(withAccount(quotaOf(20, ratelimit.Lifetime), 1, account))
		s.allowed(withAccount(quotaOf(20, ratelimit.Lifetime), 6, account))
		l.expect(s.T, "80% 8/10 Jan 1, 80% 16/20 Jan 1")
	},
	"an adjustment changes any kind of count, not below zero": func(s steps) {
		for zone, limit := range map[string]*ratelimit.Limit{"bucket": tokenBucket(1, year, 100), "window": window(100, day), "quota": monthly} {
			for range 3 {
				s.allowed(claim(zone, customer, limit, 10))
				s.advance(time.Second)
			}
			for _, step := range []struct{ by, left int64 }{{-15, 85}, {5, 80}, {-1000, 100}, {3, 97}} {
				s.adjust(zone, ratelimit.Adjustment{Key: customer, Limit: limit, By: step.by})
				s.remaining(zone, customer, limit, step.left)
			}
		}
	},
	"an adjustment with an id is made once in a day": func(s steps) {
		a := ratelimit.Adjustment{Key: customer, Limit: monthly, By: 5, ID: "invoice 7"}
		equal(s.T, "the first", s.adjust("z", a), true)
		s.advance(day - time.Second)
		equal(s.T, "a repeat", s.adjust("z", a), false)
		equal(s.T, "one in another zone", s.adjust("other", a), true)
		s.advance(time.Second)
		equal(s.T, "one after a day", s.adjust("z", a), true)
		s.uses(10, 0)
	},
	"an adjustment reaches the previous period, and leaves open reservations": func(s steps) {
		s.allowed(claim("z", customer, monthly, 30))
		s.advance(31 * day)
		open := claim("z", customer, monthly, 5)
		open.Open = true
		_, settle := s.reserve(open)
		s.adjust("z", ratelimit.Adjustment{Key: customer, Limit: monthly, By: -10, Previous: true})
		s.adjust("z", ratelimit.Adjustment{Key: customer, Limit: monthly, By: -10})
		settle(0, 4)
		s.uses(4, 20)
	},
}

func TestAnyAccountHistoryAgreesWithMemory(t *testing.T) {
	forSeeds(t, 24, func(w *twins) {
		period := pick(w.r, ratelimit.Hour, ratelimit.Day, ratelimit.Week, ratelimit.Month, ratelimit.Year, ratelimit.Lifetime)
		timeZone := pick(w.r, "UTC", "Europe/Berlin", "Asia/Kathmandu")
		length := min(quotaOf(1, period).Window(), 90*day)
		offset, heard := time.Duration(0), map[ratelimit.Threshold]int{}
		for range 200 {
			if w.r.IntN(40) == 0 {
				period = pick(w.r, ratelimit.Hour, ratelimit.Day, ratelimit.Month, ratelimit.Lifetime)
			}
			if w.r.IntN(12) == 0 {
				offset = time.Duration(w.r.Int64N(int64(length))) * pick[time.Duration](w.r, 0, 1, 1)
			}
			limit := must(ratelimit.Quota(pick[int64](w.r, 12, 12, 20), period, timeZone)).Shifted(offset)
			c := withAccount(limit, pick[int64](w.r, 1, 1, 2, 7), ratelimit.Account{
				Terms: pick(w.r, "a", "b"), Overage: pick[int64](w.r, 0, 3), Suspended: w.r.IntN(15) == 0,
				Thresholds: []ratelimit.Share{5000, ratelimit.Whole}, OnThreshold: func(t ratelimit.Threshold) { heard[t]++ },
			})
			switch n := w.r.IntN(10); {
			case n < 2:
				w.advance(time.Duration(w.r.Int64N(int64(length / 2))).Truncate(time.Second))
			case n < 3:
				a := ratelimit.Adjustment{Key: customer, Limit: limit, By: pick[int64](w.r, -3, 2), Account: c.Account}
				a.Previous = a.By < 0 && w.r.IntN(2) == 0
				w.decide(withAccount(limit, 1, ratelimit.Account{Terms: "a", Overage: 1000}))
				w.sides[0].adjust("z", a)
				w.sides[1].adjust("z", a)
			default:
				w.decide(c)
				w.inspect("z", customer, limit)
			}
		}
		for threshold, n := range heard {
			equal(w.t, fmt.Sprintf("the reports of %+v by both stores, modulo two", threshold), n%2, 0)
		}
	})
}

func TestCreditNeverExpiresButAnUnusedKeyDoes(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	r := newInRedis(t, server.URL())
	steps{t, r}.allowed(withAccount(quotaOf(10, ratelimit.Lifetime), 1, ratelimit.Account{Terms: "10"}))
	endless := func() (n int) {
		for _, name := range server.Do("KEYS", "*:z") {
			if server.Do("TTL", name)[0] == "-1" {
				n++
			}
		}
		return n
	}
	equal(t, "the values that never expire", endless(), 3)
	noError(t, r.store.ResetUnder(t.Context(), "z", customer, quotaOf(10, ratelimit.Lifetime)))
	equal(t, "those after a reset", endless(), 0)
}

func TestANodeWithoutAccountsSharesTheirCounts(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	r := newInRedis(t, underReleasedACL(server, server.Addr))
	var l listener
	account := l.at(8000)
	account.Terms, account.Overage = "100", 10
	steps{t, r}.allowed(withAccount(monthFrom(10), 40, account))
	r.chargeAsFormat2(server, claim("z", customer, monthly, 45))
	steps{t, r}.allowed(withAccount(monthFrom(10), 1, account))
	steps{t, r}.periods("86 from Dec 10")
	l.expect(t, "80% 86/100 Dec 10")
}

func TestAThresholdIsReportedIfTheReplyThatHadItWasLost(t *testing.T) {
	r := newInRedis(t, redistest.Start(t, redistest.Options{}).URL())
	var l listener
	open := []Claim{withAccount(monthly, 1, l.at(8000))}
	open[0].Open = true
	must(r.store.Decide(t.Context(), open))
	settlement := r.store.settlement(&open[0], 90)
	noError(t, r.store.run(t.Context(), r.store.callOf(settlement))) // and nobody reads the reply
	noError(t, r.store.deliver(t.Context(), settlement))
	l.expect(t, "80% 90/100 Jan 1")
	steps{t, r}.uses(90, 0)
}

func TestTermsThatComeInAnOutageReachTheServerIfTheyAreTheLatest(t *testing.T) {
	r := newInRedis(t, redistest.Start(t, redistest.Options{}).URL())
	s, began := steps{t, r}, r.clock.Now()
	add := func(limit *ratelimit.Limit, terms string, at time.Time) {
		t.Helper()
		var saved Backlog
		unstarted(t, Options{URL: "redis://127.0.0.1:1", Backlog: &saved}).Add("z", withAccount(limit, 3, ratelimit.Account{Terms: terms}).Demand, at)
		noError(t, r.store.backlog.UnmarshalJSON(must(saved.MarshalJSON())))
		noError(t, r.store.Flush(t.Context()))
	}
	expect := func(periods, terms string) {
		t.Helper()
		status, _ := s.inspect("z", customer, always(monthly))
		s.periods(periods)
		equal(t, "the terms", status.Terms, terms)
	}
	cancel := r.store.correction(opCancel, new(claim("z", customer, monthFrom(15), 1)))
	cancel.serial = r.store.backlog.begin(cancel.bucket)
	noError(t, r.store.deliver(t.Context(), cancel))
	add(monthFrom(15), "first", began)
	expect("3 from Dec 15", "first")
	s.advance(time.Hour)
	add(monthFrom(20), "newer", r.clock.Now())
	expect("6 from Dec 20", "newer")
	add(monthFrom(25), "older", began)
	expect("9 from Dec 20", "newer")
}
