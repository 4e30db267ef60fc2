//go:build !noredis

package store

import (
	"context"
	"iter"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// Redis is the [Store] that all nodes share. It awaits the answer to a decision
// even if the client has left, or a charge could not be refunded.
type Redis struct{ Client *redisstore.Store }

type redisClaim = redisstore.Claim

func copyOf(c *Claim) redisClaim {
	return redisClaim{Zone: c.Counts.Name, Demand: c.Demand, Waiters: c.Counts.Waiters, Line: c.Line}
}

// ask has the client decide copies of the claims, and takes over their outcomes.
func ask(claims []*Claim, decide func([]redisClaim) error) error {
	copies := make([]redisClaim, len(claims))
	for i, c := range claims {
		copies[i] = copyOf(c)
		copies[i].Quota = c.Quota || c.Counts.LastSeen != nil
	}
	err := decide(copies)
	for i, c := range claims {
		c.Table, c.inRedis, c.Outcome, c.Cost = nil, &copies[i], copies[i].Outcome, copies[i].Cost
	}
	return err
}

// Decide implements [Store].
func (r Redis) Decide(ctx context.Context, claims []*Claim) (pass bool, err error) {
	err = ask(claims, func(copies []redisClaim) error {
		pass, err = r.Client.Decide(context.WithoutCancel(ctx), copies)
		return err
	})
	return pass, err
}

// Judge implements [Store].
func (r Redis) Judge(ctx context.Context, claims []*Claim) error {
	return ask(claims, func(copies []redisClaim) error { return r.Client.Judge(context.WithoutCancel(ctx), copies) })
}

// Settle implements [Store].
func (r Redis) Settle(ctx context.Context, c *Claim, cost int64) error {
	c.Charged = false
	return r.Client.Settle(ctx, c.inRedis, cost)
}

// SetLabel implements [Store].
func (r Redis) SetLabel(ctx context.Context, c *Claim, label string, secret bool) error {
	if secret {
		return nil
	}
	return r.Client.SetLabel(ctx, c.Counts.Name, c.Key, label)
}

// Add implements [Shared].
func (r Redis) Add(counts *Counts, demand ratelimit.Demand, at time.Time) {
	r.Client.Add(counts.Name, demand, at)
}

// Take implements [Shared].
func (r Redis) Take(c *Claim, most int64) bool {
	c.Table, c.inRedis = nil, new(copyOf(c))
	c.Charged = r.Client.Take(c.inRedis, most)
	return c.Charged
}

// Offer implements [Shared].
func (r Redis) Offer(c *Claim) { r.Client.Offer(new(copyOf(c))) }

// Losses implements [Store].
func (r Redis) Losses(ctx context.Context) (losses []Loss) {
	for _, loss := range r.Client.Losses(ctx) {
		losses = append(losses, Loss(loss))
	}
	return losses
}

// Inspect implements [Store].
func (r Redis) Inspect(ctx context.Context, counts *Counts, key ratelimit.Key) (ratelimit.Status, bool, error) {
	return r.Client.Inspect(ctx, counts.Name, key, counts.Limit)
}

// All implements [Store].
func (r Redis) All(ctx context.Context, counts *Counts) iter.Seq2[ratelimit.Status, error] {
	return r.Client.All(ctx, counts.Name, counts.Limit)
}

// Ban implements [Store].
func (r Redis) Ban(ctx context.Context, counts *Counts, key ratelimit.Key, d time.Duration) error {
	return r.Client.Ban(ctx, counts.Name, key, counts.Limit(nil), d)
}

// Reset implements [Store].
func (r Redis) Reset(ctx context.Context, counts *Counts, key ratelimit.Key) error {
	return r.Client.ResetUnder(ctx, counts.Name, key, counts.Limit(nil))
}

// ResetAll implements [Store].
func (r Redis) ResetAll(ctx context.Context, counts *Counts) error {
	return r.Client.ResetAllUnder(ctx, counts.Name, counts.Limit(nil))
}

// Terms implements [Store].
func (r Redis) Terms(ctx context.Context, counts *Counts, key ratelimit.Key) (string, error) {
	return r.Client.Terms(ctx, counts.Name, key)
}

// Adjust implements [Store].
func (r Redis) Adjust(ctx context.Context, counts *Counts, a ratelimit.Adjustment) (bool, error) {
	return r.Client.Adjust(ctx, counts.Name, a)
}
