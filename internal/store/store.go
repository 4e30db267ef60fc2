// Package store says where a zone's counts are: in this process, in Redis, or in
// Redis with this process as the fallback.
package store

import (
	"context"
	"iter"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A Store decides and settles claims, and lets an operator see and change keys.
// No call waits for a turn: a claim that may wait is deferred to its caller.
type Store interface {
	// Decide charges all of the claims or none, and sets each outcome. After an
	// error none is charged.
	Decide(ctx context.Context, claims []*Claim) (pass bool, err error)
	// Judge is Decide for a request that something else keeps from starting. It
	// counts refusals and begins bans, but charges nothing.
	Judge(ctx context.Context, claims []*Claim) error
	// Settle ends a charged claim at its real cost. Zero is a refund.
	Settle(ctx context.Context, claim *Claim, cost int64) error
	// SetLabel names the key of a refused claim, for listings. A secret label
	// stays in this process.
	SetLabel(ctx context.Context, claim *Claim, label string, secret bool) error

	// Terms returns the [ratelimit.Account.Terms] that a key has, or "".
	Terms(ctx context.Context, counts *Counts, key ratelimit.Key) (string, error)

	// Losses returns when the store itself has lost counts of quotas, oldest first.
	Losses(ctx context.Context) []Loss

	// The rest are as the methods of [ratelimit.Table].

	Inspect(ctx context.Context, counts *Counts, key ratelimit.Key) (status ratelimit.Status, known bool, err error)
	All(ctx context.Context, counts *Counts) iter.Seq2[ratelimit.Status, error]
	Ban(ctx context.Context, counts *Counts, key ratelimit.Key, d time.Duration) error
	Reset(ctx context.Context, counts *Counts, key ratelimit.Key) error
	ResetAll(ctx context.Context, counts *Counts) error
	Adjust(ctx context.Context, counts *Counts, a ratelimit.Adjustment) (isNew bool, err error)
}

// A Shared store is one that other nodes count in too.
type Shared interface {
	Store
	// Add charges a quota for a request that was served at a time without this
	// store's decision. It never waits, and is counted once the store is up.
	Add(counts *Counts, demand ratelimit.Demand, at time.Time)
	// Take charges a claim on slots without this store's decision, unless this node would
	// then hold more than most of them. They are counted once the store is up.
	Take(claim *Claim, most int64) bool
	// Offer has the free slots of a claim's key given to its Line. It never waits.
	Offer(claim *Claim)
}

// A Line is this node's requests for slots that all nodes share out among their clients.
type Line interface {
	// Flows and Grant are as the methods of [capacity.Queue].
	Flows() (flows []capacity.Flow, usual time.Duration)
	Grant(flow capacity.Flow, free func()) bool
	// Stranded is called again and again while the store is down.
	Stranded()
}

// A Loss says that counts of a quota are missing, and when that was found.
type Loss struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
}

// An Endpoint is a Redis server and how to use it. Zero values are the defaults.
type Endpoint struct {
	URL, Prefix string
	Timeout     time.Duration
}

// Counts identify the counts of one zone, in any store.
type Counts struct {
	Table *ratelimit.Table // on this node
	Name  string           // in Redis

	// Limit returns the limit to list a key under, given the one that it was last
	// charged under, or nil.
	Limit func(last *ratelimit.Limit) *ratelimit.Limit
	// Waiters are the requests that wait for slots. It may be nil.
	Waiters interface {
		Wake(ratelimit.Key) (waits bool)
	}
	// Failures counts the calls that Redis did not answer.
	Failures *atomic.Int64
	// LastSeen is what Redis last said of the keys. It may be nil.
	LastSeen *LastSeen
}

// KeepTerms leaves the terms of a demand's account in this node's table, for a key that
// is counted elsewhere.
func (c *Counts) KeepTerms(d *ratelimit.Demand) {
	if d.Account != nil {
		claim := ratelimit.Claim{Table: c.Table, Demand: ratelimit.Demand{Key: d.Key, Limit: d.Limit, Account: &ratelimit.Account{Terms: d.Account.Terms}}}
		ratelimit.Claims{&claim}.Decide()
	}
}

// A Claim is a demand on a zone's counts, and after a decision its outcome.
type Claim struct {
	// Its Table is nil unless this node made the decision.
	ratelimit.Claim
	Counts *Counts
	// Line is set if the key's slots are a [Pool].
	Line Line

	// The next three concern only a [Fallback].

	// OnError, if set, replaces the store's own.
	OnError OnError
	// RefusedBy is set for Judge if a claim on this node refuses the request.
	RefusedBy *Claim
	// FailedClosed is set by a decision that this claim's OnError has made an error.
	FailedClosed bool

	asked   instant
	inRedis *redisClaim
	owed    *owed // nil unless a Fallback has decided a quota by itself
}
