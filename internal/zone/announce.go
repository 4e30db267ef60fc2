package zone

import (
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/history"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// An Announcer is where a zone's refusals and bans are logged and emitted.
type Announcer struct {
	Context caddy.Context
	Logger  *zap.Logger
	Events  *caddyevents.App
	All     bool // announce every refusal, not a sample
}

// A Notice is what is said about one refusal or ban.
type Notice struct {
	Key                ratelimit.Key
	Label              string // empty for a secret
	Wait               time.Duration
	RemoteIP, ClientIP string
	Monitor            bool // the request was let through all the same
}

// AnnounceRefusal reports a refusal, or one that a monitor would have made.
func (z *Zone) AnnounceRefusal(n Notice) {
	r, ok := sample{Notice: n, zone: z}, true
	if !z.Announcer.All {
		r, ok = z.sampler.offer(r)
	}
	if ok {
		z.announceSample(r)
	}
}

// TallyRefusals has [Zone.Tally] count in t from now on, or nowhere for nil.
func (z *Zone) TallyRefusals(t *history.Tally) { z.tally.Store(t) }

// Tally notes who was refused, if the config has a dashboard.
func (z *Zone) Tally(n Notice) {
	if t := z.tally.Load(); t != nil {
		t.Add(n.Key, n.Label)
	}
}

// AnnounceBan reports a ban of n.Wait. Bans are not sampled.
func (z *Zone) AnnounceBan(n Notice) { z.announce("key banned", "rate_limit_banned", n, 0) }

// AnnounceAdjustment logs an adjustment, since the access log no longer adds up to the bill
// without it.
func (z *Zone) AnnounceAdjustment(a *ratelimit.Adjustment) {
	z.Announcer.Logger.Info("use adjusted", zap.String("zone", z.Name), zap.String("key", z.NameKey(a.Key, a.Label).Key),
		zap.Int64("by", a.By), zap.Bool("previous", a.Previous), zap.String("id", a.ID))
}

func (z *Zone) flushRefusals(final bool) {
	if r, ok := z.sampler.flush(final); ok {
		z.announceSample(r)
	}
}

// announceSample reports for the directive that refused, unless its config has
// ended since.
func (z *Zone) announceSample(r sample) {
	if r.zone.Announcer.Context.Err() == nil {
		z = r.zone
	}
	if r.Monitor {
		// No event: its subscribers would act against the client.
		z.announce("rate limit would refuse", "", r.Notice, r.skipped)
	} else {
		z.announce("rate limit exceeded", "rate_limit_exceeded", r.Notice, r.skipped)
	}
}

func (z *Zone) announce(message, event string, n Notice, skipped int64) {
	a, key := z.Announcer, z.Keys.Show(n.Key, n.Label)
	if n.Wait == ratelimit.Never {
		n.Wait = 0
	}
	fields := []zap.Field{
		zap.String("zone", z.Name), zap.Duration("wait", n.Wait),
		zap.String("remote_ip", n.RemoteIP), zap.String("client_ip", n.ClientIP), zap.String("key", key),
		zap.Int64("skipped", skipped),
	}
	logged := fields[:len(fields)-1]
	if skipped > 0 {
		logged = fields
	}
	if a.Logger.Info(message, logged...); event != "" {
		a.Emit(event, fields)
	}
}

// Emit sends an event with the fields of a log line, if anything subscribes to it.
func (a *Announcer) Emit(event string, fields []zap.Field) {
	// Once its config has ended, Caddy's Emit would only log an error.
	if !caddycompat.ShouldEmit(a.Events, event) || a.Context.Err() != nil {
		return
	}
	data := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(data)
	}
	a.Events.Emit(a.Context, event, data.Fields)
}

// samples is the rate of log lines. Its window is a little over a second, since a line
// gets its timestamp a little after it is let through.
var samples, _ = ratelimit.SlidingWindow(10, 1050*time.Millisecond)

// A sample is a refusal that also stands for those skipped before it.
type sample struct {
	Notice
	zone    *Zone
	skipped int64
}

// A sampler passes on ten refusals a second. It keeps the last one that it held
// back, so that the end of a burst is accounted for too.
type sampler struct {
	mu       sync.Mutex
	turns    *ratelimit.Limiter // made on first use
	nextTurn time.Time          // spares a flood the work of asking turns
	heldBack int64
	last     sample
}

func (s *sampler) offer(r sample) (sample, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = r
	s.heldBack++
	return s.release(false)
}

func (s *sampler) flush(final bool) (sample, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.release(final)
}

func (s *sampler) release(outOfTurn bool) (r sample, ok bool) {
	if s.heldBack == 0 || !outOfTurn && !s.takeTurn() {
		return r, false
	}
	r, s.last = s.last, sample{}
	r.skipped, s.heldBack = s.heldBack-1, 0
	return r, true
}

func (s *sampler) takeTurn() bool {
	if time.Until(s.nextTurn) > 0 {
		return false
	}
	if s.turns == nil {
		s.turns, _ = ratelimit.New(samples, ratelimit.Options{MaxKeys: 1}) // these arguments are valid
	}
	turn := s.turns.Allow("")
	s.nextTurn = time.Now().Add(turn.RetryAfter)
	return turn.OK
}
