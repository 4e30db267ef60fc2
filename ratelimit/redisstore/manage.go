package redisstore

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const (
	tallyInterval = time.Second
	statusSize    = ruleSize + 10*8 + 3

	// pageSize bounds the calls that bulk work puts ahead of decisions.
	pageSize = 64
)

// Inspect is [ratelimit.Table.Inspect] on the server. limit is also called with
// nil for a known key, and the last limit is equal to the one charged under, not
// the same pointer. Refusals that other Stores repeated from memory are counted
// within a second.
func (s *Store) Inspect(ctx context.Context, zone string, key ratelimit.Key, limit func(last *ratelimit.Limit) *ratelimit.Limit) (status ratelimit.Status, known bool, err error) {
	s.catchUp(ctx)
	found, err := s.inspection(zone, limit).read(ctx, []ratelimit.Key{key})
	switch {
	case err != nil:
		return ratelimit.Status{}, false, err
	case len(found) == 0:
		usual := limit(nil)
		return ratelimit.Status{Key: key, Limit: usual, Remaining: usual.Size()}, false, nil
	}
	return found[0], true, nil
}

// All yields the status of every key in a zone, with limit as for
// [Store.Inspect], and ends after an error. It scans every key on every master.
// Under traffic it may miss a new key. It yields none twice, except that a key
// which a Cluster moves meanwhile may be missed or repeated.
func (s *Store) All(ctx context.Context, zone string, limit func(last *ratelimit.Limit) *ratelimit.Limit) iter.Seq2[ratelimit.Status, error] {
	return func(yield func(ratelimit.Status, error) bool) {
		s.catchUp(ctx)
		in := s.inspection(zone, limit)
		for keys, err := range s.pages(ctx, zone) {
			var found []ratelimit.Status
			if err == nil {
				found, err = in.read(ctx, keys)
			}
			if err != nil {
				yield(ratelimit.Status{}, err)
				return
			}
			for _, status := range found {
				if !yield(status, nil) {
					return
				}
			}
		}
	}
}

// An inspection reads the status of keys in one zone.
type inspection struct {
	store *Store
	zone  string
	limit func(last *ratelimit.Limit) *ratelimit.Limit
}

func (s *Store) inspection(zone string, limit func(*ratelimit.Limit) *ratelimit.Limit) *inspection {
	return &inspection{s, zone, limit}
}

// read returns the status of the keys that are known. It asks under the limit of
// a new key, and again for those that turn out to need another.
func (in *inspection) read(ctx context.Context, keys []ratelimit.Key) ([]ratelimit.Status, error) {
	s := in.store
	usual, err := s.scriptRule(in.limit(nil))
	if err != nil {
		return nil, err
	}
	rules := slices.Repeat([]rule{usual}, len(keys))
	var found []ratelimit.Status
	for again := false; len(keys) > 0; again = true {
		calls := make([]*call, len(keys))
		for i, key := range keys {
			calls[i] = s.keys.callOn(opInspect, s.keys.name(in.zone, key), operand{rule: rules[i], flags: flagHasAccount | rules[i].ledgerFlag(), roster: s.keeper.roster.Load()})
		}
		if err := s.run(ctx, calls...); err != nil {
			return nil, err
		}
		asked := keys
		keys, rules = nil, nil
		for i, c := range calls {
			if c.reply == "" {
				continue
			}
			status, last, err := readStatus(asked[i], reader(c.reply))
			if err != nil {
				return nil, err
			}
			wanted, err := in.choose(&status, last)
			if err != nil {
				return nil, err
			}
			if again || wanted == usual {
				found = append(found, status)
			} else {
				keys, rules = append(keys, asked[i]), append(rules, wanted)
			}
		}
	}
	return found, nil
}

// choose sets the limit to judge a key by, given the rule that it was last charged
// under, and returns that limit's rule.
func (in *inspection) choose(status *ratelimit.Status, last rule) (rule, error) {
	_, timeZone := in.limit(nil).Calendar()
	limit, err := last.limit(timeZone)
	if err != nil {
		return rule{}, err
	}
	status.Limit = in.limit(limit)
	return in.store.scriptRule(status.Limit)
}

func readStatus(key ratelimit.Key, r reader) (status ratelimit.Status, last rule, err error) {
	if len(r) < statusSize {
		return status, last, errReply
	}
	last = r.rule()
	last.offset = r.duration()
	status = ratelimit.Status{
		Key: key, Remaining: r.number(), RetryAfter: r.duration(), Ban: r.duration(), Refusals: r.number(),
		Used: r.number(), Previous: r.number(), PreviousSize: r.number(), PeriodStart: r.instant(), PreviousStart: r.instant(),
	}
	status.Plan, status.PreviousPlan, status.Terms = r.text(), r.text(), r.text()
	status.Label = string(r)
	return status, last, nil
}

// pages yields the keys of a zone, each once, a few at a time.
func (s *Store) pages(ctx context.Context, zone string) iter.Seq2[[]ratelimit.Key, error] {
	return func(yield func([]ratelimit.Key, error) bool) {
		l, err := s.connected(ctx, time.Now().Add(s.timeout))
		if err == nil {
			var seen recentKeys
			err = l.scan(ctx, s.keys.pattern(zone), func(names []string) bool {
				var keys []ratelimit.Key
				for _, name := range names {
					if key, ok := s.keys.key(name); ok && seen.add(key) {
						keys = append(keys, key)
					}
				}
				for page := range slices.Chunk(keys, pageSize) {
					if !yield(page, nil) {
						return false
					}
				}
				return true
			})
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// recentKeys finds the repeats in a scan, in bounded memory. When a server's table
// shrinks, buckets that were scanned just before merge with the next one. So only
// recent keys can come again, and at most as many as the factor that it shrank by.
type recentKeys struct{ newer, older map[ratelimit.Key]bool }

const leastRecentKeys = 1 << 15

// add reports whether the key is new.
func (r *recentKeys) add(key ratelimit.Key) bool {
	if r.newer[key] || r.older[key] {
		return false
	}
	if len(r.newer)%leastRecentKeys == 0 {
		r.newer, r.older = map[ratelimit.Key]bool{}, r.newer
	}
	r.newer[key] = true
	return true
}

// SetLabel attaches up to 255 bytes of text to a known key, for its status to
// show. The server stores it as it is, so it must hold no secret.
func (s *Store) SetLabel(ctx context.Context, zone string, key ratelimit.Key, label string) error {
	return s.run(ctx, s.keys.callOn(opLabel, s.keys.name(zone, key), operand{rule: anyRule, label: cutLabel(label)}))
}

// Ban refuses every claim of the key for the next d, in place of any earlier
// ban. limit is what an unknown key is listed under.
func (s *Store) Ban(ctx context.Context, zone string, key ratelimit.Key, limit *ratelimit.Limit, d time.Duration) error {
	r, err := ruleOf(limit)
	if err != nil {
		return err
	}
	defer s.recent.outdate(bucket{zone, key})
	return s.run(ctx, s.keys.callOn(opBan, s.keys.name(zone, key), operand{rule: r, span: d}))
}

// Reset forgets a key's counts and ban. The previous period of a quota stays.
func (s *Store) Reset(ctx context.Context, zone string, key ratelimit.Key) error {
	return s.ResetUnder(ctx, zone, key, nil)
}

// ResetUnder is [ratelimit.Table.ResetUnder] on the server.
func (s *Store) ResetUnder(ctx context.Context, zone string, key ratelimit.Key, current *ratelimit.Limit) error {
	s.catchUp(ctx)
	defer s.recent.forget(bucket{zone, key})
	return s.reset(ctx, zone, []ratelimit.Key{key}, current)
}

// ResetAll resets every key of a zone. It scans every key on every master.
func (s *Store) ResetAll(ctx context.Context, zone string) error {
	return s.ResetAllUnder(ctx, zone, nil)
}

// ResetAllUnder is [Store.ResetUnder] for every key of a zone.
func (s *Store) ResetAllUnder(ctx context.Context, zone string, current *ratelimit.Limit) error {
	s.catchUp(ctx)
	defer s.recent.forgetZones(func(z string) bool { return z == zone })
	var skipped error
	for keys, err := range s.pages(ctx, zone) {
		if err == nil {
			err = s.reset(ctx, zone, keys, current)
		}
		if errors.Is(err, errFormat) {
			skipped = err
		} else if err != nil {
			return err
		}
	}
	return skipped
}

func (s *Store) reset(ctx context.Context, zone string, keys []ratelimit.Key, current *ratelimit.Limit) error {
	r, err := s.scriptRule(current)
	if err != nil { // only a quota's calendar matters here
		r = anyRule
	}
	calls := make([]*call, len(keys))
	for i, key := range keys {
		calls[i] = s.keys.callOn(opReset, s.keys.name(zone, key), operand{rule: r, flags: flagHasNotes | flagHasAccount | r.ledgerFlag()})
	}
	return s.run(ctx, calls...)
}

// catchUp tells the server all that this node has kept from it, so that an
// operator's call sees that.
func (s *Store) catchUp(ctx context.Context) {
	s.tally(ctx)
	_ = cmp.Or(s.Flush(ctx), s.keeper.flush(ctx)) // the call that follows fails too
}

// keepUp tells the server what it lacks, regularly and when woken.
func (s *Store) keepUp() {
	ticker := time.NewTicker(tallyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
			s.tally(s.ctx)
		case <-s.woken:
		}
		s.audit(s.ctx)
		if s.Flush(s.ctx) != nil {
			s.sleep(probeInterval)
		}
	}
}

func (s *Store) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// tally tells the server of the refusals that were repeated from memory. They
// are statistics: those that it does not take are dropped.
func (s *Store) tally(ctx context.Context) {
	var calls []*call
	s.recent.collect(func(b bucket, r rule, refusals int64) {
		calls = append(calls, s.keys.callOn(opTally, s.keys.name(b.zone, b.key), operand{rule: r, cost: refusals}))
	})
	for page := range slices.Chunk(calls, pageSize) {
		if err := s.run(ctx, page...); err != nil && !errors.Is(err, errFormat) {
			return
		}
	}
}
