package redisstore

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// A step of connecting takes up to connectTrips round trips, and gets at
	// least minConnectTimeout, which leaves time for DNS.
	connectTrips      = 4
	minConnectTimeout = 2 * time.Second

	// topologyInterval is how often a link asks which servers there are.
	topologyInterval = 5 * time.Second

	bufferSize = 32 << 10
)

// A link is one client, from its dialling until the store goes down.
type link struct {
	store   *Store
	options valkey.ClientOption
	client  valkey.Client

	masters []string // the name of a key on each, as they were when it connected

	// sharded is set if one script may name only keys that share a hash tag.
	sharded atomic.Bool
	// clock is set if scripts may not read the time themselves.
	clock atomic.Pointer[clockReading]

	mu        sync.Mutex
	lanes     map[string]*lane // by hash tag, or one for all if not sharded
	busyLanes atomic.Int64     // how many there are, for reading without the mutex

	direct    atomic.Pointer[directLine] // nil while it is in use
	hasDirect atomic.Bool

	// isDeaf is set if the server refuses a subscription.
	isDeaf atomic.Bool

	// signsOfLife counts the dials and reads that succeeded.
	signsOfLife atomic.Int64
	// shedding makes new calls fail at once, so that a backlog can drain.
	shedding atomic.Bool

	// Ending ctx closes every socket, which is the only way to free all that
	// wait inside the client for a server that is frozen.
	ctx     context.Context
	cut     context.CancelFunc
	sending sync.WaitGroup
}

// dial connects through any of the addresses.
func (s *Store) dial(addresses []string) (*link, error) {
	e := s.endpoint
	tlsConfig, err := e.tlsConfig()
	if err != nil {
		return nil, e.explain(err)
	}
	l := &link{store: s, lanes: map[string]*lane{}}
	l.ctx, l.cut = context.WithCancel(s.ctx)
	dialer := net.Dialer{Timeout: s.connectTimeout()}
	l.options = valkey.ClientOption{
		InitAddress: addresses,
		Username:    e.username,
		Password:    e.password,
		SelectDB:    e.db,
		TLSConfig:   tlsConfig,
		Dialer:      dialer,
		DialCtxFn:   l.dialSockets(l.ctx),
		Sentinel: valkey.SentinelOption{
			MasterSet: e.parameters.Get("master_set"),
			Username:  e.parameters.Get("sentinel_username"),
			Password:  e.parameters.Get("sentinel_password"),
			TLSConfig: tlsConfig,
			Dialer:    dialer,

			TopologyRefreshInterval: topologyInterval,
		},
		ClusterOption:       valkey.ClusterOption{MaxMovedRedirections: 4, ShardsRefreshInterval: topologyInterval},
		ClientSetInfo:       valkey.DisableClientSetInfo, // it would need a permission of its own
		ConnWriteTimeout:    s.connectTimeout(),
		ReadBufferEachConn:  bufferSize,
		WriteBufferEachConn: bufferSize,
		PipelineMultiplex:   -1,   // one connection to each server
		AlwaysPipelining:    true, // or a call may wait for the answer to the one before
		DisableCache:        true,
		DisableRetry:        true,
	}
	if l.client, err = valkey.NewClient(l.options); err != nil {
		l.cut()
		return nil, e.explain(err)
	}
	l.sharded.Store(l.isCluster())
	return l, nil
}

func (l *link) isCluster() bool { return l.client.Mode() == valkey.ClientModeCluster }

func (l *link) close() {
	l.mu.Lock() // no sender starts after this
	l.cut()
	l.mu.Unlock()
	l.client.Close()
	l.sending.Wait()
}

// A socket is a connection that closes with its link, and tells it of each sign
// of life.
type socket struct {
	net.Conn
	link   *link
	detach func() bool
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.link.signsOfLife.Add(1)
	}
	return n, err
}

func (s *socket) Close() error {
	s.detach()
	return s.Conn.Close()
}

// dialSockets returns the client's dialer, for sockets that close when life ends.
func (l *link) dialSockets(life context.Context) func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
	return func(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
		if err := life.Err(); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()

		conn, err := dialer.DialContext(ctx, l.store.endpoint.network, address)
		if err != nil {
			return nil, err
		}
		l.signsOfLife.Add(1)
		plain := &socket{conn, l, context.AfterFunc(life, func() { conn.Close() })}
		if config == nil {
			return plain, nil
		}
		if config = config.Clone(); config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(address) // it was dialled, so it splits
		}
		return tls.Client(plain, config), nil
	}
}
