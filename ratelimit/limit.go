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

// A Kind is the algorithm of a [Limit].
type Kind uint8

// The kinds of limit.
const (
	KindTokenBucket Kind = iota + 1
	KindSlidingWindow
	KindInFlight
)

// A Limit is an immutable rule. It holds no counts, so any number of limiters
// can share one.
type Limit struct {
	kind Kind
	size int64

	// A bucket refills count tokens per period, in lowest terms. A window is
	// one period long. Periods are in nanoseconds.
	count, period int64
}

// TokenBucket returns a limit whose bucket starts full, holds burst tokens and
// refills count of them per period. A count of zero never refills.
func TokenBucket(count int64, period time.Duration, burst int64) (*Limit, error) {
	if count < 0 || count > MaxSize {
		return nil, fmt.Errorf("ratelimit: count must be from 0 to %d, not %d", int64(MaxSize), count)
	}
	if period <= 0 {
		return nil, fmt.Errorf("ratelimit: period must be positive, not %v", period)
	}
	if err := checkSize("burst", burst); err != nil {
		return nil, err
	}
	common := gcd(count, int64(period))
	return &Limit{kind: KindTokenBucket, size: burst, count: count / common, period: int64(period) / common}, nil
}

// SlidingWindow returns a limit that allows at most the given number of events
// in any span of window. Memory follows the events seen, not the limit.
//
// Past 10,000 distinct instants in a key's window, neighbours are merged. That
// never admits too many, and frees quota at most 0.1% of the window late.
func SlidingWindow(events int64, window time.Duration) (*Limit, error) {
	if err := checkSize("events", events); err != nil {
		return nil, err
	}
	if window <= 0 {
		return nil, fmt.Errorf("ratelimit: window must be positive, not %v", window)
	}
	return &Limit{kind: KindSlidingWindow, size: events, period: int64(window)}, nil
}

// InFlight returns a limit that allows n units to be taken and not yet handed
// back.
func InFlight(n int64) (*Limit, error) {
	if err := checkSize("the number in flight", n); err != nil {
		return nil, err
	}
	return &Limit{kind: KindInFlight, size: n}, nil
}

// Kind returns the limit's algorithm.
func (l *Limit) Kind() Kind { return l.kind }

// Size returns how many units a new key can take at once: the burst, the
// events or the number in flight.
func (l *Limit) Size() int64 { return l.size }

// Rate returns a token bucket's refill rate in lowest terms, and zeros for the
// other kinds.
func (l *Limit) Rate() (count int64, period time.Duration) {
	if l.kind != KindTokenBucket {
		return 0, 0
	}
	return l.count, time.Duration(l.period)
}

// Window returns how long an exhausted key takes to get its whole size back.
// It is zero for an in-flight limit.
func (l *Limit) Window() time.Duration {
	if l.kind == KindTokenBucket {
		return time.Duration(l.units(l.size).divUp(l.count))
	}
	return time.Duration(l.period)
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

func gcd(a, b int64) int64 {
	for a != 0 {
		a, b = b%a, a
	}
	return b
}
