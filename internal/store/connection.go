//go:build !noredis

package store

import (
	"cmp"
	"context"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

// A Connection is one config's use of an endpoint. Configs with the same endpoint
// share its client, so a reload keeps its sockets.
type Connection struct {
	Redis
	endpoint Endpoint
}

var clients = caddy.NewUsagePool()

// backlog is process-wide, so that a reload which changes the endpoint loses none of it.
var backlog redisstore.Backlog

// leases are process-wide, since requests outlive their config and its client.
var leases redisstore.Leases

// SaveBacklog returns what Redis has yet to hear of quotas, as JSON.
func SaveBacklog() []byte {
	saved, _ := backlog.MarshalJSON() // only a year past 9999 could fail
	return saved
}

// RestoreBacklog adds what [SaveBacklog] returned in an earlier process.
func RestoreBacklog(saved []byte) error { return backlog.UnmarshalJSON(saved) }

type pooledClient struct{ *redisstore.Store }

// closeDelay lets the requests of a replaced config finish with its client.
const closeDelay = 5 * time.Second

func (c pooledClient) Destruct() error {
	time.AfterFunc(closeDelay, c.Close)
	return nil
}

// Connect checks the endpoint. It dials nothing until [Connection.Start].
func Connect(e Endpoint) (*Connection, error) {
	e.Prefix, e.Timeout = cmp.Or(e.Prefix, redisstore.DefaultPrefix), cmp.Or(e.Timeout, redisstore.DefaultTimeout)
	pooled, _, err := clients.LoadOrNew(e, func() (caddy.Destructor, error) {
		client, err := redisstore.New(redisstore.Options{
			URL: e.URL, Timeout: e.Timeout, Prefix: e.Prefix, Backlog: &backlog, Leases: &leases, OnChange: logChange, OnLoss: logLoss, OnWarning: logWarning,
		})
		return pooledClient{client}, err
	})
	if err != nil {
		return nil, err
	}
	client, _ := pooled.(pooledClient)
	return &Connection{Redis{client.Store}, e}, nil
}

// Start connects in the background. Further calls do nothing.
func (c *Connection) Start() { c.Client.Start() }

// UseSlots has the connection renew this node's leases, also those of earlier configs.
func (c *Connection) UseSlots() { c.Client.UseSlots() }

// Leave is for a process that is about to exit. It frees its slots. c may be nil.
func (c *Connection) Leave() {
	if c != nil {
		_ = c.Client.Leave(context.Background()) // or else its lease runs out
	}
}

// Overrides returns where the nodes that share the endpoint keep their overrides.
// For a config without Redis, both c and the result are nil.
func (c *Connection) Overrides() override.Backend {
	if c == nil {
		return nil
	}
	return c.Client.Shelf("overrides")
}

// Flush is for a process that is about to exit. It tells Redis what that has yet to
// hear of quotas, or logs that it cannot. c may be nil.
func (c *Connection) Flush() {
	if c == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeDelay)
	defer cancel()
	if err := c.Client.Flush(ctx); err != nil {
		caddy.Log().Named("rate_limit").Warn("redis lacks some of what quotas have served; it is kept in Caddy's storage for the next start",
			zap.Int("changes", backlog.Len()), zap.Error(err))
	}
}

// Release ends the config's use of the endpoint.
func (c *Connection) Release() { _, _ = clients.Delete(c.endpoint) } // Destruct returns no error

func logLoss(loss redisstore.Loss) {
	caddy.Log().Named("rate_limit").Error("counts of distributed quotas were lost", zap.String("cause", loss.Cause))
}

func logWarning(err error) {
	caddy.Log().Named("rate_limit").Warn("redis lacks a permission; give its user the ACL that the manual has for fleets", zap.Error(err))
}

// logChange uses the default log, since a client outlives any one config's.
func logChange(err error) {
	if logger := caddy.Log().Named("rate_limit"); err != nil {
		logger.Error("redis is unavailable; distributed zones follow on_error until it is back", zap.Error(err))
	} else {
		logger.Info("redis is back; distributed zones share their counts again")
	}
}
