package store

import (
	"context"
	"iter"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Memory is the [Store] that counts on this node. It never fails.
type Memory struct{}

func inTables(room ratelimit.Claims, claims []*Claim) ratelimit.Claims {
	for _, c := range claims {
		c.Table, room = c.Counts.Table, append(room, &c.Claim)
	}
	return room
}

// Decide implements [Store].
func (Memory) Decide(_ context.Context, claims []*Claim) (bool, error) {
	return inTables(make(ratelimit.Claims, 0, 8), claims).Decide(), nil
}

// Judge implements [Store].
func (Memory) Judge(_ context.Context, claims []*Claim) error {
	inTables(make(ratelimit.Claims, 0, 8), claims).Judge()
	return nil
}

// Settle implements [Store].
func (Memory) Settle(_ context.Context, c *Claim, cost int64) error {
	c.Settle(cost)
	return nil
}

// SetLabel implements [Store].
func (Memory) SetLabel(_ context.Context, c *Claim, label string, _ bool) error {
	c.Counts.Table.SetLabel(c.Key, label)
	return nil
}

// Losses implements [Store]. What a table forgets is in its own figures.
func (Memory) Losses(context.Context) []Loss { return nil }

// Inspect implements [Store].
func (Memory) Inspect(_ context.Context, counts *Counts, key ratelimit.Key) (ratelimit.Status, bool, error) {
	status, known := counts.Table.Inspect(key, counts.Limit)
	return status, known, nil
}

// All implements [Store].
func (Memory) All(_ context.Context, counts *Counts) iter.Seq2[ratelimit.Status, error] {
	return func(yield func(ratelimit.Status, error) bool) {
		for status := range counts.Table.All(counts.Limit) {
			if !yield(status, nil) {
				return
			}
		}
	}
}

// Ban implements [Store].
func (Memory) Ban(_ context.Context, counts *Counts, key ratelimit.Key, d time.Duration) error {
	counts.Table.Ban(key, counts.Limit(nil), d)
	return nil
}

// Reset implements [Store].
func (Memory) Reset(_ context.Context, counts *Counts, key ratelimit.Key) error {
	counts.Table.ResetUnder(key, counts.Limit(nil))
	return nil
}

// ResetAll implements [Store].
func (Memory) ResetAll(_ context.Context, counts *Counts) error {
	counts.Table.ResetAllUnder(counts.Limit(nil))
	return nil
}

// Terms implements [Store].
func (Memory) Terms(_ context.Context, counts *Counts, key ratelimit.Key) (string, error) {
	status, _ := counts.Table.Inspect(key, nil)
	return status.Terms, nil
}

// Adjust implements [Store].
func (Memory) Adjust(_ context.Context, counts *Counts, a ratelimit.Adjustment) (bool, error) {
	return counts.Table.Adjust(a), nil
}
