package zone

import (
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const (
	// maxUnannounced thresholds wait for a slow subscriber, and take about 10 MB.
	maxUnannounced = 100_000
	// A store may report a threshold twice if it sends a change twice. The copies come
	// within this many others.
	recentThresholds = 1024
	// exitPatience is how long subscribers can delay the end of a process.
	exitPatience = 5 * time.Second
)

// thresholds are those that a zone has yet to announce. Caddy runs the subscribers of an
// event on the goroutine that emits it, and no request is to wait for a webhook.
type thresholds struct {
	mu      sync.Mutex
	waiting []ratelimit.Threshold
	dropped int64
	done    chan struct{} // closed when the goroutine that announces them ends; nil without one

	recent []ratelimit.Threshold // only that goroutine uses them
}

// NoteThreshold has a threshold announced soon. It never waits.
func (z *Zone) NoteThreshold(t ratelimit.Threshold) {
	q := &z.reached
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == maxUnannounced {
		q.dropped++
		return
	}
	if q.waiting = append(q.waiting, t); q.done == nil {
		q.done = make(chan struct{})
		go z.announceThresholds()
	}
}

func (z *Zone) announceThresholds() {
	for q := &z.reached; ; {
		batch, dropped := q.take()
		if dropped > 0 {
			z.Announcer.Logger.Error("thresholds were dropped, because the subscribers of rate_limit_threshold are too slow",
				zap.String("zone", z.Name), zap.Int64("dropped", dropped))
		}
		if len(batch) == 0 {
			return
		}
		for _, t := range batch {
			if q.isNews(t) {
				z.Latest().announceThreshold(t)
			}
		}
	}
}

// take returns all that wait. If there are none, its caller must end.
func (q *thresholds) take() (batch []ratelimit.Threshold, dropped int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if batch, dropped, q.waiting, q.dropped = q.waiting, q.dropped, nil, 0; len(batch) == 0 {
		close(q.done)
		q.done = nil
	}
	return batch, dropped
}

func (q *thresholds) isNews(t ratelimit.Threshold) bool {
	if t.Used, t.Label = 0, ""; slices.Contains(q.recent, t) {
		return false
	}
	q.recent = append(q.recent[max(len(q.recent)+1-recentThresholds, 0):], t)
	return true
}

func (z *Zone) announceThreshold(t ratelimit.Threshold) {
	var start string
	if !t.PeriodStart.IsZero() {
		start = z.InTimeZone(t.PeriodStart).Format(time.RFC3339)
	}
	fields := []zap.Field{
		zap.String("zone", z.Name), zap.String("key", z.NameKey(t.Key, t.Label).Key), zap.String("threshold", rate.FormatShare(t.Share)),
		zap.Int64("used", t.Used), zap.Int64("limit", t.Size), zap.String("period_start", start),
	}
	z.Announcer.Logger.Info("quota threshold reached", fields...)
	z.Announcer.Emit("rate_limit_threshold", fields)
}

// InTimeZone returns a time as the clocks of a quota's calendar show it.
func (z *Zone) InTimeZone(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	start, _ := z.Limit.Span(t)
	return t.In(start.Location())
}

// AwaitThresholds gives the zones a moment to announce what they have, before their config ends.
func (s *Set) AwaitThresholds() {
	patience := time.After(exitPatience)
	for _, z := range s.Zones() {
		z.reached.mu.Lock()
		done := z.reached.done
		if z.reached.mu.Unlock(); done == nil {
			continue
		}
		select {
		case <-done:
		case <-patience:
			return
		}
	}
}
