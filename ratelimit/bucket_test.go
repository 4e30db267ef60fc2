package ratelimit

import (
	"math"
	"math/big"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"
)

func TestFrozenClockRefillsNothing(t *testing.T) {
	f := newFixture(t, bucketOf(10, time.Second, 3), Options{})
	f.allowed("a", 3)
	for range 100 {
		f.denied("a", 100*time.Millisecond)
	}
	f.allowed("b", 3)
}

func TestOneIntervalRefillsOneToken(t *testing.T) {
	f := newFixture(t, bucketOf(10, time.Second, 3), Options{})
	f.allowed("a", 3)
	f.advance(100*time.Millisecond - 1)
	f.denied("a", 1)
	f.advance(1)
	f.allowed("a", 1)
	f.denied("a", 100*time.Millisecond)
}

func TestLongIdleStopsAtBurst(t *testing.T) {
	f := newFixture(t, bucketOf(MaxSize, time.Nanosecond, 3), Options{})
	f.allowed("a", 3)
	f.advance(200 * 365 * 24 * time.Hour)
	f.allowed("a", 3)
	f.denied("a", 1)
}

func TestSmallStepsLoseNothing(t *testing.T) {
	f := newFixture(t, bucketOf(7, 10*time.Second, 7), Options{})
	f.allowed("a", 7)
	for range 10_000 {
		f.advance(100 * time.Microsecond)
		equal(t, "allowed", f.limiter.Allow("a").OK, false)
	}
	equal(t, "tokens after a second", f.limiter.Tokens("a"), 0.7)
	f.advance(9 * time.Second)
	f.allowed("a", 7)
	f.denied("a", 1_428_571_429)
}

func TestHighRateDoesNotDrift(t *testing.T) {
	f := newFixture(t, bucketOf(3_000_000, time.Second, 10), Options{})
	f.allowed("a", 10)
	admitted := 0
	for range 10_000 {
		f.advance(1100)
		for f.limiter.Allow("a").OK {
			admitted++
		}
	}
	equal(t, "admitted in 11 ms", admitted, 33_000)
}

func TestClockThatStepsBackGrantsNothing(t *testing.T) {
	for _, limit := range []*Limit{bucketOf(1, time.Second, 1), windowOf(1, time.Second)} {
		f := newFixture(t, limit, Options{})
		f.advance(10 * time.Second)
		f.allowed("a", 1)
		f.advance(-30 * time.Second)
		for range 30 {
			f.denied("a", time.Second)
			f.advance(time.Second)
		}
		f.denied("a", time.Second)
		f.advance(time.Second)
		f.allowed("a", 1)
		f.denied("a", time.Second)
	}
}

func TestRateZeroNeverRefills(t *testing.T) {
	f := newFixture(t, bucketOf(0, time.Second, 2), Options{})
	f.allowed("a", 2)
	f.advance(1000 * time.Hour)
	equal(t, "swept", f.limiter.Sweep(), 0)
	f.denied("a", Never)
}

func TestManyGoroutinesGetBurstPlusRefill(t *testing.T) {
	f := newFixture(t, bucketOf(10, time.Second, 50), Options{})
	var admitted atomic.Int64
	inParallel(100, func(id int) {
		for range 40 {
			if id == 0 {
				f.advance(50 * time.Millisecond)
			}
			if f.limiter.Allow("a").OK {
				admitted.Add(1)
			}
		}
	})
	if got := admitted.Load(); got < 50 || got > 50+20 {
		t.Errorf("admitted %d, want the burst of 50 and at most 20 refilled", got)
	}
}

// A bucketModel counts the tokens left, as a fraction of any size.
type bucketModel struct{ tokens, burst, rate *big.Rat }

func newBucketModel(count int64, period time.Duration, burst int64) bucketModel {
	return bucketModel{big.NewRat(burst, 1), big.NewRat(burst, 1), big.NewRat(count, int64(period))}
}

func (m bucketModel) advance(d time.Duration) {
	if m.tokens.Add(m.tokens, new(big.Rat).Mul(m.rate, big.NewRat(int64(d), 1))).Cmp(m.burst) > 0 {
		m.tokens.Set(m.burst)
	}
}

func (m bucketModel) allow(n int64) Decision {
	cost := big.NewRat(n, 1)
	lack := new(big.Rat).Sub(cost, m.tokens)
	switch {
	case lack.Sign() <= 0:
		m.tokens.Neg(lack)
		return Decision{OK: true}
	case cost.Cmp(m.burst) > 0 || m.rate.Sign() == 0:
		return Decision{RetryAfter: Never}
	}
	wait := lack.Quo(lack, m.rate)
	whole := new(big.Int).Div(wait.Num(), wait.Denom())
	if !wait.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() {
		return Decision{RetryAfter: Never}
	}
	return Decision{RetryAfter: time.Duration(whole.Int64())}
}

// anySize returns a number from 1 to most, of any magnitude.
func anySize(random *rand.Rand, most int64) int64 {
	return 1 + random.Int64N(max(most>>random.IntN(64), 1))
}

func TestBucketAgreesWithRationalModel(t *testing.T) {
	forSeeds(t, 300, func(random *rand.Rand) {
		count, period, burst := anySize(random, MaxSize)-1, time.Duration(anySize(random, math.MaxInt64)), anySize(random, MaxSize)
		f, model := newFixture(t, bucketOf(count, period, burst), Options{Shards: 1}), newBucketModel(count, period, burst)
		var last Decision
		for range 60 {
			step := pick(random, 0, time.Duration(anySize(random, 1<<55)), last.RetryAfter, last.RetryAfter-1)
			step = min(max(step, 0), 1<<55)
			f.advance(step)
			model.advance(step)
			if random.IntN(10) == 0 {
				f.limiter.Sweep()
			}
			cost := pick(random, 1, burst, 1+random.Int64N(burst), burst+1, math.MaxInt64)
			last = f.limiter.AllowN("a", cost)
			equal(t, "decision", last, model.allow(cost))
			if want, _ := model.tokens.Float64(); math.Abs(f.limiter.Tokens("a")-want) > want*1e-12 {
				t.Fatalf("got %v tokens, want %v", f.limiter.Tokens("a"), want)
			}
		}
	})
}

// The model keeps the debt in tokens. Conversions may round against the client,
// by a fraction of a token too small to change a decision here.
func TestBucketKeepsItsDebtAcrossLimits(t *testing.T) {
	forSeeds(t, 100, func(random *rand.Rand) {
		f := newFixture(t, bucketOf(1, time.Second, 1), Options{Shards: 1})
		debt, chargedRate, idle := new(big.Rat), new(big.Rat), time.Duration(0)
		for range 100 {
			count, period, burst := 1+random.Int64N(9), time.Duration(1+random.IntN(5))*time.Second, 1+random.Int64N(20)
			step, cost := 1+time.Duration(random.Int64N(int64(time.Second))), 1+random.Int64N(3)
			f.advance(step)
			idle += step

			rate := big.NewRat(count, int64(period))
			faster := rate
			if chargedRate.Cmp(rate) > 0 {
				faster = chargedRate
			}
			owed := new(big.Rat).Sub(debt, new(big.Rat).Mul(faster, big.NewRat(int64(idle), 1)))
			if owed.Sign() < 0 {
				owed.SetInt64(0)
			}
			fits := owed.Add(owed, big.NewRat(cost, 1)).Cmp(big.NewRat(burst, 1)) <= 0
			equal(t, "admitted", f.decide(Demand{Limit: bucketOf(count, period, burst), Cost: cost}).OK, fits)
			if fits {
				debt, chargedRate, idle = owed, rate, 0
			}
		}
	})
}

// The model never hears of the claims that are handed back.
func TestRefundLeavesNoMoreThanNeverCharging(t *testing.T) {
	forSeeds(t, 100, func(random *rand.Rand) {
		f, model := newFixture(t, bucketOf(3, time.Second, 6), Options{Shards: 1}), newBucketModel(3, time.Second, 6)
		for range 30 {
			held := f.decide(Demand{Cost: 1 + random.Int64N(3)})
			for range random.IntN(4) {
				step := time.Duration(random.Int64N(int64(time.Second)))
				f.advance(step)
				model.advance(step)
				if cost := 1 + random.Int64N(3); f.decide(Demand{Cost: cost}).OK {
					equal(t, "the model admits too", model.allow(cost).OK, true)
				}
			}
			held.Return()
			if most, _ := model.tokens.Float64(); float64(f.status(Key{}).Remaining) > most {
				t.Fatalf("%d tokens after a refund, want at most %v", f.status(Key{}).Remaining, most)
			}
		}
	})
}

func TestRefundDoesNotRepeatRefill(t *testing.T) {
	f := newFixture(t, bucketOf(1, time.Second, 2), Options{})
	slow := f.passes(Demand{})
	f.advance(time.Minute)
	f.passes(Demand{Cost: 2})
	slow.Return()
	f.refused(Demand{}, time.Second)
}
