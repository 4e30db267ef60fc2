package ratelimit

import (
	"math"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"
)

func TestRefusedRequestCostsNothingElsewhere(t *testing.T) {
	for _, siteFirst := range []bool{true, false} {
		site, each := newFixture(t, bucketOf(100, time.Hour, 100), Options{}), newFixture(t, windowOf(5, time.Hour), Options{})
		for _, key := range []string{"greedy", "next"} {
			admitted := 0
			for range 200 {
				claims := []Claim{each.limiter.Claim(key, 1), site.limiter.Claim("", 1)}
				if siteFirst {
					claims[0], claims[1] = claims[1], claims[0]
				}
				pass := Decide(claims)
				equal(t, "charged", [2]bool{claims[0].Charged, claims[1].Charged}, [2]bool{pass, pass})
				if pass {
					admitted++
				}
			}
			equal(t, "admitted", admitted, 5)
		}
		equal(t, "left for the site", site.limiter.Tokens(""), 90)
	}
}

func TestEachRefusalHasItsOwnWait(t *testing.T) {
	f := newFixture(t, bucketOf(1, time.Second, 1), Options{})
	daily := must(f.limiter.Rule(windowOf(1, 24*time.Hour)))
	claims := []Claim{f.limiter.Claim("a", 1), daily.Claim("a", 1), {}}
	equal(t, "first", Decide(claims), true)
	equal(t, "second", Decide(claims), false)
	equal(t, "decisions", [3]Decision{claims[0].Decision, claims[1].Decision, claims[2].Decision},
		[3]Decision{{RetryAfter: time.Second}, {RetryAfter: 24 * time.Hour}, {OK: true}})
}

func TestClaimsOnOneBucketAddUp(t *testing.T) {
	f := newFixture(t, bucketOf(1, time.Hour, 5), Options{})
	equal(t, "3 and 3 of 5", Decide([]Claim{f.limiter.Claim("a", 3), f.limiter.Claim("a", 3)}), false)
	equal(t, "3 and 2 of 5", Decide([]Claim{f.limiter.Claim("a", 3), f.limiter.Claim("a", 2)}), true)
	f.denied("a", time.Hour)

	huge := f.limiter.Claim("b", math.MaxInt64)
	huge.Limit = bucketOf(1, time.Hour, 1)
	equal(t, "a cost that overflows the sum", Decide([]Claim{f.limiter.Claim("b", 5), huge}), false)
}

// More claims than Decide has room for on its stack meet in the same shards.
func TestAnyOrderNeitherDeadlocksNorOvershoots(t *testing.T) {
	const keys, size = 4, 300
	var limiters []*Limiter
	for _, limit := range []*Limit{bucketOf(0, time.Hour, size), windowOf(size, time.Hour), inFlightOf(size)} {
		limiters = append(limiters, newFixture(t, limit, Options{Shards: 2}).limiter, must(New(limit, Options{})))
	}
	var taken [6][keys]atomic.Int64
	inParallel(8, func(id int) {
		random := rand.New(rand.NewPCG(uint64(id), 0))
		for range 500 {
			var claims []Claim
			var counters []*atomic.Int64
			for range 1 + random.IntN(10) {
				l, key := random.IntN(len(limiters)), random.IntN(keys)
				claims, counters = append(claims, limiters[l].Claim(strconv.Itoa(key), 1)), append(counters, &taken[l][key])
			}
			if Decide(claims) {
				for _, counter := range counters {
					counter.Add(1)
				}
			}
		}
	})
	for l, limiter := range limiters {
		for key := range keys {
			equal(t, "taken and left", float64(taken[l][key].Load())+limiter.Tokens(strconv.Itoa(key)), size)
			if taken[l][key].Load() > size {
				t.Errorf("limiter %d gave key %d over %d", l, key, size)
			}
		}
	}
}

func TestParallelRequestsGetExactlyTheLimit(t *testing.T) {
	for name, limit := range hourly(100) {
		f := newFixture(t, limit, Options{})
		var admitted atomic.Int64
		inParallel(1500, func(int) {
			if f.decide(Demand{}).OK {
				admitted.Add(1)
			}
		})
		equal(t, name, admitted.Load(), 100)
	}
}

func TestReturnedClaimsCostNothing(t *testing.T) {
	for name, limit := range hourly(3) {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, limit, Options{})
			for range 10 {
				login := f.passes(Demand{})
				f.advance(time.Second)
				login.Return()
			}
			equal(t, "keys", f.table.Stats().Keys, 0)

			first, second := f.passes(Demand{}), f.passes(Demand{Cost: 2})
			f.decide(Demand{}).Return()
			f.remaining(Key{}, 0)
			first.Return()
			first.Return()
			f.remaining(Key{}, 1)
			f.table.Reset(Key{})
			second.Return()
			f.remaining(Key{}, 3)
		})
	}
}

func TestChangedLimitKeepsWhatWasUsed(t *testing.T) {
	for from, ten := range hourly(10) {
		for to, hundred := range hourly(100) {
			t.Run(from+" to "+to, func(t *testing.T) {
				f := newFixture(t, hundred, Options{})
				light, blocked := client(1), client(2)
				f.passes(Demand{Key: light, Limit: ten, Cost: 3})
				f.passes(Demand{Key: blocked, Limit: ten, Cost: 10})
				equal(t, "an eleventh", f.decide(Demand{Key: blocked, Limit: ten}).OK, false)

				f.remaining(light, 97)
				f.passes(Demand{Key: light, Cost: 97})
				f.remaining(light, 0)
				f.passes(Demand{Key: blocked})

				back := f.decide(Demand{Key: blocked, Limit: ten})
				equal(t, "under the lower limit again", back.OK, false)
				f.advance(back.RetryAfter)
				f.passes(Demand{Key: blocked, Limit: ten})
			})
		}
	}
}

func TestQuota(t *testing.T) {
	for limit, reset := range map[*Limit]time.Duration{
		bucketOf(1, time.Minute, 3): 50 * time.Second,
		windowOf(3, time.Hour):      time.Hour - 10*time.Second,
		inFlightOf(3):               0,
	} {
		f := newFixture(t, limit, Options{})
		f.passes(Demand{})
		f.advance(10 * time.Second)
		equal(t, "admitted", f.decide(Demand{Quota: true}).Outcome,
			Outcome{Decision: Decision{OK: true}, Remaining: 1, Reset: reset, Charged: true})
		equal(t, "at no cost", f.decide(Demand{Cost: -5, Quota: true}).Outcome,
			Outcome{Decision: Decision{OK: true}, Remaining: 1, Reset: reset})
		equal(t, "refused", f.decide(Demand{Cost: 2}).Outcome,
			Outcome{Decision: Decision{RetryAfter: reset}, Remaining: 1, Reset: reset, Unlabeled: true})
	}
}

func TestFirstRefusalBans(t *testing.T) {
	for _, limit := range []*Limit{bucketOf(1, time.Second, 1), windowOf(1, time.Second)} {
		f, demand := newFixture(t, limit, Options{}), Demand{Ban: time.Hour}
		f.passes(demand)
		first := f.refused(demand, time.Hour)
		f.advance(time.Minute)
		equal(t, "swept", f.table.Sweep(limit), 0)
		second := f.refused(demand, 59*time.Minute)
		equal(t, "banned, and newly", [4]bool{first.Banned, first.NewBan, second.Banned, second.NewBan}, [4]bool{true, true, true, false})

		f.refused(Demand{Limit: bucketOf(100, time.Second, 100)}, 59*time.Minute)
		f.refused(Demand{Cost: -1}, 59*time.Minute)
		f.refused(Demand{MaxWait: 2 * time.Hour}, 59*time.Minute)
		f.advance(59 * time.Minute)
		f.passes(demand)
	}
}

func TestMonitorHasNoVeto(t *testing.T) {
	f := newFixture(t, bucketOf(1, time.Second, 1), Options{})
	enforced := must(f.limiter.Rule(windowOf(3, time.Hour)))
	claims := []Claim{f.limiter.Claim("a", 1), enforced.Claim("a", 1)}
	claims[0].Monitor, claims[0].Ban, claims[0].MaxWait = true, time.Hour, time.Second
	for _, wouldPass := range []bool{true, true, false} {
		equal(t, "passes", Decide(claims), true)
		watched := claims[0]
		equal(t, "OK, charged, queued, banned", [4]bool{watched.OK, watched.Charged, watched.Queued, watched.Banned}, [4]bool{wouldPass, wouldPass})
	}
	equal(t, "refusals", f.status(claims[0].Key).Refusals, 1)
	equal(t, "waiting", f.table.Stats().Waiting, 0)

	f.advance(time.Minute)
	equal(t, "passes once the enforced limit is spent", Decide(claims), false)
	equal(t, "the monitor's tokens", f.limiter.Tokens("a"), 1)
}
