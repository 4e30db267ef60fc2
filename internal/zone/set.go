package zone

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/identity"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Set is the zones of one config. The nil Set is empty.
type Set struct {
	// Overrides is nil for a config that never serves.
	Overrides *override.Keeper

	opts   Options
	config uint64
	since  time.Time

	siteWide atomic.Pointer[[]*Zone]

	mu     sync.RWMutex
	zones  []*Zone
	byName map[string][]*Zone
	byID   map[identity.ID]*Zone
	// A module can provision handlers while the config serves, so after a reload
	// their zones come back late. Until then their counts are kept in awaited.
	awaited []*Zone
	fresh   []*Zone // see [Set.TakeFresh]
}

// Options say what a [Set] counts with.
type Options struct {
	Shared    *store.Fallback // without one, distributed zones count on this node
	Clock     ratelimit.Clock
	Overrides *override.Keeper
	// Merge folds the options of other into z, which stands for all the zones that share
	// their counts. If it is nil, the options of the first of them hold.
	Merge func(z, other *Zone)
}

var configs atomic.Uint64

// NewSet gives zones their counts, which go on from those of previous. It changes
// nothing in previous, which goes on unharmed if the result is never committed.
func NewSet(zones []*Zone, previous *Set, opts Options) *Set {
	s := &Set{
		Overrides: opts.Overrides, opts: opts, config: configs.Add(1), since: previous.Since(),
		byName: map[string][]*Zone{}, byID: map[identity.ID]*Zone{},
	}
	unpaired := s.addLocked(zones, previous.Kept())
	s.awaited = slices.DeleteFunc(unpaired, func(z *Zone) bool { return !z.late || z.table.Stats().Keys == 0 })
	s.enforceOverrides()
	return s
}

// AddLate adds the zones of a handler that is provisioned while the config serves,
// and gives them their counts.
func (s *Set) AddLate(zones []*Zone) {
	for _, z := range zones {
		z.late, z.Repeated = true, true // nobody knows which others a request has met
	}
	s.mu.Lock()
	s.awaited = s.addLocked(zones, s.awaited)
	s.mu.Unlock()
	s.enforceOverrides()
}

// TakeFresh returns the zones that no earlier config had counts for. It returns
// each of them once.
func (s *Set) TakeFresh() (fresh []*Zone) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh, s.fresh = s.fresh, nil
	return fresh
}

// Kept is [Set.Zones] and the zones whose handlers have yet to come back after
// a reload.
func (s *Set) Kept() []*Zone {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Concat(s.zones, s.awaited)
}

// addLocked gives each zone the counts of a like zone in s, or else those of its
// pair in earlier. It returns the rest of earlier.
func (s *Set) addLocked(zones, earlier []*Zone) (unpaired []*Zone) {
	first, unpaired := len(s.zones), slices.Clone(earlier)
	listed := make([]*Zone, len(zones))
	for i, z := range zones {
		if listed[i] = s.listLocked(z); listed[i].state == nil {
			s.merge(listed[i], z)
		}
	}
	added := s.zones[first:]
	for i, pair := range identity.Pair(Identities(added), Identities(earlier)) {
		z := added[i]
		if pair >= 0 {
			z.state, z.planOf = earlier[pair].state, maps.Clone(earlier[pair].planOf)
			unpaired[pair] = nil
		} else {
			z.state, s.fresh = newState(z, s.opts.Clock), append(s.fresh, z)
		}
		z.notePlans()
		z.Counts.Table, z.Counts.Limit, z.Counts.Failures = z.table, z.limitFor, &z.Totals.RedisErrors
		z.Counts.LastSeen, z.Counts.Waiters = &z.lastSeen, &z.Queue
		if z.Pool != nil {
			z.Pool.Queue = z.Slots.Queue
		}
	}
	for i, z := range zones {
		l := listed[i]
		z.state, z.Store, z.Counts, z.remote, z.config = l.state, l.Store, l.Counts, l.remote, s.config
		z.overridden, z.Pool = l.overridden, l.Pool
		s.noteSiteWideLocked(z)
	}
	return slices.DeleteFunc(unpaired, func(z *Zone) bool { return z == nil })
}

// listLocked returns the zone that stands for z and all that share its counts.
func (s *Set) listLocked(z *Zone) *Zone {
	id := z.Identity()
	if listed := s.byID[id]; listed != nil {
		return listed
	}
	listed := new(*z)
	if z.Capacity != nil {
		listed.Capacity = new(*z.Capacity) // so that merging leaves z as it is
	}
	listed.overridden = new(atomic.Pointer[overridden])
	listed.Store, listed.Counts, listed.config = store.Memory{}, &store.Counts{Name: z.Name}, s.config
	if z.Distributed && s.opts.Shared != nil {
		s.shareLocked(listed)
	}
	s.zones, s.byName[z.Name], s.byID[id] = append(s.zones, listed), append(s.byName[z.Name], listed), listed
	return listed
}

// shareLocked has a zone count in Redis. That knows it by its name and measure alone, so
// that nodes go on sharing counts while a change of limit rolls out. Further zones of
// that name get a number.
func (s *Set) shareLocked(z *Zone) {
	if measure := z.sharedMeasure(); measure != "" {
		z.Counts.Name += "\x00" + measure
	}
	others := slices.DeleteFunc(slices.Clone(s.byName[z.Name]), func(other *Zone) bool { return !other.IsShared() || other.sharedMeasure() != z.sharedMeasure() })
	if len(others) > 0 {
		z.Counts.Name += "\x00" + strconv.Itoa(len(others))
	}
	if z.CountsKeys() {
		z.Store, z.remote = s.opts.Shared, true
		return
	}
	slots, _ := ratelimit.InFlight(int64(z.Capacity.Capacity)) // the number has been checked
	z.Capacity.Shared, z.Pool = true, &store.Pool{Store: s.opts.Shared, Counts: z.Counts, Limit: slots, OnError: z.OnError}
}

// SharesSlots reports whether any zone of the set has slots that hold over all nodes.
func (s *Set) SharesSlots() bool {
	return slices.ContainsFunc(s.Zones(), func(z *Zone) bool { return z.IsShared() && z.Limit.Kind() == ratelimit.KindInFlight })
}

// merge makes the listed zone z stand for other too, and combines their options.
func (s *Set) merge(z, other *Zone) {
	if s.opts.Merge != nil {
		s.opts.Merge(z, other)
	}
	if !slices.ContainsFunc(z.templates, other.Keys.Equal) {
		z.templates = append(z.templates, other.Keys)
	}
}

func newState(z *Zone, clock ratelimit.Clock) *state {
	// NewTable only fails for negative bounds.
	table, _ := ratelimit.NewTable(ratelimit.Options{Clock: clock, MaxKeys: max(z.MaxKeys, 0), MaxBytes: max(z.MaxMemory, 0)})
	st := &state{table: table, Slots: newSlots(z.Capacity, clock), created: time.Now()}
	st.Queue.Clock = clock
	st.swept.Store(int64(uptime()))
	return st
}

// Zones returns one zone for each set of counts, in the order of the config.
func (s *Set) Zones() []*Zone {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clip(s.zones)
}

// Since returns when the first of the configs that led to s was loaded. Totals
// count from then, but for zones that were added later.
func (s *Set) Since() time.Time {
	if s == nil {
		return time.Now()
	}
	return s.since
}

// Named returns the zones of a name: more than one if their limits differ.
func (s *Set) Named(name string) []*Zone {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clip(s.byName[name])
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
