package ratelimit

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"time"
)

var (
	errNoLimit = errors.New("ratelimit: the limit is nil, or did not come from TokenBucket or another constructor")
	errNever   = errors.New("ratelimit: the key has used its limit, which never refills")
)

// A Limiter applies one limit to any number of keys. A key is any string of any
// length; it is kept in 128 bits, hashed if need be. A nil Limiter admits
// everything.
type Limiter struct {
	table *Table
	limit *Limit
	seeds [2]maphash.Seed
	salt  uint128
}

// New returns a limiter with a table of its own.
func New(limit *Limit, opts Options) (*Limiter, error) {
	table, err := NewTable(opts)
	if err != nil {
		return nil, err
	}
	return newLimiter(table, limit)
}

func newLimiter(table *Table, limit *Limit) (*Limiter, error) {
	if limit == nil || limit.kind == 0 {
		return nil, errNoLimit
	}
	return &Limiter{
		table: table,
		limit: limit,
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		salt:  uint128{rand.Uint64(), rand.Uint64()},
	}, nil
}

// Rule returns a limiter for another limit. It has its own bucket for each key,
// and shares l's table: its bounds, its count of keys and its sweeps.
func (l *Limiter) Rule(limit *Limit) (*Limiter, error) {
	if l == nil {
		return nil, nil //nolint:nilnil // a nil limiter is valid, and so are its rules
	}
	return newLimiter(l.table, limit)
}

// key packs a short text into a Key as it is, and hashes a longer one. The salt
// and the seeds keep the rules of one table apart.
func (l *Limiter) key(text string) Key {
	var hi, lo uint64
	switch n := len(text); {
	case n > 16:
		return Key{hi: maphash.String(l.seeds[0], text), lo: maphash.String(l.seeds[1], text)}
	case n >= 8:
		hi, lo = binary.LittleEndian.Uint64([]byte(text)), binary.LittleEndian.Uint64([]byte(text[n-8:]))
	default:
		for i := range n {
			lo = lo<<8 | uint64(text[i])
		}
	}
	return Key{hi ^ l.salt.hi, lo ^ l.salt.lo, keyForm(len(text) + 1)}
}

// Allow takes one unit for the key, if it has one.
func (l *Limiter) Allow(key string) Decision { return l.AllowN(key, 1) }

// AllowN takes n units for the key, or none. An n of zero or less passes.
func (l *Limiter) AllowN(key string, n int64) Decision {
	if l == nil || n <= 0 {
		return Decision{OK: true}
	}
	k := l.key(key)
	s, hash := l.table.lock(k)
	e := s.find(k, hash)
	decision := Decision{OK: true}
	if debt, plain := s.plainDebt(e, l.limit, n); plain {
		e.amount, e.stamp = debt, s.latest
	} else if !s.admitToWindow(e, l.limit, n) {
		c := Claim{Table: l.table, Demand: Demand{Key: k, Limit: l.limit, Cost: n}, location: location{shard: s, hash: hash, entry: e}}
		Claims{&c}.decideLocked(true)
		decision = c.Decision
	}
	s.mu.Unlock()
	return decision
}

// Wait blocks until the key has a unit, and takes it. It returns an error, and
// takes nothing, if ctx ends first or if the limit never refills. Under a token
// bucket or an in-flight limit, the callers of one key are served in order.
func (l *Limiter) Wait(ctx context.Context, key string) error {
	for ctx.Err() == nil {
		c := l.Claim(key, 1)
		c.MaxWait = Never
		if c.decide() && c.Await(ctx) != nil {
			c.Return()
			break
		}
		switch {
		case c.OK:
			return nil
		case c.RetryAfter == Never:
			return errNever
		}
		l.table.sleep(c.RetryAfter, ctx.Done())
	}
	return ctx.Err()
}

// Charge takes n units for work that is already done, even if that puts the key
// in debt. The key is then refused until the debt is repaid. Under an in-flight
// limit it does nothing.
func (l *Limiter) Charge(key string, n int64) {
	if l != nil {
		k := l.key(key)
		s, hash := l.table.lock(k)
		defer s.mu.Unlock()
		s.chargeLate(&Demand{Key: k, Limit: l.limit}, hash, min(n, MaxSize))
	}
}

// Remaining returns the whole units that the key has left, and how long until it
// has more. It spends nothing.
func (l *Limiter) Remaining(key string) (remaining int64, reset time.Duration) {
	if l == nil {
		return MaxSize, 0
	}
	k := l.key(key)
	s, hash := l.table.lock(k)
	defer s.mu.Unlock()
	if e := s.find(k, hash); e != nil {
		return s.quota(e, l.limit, l.limit.size)
	}
	return l.limit.size, 0
}

// Release hands back n units that the key took under an in-flight limit. Under
// other limits it does nothing: see [Limiter.Reserve].
func (l *Limiter) Release(key string, n int64) {
	if l != nil && l.limit.countsSlots() && n > 0 {
		claim := l.Claim(key, n)
		claim.Charged, claim.receipt.units = true, n
		claim.Return()
	}
}

// Claim returns a claim on n units for the key, to decide with others in [Claims].
func (l *Limiter) Claim(key string, n int64) Claim {
	if l == nil {
		return Claim{}
	}
	return Claim{Table: l.table, Demand: Demand{Key: l.key(key), Limit: l.limit, Cost: n}}
}

// Tokens returns the units that the key could take now, with a bucket's part of
// a token. It spends nothing.
func (l *Limiter) Tokens(key string) float64 {
	if l == nil {
		return MaxSize
	}
	k := l.key(key)
	s, hash := l.table.lock(k)
	defer s.mu.Unlock()
	e := s.find(k, hash)
	switch {
	case e == nil:
		return float64(l.limit.size)
	case l.limit.kind != KindTokenBucket:
		return float64(l.limit.size - s.used(e, l.limit))
	}
	whole, fraction := l.limit.units(l.limit.size).minus(s.bucketAt(s.latest, e, l.limit).debt).div(l.limit.period)
	return float64(whole) + float64(fraction)/float64(l.limit.period)
}

// Reset makes the key as good as new, but for its units in flight.
func (l *Limiter) Reset(key string) {
	if l != nil {
		l.table.Reset(l.key(key))
	}
}

// Len returns the number of keys held.
func (l *Limiter) Len() int {
	if l == nil {
		return 0
	}
	return int(l.table.keys.Load())
}

// Sweep forgets the keys that are as good as new, and returns how many went.
// Without sweeps, memory stays bounded but is not given back.
func (l *Limiter) Sweep() int {
	if l == nil {
		return 0
	}
	return l.table.Sweep(nil)
}

// StartSweeper sweeps in the background at the interval, or each minute if that
// is not positive. stop waits for the sweeper to end, and may be called more
// than once.
func (l *Limiter) StartSweeper(interval time.Duration) (stop func()) {
	if l == nil {
		return func() {}
	}
	if interval <= 0 {
		interval = time.Minute
	}
	quit := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for l.table.sleep(interval, quit) {
			l.Sweep()
		}
	})
	return sync.OnceFunc(func() {
		close(quit)
		running.Wait()
	})
}
