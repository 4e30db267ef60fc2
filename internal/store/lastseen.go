package store

import (
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const (
	maxSightings = 50_000 // of one zone, which take about 6 MB

	// A new key has this many others looked at, to drop those whose time is over.
	evictionSample = 8
)

// LastSeen holds what the shared store last told this node about a zone's keys,
// so that a [Fallback] can answer when it cannot ask. It keeps the keys that are
// exhausted, and those that have used part of a quota. The zero value is ready,
// and the nil one remembers nothing.
type LastSeen struct {
	mu   sync.Mutex
	keys map[ratelimit.Key]sighting
}

// An instant is the time since the process started. It is a third of the size of
// a [time.Time].
type instant time.Duration

var processStart = time.Now()

func (t instant) add(d time.Duration) instant {
	return t + instant(min(d, ratelimit.Never-max(time.Duration(t), 0)))
}

// A sighting is one answer of the shared store about a key.
type sighting struct {
	seen   instant
	window time.Duration // of the limit that it was given under

	used int64   // in units, so that a key whose limit is raised is free again
	more instant // when the key has at least one more unit
	cost int64   // of the claim
	due  instant // when that cost fits; not before more

	open            bool // the claim may yet be refunded
	refused, banned bool
}

// sightingOf reads a decided claim that has its Remaining and Reset.
func sightingOf(c *Claim, now instant) sighting {
	s := sighting{
		seen: now, window: c.Limit.Window(), used: c.Ceiling() - c.Remaining, more: now.add(c.Reset), cost: c.Cost,
		open: c.Pending || c.Open && c.Charged, refused: !c.OK, banned: c.Banned,
	}
	if s.due = s.more; !c.OK && c.Ahead == 0 && c.RetryAfter != ratelimit.Never {
		s.due = max(s.due, now.add(c.RetryAfter))
	}
	return s
}

// lacks reports whether the key has no room for a cost under the claim's limit.
func (s sighting) lacks(cost int64, c *Claim) bool {
	if c.Estimate && c.Limit.Kind() == ratelimit.KindQuota {
		cost = min(cost, 1) // the reserve shrinks to what is left
	}
	return cost > 0 && s.used+cost > c.Ceiling()
}

// worth is greater for a sighting that it would do more harm to forget.
func (s sighting) worth() int64 {
	if s.refused {
		return ratelimit.MaxSize + int64(time.Duration(s.due)/time.Second)
	}
	return s.used
}

// note takes in the answer to a claim.
func (l *LastSeen) note(c *Claim, now instant) {
	if l == nil || c.Ceiling() == 0 { // which says nothing of what the key has used
		return
	}
	s := sightingOf(c, now)
	l.mu.Lock()
	defer l.mu.Unlock()
	// The answers to calls that overlap come in any order.
	if other, known := l.keys[c.Key]; !known || other.seen <= c.asked || other.used <= s.used && !other.banned {
		l.putLocked(c, s, now)
	}
}

// settle corrects what a key has used, by the difference between a claim's real
// cost and its charge.
func (l *LastSeen) settle(c *Claim, cost int64, now instant) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s, known := l.keys[c.Key]
	if !known && cost <= c.Cost {
		return
	}
	if !known {
		s = sightingOf(c, c.asked)
	}
	s.used, s.open = min(s.used+min(max(cost, 0), ratelimit.MaxSize)-c.Cost, ratelimit.MaxSize), false
	l.putLocked(c, s, now)
}

// putLocked keeps s if it could matter in an outage. Otherwise it forgets the key.
func (l *LastSeen) putLocked(c *Claim, s sighting, now instant) {
	matters := s.banned || s.lacks(max(c.Cost, 1), c) || s.used > 0 && c.Limit.Kind() == ratelimit.KindQuota
	if !matters || s.due <= now {
		delete(l.keys, c.Key)
		return
	}
	if l.keys == nil {
		l.keys = map[ratelimit.Key]sighting{}
	}
	before := len(l.keys)
	if l.keys[c.Key] = s; len(l.keys) > before {
		l.trimLocked(c.Key, now)
	}
}

// trimLocked follows the addition of a key, which may itself be the one to go.
func (l *LastSeen) trimLocked(added ratelimit.Key, now instant) {
	victim, least, looked := added, l.keys[added].worth(), 0
	for key, s := range l.keys {
		if s.due <= now {
			delete(l.keys, key)
		} else if s.worth() < least {
			victim, least = key, s.worth()
		}
		if looked++; looked == evictionSample {
			break
		}
	}
	if len(l.keys) > maxSightings {
		delete(l.keys, victim)
	}
}

// recall returns the sighting that still holds for a claim, or the zero one.
func (l *LastSeen) recall(c *Claim, now instant) sighting {
	if l == nil {
		return sighting{}
	}
	l.mu.Lock()
	s := l.keys[c.Key]
	l.mu.Unlock()
	if c.Cost < s.cost {
		s.due = s.more
	}
	// A limit that has become faster frees the key sooner than the store said.
	if s.due <= now || !s.banned && c.Limit.Window() < s.window {
		return sighting{}
	}
	return s
}

// refusal returns what the shared store would still answer, if that is not to pass.
func (s sighting) refusal(c *Claim, now instant) (out ratelimit.Outcome, refuses bool) {
	if !s.banned && (s.open || s.used == 0 || !s.lacks(c.Cost, c)) {
		return out, false
	}
	out.RetryAfter, out.Reset, out.Banned = time.Duration(s.due-now), time.Duration(max(s.more-now, 0)), s.banned
	if !s.banned {
		out.Remaining = max(c.Ceiling()-s.used, 0)
	}
	if !s.banned && c.Limit.Window() == ratelimit.Never {
		out.RetryAfter, out.Reset = ratelimit.Never, ratelimit.Never
	} else if c.Cost > c.Ceiling() {
		out.RetryAfter = ratelimit.Never
	}
	out.Deferred = c.Defer && !c.Monitor && !s.banned && out.RetryAfter <= c.MaxWait
	return out, true
}

// ban notes a ban that this node has asked for. It replaces any earlier one.
func (l *LastSeen) ban(key ratelimit.Key, limit *ratelimit.Limit, d time.Duration, now instant) {
	c := &Claim{asked: now}
	c.Key, c.Limit, c.Banned, c.RetryAfter, c.Reset = key, limit, true, d, d
	l.note(c, now)
}

// adjust follows an adjustment that this node has asked for.
func (l *LastSeen) adjust(key ratelimit.Key, by int64) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s, known := l.keys[key]; known {
		s.used = max(s.used+by, 0)
		l.keys[key] = s
	}
}

func (l *LastSeen) forget(key ratelimit.Key) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.keys, key)
	}
}

func (l *LastSeen) forgetAll() {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.keys = nil
	}
}
