package redisstore

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A Line is a process's requests for a pool: the slots of one key, which all processes
// share out among their clients. It is mostly a [capacity.Queue] with Shared set.
type Line interface {
	Flows() (flows []capacity.Flow, usual time.Duration)
	Grant(flow capacity.Flow, free func()) bool
	// Stranded is called again and again while the server is down.
	Stranded()
}

// Offer has the free slots of a claim's key given to its Line, in a fair order with those of
// other processes. Call it whenever a request joins the line. It never waits.
func (s *Store) Offer(c *Claim) {
	s.UseSlots()
	s.leases.mu.Lock()
	defer s.leases.mu.Unlock()
	s.keeper.markLocked(c.bucket(), s.leases.watchLocked(s, c))
}

// An offer is a line's flows as the script takes them.
type offer struct {
	line    Line
	byID    map[int64]capacity.Flow
	waiting int64
	encoded string
}

func offerOf(line Line, node, slots int64) *offer {
	flows, usual := line.Flows()
	o, encoded := &offer{line: line, byID: map[int64]capacity.Flow{}}, appendNumbers(nil, microseconds(usual), slots)
	for _, flow := range flows {
		id := node
		if !flow.IsAll {
			raw := flow.Key.Bytes()
			digest := sha256.Sum256(raw[:])
			id = int64(binary.BigEndian.Uint64(digest[:]) % maxExact)
		}
		o.byID[id], o.waiting = flow, o.waiting+int64(flow.Waiting)
		encoded = appendNumbers(encoded, id, flow.Weight, int64(flow.Running), int64(flow.Waiting))
	}
	o.encoded = string(encoded)
	return o
}

// endOffer hands the slots that an offer got to its line.
func (k *keeper) endOffer(r *reporting) {
	l, reply, again := k.store.leases, reader(r.sent.reply), time.Duration(0)
	if len(reply) >= 8 {
		again = reply.duration()
	}
	l.end(k, r.bucket, grant{r.number, int64(len(reply) / 8)}, true)
	b, one := r.bucket, grant{r.number, 1}
	for free := func() { l.release(b, one) }; len(reply) >= 8; {
		if !r.offer.line.Grant(r.offer.byID[reply.number()], free) { // its requests have left meanwhile
			free()
		}
	}
	if again > 0 { // in case another process misses its turn
		l.promptAfter(b, again)
	}
	if len(r.offer.byID) == 0 {
		k.dropLine(b)
	}
}

func (l *Leases) promptAfter(b bucket, d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.waiting[b]; h != nil && h.retry == nil {
		h.retry = time.AfterFunc(d, func() { l.prompt(b) })
	} else if h != nil {
		h.retry.Reset(d)
	}
}

// dropLine forgets the line of a pool that is no longer used.
func (k *keeper) dropLine(b bucket) {
	l := k.store.leases
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.waiting[b]; h != nil && h.held == 0 && len(h.unanswered) == 0 && k.unreported[b] == nil {
		delete(l.waiting, b)
		l.dropIfIdleLocked(b, h)
	}
}

// promptPools keeps the offers of pools fresh, also of those whose requests all started at once.
func (l *Leases) promptPools() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for b, h := range l.waiting {
		if h.line != nil {
			l.markLocked(b, h)
		}
	}
}

func (k *keeper) strandLines() {
	if k.store.health.Load().link != nil {
		return
	}
	var lines []Line
	l := k.store.leases
	l.mu.Lock()
	for _, h := range l.waiting {
		if h.line != nil && h.via == k.store {
			lines = append(lines, h.line)
		}
	}
	l.mu.Unlock()
	for _, line := range lines {
		line.Stranded()
	}
}
