package redisstore

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
)

// A Loss says that counts of quotas are missing, and when that was found.
type Loss struct {
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
}

const (
	// lossesName is the hash in which nodes tell each other of losses. Its 1 is the format.
	lossesName = "losses:1"
	// A loss is kept for two periods of the longest quota.
	lossKept = 2 * 366 * 24 * time.Hour
	// One cause is noted once in lossInterval, and a node keeps its last maxLosses.
	lossInterval = time.Minute
	maxLosses    = 16

	markKept = 40 * 24 * time.Hour
)

// A mark is a value that this node has written on a master after charging a quota.
// A server that lacks it later, or has an older one, has lost data.
type mark struct {
	Server  string `json:"server"`
	Written int64  `json:"written"` // in Unix microseconds, which is also the value
}

// Losses returns what any Store of this prefix has found lost, oldest first. A Store
// finds that the server has lost data only if it has charged a quota itself.
func (s *Store) Losses(ctx context.Context) []Loss {
	s.audit(ctx)
	s.backlog.mu.Lock()
	losses := slices.Clone(s.backlog.losses)
	s.backlog.mu.Unlock()
	shared := s.Shelf(lossesName)
	names, _ := shared.List(ctx) // an ACL may forbid hashes, which leaves this node's own
	for _, name := range names {
		var loss Loss
		if json.Unmarshal([]byte(name), &loss) != nil {
			continue
		}
		if s.now().Sub(loss.At) > lossKept {
			_ = shared.Delete(ctx, name) // or else the next call does
		}
		losses = append(losses, loss)
	}
	slices.SortFunc(losses, func(a, b Loss) int { return a.At.Compare(b.At) })
	return slices.CompactFunc(losses, func(a, b Loss) bool { return a.Cause == b.Cause && a.At.Sub(b.At).Abs() < lossInterval })
}

func (s *Store) noteLoss(cause string) {
	loss, b := Loss{s.now().UTC(), cause}, s.backlog
	b.mu.Lock()
	known := slices.ContainsFunc(b.losses, func(l Loss) bool { return l.Cause == cause && loss.At.Sub(l.At) < lossInterval })
	if !known {
		b.losses = append(b.losses[max(len(b.losses)+1-maxLosses, 0):], loss)
	}
	// A server that has lost data has lost the earlier losses too.
	b.unshared = slices.Clone(b.losses)
	b.mu.Unlock()
	if !known && s.onLoss != nil {
		s.onLoss(loss)
	}
}

// noteCounting follows a change to a quota. The first is marked at once.
func (s *Store) noteCounting() {
	if !s.counted.Load() && !s.counted.Swap(true) && !s.counting.Swap(true) {
		s.wake()
	}
}

// audit looks for losses, and tells the other nodes of them. What fails is left to
// the next call.
func (s *Store) audit(ctx context.Context) {
	b := s.backlog
	b.auditing.Lock()
	defer b.auditing.Unlock()
	b.mu.Lock()
	b.initLocked()
	overflowed, marks := b.overflowed, maps.Clone(b.marks)
	b.overflowed = false
	b.mu.Unlock()
	if overflowed {
		s.noteLoss("Redis was away, and a node had no room for all that it served meanwhile")
	}
	l := s.health.Load().link
	if l == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.connectTimeout())
	defer cancel()
	if s.checkMarks(ctx, l, marks) == nil && s.counted.Swap(false) && s.writeMarks(ctx, l, marks) != nil {
		s.counted.Store(true)
	}
	b.mu.Lock()
	b.marks = marks
	unshared := b.unshared
	b.unshared = nil
	b.mu.Unlock()
	for _, loss := range unshared {
		name, _ := json.Marshal(loss) // only a year past 9999 could fail
		// This node goes on reporting it, whether or not the others learn of it.
		_ = s.Shelf(lossesName).Store(ctx, string(name), nil)
	}
}

// server tells apart the Stores that share a backlog, but not their counts.
func (s *Store) server() string {
	return fmt.Sprint(s.endpoint.addresses[0], "/", s.endpoint.db, "/", s.keys)
}

// checkMarks notes a loss if the server lacks one of the marks, and drops that mark.
func (s *Store) checkMarks(ctx context.Context, l *link, marks map[string]mark) error {
	for name, m := range marks {
		if time.Since(time.UnixMicro(m.Written)) > markKept-time.Hour {
			delete(marks, name)
		} else if m.Server == s.server() {
			value, err := l.client.Do(ctx, l.client.B().Getrange().Key(name).Start(0).End(-1).Build()).ToString()
			if err != nil {
				return err
			}
			if stored, _ := strconv.ParseInt(value, 10, 64); stored < m.Written {
				delete(marks, name)
				s.counting.Store(false)
				s.noteLoss("Redis came back empty, or with older data")
			}
		}
	}
	return nil
}

// writeMarks replaces the marks of this server with new ones.
func (s *Store) writeMarks(ctx context.Context, l *link, marks map[string]mark) error {
	m, written := mark{s.server(), time.Now().UnixMicro()}, map[string]mark{}
	for _, anchor := range l.masters {
		name := anchor + ":" + strconv.FormatInt(s.backlog.writer, 36)
		m.Written = max(m.Written, marks[name].Written+1) // the clock may step back
		command := l.client.B().Eval().Script(luaFile("mark")).Numkeys(1).Key(name).
			Arg(strconv.FormatInt(m.Written, 10), strconv.FormatInt(markKept.Milliseconds(), 10)).Build()
		if err := l.client.Do(ctx, command).Error(); err != nil {
			return err
		}
		written[name] = m
	}
	maps.DeleteFunc(marks, func(_ string, old mark) bool { return old.Server == m.Server })
	maps.Copy(marks, written)
	return nil
}
