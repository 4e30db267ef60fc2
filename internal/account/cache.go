package account

import (
	"hash/maphash"
	"math/rand/v2"
	"strings"
	"sync/atomic"
)

const (
	// A cache takes about a 64th of its zone's memory, and holds 64 to 32,768 terms.
	memoryShare, bytesPerAnswer = 64, 256
	fewestSets, mostSets        = 8, 4096
)

// A cache holds the latest terms by what they were made of. It takes no lock. A question
// has one set of places, and takes a random one of them when they are full.
type cache struct {
	seed maphash.Seed
	sets []set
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
	sets := maxMemory / memoryShare / bytesPerAnswer / int64(len(set{}))
	return &cache{maphash.MakeSeed(), make([]set, min(max(sets, fewestSets), mostSets))}
}

func (c *cache) setOf(q question) *set {
	return &c.sets[uint32(maphash.Comparable(c.seed, q))%uint32(len(c.sets))]
}

func (s *set) find(q question) *Terms {
	for i := range s {
		if known := s[i].Load(); known != nil && known.question == q {
			return known.terms
		}
	}
	return nil
}

func (s *set) add(q question, terms *Terms) {
	q.Values = Values{strings.Clone(q.Values.Limit), strings.Clone(q.Start)} // they are parts of a request
	added := &answer{q, terms}
	for i := range s {
		if s[i].CompareAndSwap(nil, added) {
			return
		}
	}
	s[rand.IntN(len(s))].Store(added)
}
