package zone

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Set is the zones of one config. The nil Set is empty.
type Set struct {
	zones  []*Zone
	byName map[string][]*Zone
}

// Options say what a [Set] counts with.
type Options struct {
	Previous *Set   // whose counts to go on with
	Fleet    *Fleet // without one, distributed zones count on this node
	Clock    ratelimit.Clock
}

// NewSet gives the zones their counts. It changes nothing in the previous set,
// which goes on unharmed if this one is never committed.
func NewSet(zones []*Zone, opts Options) *Set {
	s := &Set{byName: map[string][]*Zone{}}
	merged := map[Identity]*Zone{}
	sharedByName := map[string]int{}
	mergedOf := make([]*Zone, len(zones))
	for i, z := range zones {
		id := z.Identity()
		if merged[id] == nil {
			clone := *z
			merged[id] = &clone
			if z.Distributed && opts.Fleet != nil {
				clone.shared = opts.Fleet.countsOf(&clone, sharedByName[z.Name])
				sharedByName[z.Name]++
			}
			s.zones, s.byName[z.Name] = append(s.zones, &clone), append(s.byName[z.Name], &clone)
		}
		mergedOf[i] = merged[id]
		mergedOf[i].merge(z)
	}

	previous := opts.Previous.Zones()
	for i, earlier := range Pair(Identities(s.zones), Identities(previous)) {
		if z := s.zones[i]; earlier >= 0 {
			z.state, z.planOf = previous[earlier].state, maps.Clone(previous[earlier].planOf)
		} else {
			z.state = newState(z, opts.Clock)
		}
		s.zones[i].notePlans()
	}
	for i, z := range zones {
		z.state, z.shared = mergedOf[i].state, mergedOf[i].shared
	}
	return s
}

// merge settles the options of zones that share counts.
func (z *Zone) merge(other *Zone) {
	z.MaxKeys, z.MaxMemory = max(z.MaxKeys, other.MaxKeys), max(z.MaxMemory, other.MaxMemory)
	z.SweepInterval = min(z.SweepInterval, other.SweepInterval)
	z.Metrics, z.LogKey = z.Metrics || other.Metrics, z.LogKey || other.LogKey
	if !slices.ContainsFunc(z.templates, other.Keys.Equal) {
		z.templates = append(z.templates, other.Keys)
	}
}

func newState(z *Zone, clock ratelimit.Clock) *state {
	// NewTable only fails for negative bounds.
	table, _ := ratelimit.NewTable(ratelimit.Options{Clock: clock, MaxKeys: max(z.MaxKeys, 0), MaxBytes: max(z.MaxMemory, 0)})
	st := &state{table: table}
	st.swept.Store(int64(uptime()))
	return st
}

// Zones returns one zone for each set of counts, in the order of the config.
func (s *Set) Zones() []*Zone {
	if s == nil {
		return nil
	}
	return s.zones
}

// Named returns the zones of a name: more than one if their limits differ.
func (s *Set) Named(name string) []*Zone {
	if s == nil {
		return nil
	}
	return s.byName[name]
}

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
	defer committed.Unlock()
	committed.sets = append(committed.sets, s)
}

// Retire undoes [Set.Commit]. Requests that are under way can still use s.
func (s *Set) Retire() {
	committed.Lock()
	defer committed.Unlock()
	committed.sets = slices.DeleteFunc(committed.sets, func(other *Set) bool { return other == s })
}

// ApplyBounds resizes the tables that came from an earlier config. It may
// forget keys, so it is for a config that can no longer be rejected.
func (s *Set) ApplyBounds() {
	for _, z := range s.Zones() {
		z.table.Resize(z.MaxKeys, z.MaxMemory, z.Limit)
	}
}

var processStart = time.Now()

func uptime() time.Duration { return time.Since(processStart) }
