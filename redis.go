package caddyratelimit

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/redisstore"
)

const maxNodes = 100_000

// Redis is the Redis or Valkey that distributed zones count in.
type Redis struct {
	// A URL such as "redis://127.0.0.1:6379". It may hold global placeholders,
	// such as {env.REDIS_URL}.
	URL string `json:"url,omitempty"`

	// How long a request waits for Redis. Default: 100ms.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// What to do while Redis fails: count on this node ("local"), admit every
	// request ("allow"), or answer 503 ("refuse"). Default: "local".
	OnError string `json:"on_error,omitempty"`

	// The number of Caddy nodes. Counting on this node divides each limit by it.
	// Default: 1.
	Nodes int64 `json:"nodes,omitempty"`

	// The start of every key in Redis. It may hold global placeholders too.
	// Default: "caddy:rl:".
	Prefix string `json:"prefix,omitempty"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Redis) UnmarshalJSON(data []byte) error {
	type fields Redis
	return decodeStrictly(data, (*fields)(r))
}

// check leaves the URL alone, whose placeholders may only be set at run time.
func (r *Redis) check() error {
	if !strings.Contains(r.URL, "://") && !strings.Contains(r.URL, "{") {
		return badOption("redis", "redis needs a URL, such as redis://127.0.0.1:6379")
	}
	return cmp.Or(
		checkDuration("timeout", r.Timeout),
		checkChoice("on_error", r.OnError, string(zone.CountLocally), string(zone.AllowAll), string(zone.RefuseAll)),
		checkCount("nodes", r.Nodes, maxNodes),
	)
}

// stores lets a reload keep its connections.
var stores = caddy.NewUsagePool()

type storeKey struct {
	url, prefix string
	timeout     time.Duration
}

type pooledStore struct{ *redisstore.Store }

// closeDelay lets the requests of a replaced config finish with its store.
const closeDelay = 5 * time.Second

func (s pooledStore) Destruct() error {
	time.AfterFunc(closeDelay, s.Close)
	return nil
}

// fleet returns the fleet, and a function to call when the config ends.
func (r *Redis) fleet() (fleet *zone.Fleet, release func(), err error) {
	if err := r.check(); err != nil {
		return nil, nil, err
	}
	url, err := caddy.NewReplacer().ReplaceOrErr(r.URL, true, false)
	if err != nil {
		return nil, nil, fmt.Errorf("the URL: %w", err)
	}
	prefix, err := caddy.NewReplacer().ReplaceOrErr(r.Prefix, true, false)
	if err != nil {
		return nil, nil, fmt.Errorf("prefix: %w", err)
	}
	key := storeKey{url, cmp.Or(prefix, redisstore.DefaultPrefix), cmp.Or(time.Duration(r.Timeout), redisstore.DefaultTimeout)}
	pooled, _, err := stores.LoadOrNew(key, func() (caddy.Destructor, error) {
		store, err := redisstore.New(redisstore.Options{URL: url, Timeout: key.timeout, Prefix: key.prefix, OnChange: logRedisChange})
		return pooledStore{store}, err
	})
	if err != nil {
		return nil, nil, err
	}
	store, _ := pooled.(pooledStore)
	fleet = &zone.Fleet{Store: store.Store, OnError: cmp.Or(zone.OnError(r.OnError), zone.CountLocally), Nodes: cmp.Or(r.Nodes, 1)}
	return fleet, func() { _, _ = stores.Delete(key) }, nil // Destruct returns no error
}

// logRedisChange uses the default log, since a store outlives any one config's.
func logRedisChange(err error) {
	if logger := caddy.Log().Named(appName); err != nil {
		logger.Error("redis is unavailable; distributed zones follow on_error until it is back", zap.Error(err))
	} else {
		logger.Info("redis is back; distributed zones share their counts again")
	}
}
