package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// The values that zero [Options] stand for.
const (
	DefaultTimeout = 100 * time.Millisecond
	DefaultPrefix  = "caddy:rl:"
)

var (
	errClosed     = errors.New("redisstore: the store is closed")
	errConnecting = errors.New("redisstore: not connected yet")
	errShedding   = errors.New("redisstore: an earlier call has failed, and the server is being checked")
)

// Options configure a [Store].
type Options struct {
	// URL is redis://[user:password@]host[:port][/db], the same with rediss://
	// for TLS, or unix://[user:password@]/path. A Cluster is recognised by any
	// of its nodes. The parameters are:
	//
	//	addr               a further Cluster node or Sentinel; may repeat
	//	db                 the database
	//	master_set         the master's name; the hosts are then Sentinels
	//	sentinel_username  the Sentinels' own credentials
	//	sentinel_password
	//	ca_file            the authorities to trust, in place of the system's
	//	cert_file          a client certificate
	//	key_file
	//	server_name        the name to verify, in place of each server's host
	//	skip_verify        accepts any certificate
	URL string

	// Timeout bounds the wait for each answer.
	Timeout time.Duration

	// Prefix starts the name of every key. Stores share counts if they share it.
	Prefix string

	// OnChange is called with the cause when the store goes down, and with nil
	// when it is back. Calls come one at a time, and must not close the store.
	OnChange func(err error)

	// Backlog keeps what the server has yet to hear of quotas. Give one to let a
	// later Store or process deliver it. The default ends with the Store.
	Backlog *Backlog

	// OnLoss is called when this Store finds that counts of quotas were lost.
	OnLoss func(Loss)

	// Leases keeps the slots that the process holds. Give one to let a later Store go on
	// with them. The default ends with the Store.
	Leases *Leases

	// OnWarning is called with what makes the store work less well than it could.
	OnWarning func(error)

	// Clock replaces the server's clock, for tests. The server still expires keys
	// by its own, so start this one well ahead of that. Timeouts are in real time.
	Clock ratelimit.Clock
}

// A Store holds what the keys of any number of zones have used. It is safe for
// concurrent use.
type Store struct {
	endpoint   *endpoint
	keys       keyspace
	timeout    time.Duration
	errTimeout error
	onChange   func(error)
	clock      ratelimit.Clock // nil for the server's
	now        func() time.Time
	script     *valkey.Lua
	recent     *memory
	calendars  sync.Map // from calendar to *bounds

	backlog *Backlog
	onLoss  func(Loss)
	woken   chan struct{} // has keepUp run before its time
	// counting is set once a quota has been charged, and counted until that is marked.
	counting, counted atomic.Bool

	leases    *Leases
	keeper    *keeper
	onWarning func(error)

	health   atomic.Pointer[health]
	failures chan failure

	// peers are the servers that the last link knew of. Only supervise uses them.
	peers []string

	// settled is closed once callers need no longer wait for the first link.
	settled chan struct{}
	settle  func()

	ctx     context.Context
	stop    context.CancelFunc
	start   sync.Once
	running sync.WaitGroup
}

// health is a working link, or the reason why there is none.
type health struct {
	link *link
	err  error
}

// New checks the options. It dials nothing and starts no goroutine. No error of
// it, or of the store, holds a password.
func New(opts Options) (*Store, error) {
	e, err := parseURL(opts.URL)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	if opts.Timeout < 0 {
		return nil, fmt.Errorf("redisstore: the timeout must be positive, not %v", opts.Timeout)
	}
	if strings.ContainsAny(opts.Prefix, "{}") {
		return nil, fmt.Errorf("redisstore: the prefix %q cannot hold braces, by which Cluster places keys", opts.Prefix)
	}
	s := &Store{
		endpoint:  e,
		keys:      keyspace(cmp.Or(opts.Prefix, DefaultPrefix)),
		timeout:   cmp.Or(opts.Timeout, DefaultTimeout),
		onChange:  opts.OnChange,
		script:    valkey.NewLuaScript(scriptSource(), valkey.WithLoadSHA1(true)), // SHA-1 panics in FIPS mode
		clock:     opts.Clock,
		now:       time.Now,
		backlog:   cmp.Or(opts.Backlog, new(Backlog)),
		onLoss:    opts.OnLoss,
		leases:    cmp.Or(opts.Leases, new(Leases)),
		onWarning: opts.OnWarning,
		woken:     make(chan struct{}, 1),
		failures:  make(chan failure, 1),
		settled:   make(chan struct{}),
	}
	if s.clock != nil {
		s.now = s.clock.Now
	}
	s.recent, s.keeper = newMemory(s.now), newKeeper(s)
	s.errTimeout = fmt.Errorf("redisstore: no answer within %v", s.timeout)
	s.settle = sync.OnceFunc(func() { close(s.settled) })
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.health.Store(&health{err: errConnecting})
	return s, nil
}

// Start connects in the background, and reconnects until the store is closed.
// The first calls wait for the connection, within their timeout. Further Starts
// do nothing.
func (s *Store) Start() {
	s.start.Do(func() {
		s.running.Go(s.supervise)
		s.running.Go(s.keepUp)
		s.running.Go(s.keeper.run)
	})
}

// Close disconnects, and makes every later call fail at once. It may be called
// more than once.
func (s *Store) Close() {
	s.start.Do(func() {})
	s.stop()
	s.running.Wait()
	s.health.Store(&health{err: errClosed})
	s.settle()
	s.recent.forgetZones(func(string) bool { return true })
}

func (s *Store) connectTimeout() time.Duration { return max(connectTrips*s.timeout, minConnectTimeout) }

// connected returns the link, for which only the store's first callers wait.
func (s *Store) connected(ctx context.Context, deadline time.Time) (*link, error) {
	if h := s.health.Load(); h.link != nil {
		return h.link, ctx.Err()
	}
	select {
	case <-s.settled:
	case <-time.After(time.Until(deadline)):
		s.settle()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	h := s.health.Load()
	return h.link, h.err
}

// exchange runs calls over a link, and tells the supervisor if the server is at
// fault. It returns the first error.
func (s *Store) exchange(ctx context.Context, l *link, deadline time.Time, calls ...*call) error {
	if l.shedding.Load() {
		return errShedding
	}
	err := l.exchange(ctx, deadline, calls...)
	if err == nil {
		err = firstError(calls)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errFormat) {
		s.noteFailure(err, deadline.Add(-s.timeout))
	}
	return err
}

func (s *Store) noteFailure(err error, began time.Time) {
	select {
	case s.failures <- failure{err, began}:
	default:
	}
}

// run is exchange for callers that need no say in the link or the deadline.
func (s *Store) run(ctx context.Context, calls ...*call) error {
	deadline := time.Now().Add(s.timeout)
	l, err := s.connected(ctx, deadline)
	if err != nil {
		return err
	}
	return s.exchange(ctx, l, deadline, calls...)
}

func firstError(calls []*call) error {
	for _, c := range calls {
		if c.err != nil {
			return c.err
		}
	}
	return nil
}
