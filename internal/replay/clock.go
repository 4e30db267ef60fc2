package replay

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A clock is the time of the logs. It runs timers and releases held requests as
// it is moved on, one at a time, so that a replay is exact and repeatable.
type clock struct {
	now    time.Time
	timers minHeap[*timer]
	serial int64 // orders what falls on one instant

	queued map[*ratelimit.Table]int64 // claims that have not come back on served
	served chan *hold
}

type timer struct {
	at     time.Time
	serial int64
	run    func() // nil once it has run or been stopped
}

// A hold is a request that waits for its turn in some zones.
type hold struct {
	serial int64
	claims int
	resume func()
}

func newClock(start time.Time) *clock {
	return &clock{
		now: start, queued: map[*ratelimit.Table]int64{}, served: make(chan *hold),
		timers: minHeap[*timer]{less: func(a, b *timer) bool {
			return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.serial, b.serial)) < 0
		}},
	}
}

// Now implements [ratelimit.Clock].
func (c *clock) Now() time.Time { return c.now }

// AfterFunc implements [ratelimit.Clock].
func (c *clock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	c.serial++
	t := &timer{c.now.Add(max(d, 0)), c.serial, f}
	c.timers.push(t)
	return func() bool {
		pending := t.run != nil
		t.run = nil
		return pending
	}
}

// advance moves on to an instant, through all that is due by then.
func (c *clock) advance(to time.Time) {
	for c.release(); c.timers.Len() > 0 && !c.timers.items[0].at.After(to); c.release() {
		c.fire()
	}
	c.now = to
}

// runOut lets every request come to its end.
func (c *clock) runOut() {
	for c.release(); c.timers.Len() > 0; c.release() {
		c.fire()
	}
}

func (c *clock) fire() {
	if t := c.timers.pop(); t.run != nil {
		run := t.run
		c.now, t.run = t.at, nil
		run()
	}
}

// decide judges a decision of n claims, and calls then with the final verdict:
// at once, or when the request's wait is over.
func (c *clock) decide(d *zone.Decision, n int, then func(zone.Verdict)) {
	ctx := context.Background()
	if verdict := d.Decide(ctx); verdict != zone.Held {
		then(verdict)
		return
	}
	c.serial++
	h := &hold{serial: c.serial, resume: func() { then(d.Wait(ctx)) }}
	for i := range n {
		if claim := d.Claim(i); claim.Queued {
			h.claims++
			c.queued[claim.Table]++
			go func() {
				_ = claim.Await(ctx) // ctx never ends
				c.served <- h
			}()
		}
	}
}

// release resumes the requests whose wait is over. The tables tell how many
// claims have left their queues, so it knows how many goroutines to wait for.
func (c *clock) release() {
	for len(c.queued) > 0 {
		var served int64
		for table, queued := range c.queued {
			waiting := table.Stats().Waiting
			if served, c.queued[table] = served+queued-waiting, waiting; waiting == 0 {
				delete(c.queued, table)
			}
		}
		if served == 0 {
			return
		}
		var ready []*hold
		for range served {
			h := <-c.served
			if h.claims--; h.claims == 0 {
				ready = append(ready, h)
			}
		}
		slices.SortFunc(ready, func(a, b *hold) int { return cmp.Compare(a.serial, b.serial) })
		for _, h := range ready {
			h.resume()
		}
	}
}
