package zone

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestSamplerPassesTenInAnySecondAndAccountsForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const refusals = 5000
		var s sampler
		var passed []time.Time
		accounted := int64(0)
		note := func(r sample, ok bool) {
			if ok {
				passed, accounted = append(passed, time.Now()), accounted+1+r.skipped
			}
		}
		for i := range refusals {
			note(s.offer(sample{}))
			note(s.flush(false))
			time.Sleep(time.Duration(i%3) * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		note(s.flush(false))

		if accounted != refusals || len(passed) < 45 {
			t.Errorf("%d samples account for %d of %d refusals", len(passed), accounted, refusals)
		}
		for i := 10; i < len(passed); i++ {
			if span := passed[i].Sub(passed[i-10]); span <= time.Second {
				t.Fatalf("eleven samples within %v", span)
			}
		}
	})
}
