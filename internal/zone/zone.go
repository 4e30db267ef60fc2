// Package zone holds the zones of a config, and the counts that outlive it.
package zone

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/history"
	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/queue"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Zone is one limit as one directive has it. It does not change once it is in
// a [Set]. Zones with one name and one limit share their counts.
type Zone struct {
	Name     string
	Matchers caddyhttp.MatcherSets
	// OnMatchError is told of each error of the matchers.
	OnMatchError func(error)

	Keys   *keys.Template
	Keying Keying

	// Limit is that of a key which is on no plan and has no override. In a capacity
	// zone, the size of a key's limit is its weight.
	Limit *ratelimit.Limit
	// LimitText is the limit as a Caddyfile would have it.
	LimitText string
	// Options tells operators what else can explain a refusal, such as "ban 1h".
	Options []string
	// Resized returns a limit like the zone's but of another size, and how to
	// write that in a Caddyfile. The limit is nil if it is out of range.
	Resized func(size int64) (limit *ratelimit.Limit, text string)
	// ParseLimit reads a limit of the zone's kind, as the line of a plan has it. It
	// returns nil for "unlimited".
	ParseLimit func(text string) (*ratelimit.Limit, error)
	// Plans holds nil for a plan that is unlimited.
	Plans map[string]*ratelimit.Limit
	// Accounts is nil without limit_from, period_start, overage and notify.
	Accounts *account.Rules
	// ParseAmount reads an amount in the zone's unit.
	ParseAmount func(text string) (int64, error)

	// Cost is how the response shows what a request cost, if it does.
	Cost meter.Cost
	// OnBadCost is told of a response whose header holds no cost that can be read.
	OnBadCost func(header, value string)
	// Slows is the body that a bandwidth zone slows. Its limits are buckets of bytes.
	Slows meter.Direction

	// Capacity is nil unless the zone shares an upstream's slots among its keys.
	Capacity *Capacity

	// Open is set if a reservation settles only after its request has started:
	// it is a slot, or its cost depends on the response.
	Open bool
	// CountResponse, if set, has the answers that count. Others are refunded.
	CountResponse []caddyhttp.ResponseMatcher

	// Wait is how long a request may wait for its turn, and AnswerWait how long
	// for the open reservations of its key to settle.
	Wait, AnswerWait time.Duration
	MaxWaiting       int

	Ban        time.Duration
	Escalation *ratelimit.Escalation
	// BansEverywhere makes a ban refuse the address in every directive.
	BansEverywhere bool

	Monitor     bool
	Distributed bool
	OnError     store.OnError // empty for that of the store

	MaxKeys       int
	MaxMemory     int64
	SweepInterval time.Duration

	Metrics   bool
	LogKey    bool
	ShowKeys  bool // a key keeps its text from its first request; implies LogKey
	Announcer *Announcer

	// Repeated is set if a request can meet the zone in another directive too.
	Repeated bool

	// A Set gives the zone the rest.
	Store  store.Store
	Counts *store.Counts
	Pool   *store.Pool // nil unless all nodes share the slots of a capacity
	*state
	remote bool
	late   bool   // it came through [Set.AddLate]
	config uint64 // grows with each Set
	// overridden is not in the state, since what a limit's text means depends on the config.
	overridden *atomic.Pointer[overridden]

	// A Set lists one zone for all that share counts. Only that one has these two.
	templates []*keys.Template           // of all zones that share the counts
	planOf    map[ratelimit.Limit]string // also for limits that plans had earlier
}

// A Keying reads what a request asks of a zone.
type Keying interface {
	// Key returns the request's key, and whether the zone counts the request. With
	// preflight, it is the key that the client's CORS preflights have to themselves.
	Key(r *keys.Request, preflight bool) (ratelimit.Key, keys.Treatment)
	// Price returns the name of the request's plan, and the units that it takes.
	Price(r *keys.Request) (plan string, units int64)
	// Values returns what the request has in limit_from and period_start.
	Values(r *keys.Request) account.Values
	// Placeholders names all that the others read.
	Placeholders() []string
}

// state is all of a zone that outlives its config. It holds no limit of its own,
// so a config that is rejected cannot harm it.
type state struct {
	table    *ratelimit.Table
	lastSeen store.LastSeen
	live     atomic.Pointer[Zone] // in the running config
	Queue    queue.Queue
	Slots    *Slots // of a capacity zone
	Departed Departures
	sampler  sampler
	reached  thresholds
	swept    atomic.Int64 // when last, on the housekeeper's clock
	created  time.Time
	Census   atomic.Pointer[Census]        // nil until package listing has taken one
	Scanning atomic.Bool                   // for the next census
	tally    atomic.Pointer[history.Tally] // nil without a dashboard

	evictionsNoted atomic.Int64

	_ [64]byte // keeps the writes below away from the reads above

	Totals Totals
}

// Totals count what has become of a zone's requests on this node.
type Totals struct {
	Allowed, Refused, WouldRefuse atomic.Int64
	Vetoed                        atomic.Int64 // within this limit, but refused by another
	Held, Bans, RedisErrors       atomic.Int64
	Estimates                     atomic.Int64 // charged for tokens that no upstream reported
	Unreadable                    atomic.Int64 // had a value of limit_from or period_start that could not be read

	InUse  atomic.Int64 // slots of a concurrent zone, now
	Used   atomic.Int64 // in the zone's unit, if responses show the cost or are slowed
	Waited atomic.Int64 // in microseconds
}

// Latest returns what the running config has made of the zone. A request that
// waits through a reload is judged by that.
func (z *Zone) Latest() *Zone {
	if live := z.live.Load(); live != nil && live.config > z.config {
		return live
	}
	return z
}

// Unit names what the zone counts: requests, tokens, bytes, milliseconds or millionths.
func (z *Zone) Unit() string {
	if z.Slows != 0 {
		return meter.Cost{Source: meter.Bytes}.Unit()
	}
	return z.Cost.Unit()
}

// Remote reports whether the zone counts in another process.
func (z *Zone) Remote() bool { return z.remote }

// IsShared reports whether the zone's limit holds over all nodes.
func (z *Zone) IsShared() bool { return z.remote || z.Pool != nil }

// Immediate reports whether the zone counts on this node and never holds a request.
func (z *Zone) Immediate() bool { return z.Wait|z.AnswerWait == 0 && !z.remote }

// Patience returns the longest that the zone holds a request.
func (z *Zone) Patience() time.Duration { return max(z.Wait, z.AnswerWait) }

// Matches reports whether the zone applies to a request. A matcher that fails does
// not match, as in mholt/caddy-ratelimit.
func (z *Zone) Matches(r *http.Request) bool {
	return len(z.Matchers) == 0 || z.anyMatches(z.Matchers, r)
}

func (z *Zone) anyMatches(sets caddyhttp.MatcherSets, r *http.Request) bool {
	for _, set := range sets {
		if matches, err := set.MatchWithError(r); err != nil {
			z.OnMatchError(err)
		} else if matches {
			return true
		}
	}
	return false
}

// Refunds reports whether such an answer gets its charge back.
func (z *Zone) Refunds(status int, header http.Header) bool {
	for _, matcher := range z.CountResponse {
		if matcher.Match(status, header) {
			return false
		}
	}
	return len(z.CountResponse) > 0
}

// A Bucket identifies the counts of one key in one zone.
type Bucket struct {
	state *state
	key   ratelimit.Key
}

// Bucket returns the same value for all zones that share counts.
func (z *Zone) Bucket(key ratelimit.Key) Bucket { return Bucket{z.state, key} }

// Reveals reports whether the zone's keys may be shown in full.
func (z *Zone) Reveals() bool { return z.LogKey || z.Keys.Public() }

// Public reports whether the zone's keys are no secret, and so may be stored as text.
func (z *Zone) Public() bool { return z.ShowKeys || z.Keys.Public() }

// Restore adds the counts of a snapshot taken elapsed ago.
func (z *Zone) Restore(snapshot []byte, elapsed time.Duration) (keys int, err error) {
	return z.table.Restore(snapshot, elapsed, z.Limit)
}
