package zone

import (
	"slices"
	"sync"
	"sync/atomic"
)

// committed holds the sets of the configs that have started and are not yet
// cleaned up. Caddy can still reject the newest, and the one before is then
// live again.
var committed struct {
	sync.Mutex
	sets []*Set
}

// Live returns the set of the running config.
func Live() *Set {
	committed.Lock()
	defer committed.Unlock()
	if len(committed.sets) == 0 {
		return nil
	}
	return committed.sets[len(committed.sets)-1]
}

// Commit makes s the live set.
func (s *Set) Commit() {
	committed.Lock()
	committed.sets = append(committed.sets, s)
	committed.Unlock()
	s.takeOverWaiters()
}

// Retire undoes [Set.Commit]. Requests that are under way can still use s.
func (s *Set) Retire() {
	committed.Lock()
	committed.sets = slices.DeleteFunc(committed.sets, func(other *Set) bool { return other == s })
	committed.Unlock()
	Live().takeOverWaiters()
	for _, z := range s.Ending() {
		if z.Pool != nil { // its connection may close before its last waiter has a slot
			alone := *z.Capacity
			alone.Shared = false
			z.Slots.configure(&alone)
		}
	}
}

// Ending returns the zones of s whose counts no other committed set has.
func (s *Set) Ending() []*Zone {
	committed.Lock()
	others := slices.DeleteFunc(slices.Clone(committed.sets), func(other *Set) bool { return other == s })
	committed.Unlock()
	return s.notIn(others...)
}

// notIn returns the zones of s whose counts none of the others has.
func (s *Set) notIn(others ...*Set) []*Zone {
	kept := map[*state]bool{}
	for _, other := range others {
		for _, z := range other.Zones() {
			kept[z.state] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Zones()), func(z *Zone) bool { return kept[z.state] })
}

// takeOverWaiters makes s judge the requests that earlier configs still hold.
func (s *Set) takeOverWaiters() {
	for _, z := range s.Zones() {
		if z.live.Swap(z) != z {
			if z.Slots.configure(z.Capacity); z.Pool != nil {
				z.Pool.Join()
			}
			z.Queue.WakeAll()
		}
	}
}

var changes atomic.Uint64

// Changes returns how often [NoteChange] has been called.
func Changes() uint64 { return changes.Load() }

// NoteChange follows whatever an operator has changed. Every held request asks again,
// since a change to one zone can free or refuse the requests that wait in any.
func NoteChange() {
	changes.Add(1)
	for _, z := range Live().Zones() {
		z.Queue.WakeAll()
	}
}
