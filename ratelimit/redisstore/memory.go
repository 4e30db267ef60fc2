package redisstore

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const (
	memoryShards  = 64
	memosPerShard = 256
	evictionTries = 8
)

// A memory holds the outcomes of recent decisions that charged nothing, so that
// a flood of refused requests does not reach the server.
type memory struct {
	now    func() time.Time
	seed   maphash.Seed
	shards [memoryShards]memoryShard
}

type memoryShard struct {
	mu    sync.Mutex
	memos map[bucket]*memo

	// outdated is when a bucket here last changed other than by a decision. The
	// answer to a call from before then is not remembered.
	outdated time.Time
}

type bucket struct {
	zone string
	key  ratelimit.Key
}

func (c *Claim) bucket() bucket { return bucket{c.Zone, c.Key} }

func newMemory(now func() time.Time) *memory { return &memory{now: now, seed: maphash.MakeSeed()} }

// lock returns the bucket's shard, locked.
func (m *memory) lock(b bucket) *memoryShard {
	s := &m.shards[maphash.Comparable(m.seed, b)%memoryShards]
	s.mu.Lock()
	return s
}

// recall sets every outcome from memory, and reports whether that settles the
// decision. It does if all outcomes are there and none would have to be charged,
// or if one refuses a flood, whatever the others might be.
func (m *memory) recall(op operation, claims []Claim, now time.Time) bool {
	var veto *Claim
	allExact, wouldCharge := true, false
	for i := range claims {
		c, how := &claims[i], unknown
		m.visit(c.bucket(), func(known *memo) { how = known.answer(op, c, now) })
		switch {
		case how == mustAsk:
			return false
		case how == unknown:
			c.Outcome = ratelimit.Outcome{Decision: ratelimit.Decision{OK: true}, Remaining: c.Ceiling()}
		case !c.OK && !c.Monitor:
			veto = c
		}
		allExact, wouldCharge = allExact && how == exact, wouldCharge || c.OK || c.rule.kind == ratelimit.KindQuota
	}
	if !allExact {
		flooding := false
		if veto != nil {
			m.visit(veto.bucket(), func(known *memo) {
				known.questions++
				flooding = known.questions > freeQuestions
			})
		}
		if !flooding {
			return false
		}
	}
	if op == opDecide && wouldCharge && veto == nil {
		return false
	}
	for i := range claims {
		if c := &claims[i]; !c.OK && op != opCheck {
			m.visit(c.bucket(), func(known *memo) { known.refusals++ })
		}
	}
	return true
}

// visit calls f with the bucket's memo, locked, if there is one.
func (m *memory) visit(b bucket, f func(*memo)) {
	s := m.lock(b)
	defer s.mu.Unlock()
	if known := s.memos[b]; known != nil {
		f(known)
	}
}

// remember keeps the outcomes of a call that was sent at the given time.
func (m *memory) remember(op operation, claims []Claim, sent time.Time) {
	useful := op != opDecide || !passes(claims)
	for i := range claims {
		c := &claims[i]
		s := m.lock(c.bucket())
		if (useful || !c.OK) && !c.Deferred && sent.After(s.outdated) && !sharesBucket(claims, i) {
			s.put(op, c, sent, m.now())
		} else if known := s.memos[c.bucket()]; known != nil {
			known.noteCharge(c)
		}
		s.mu.Unlock()
	}
}

// sharesBucket reports whether the outcome of claims[i] depends on another's.
func sharesBucket(claims []Claim, i int) bool {
	for j := range claims {
		if j != i && claims[j].bucket() == claims[i].bucket() {
			return true
		}
	}
	return false
}

func (s *memoryShard) put(op operation, c *Claim, sent, received time.Time) {
	known := s.memos[c.bucket()]
	if known == nil {
		if !s.makeRoom() {
			return
		}
		known = new(memo)
		s.memos[c.bucket()] = known
	}
	known.set(op, c, sent, received)
}

// makeRoom reports whether a memo can be added. It loses no count to do so.
func (s *memoryShard) makeRoom() bool {
	if s.memos == nil {
		s.memos = map[bucket]*memo{}
	}
	tries := 0
	for b, known := range s.memos {
		if tries++; len(s.memos) < memosPerShard || tries > evictionTries {
			break
		}
		if known.refusals == 0 {
			delete(s.memos, b)
		}
	}
	return len(s.memos) < memosPerShard
}

// outdate ends the memo of a bucket, but keeps its count.
func (m *memory) outdate(b bucket) {
	s := m.lock(b)
	defer s.mu.Unlock()
	s.outdated = m.now()
	if known := s.memos[b]; known != nil {
		known.expires = time.Time{}
	}
}

func (m *memory) forget(b bucket) {
	s := m.lock(b)
	defer s.mu.Unlock()
	s.outdated = m.now()
	delete(s.memos, b)
}

func (m *memory) forgetZones(match func(zone string) bool) {
	m.walk(func(s *memoryShard) {
		s.outdated = m.now()
		for b := range s.memos {
			if match(b.zone) {
				delete(s.memos, b)
			}
		}
	})
}

// collect takes the counts that the server has yet to hear of, and drops the
// memos that have expired.
func (m *memory) collect(take func(b bucket, r rule, refusals int64)) {
	now := m.now()
	m.walk(func(s *memoryShard) {
		for b, known := range s.memos {
			if known.refusals > 0 {
				take(b, known.question.rule, known.refusals)
				known.refusals = 0
			}
			if now.After(known.expires) {
				delete(s.memos, b)
			}
		}
		if len(s.memos) == 0 {
			s.memos = nil
		}
	})
}

func (m *memory) walk(visit func(*memoryShard)) {
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		visit(s)
		s.mu.Unlock()
	}
}
