package ratelimit

import "time"

// A Clock tells the time and runs timers. A nil Clock is the system's
// monotonic clock.
type Clock interface {
	Now() time.Time

	// AfterFunc calls f once d has passed, unless stop is called first. It
	// must not call f before it returns.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// systemEpoch is the zero of every timebase on the system clock, so that one
// reading serves a decision over several tables. It is the start of 1970 with a
// monotonic reading, which also lies before the clock of a synctest bubble.
var systemEpoch = func() time.Time {
	now := time.Now()
	return now.Add(-time.Duration(now.UnixNano()))
}()

// A timebase reads a Clock as nanoseconds since an epoch.
type timebase struct {
	clock Clock
	epoch time.Time
}

func newTimebase(clock Clock) timebase {
	if clock == nil {
		return timebase{epoch: systemEpoch}
	}
	return timebase{clock: clock, epoch: clock.Now()}
}

func (b *timebase) now() int64 {
	if b.clock == nil {
		return int64(time.Since(b.epoch)) // one clock read, where time.Now takes two
	}
	return int64(b.clock.Now().Sub(b.epoch))
}

func (b *timebase) afterFunc(d time.Duration, f func()) (stop func() bool) {
	if b.clock == nil {
		return time.AfterFunc(d, f).Stop
	}
	return b.clock.AfterFunc(d, f)
}

// later returns the instant d after t, or the last instant there is.
func later(t int64, d time.Duration) int64 {
	if t > 0 && int64(d) > int64(Never)-t {
		return int64(Never)
	}
	return t + int64(d)
}

// sleep reports whether d passed before quit was closed.
func (b *timebase) sleep(d time.Duration, quit <-chan struct{}) bool {
	passed := make(chan struct{})
	stop := b.afterFunc(d, func() { close(passed) })
	select {
	case <-passed:
		return true
	case <-quit:
		stop()
		return false
	}
}
