package ratelimit

import "math/rand/v2"

const (
	// Eviction compares a few keys, and more only while all of those are
	// throttled. That costs the same in a table of any size.
	fewSamples  = 6
	manySamples = 64

	// maxEvictions bounds the work of one request under a lock. It is enough to
	// pay for the largest step by which a window grows.
	maxEvictions = 2048
)

// A standing ranks keys for eviction: the lowest goes first.
type standing uint8

const (
	asNew standing = iota
	owing
	refused
	banned
	pinned // in flight or waiting: never evicted
)

type victim struct {
	shard    *shard
	entry    *entry
	standing standing
	owed     int64
}

func (v victim) goesBefore(other victim) bool {
	switch {
	case v.standing != other.standing, v.standing == pinned:
		return v.standing < other.standing
	case v.owed != other.owed:
		return v.owed < other.owed
	}
	return v.entry.stamp < other.entry.stamp
}

// willDo reports whether a search can end with v as the best of its samples.
func (v victim) willDo(samples int) bool {
	return v.standing == asNew || v.standing == owing && samples >= fewSamples
}

func (s *shard) judge(e *entry, current *Limit) victim {
	v, d := victim{shard: s, entry: e, owed: s.owed(e, current)}, s.peek(e)
	switch {
	case d.queue != nil, v.owed > 0 && s.limitOf(e).kind == KindInFlight:
		v.standing = pinned
	case s.banLeft(e) > 0:
		v.standing = banned
	case v.owed == 0:
		v.standing = asNew
	case d.refusals > 0:
		v.standing = refused
	default:
		v.standing = owing
	}
	return v
}

// weakest looks at up to most keys for the one to forget first, other than keep.
func (s *shard) weakest(most int, keep Key, current *Limit) (best victim, samples int) {
	best = victim{shard: s, standing: pinned}
	// The newest entry comes first. In a flood it is a flood key, so a throttled
	// one is never the best choice. The others follow from a random place.
	newest, offset := len(s.entries)-1, rand.IntN(1<<30)
	for ; samples < min(len(s.entries), most) && !best.willDo(samples); samples++ {
		e := &s.entries[newest]
		if samples > 0 {
			e = &s.entries[(offset+samples)%newest]
		}
		if e.key() != keep {
			if v := s.judge(e, current); v.goesBefore(best) {
				best = v
			}
		}
	}
	return best, samples
}

// vacateWeakest vacates one key, and reports whether it found one that may go.
// The caller holds home. Other shards are asked when home offers too little
// choice, and only if they are free, since waiting for them could deadlock.
func (t *Table) vacateWeakest(home *shard, keep Key, current *Limit) bool {
	release := func(s *shard) {
		if s != home {
			s.mu.Unlock()
		}
	}
	best, samples := home.weakest(manySamples, keep, current)
	first := rand.IntN(len(t.shards))
	for i := range t.shards {
		if best.willDo(samples) || samples >= 2*manySamples {
			break
		}
		s := &t.shards[(first+i)&(len(t.shards)-1)]
		if !s.mu.TryLock() {
			continue
		}
		// A shard much smaller than home is spared. Once drained, it could not
		// make room for a newcomer while the others are busy.
		if best.standing == pinned || 2*len(s.entries) > len(home.entries) {
			s.latest = max(s.latest, home.latest)
			v, n := s.weakest(max(manySamples/len(t.shards), 1), keep, current)
			samples += n
			if v.goesBefore(best) {
				s, best = best.shard, v
			}
		}
		release(s)
	}
	defer release(best.shard)
	if best.standing == pinned {
		return false
	}
	if best.standing != asNew {
		t.evictions.Add(1)
	}
	best.shard.vacate(best.entry)
	return true
}

// evict is vacateWeakest for a caller that does not need the place.
func (t *Table) evict(home *shard, keep Key, current *Limit) bool {
	found := t.vacateWeakest(home, keep, current)
	if found {
		t.keys.Add(-1)
	}
	return found
}

// reserveKey counts one more key. In a full table it takes over the place of
// another, so that no other shard can take it first.
func (t *Table) reserveKey(home *shard, key Key, current *Limit) {
	for {
		n := t.keys.Load()
		if n >= t.maxKeys.Load() || t.bytes()+bytesPerKey > t.maxBytes.Load() {
			break
		}
		if t.keys.CompareAndSwap(n, n+1) {
			return
		}
	}
	if !t.vacateWeakest(home, key, current) {
		t.keys.Add(1)
	} else if t.overBounds() {
		t.evict(home, key, current) // so that an excess dwindles
	}
}

func (t *Table) overBounds() bool {
	return t.keys.Load() > t.maxKeys.Load() || t.bytes() > t.maxBytes.Load()
}

// account weighs e after a change, and if it grew, evicts other keys to make
// room. That may move e.
func (s *shard) account(e *entry, current *Limit) {
	if !s.reweigh(e) {
		return
	}
	keep := e.key()
	for range maxEvictions {
		if !s.table.overBounds() || !s.table.evict(s, keep, current) {
			return
		}
	}
}

// Resize changes the bounds that [Options] set, and forgets keys until they
// hold. current is as for [Table.Sweep].
func (t *Table) Resize(maxKeys int, maxBytes int64, current *Limit) {
	t.setBounds(maxKeys, maxBytes)
	if !t.overBounds() {
		return
	}
	// The shards take turns, or the first would lose its heaviest users too.
	for i, failures := 0, 0; t.overBounds() && failures < len(t.shards); i++ {
		s := &t.shards[i&(len(t.shards)-1)]
		s.lock(t.now())
		if failures++; t.evict(s, Key{}, current) {
			failures = 0
		}
		s.mu.Unlock()
	}
	t.shrink()
}
