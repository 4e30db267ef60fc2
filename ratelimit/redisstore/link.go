package redisstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// minConnectTimeout leaves time for DNS, TLS and Cluster's discovery.
	minConnectTimeout = 2 * time.Second

	// Calls that arrive while all senders are busy go as one script, which costs
	// the server far less than a script each.
	senders  = 2
	maxBatch = 128

	bufferSize = 32 << 10
)

var (
	errFormat = errors.New("redisstore: a key holds a value of an unknown format: a newer release or another program wrote it")
	errReply  = errors.New("redisstore: the server's reply is malformed")
)

// A link is one client, from its dialling until the store goes down.
type link struct {
	store   *Store
	client  valkey.Client
	cluster bool
	queue   chan *call

	// Ending ctx closes every socket, which is the only way to free all that
	// wait inside the client for a server that is frozen.
	ctx     context.Context
	cut     context.CancelFunc
	sending sync.WaitGroup
}

func (s *Store) dial(ctx context.Context) (*link, error) {
	e := s.endpoint
	tlsConfig, err := e.tlsConfig()
	if err != nil {
		return nil, e.explain(err)
	}
	l := &link{store: s, queue: make(chan *call, senders*maxBatch)}
	l.ctx, l.cut = context.WithCancel(ctx)
	dialer := net.Dialer{Timeout: s.connectTimeout()}
	l.client, err = valkey.NewClient(valkey.ClientOption{
		InitAddress: e.addresses,
		Username:    e.username,
		Password:    e.password,
		SelectDB:    e.db,
		TLSConfig:   tlsConfig,
		Dialer:      dialer,
		DialCtxFn:   l.dialSocket,
		Sentinel: valkey.SentinelOption{
			MasterSet: e.parameters.Get("master_set"),
			Username:  e.parameters.Get("sentinel_username"),
			Password:  e.parameters.Get("sentinel_password"),
			TLSConfig: tlsConfig,
			Dialer:    dialer,

			TopologyRefreshInterval: 5 * time.Second,
		},
		ClusterOption:       valkey.ClusterOption{MaxMovedRedirections: 4},
		ConnWriteTimeout:    s.connectTimeout(),
		ReadBufferEachConn:  bufferSize,
		WriteBufferEachConn: bufferSize,
		PipelineMultiplex:   -1,   // one connection to each server
		AlwaysPipelining:    true, // notices at once when the server closes it
		DisableCache:        true,
		DisableRetry:        true,
	})
	if err != nil {
		l.cut()
		return nil, e.explain(err)
	}
	if l.cluster = l.client.Mode() == valkey.ClientModeCluster; !l.cluster {
		for range senders {
			l.sending.Go(l.sendBatches)
		}
	}
	return l, nil
}

// A socket is a connection that closes with its link.
type socket struct {
	net.Conn
	detach func() bool
}

func (s socket) Close() error {
	s.detach()
	return s.Conn.Close()
}

func (l *link) dialSocket(ctx context.Context, address string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	if err := l.ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()

	dial := dialer.DialContext
	if config != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext
	}
	conn, err := dial(ctx, l.store.endpoint.network, address)
	if err != nil {
		return nil, err
	}
	return socket{conn, context.AfterFunc(l.ctx, func() { conn.Close() })}, nil
}

func (l *link) close() {
	l.cut()
	l.client.Close()
	l.sending.Wait()
}

// exchange sends calls at once, and waits until each has its reply or its
// error. After an error of its own, only calls that have finished may be read.
func (l *link) exchange(ctx context.Context, deadline time.Time, calls ...*call) error {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for _, c := range calls {
		c.deadline, c.done = deadline, make(chan struct{})
		if l.cluster {
			go l.send([]*call{c})
			continue
		}
		select {
		case l.queue <- c:
		case <-timer.C:
			return l.store.errTimeout
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for _, c := range calls {
		select {
		case <-c.done:
		case <-timer.C:
			return l.store.errTimeout
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// answered reports whether the call has a reply that can be read.
func (c *call) answered() bool {
	select {
	case <-c.done:
		return c.err == nil
	default:
		return false
	}
}

func (l *link) sendBatches() {
	batch := make([]*call, 0, maxBatch)
	for {
		select {
		case c := <-l.queue:
			batch = append(batch[:0], c)
		case <-l.ctx.Done():
			return
		}
		for more := true; more && len(batch) < maxBatch; {
			select {
			case c := <-l.queue:
				batch = append(batch, c)
			default:
				more = false
			}
		}
		l.send(batch)
	}
}

// send runs the calls that anyone still waits for as one script. Exec sends it
// again only after NOSCRIPT, MOVED or ASK, which all say that it did not run.
func (l *link) send(batch []*call) {
	now, live := time.Now(), batch[:0]
	keys, requests := make([]string, 0, len(batch)), make([]string, 0, len(batch))
	for _, c := range batch {
		if now.Before(c.deadline) {
			live, keys, requests = append(live, c), append(keys, c.keys...), append(requests, valkey.BinaryString(c.request))
		}
	}
	if len(live) == 0 {
		return
	}
	replies, err := l.store.script.Exec(context.Background(), l.client, keys, requests).ToArray()
	if down := l.store.health.Load().err; err != nil && down != nil && l.ctx.Err() != nil {
		err = down // the reason why the link was cut
	} else if err != nil {
		err = l.store.endpoint.explain(err)
	} else if len(replies) != len(live) {
		err = fmt.Errorf("%w: %d answers to %d calls", errReply, len(replies), len(live))
	}
	for i, c := range live {
		if c.err = err; err == nil {
			if c.reply, c.err = replies[i].ToString(); c.err != nil {
				c.err = errFormat
			}
		}
		close(c.done)
	}
}
