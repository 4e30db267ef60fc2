package redisstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// A process has one lease for all of its slots. With the time that the others take to
	// notice its end, the slots of one that dies are free within 15 s.
	leaseLength   = 11 * time.Second
	renewInterval = time.Second

	// A process that has lost its lease may not be the only one. It takes nobody for dead
	// until the others have had this many renewals to come back.
	renewalsToRejoin = 3
	// When the roster changes, waiting requests ask again at this many renewals. A key's record
	// can show a node alive for a little longer than the roster does.
	renewalsToPrompt = renewalsToRejoin + 2
	// Keys that are about to expire, and waiters that have missed a message, are found this seldom.
	renewalsToScan = 10

	// pollInterval is how often waiting requests ask if the process has no subscription.
	pollInterval = 100 * time.Millisecond
)

// A roster is the processes whose leases held at one time. The nil one takes none for dead.
type roster struct {
	// deadBefore is a lease's length before that time, on the server's clock.
	deadBefore int64
	live       string // their ids, as numbers
}

func (r *roster) appendTo(b []byte) []byte {
	if r == nil {
		r = new(roster)
	}
	return append(binary.LittleEndian.AppendUint32(appendNumbers(b, r.deadBefore), uint32(len(r.live))), r.live...)
}

// renewal is what one renewal leaves for the next.
type renewal struct {
	link                    *link
	live                    map[int64]bool
	count, rejoined, change int // how many there have been, and the counts at those two events
}

func (k *keeper) renewAlways() {
	var last renewal
	for interval := time.Duration(0); k.store.sleep(interval); {
		if interval = renewInterval; k.renew(&last) != nil {
			interval = probeInterval
		}
	}
}

// renew extends the process's lease, and learns who else has one.
func (k *keeper) renew(last *renewal) error {
	s := k.store
	h := s.health.Load()
	if h.link == nil {
		return h.err
	}
	wasListed, latest, err := k.enroll(h.link)
	if err != nil {
		return err
	}
	last.count++
	if !wasListed || h.link != last.link { // the server may have lost any of its slots
		last.link, last.rejoined, last.change = h.link, last.count, last.count
		k.mark(all)
	}
	live := map[int64]bool{}
	for ids := reader(latest.live); len(ids) >= 8; {
		live[ids.number()] = true
	}
	for id := range last.live {
		if !live[id] {
			last.change = last.count
		}
	}
	if last.live = live; last.count-last.rejoined < renewalsToRejoin {
		latest = nil
	}
	k.roster.Store(latest)

	if now := time.Now(); last.count%renewalsToScan == 0 {
		k.mark(func(h *holding) bool { return h.refresh.Before(now) })
	}
	if last.count-last.change < renewalsToPrompt || last.count%renewalsToScan == 0 {
		s.leases.promptAll()
	} else {
		s.leases.promptPools()
	}
	return nil
}

func (k *keeper) enroll(l *link) (wasListed bool, _ *roster, err error) {
	s := k.store
	ctx, cancel := context.WithTimeout(l.ctx, s.connectTimeout())
	defer cancel()
	command := l.client.B().Eval().Script(luaFile("roster")).Numkeys(1).Key(s.keys.rosterName()).
		Arg(string(appendNumbers(nil, s.leases.node, microseconds(leaseLength))), l.clockArgument())
	began := time.Now()
	text, err := l.client.Do(ctx, command.Build()).ToString()
	if err != nil {
		if !serverSaid(err, "FORMAT") { // a process with only long requests has no other call that could fail
			s.noteFailure(l.explain(err), began)
		}
		return false, nil, err
	}
	reply := reader(text)
	if len(reply) <= 8 {
		return false, nil, errReply
	}
	wasListed, now := reply.byte() == 1, reply.number()
	return wasListed, &roster{now - microseconds(leaseLength), string(reply)}, nil
}

// listenAlways has waiting requests ask again whenever the server says that their key may
// have a slot. Without a subscription they ask at an interval.
func (k *keeper) listenAlways() {
	s, warned := k.store, false
	for ; s.ctx.Err() == nil; s.sleep(pollInterval) {
		if l := s.health.Load().link; l != nil && !l.isDeaf.Load() {
			if err := k.listen(l); serverSaid(err, "NOPERM") || serverSaid(err, "ERR") {
				if l.isDeaf.Store(true); !warned && s.onWarning != nil {
					s.onWarning(fmt.Errorf("redisstore: requests that wait for slots must poll, since the channel %q cannot be used: %w", s.keys.channel(), err))
				}
				warned = true
			}
		}
		s.leases.promptAll()
	}
}

func (k *keeper) listen(l *link) error {
	s := k.store
	ctx := valkey.WithOnSubscriptionHook(l.ctx, func(valkey.PubSubSubscription) {
		go s.leases.promptAll() // for what was said before
	})
	return l.client.Receive(ctx, l.client.B().Subscribe().Channel(s.keys.channel()).Build(), func(m valkey.PubSubMessage) {
		if b, ok := s.keys.bucket(m.Message); ok {
			s.leases.prompt(b)
		}
	})
}
