package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"
)

// NoSlack as [PacerOptions.Slack] gives no credit for idle time.
const NoSlack = -1

const (
	defaultSlack = 10
	// maxOversleep covers the coarsest timers, but not a suspended process.
	maxOversleep = int64(20 * time.Millisecond)
)

// PacerOptions configure a [Pacer]. The zero value is the default.
type PacerOptions struct {
	Clock Clock

	// Slack is how many turns that went unused can be made up for later: 10 by
	// default, or [NoSlack].
	Slack int
}

// A Pacer spaces its callers evenly by making them wait. It makes up for timers
// that wake late, so its mean rate holds above their resolution too.
type Pacer struct {
	timebase
	count, period int64
	slack         int64 // in nanoseconds

	mu        sync.Mutex
	started   bool
	next      turn
	overslept int64 // by the last caller that waited
}

// A turn is an instant, with its remainder in 1/count of a nanosecond.
type turn struct{ at, remainder int64 }

// NewPacer returns a pacer that releases count callers per period.
func NewPacer(count int64, period time.Duration, opts PacerOptions) (*Pacer, error) {
	if err := checkSize("count", count); err != nil {
		return nil, err
	}
	if period <= 0 {
		return nil, fmt.Errorf("ratelimit: period must be positive, not %v", period)
	}
	if opts.Slack < NoSlack {
		return nil, fmt.Errorf("ratelimit: slack must be positive, zero for the default, or NoSlack, not %d", opts.Slack)
	}
	turns := max(cmp.Or(opts.Slack, defaultSlack), 0)
	return &Pacer{
		timebase: newTimebase(opts.Clock),
		count:    count,
		period:   int64(period),
		slack:    min(product(int64(turns), int64(period)).divUp(count), maxAge),
	}, nil
}

// Take blocks until the caller's turn, and returns the time of its release.
func (p *Pacer) Take() time.Time {
	released, _ := p.take(nil)
	return released
}

// TakeContext is [Pacer.Take], but returns ctx's error if that ends first. The
// turn is then given back, unless a later one is already taken.
func (p *Pacer) TakeContext(ctx context.Context) (time.Time, error) {
	if ctx.Err() == nil {
		if released, ok := p.take(ctx.Done()); ok {
			return released, nil
		}
	}
	return time.Time{}, ctx.Err()
}

func (p *Pacer) take(quit <-chan struct{}) (released time.Time, ok bool) {
	now := p.now()
	mine, following := p.reserve(now)
	if mine.at <= now {
		return p.epoch.Add(time.Duration(now)), true
	}
	ok = p.sleep(time.Duration(mine.at-now), quit)

	p.mu.Lock()
	defer p.mu.Unlock()
	if ok {
		p.overslept = min(max(p.now()-mine.at, 0), maxOversleep)
	} else if p.next == following {
		p.next = mine
	}
	return p.epoch.Add(time.Duration(mine.at)), ok
}

func (p *Pacer) reserve(now int64) (mine, following turn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.started {
		p.started, p.next = true, turn{at: now}
	} else if now-p.next.at > p.slack+p.overslept {
		p.next, p.overslept = turn{at: now - p.slack}, 0
	}
	mine = p.next
	step := mine.remainder + p.period%p.count
	p.next = turn{later(mine.at, time.Duration(p.period/p.count+step/p.count)), step % p.count}
	return mine, p.next
}
