package ratelimit

import (
	"fmt"
	"math"
	"time"
)

// MaxSize is the largest count, burst or number of events that a limit takes.
const MaxSize = 999_999_999_999_999

// Never is the wait for a request that no amount of waiting lets in.
const Never = time.Duration(math.MaxInt64)

// A Limit is an immutable rule. It holds no counts, so any number of limiters
// can share one.
type Limit struct {
	kind Kind
	size int64

	// A bucket refills count tokens per period, in lowest terms. A window is
	// one period long. Periods are in nanoseconds, but a quota's is a [Period], and
	// its count is its offset in seconds.
	count, period int64
	calendar      *calendar // a quota's
}

// Kind returns the limit's algorithm.
func (l *Limit) Kind() Kind { return l.kind }

// Size returns how many units a new key can take at once: the burst, the
// events, the number in flight or a quota's count.
func (l *Limit) Size() int64 { return l.size }

// Window returns how long an exhausted key takes to get its whole size back.
// It is zero for an in-flight limit, the usual length of a quota's period, and
// [Never] for a [Lifetime].
func (l *Limit) Window() time.Duration {
	if l.kind == 0 {
		return 0
	}
	return l.algorithm().refill(l, l.size)
}

// equal compares by value, since each reload of a config makes its limits anew.
func (l *Limit) equal(other *Limit) bool { return l == other || *l == *other }

// RetryAfterSeconds rounds a wait up to the value of a Retry-After header:
// whole seconds, and at least one.
func RetryAfterSeconds(wait time.Duration) int64 {
	if wait <= 0 {
		return 1
	}
	return int64((wait-1)/time.Second) + 1
}

func checkSize(name string, n int64) error {
	if n < 1 || n > MaxSize {
		return fmt.Errorf("ratelimit: %s must be from 1 to %d, not %d", name, int64(MaxSize), n)
	}
	return nil
}
