package redisstore

import (
	"fmt"
	"time"
)

const (
	probeInterval  = 100 * time.Millisecond
	redialInterval = 500 * time.Millisecond

	// A server that passes its probes is down all the same after this many
	// spells of failure, each within strikeSpan of the one before.
	maxStrikes = 3
	strikeSpan = 2 * time.Second

	// A server that was down must pass probes for a while before it gets calls.
	// That while doubles each time that it fails again within stableSpan.
	minProbation = 200 * time.Millisecond
	maxProbation = 15 * time.Second
	stableSpan   = 10 * time.Second
)

// A failure is the error of a call, and when that call began.
type failure struct {
	err   error
	began time.Time
}

// supervise keeps the store connected until it is closed. Each attempt has a
// new client, which finds the masters anew.
func (s *Store) supervise() {
	var probation time.Duration
	down := false
	report := func(h health) {
		if s.ctx.Err() != nil {
			return
		}
		s.health.Store(&h)
		s.settle()
		if was := down; was != (h.err != nil) {
			if down = !was; s.onChange != nil {
				s.onChange(h.err)
			}
		}
	}
	for {
		l, anchors, err := s.connect(probation)
		if err == nil {
			report(health{link: l})
			since := time.Now()
			err = s.watch(l, anchors)
			if probation *= 2; time.Since(since) > stableSpan {
				probation = 0
			}
		}
		report(health{err: fmt.Errorf("%w; the store is down", err)})
		if l != nil {
			l.close()
		}
		probation = min(max(probation, minProbation), maxProbation)
		if !s.sleep(redialInterval) {
			return
		}
	}
}

// connect dials, and probes for the length of the probation. The link, if there
// is one, must be closed also after an error.
func (s *Store) connect(probation time.Duration) (l *link, anchors []string, err error) {
	if l, err = s.dial(s.ctx); err != nil {
		return nil, nil, err
	}
	if anchors, err = l.anchors(s.ctx); err != nil {
		return l, nil, err
	}
	err = l.probe(s.ctx, anchors, s.connectTimeout()) // dials the other masters, and loads the script
	for ; err == nil && probation > 0 && s.sleep(probeInterval); probation -= probeInterval {
		err = l.probe(s.ctx, anchors, s.timeout)
	}
	return l, anchors, err
}

// watch returns once the link is not worth more calls. One slow moment, or one
// lost connection, fails the calls under way and no others.
func (s *Store) watch(l *link, anchors []string) error {
	strikes, cleared := 0, time.Now().Add(-s.timeout)
	for {
		select {
		case <-s.ctx.Done():
			return errClosed
		case f := <-s.failures:
			if f.began.Before(cleared) {
				continue
			}
			if strikes++; time.Since(cleared) > strikeSpan+s.timeout {
				strikes = 1
			}
			if strikes == maxStrikes {
				return f.err
			}
			if err := l.probe(s.ctx, anchors, s.timeout); err != nil {
				return err
			}
			cleared = time.Now()
		}
	}
}

// sleep reports whether d passed before the store was closed.
func (s *Store) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}
