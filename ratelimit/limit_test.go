package ratelimit

import (
	"strings"
	"testing"
	"time"
)

func errorOf[T any](_ T, err error) error { return err }

func TestConstructorsNameWhatIsWrong(t *testing.T) {
	limit := inFlightOf(1)
	for _, c := range []struct {
		err  error
		want string
	}{
		{errorOf(TokenBucket(-1, time.Second, 1)), "count must be from 0 to 999999999999999, not -1"},
		{errorOf(TokenBucket(MaxSize+1, time.Second, 1)), "count must be"},
		{errorOf(TokenBucket(1, 0, 1)), "period must be positive, not 0s"},
		{errorOf(TokenBucket(1, time.Second, 0)), "burst must be from 1"},
		{errorOf(TokenBucket(1, time.Second, MaxSize+1)), "burst must be"},
		{errorOf(SlidingWindow(0, time.Second)), "events must be from 1"},
		{errorOf(SlidingWindow(1, -time.Second)), "window must be positive, not -1s"},
		{errorOf(InFlight(-3)), "in flight must be from 1"},
		{errorOf(New(nil, Options{})), "the limit is nil"},
		{errorOf(New(&Limit{}, Options{})), "did not come from TokenBucket"},
		{errorOf(must(New(limit, Options{})).Rule(nil)), "the limit is nil"},
		{errorOf(New(limit, Options{MaxKeys: -1})), "MaxKeys (-1)"},
		{errorOf(NewTable(Options{MaxBytes: -1})), "MaxBytes (-1)"},
		{errorOf(NewTable(Options{Shards: -1})), "Shards (-1)"},
		{errorOf(NewPacer(0, time.Second, PacerOptions{})), "count must be from 1"},
		{errorOf(NewPacer(1, 0, PacerOptions{})), "period must be positive"},
		{errorOf(NewPacer(1, time.Second, PacerOptions{Slack: -2})), "slack must be"},
		{errorOf(KeyFromBytes(make([]byte, 17))), "a key has 18 bytes, not 17"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got error %v, want one with %q", c.err, c.want)
		}
	}
}

func TestLimitDescribesItself(t *testing.T) {
	type description struct {
		kind           Kind
		size, count    int64
		period, window time.Duration
	}
	for limit, want := range map[*Limit]description{
		bucketOf(100, time.Minute, 20): {KindTokenBucket, 20, 1, 600 * time.Millisecond, 12 * time.Second},
		bucketOf(0, time.Minute, 5):    {KindTokenBucket, 5, 0, 1, Never},
		windowOf(7, time.Hour):         {KindSlidingWindow, 7, 0, 0, time.Hour},
		inFlightOf(3):                  {KindInFlight, 3, 0, 0, 0},
	} {
		count, period := limit.Rate()
		equal(t, "limit", description{limit.Kind(), limit.Size(), count, period, limit.Window()}, want)
	}
}

func TestRetryAfterSeconds(t *testing.T) {
	for wait, want := range map[time.Duration]int64{
		-time.Second: 1, 0: 1, 1: 1, time.Second: 1, time.Second + 1: 2, time.Minute: 60, Never: 9_223_372_037,
	} {
		equal(t, wait.String(), RetryAfterSeconds(wait), want)
	}
}
