// Package operate finds the key that an operator means, and resets or bans it.
package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The errors that are the operator's to fix. They never repeat the key.
var (
	ErrUnknownID  = errors.New("no key has that id; it may have expired")
	ErrUnknownKey = errors.New("that key is unknown, and looks cut or escaped as listings show keys; give its id instead")
	ErrBadKey     = errors.New("the key does not fit the zone")
	ErrMonitor    = errors.New("a monitor zone refuses nobody, so it cannot ban")
)

// A Target is the buckets that an operator means by a key, in the zones of one
// name. There is more than one when an address can be a key or a fallback.
type Target []targetBucket

type targetBucket struct {
	zone *zone.Zone
	key  ratelimit.Key
}

// cutOrEscaped matches a text that was most likely copied from a listing, and so
// is not the key that the operator means.
var cutOrEscaped = regexp.MustCompile(`…$|\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})`)

// Find is [Resolve] among the zones that keep counts by key.
func Find(ctx context.Context, zones []*zone.Zone, text string) (Target, error) {
	if zones = slices.DeleteFunc(slices.Clone(zones), func(z *zone.Zone) bool { return !z.CountsKeys() }); len(zones) == 0 {
		return nil, fmt.Errorf("%w: a capacity zone keeps no count or ban for a key", ErrBadKey)
	}
	return Resolve(ctx, zones, text)
}

// Resolve takes a value as a client sends it, an address, a network or an id.
func Resolve(ctx context.Context, zones []*zone.Zone, text string) (Target, error) {
	var target Target
	for _, z := range zones {
		found, err := keysOf(ctx, z, text)
		if err != nil {
			return nil, err
		}
		for _, key := range found {
			target = append(target, targetBucket{z, key})
		}
	}
	switch {
	case len(target) > 0 && cutOrEscaped.MatchString(text):
		if row, err := target.Inspect(ctx); err != nil || row.Unknown {
			return nil, cmp.Or(err, ErrUnknownKey)
		}
		return target, nil
	case len(target) > 0:
		return target, nil
	case keys.IsID(text):
		return nil, ErrUnknownID
	}
	return nil, fmt.Errorf("%w, which counts by %s and groups addresses by /%d and /%d; give one key, as top shows it",
		ErrBadKey, zones[0].Keys, zones[0].Keys.Grouping.IPv4, zones[0].Keys.Grouping.IPv6)
}

// keysOf returns the keys of a zone that the text may stand for.
func keysOf(ctx context.Context, z *zone.Zone, text string) ([]ratelimit.Key, error) {
	if keys.IsID(text) {
		for _, c := range overload.Clients(z) {
			if keys.ID(c.Key) == text {
				return []ratelimit.Key{c.Key}, nil
			}
		}
		for status, err := range z.All(ctx) {
			if err != nil {
				return nil, err
			}
			if keys.ID(status.Key) == text {
				return []ratelimit.Key{status.Key}, nil
			}
		}
		return nil, nil
	}
	var candidates []ratelimit.Key
	for _, template := range z.Templates() {
		candidates = append(candidates, template.Lookup(text)...)
	}
	if len(candidates) <= 2*len(z.Templates()) {
		return candidates, nil
	}
	// The text splits in many ways, so only those in use can be meant.
	var known []ratelimit.Key
	for _, key := range candidates {
		_, ok, err := z.Store.Inspect(ctx, z.Counts, key)
		if err != nil {
			return nil, err
		}
		if ok {
			known = append(known, key)
		}
	}
	return known, nil
}

// Inspect returns the row of the known bucket that is worst off. It spends nothing.
func (t Target) Inspect(ctx context.Context) (listing.Row, error) {
	_, row, err := t.worst(ctx)
	return row, err
}

func (t Target) worst(ctx context.Context) (bucket targetBucket, worst listing.Row, err error) {
	for i, b := range t {
		row, err := listing.Inspect(ctx, b.zone, b.key)
		if err != nil {
			return b, row, err
		}
		if i == 0 || !row.Unknown && (worst.Unknown || listing.WorseOff(row, worst)) {
			bucket, worst = b, row
		}
	}
	return bucket, worst, nil
}

// Keys returns the keys for an override, and how listings are to show them. text
// is what the target was found by. It is kept only if it is no secret.
func (t Target) Keys(text string) (stored []override.Key, label string) {
	for _, b := range t {
		if key := (override.Key{Key: b.key}); !slices.Contains(stored, key) {
			stored = append(stored, key)
		}
	}
	if !t[0].zone.Public() {
		text = ""
	}
	return stored, t[0].zone.NameKey(t[0].key, text).Key
}

// Reset forgets counts and bans.
func (t Target) Reset(ctx context.Context) error {
	defer zone.NoteChange()
	for _, b := range t {
		if err := b.reset(ctx); err != nil {
			return err
		}
	}
	return nil
}

// reset asks a quota for the key's limit, whose periods may not be the zone's.
func (b targetBucket) reset(ctx context.Context) error {
	counts := *b.zone.Counts
	if b.zone.IsQuota() {
		if status, _, err := b.zone.StatusUnder(ctx, b.key, nil); err == nil { // this node's counts are reset even without Redis
			counts.Limit = func(*ratelimit.Limit) *ratelimit.Limit { return status.Limit }
		}
	}
	return b.zone.Store.Reset(ctx, &counts, b.key)
}

// Ban shuts the key out for d.
func (t Target) Ban(ctx context.Context, d time.Duration) error {
	defer zone.NoteChange()
	t = slices.DeleteFunc(slices.Clone(t), func(b targetBucket) bool { return b.zone.Monitor })
	if len(t) == 0 {
		return ErrMonitor
	}
	for i, b := range t {
		if err := b.zone.Store.Ban(ctx, b.zone.Counts, b.key, d); err != nil {
			return err
		}
		if b.zone.BansEverywhere {
			zone.Live().WakeBanned(b.key)
		}
		if i == 0 || b.zone != t[i-1].zone {
			b.zone.Totals.Bans.Add(1)
			b.zone.AnnounceBan(zone.Notice{Key: b.key, Wait: d})
		}
	}
	return nil
}

// ResetAll forgets the counts and bans of all keys in the zones.
func ResetAll(ctx context.Context, zones []*zone.Zone) error {
	defer zone.NoteChange()
	for _, z := range zones {
		if err := resetZone(ctx, z); err != nil {
			return err
		}
	}
	return nil
}

// resetZone goes key by key if the keys of a quota differ in the length of their periods.
func resetZone(ctx context.Context, z *zone.Zone) error {
	var all Target
	mixed := false
	if z.IsQuota() && (z.Plans != nil || z.Accounts.ReadsRequests()) {
		for row, err := range listing.Rows(ctx, z) {
			if err == nil { // if not, the reset fails too
				all, mixed = append(all, targetBucket{z, row.Status.Key}), mixed || row.Status.Limit.Window() != z.Limit.Window()
			}
		}
	}
	if mixed {
		return all.Reset(ctx)
	}
	return z.Store.ResetAll(ctx, z.Counts)
}
