package ratelimit

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// takesAtOnce counts the takes that do not wait, and makes the first that does.
func takesAtOnce(p *Pacer) (n int) {
	for start := time.Now(); p.Take().Equal(start); {
		n++
	}
	return n
}

func TestPacerSlack(t *testing.T) {
	for slack, want := range map[int]int{0: 11, 3: 4, 50: 51, NoSlack: 1} {
		synctest.Test(t, func(t *testing.T) {
			p := must(NewPacer(100, time.Second, PacerOptions{Slack: slack}))
			time.Sleep(time.Hour)
			equal(t, "takes at once from a new pacer", takesAtOnce(p), 1)
			time.Sleep(time.Hour)
			idleUntil := time.Now()
			equal(t, "takes at once after idling", takesAtOnce(p), want)
			for i := range time.Duration(5) {
				equal(t, "release", p.Take().Sub(idleUntil), (i+2)*10*time.Millisecond)
				equal(t, "time", time.Since(idleUntil), (i+2)*10*time.Millisecond)
			}
		})
	}
}

func TestPacerSpacesParallelCallersWithoutDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := must(NewPacer(7, 10*time.Second, PacerOptions{})), time.Now()
		releases := make([]time.Duration, 701)
		inParallel(len(releases), func(i int) { releases[i] = p.Take().Sub(start) })
		slices.Sort(releases)
		for i, release := range releases {
			equal(t, "release", release, time.Duration(i)*10*time.Second/7)
		}
	})
}

func TestPacerObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := must(NewPacer(1, time.Second, PacerOptions{})), time.Now()
		equal(t, "first release", must(p.TakeContext(t.Context())).Sub(start), 0)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		for range 2 {
			equal(t, "error", errorOf(p.TakeContext(ctx)), context.DeadlineExceeded)
			equal(t, "time", time.Since(start), 300*time.Millisecond)
		}
		equal(t, "release in the turn given back", p.Take().Sub(start), time.Second)
	})
}

func TestPacerNeverGivesATurnTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := must(NewPacer(1, time.Second, PacerOptions{})), time.Now()
		p.Take()
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = p.TakeContext(ctx) }()
		synctest.Wait()
		go p.Take()
		synctest.Wait()
		cancel()
		synctest.Wait()
		equal(t, "release", p.Take().Sub(start), 3*time.Second)
	})
}

// A coarseClock fires its timers only at the next whole tick.
type coarseClock struct{ tick time.Duration }

func (coarseClock) Now() time.Time { return time.Now() }

func (c coarseClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(time.Until(time.Now().Add(d).Truncate(c.tick).Add(c.tick)), f).Stop
}

func TestPacerHoldsItsRateWithLateTimers(t *testing.T) {
	for _, tick := range []time.Duration{time.Millisecond, 15 * time.Millisecond} {
		for _, slack := range []int{0, NoSlack} {
			for _, callers := range []int{1, 4} {
				synctest.Test(t, func(t *testing.T) {
					p := must(NewPacer(50_000, time.Second, PacerOptions{Clock: coarseClock{tick}, Slack: slack}))
					start := time.Now()
					inParallel(callers, func(int) {
						for range 10_000 / callers {
							p.Take()
						}
					})
					if took := time.Since(start); took < 199*time.Millisecond || took > 200*time.Millisecond+tick {
						t.Errorf("tick %v, slack %d, %d callers: took %v, want 200ms", tick, slack, callers, took)
					}
				})
			}
		}
	}
}

func TestPacerDoesNotMakeUpForASuspension(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := must(NewPacer(1, time.Second, PacerOptions{Clock: coarseClock{time.Hour}, Slack: NoSlack}))
		equal(t, "takes at once", takesAtOnce(p), 1)
		equal(t, "takes at once after waking an hour late", takesAtOnce(p), 1)
	})
}
