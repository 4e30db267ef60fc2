package account

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

const (
	// A cache takes up to a 64th of its zone's memory, and holds 64 to 32,768 terms.
	memoryShare, bytesPerAnswer = 64, 256
	fewestSets, mostSets        = 8, 4096
)

// A cache holds the latest terms by what they were made of. It takes no lock. A question
// has one set of places. When those are full, the cache grows, or else the question takes
// a random one of them.
type cache struct {
	seed maphash.Seed
	most int
	sets atomic.Pointer[[]set]
}

type set [8]atomic.Pointer[answer]

type question struct {
	Values
	Base
}

type answer struct {
	question
	terms *Terms
}

func newCache(maxMemory int64) *cache {
	c := &cache{seed: maphash.MakeSeed(), most: int(min(maxMemory/memoryShare/bytesPerAnswer/int64(len(set{})), mostSets))}
	c.sets.Store(new(make([]set, fewestSets)))
	return c
}

func (c *cache) setOf(sets []set, q question) *set {
	return &sets[uint32(maphash.Comparable(c.seed, q))%uint32(len(sets))]
}

func (c *cache) find(q question) *Terms {
	s := c.setOf(*c.sets.Load(), q)
	for i := range s {
		if known := s[i].Load(); known != nil && known.question == q {
			return known.terms
		}
	}
	return nil
}

func (c *cache) add(q question, terms *Terms) {
	q.Values = Values{strings.Clone(q.Values.Limit), strings.Clone(q.Start)} // they are parts of a request
	added, sets := &answer{q, terms}, c.sets.Load()
	switch s := c.setOf(*sets, q); {
	case s.fill(added):
	case len(*sets) < c.most:
		grown := c.grow(*sets)
		c.setOf(grown, q).fill(added)
		c.sets.CompareAndSwap(sets, &grown)
	default:
		s[rand.IntN(len(s))].Store(added)
	}
}

func (c *cache) grow(sets []set) []set {
	grown := make([]set, min(4*len(sets), c.most))
	for i := range sets {
		for j := range sets[i] {
			if known := sets[i][j].Load(); known != nil {
				c.setOf(grown, known.question).fill(known)
			}
		}
	}
	return grown
}

// fill reports whether the set had a free place for the answer.
func (s *set) fill(a *answer) bool {
	for i := range s {
		if s[i].CompareAndSwap(nil, a) {
			return true
		}
	}
	return false
}
