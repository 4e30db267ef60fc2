package ratelimit

import (
	"math"
	"slices"
	"strings"
)

// terms are what a key is counted under. Only a quota has more than its limit.
type terms struct {
	limit *Limit
	plan  string
	// previous is the zero allowance unless the previous period had other terms.
	previous allowance
}

// An allowance is the terms of one period of a quota.
type allowance struct {
	size int64
	plan string
}

// termsValue is terms as they are compared: each reload of a config makes its
// limits anew.
type termsValue struct {
	limit    Limit
	plan     string
	previous allowance
}

func (t terms) value() termsValue { return termsValue{*t.limit, t.plan, t.previous} }

// A termsTable numbers the terms of a shard's keys, so that an entry needs no
// pointer to its own.
type termsTable struct {
	byNumber []terms
	numbers  map[termsValue]uint16 // nil while there are few enough to scan
	packAt   int                   // the length at which unused terms are dropped
}

const (
	mostScanned = 8
	// unnumbered is the number of terms that are in the key's detail instead.
	unnumbered = math.MaxUint16 - 1
	// noKey is in place of a number in a vacant entry.
	noKey = math.MaxUint16
)

// termsOf returns e's terms for reading.
func (s *shard) termsOf(e *entry) *terms {
	if int(e.terms) < len(s.terms.byNumber) {
		return &s.terms.byNumber[e.terms]
	}
	return s.peek(e).rare.terms
}

func (s *shard) limitOf(e *entry) *Limit { return s.termsOf(e).limit }

func (s *shard) setLimit(e *entry, limit *Limit) {
	if s.limitOf(e) != limit {
		s.assignTerms(e, terms{limit: limit})
	}
}

// assignTerms keeps the terms of a key with an account in its detail, where they count
// against the table's memory. Each such key may have terms that no other has.
func (s *shard) assignTerms(e *entry, assigned terms) {
	own := s.peek(e).rarities().terms
	if e.terms = unnumbered; s.accountOf(e) == &noAccount {
		e.terms = s.number(assigned)
	}
	switch {
	case e.terms != unnumbered:
		if own != nil {
			s.detailOf(e).setTerms(nil)
		}
	case own != nil && own.plan == assigned.plan:
		own.limit, own.previous = assigned.limit, assigned.previous
	default:
		s.detailOf(e).setTerms(&terms{assigned.limit, strings.Clone(assigned.plan), assigned.previous})
	}
}

// number returns the number of terms, or unnumbered if there is none left.
func (s *shard) number(wanted terms) uint16 {
	t := &s.terms
	if number, known := t.find(wanted); known {
		t.byNumber[number].limit = wanted.limit // so that the next comparison is of pointers
		return number
	}
	if len(t.byNumber) >= t.packAt {
		s.packTerms()
	}
	wanted.plan = strings.Clone(wanted.plan) // it may be part of a request
	return t.add(wanted)
}

func (t *termsTable) find(wanted terms) (number uint16, known bool) {
	if t.numbers != nil {
		number, known = t.numbers[wanted.value()]
		return number, known
	}
	i := slices.IndexFunc(t.byNumber, func(other terms) bool {
		return other.limit.equal(wanted.limit) && other.plan == wanted.plan && other.previous == wanted.previous
	})
	return uint16(i), i >= 0
}

func (t *termsTable) add(added terms) (number uint16) {
	if len(t.byNumber) == unnumbered {
		return unnumbered
	}
	t.byNumber = append(t.byNumber, added)
	if len(t.byNumber) > mostScanned {
		if t.numbers == nil {
			t.numbers = map[termsValue]uint16{}
		}
		for i := len(t.numbers); i < len(t.byNumber); i++ {
			t.numbers[t.byNumber[i].value()] = uint16(i)
		}
	}
	return uint16(len(t.byNumber) - 1)
}

// packTerms drops the terms that no entry refers to. It runs each time their
// number has doubled, so its cost is spread thin.
func (s *shard) packTerms() {
	var kept termsTable
	renumbered := make([]int, len(s.terms.byNumber)) // the new number plus one
	for i := range s.entries {
		if e := &s.entries[i]; e.terms < unnumbered {
			if renumbered[e.terms] == 0 {
				renumbered[e.terms] = int(kept.add(*s.termsOf(e))) + 1
			}
			e.terms = uint16(renumbered[e.terms] - 1)
		}
	}
	kept.packAt = 2*len(kept.byNumber) + 32
	if len(kept.byNumber) < unnumbered*3/4 {
		kept.packAt = min(kept.packAt, unnumbered)
	}
	s.terms = kept
}
