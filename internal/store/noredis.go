//go:build noredis

package store

import (
	"errors"

	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
)

// This file stands in for connection.go and redis.go, which link the Redis client.

type redisClaim struct{}

// A Connection cannot be made in this build.
type Connection struct{ Shared }

// Connect refuses every endpoint.
func Connect(Endpoint) (*Connection, error) {
	return nil, errors.New("this Caddy was built with the tag noredis, which leaves the Redis client out; build it without that tag, or remove redis from the global options")
}

// Start does nothing.
func (*Connection) Start() {}

// UseSlots does nothing.
func (*Connection) UseSlots() {}

// Leave does nothing.
func (*Connection) Leave() {}

// Flush does nothing.
func (*Connection) Flush() {}

// SaveBacklog returns nil.
func SaveBacklog() []byte { return nil }

// RestoreBacklog does nothing.
func RestoreBacklog([]byte) error { return nil }

// Release does nothing.
func (*Connection) Release() {}

// Overrides returns nil.
func (*Connection) Overrides() override.Backend { return nil }
