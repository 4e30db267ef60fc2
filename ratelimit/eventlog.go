package ratelimit

import (
	"strings"
	"sync"
	"time"
)

// An EventLog records when things happened to each key, exactly. It is the
// bookkeeping of a sliding window, for callers that bring their own times and
// rules. It grows until it is purged. The zero value is an empty log.
type EventLog struct {
	mu   sync.Mutex
	keys map[string]*timeline
}

// instant differs from UnixNano in being defined for the zero Time.
func instant(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

// Record adds an event. Times need not be in order, though an event costs more
// the further back it lies.
func (l *EventLog) Record(key string, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := l.keys[key]
	if events == nil {
		if l.keys == nil {
			l.keys = map[string]*timeline{}
		}
		events = new(timeline)
		l.keys[strings.Clone(key)] = events // or it would pin the text it was cut from
	}
	events.add(instant(at), 1)
}

// Count returns the key's events at or after since.
func (l *EventLog) Count(key string, since time.Time) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if events := l.keys[key]; events != nil {
		return events.countSince(instant(since))
	}
	return 0
}

// Reset forgets the key's events.
func (l *EventLog) Reset(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.keys, key)
}

// Purge forgets the events of all keys that are strictly older than before, and
// returns how many went.
func (l *EventLog) Purge(before time.Time) (purged int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, events := range l.keys {
		purged += events.dropBefore(instant(before))
		if len(events.live()) == 0 {
			delete(l.keys, key)
		}
	}
	return purged
}
