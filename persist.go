package caddyratelimit

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/persist"
)

// Persist saves counts and bans to Caddy's storage, at an interval and at
// shutdown. In JSON it is an object, true, or just the interval.
type Persist struct {
	// How often to save, which is the most that a crash loses. Default: 30s.
	Interval caddy.Duration `json:"interval,omitempty"`

	off bool
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Persist) UnmarshalJSON(data []byte) error {
	var on bool
	switch {
	case json.Unmarshal(data, &on) == nil:
		p.off = !on
		return nil
	case data[0] != '{':
		return json.Unmarshal(data, &p.Interval)
	}
	type fields Persist
	return decodeStrictly(data, (*fields)(p))
}

// saver returns nil if nothing is to be saved.
func (p *Persist) saver(ctx caddy.Context) (saver *persist.Saver, err error) {
	if p != nil && !p.off {
		interval := cmp.Or(time.Duration(p.Interval), 30*time.Second)
		saver = &persist.Saver{Storage: ctx.Storage(), Interval: interval, Logger: ctx.Logger(), Instance: instanceID}
		err = checkDuration("persist", p.Interval)
	}
	return saver, err
}

func instanceID() (string, error) {
	id, err := caddy.InstanceID()
	return id.String(), err
}
