package redisstore

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Format 2 adds a quota's offset and the period Lifetime.
const firstBacklogFormat, backlogFormat = 1, 2

// A savedBacklog is a [Backlog] in JSON. A correction's op is as the script numbers it: 4 settles
// at its units, 10 cancels a decision, and 11 adds up to a total of its units.
type savedBacklog struct {
	Format      int               `json:"format"`
	Corrections []savedCorrection `json:"corrections,omitempty"`
	Marks       map[string]mark   `json:"marks,omitempty"`
	Losses      []Loss            `json:"losses,omitempty"`
}

type savedCorrection struct {
	correction
	Zone  string     `json:"zone"`
	Key   []byte     `json:"key"`
	Quota savedQuota `json:"quota"`
	Terms string     `json:"terms,omitempty"` // of its account
}

type savedQuota struct {
	Size     int64            `json:"size"`
	Period   ratelimit.Period `json:"period"`
	TimeZone string           `json:"time_zone"`
	Offset   int64            `json:"offset,omitempty"` // in seconds
}

// MarshalJSON saves the backlog, in a versioned format that every later release reads.
func (b *Backlog) MarshalJSON() ([]byte, error) {
	saved := savedBacklog{Format: firstBacklogFormat}
	for _, c := range b.pending() {
		key, quota := c.key.Bytes(), savedQuota{Size: c.limit.Size(), Offset: int64(c.limit.Offset() / time.Second)}
		if quota.Period, quota.TimeZone = c.limit.Calendar(); quota.Offset != 0 || quota.Period == ratelimit.Lifetime {
			saved.Format = backlogFormat
		}
		saved.Corrections = append(saved.Corrections, savedCorrection{*c, c.zone, key[:], quota, cmp.Or(c.account, new(ratelimit.Account)).Terms})
	}
	b.mu.Lock()
	saved.Marks, saved.Losses = maps.Clone(b.marks), slices.Clone(b.losses)
	b.mu.Unlock()
	return json.Marshal(saved)
}

// UnmarshalJSON adds what another process has saved. The server skips what that
// process delivered afterwards, if it is told within a day.
func (b *Backlog) UnmarshalJSON(data []byte) error {
	var saved savedBacklog
	if err := json.Unmarshal(data, &saved); err != nil {
		return fmt.Errorf("redisstore: the backlog is damaged: %w", err)
	}
	if saved.Format < firstBacklogFormat || saved.Format > backlogFormat {
		return fmt.Errorf("redisstore: the backlog has format %d, and this release reads %d to %d", saved.Format, firstBacklogFormat, backlogFormat)
	}
	for i := range saved.Corrections {
		if err := saved.Corrections[i].complete(); err != nil {
			return fmt.Errorf("redisstore: the backlog is damaged: %w", err)
		}
	}
	b.auditing.Lock()
	defer b.auditing.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.initLocked()
	for _, c := range saved.Corrections {
		b.keepLocked(&c.correction)
	}
	maps.Copy(b.marks, saved.Marks)
	b.losses = append(saved.Losses, b.losses...)
	return nil
}

// complete checks a correction that was read, and sets its bucket and its limit.
func (c *savedCorrection) complete() (err error) {
	const receiptSize = 6 * 8
	if c.Op != opCancel && c.Op != opAdd && (c.Op != opSettle || len(c.Receipt) != receiptSize) || c.Number <= 0 || c.Units < 0 {
		return fmt.Errorf("change %d is malformed", c.Number)
	}
	q := c.Quota
	if c.limit, err = shiftedQuota(q.Size, q.Period, q.TimeZone, time.Duration(q.Offset)*time.Second); err != nil {
		return err
	}
	c.zone, c.Plan, c.Label = c.Zone, cutLabel(c.Plan), cutLabel(c.Label)
	if c.Terms != "" {
		c.account = &ratelimit.Account{Terms: c.Terms}
	}
	c.key, err = ratelimit.KeyFromBytes(c.Key)
	return err
}
