package ratelimit

import (
	"math/bits"
	"sync"
)

// A shard is a hash table behind one lock. Its entries hold no pointers, so the
// collector skips them. Every method but lock needs the lock. An *entry is valid
// until the next insert or remove.
//
// It uses ordered linear probing. A key's hash gives its home, a position in
// entries. The key is there or soon after, with no vacancy between, so a lookup in
// a large table waits for memory only once. Keys lie in the order of their hashes,
// which lets a walk go on where it stopped, whatever has changed since.
type shard struct {
	mu     sync.Mutex
	latest int64 // the latest time seen

	entries []entry
	homes   int // entries after this many hold keys that were pushed past the end
	terms   termsTable
	count   int // of the entries that are not vacant
	details []*detail
	vacant  []uint32 // the numbers of unused details
	table   *Table
	serial  uint64 // its place in the order of locking, among all tables

	windowSlot windowSlot

	*turnover // nil until the shard has had a key

	_ [8]byte // to three whole cache lines
}

// An entry is the state of one key, in 48 bytes.
type entry struct {
	hi, lo uint64
	stamp  int64 // when it was last charged

	// amount is a bucket's debt as of stamp, or the units in flight, or a
	// window's events at stamp for as long as it has no others.
	amount uint128

	form   keyForm
	terms  uint16 // the number in shard.terms of those that amount is under, or noKey
	detail uint32 // position in shard.details plus one, or zero
}

func (e *entry) key() Key { return Key{e.hi, e.lo, e.form} }

// lock also moves the shard's time up to now. It never goes back.
func (s *shard) lock(now int64) {
	s.mu.Lock()
	s.latest = max(s.latest, now)
}

func (e *entry) isVacant() bool { return e.terms == noKey }

// orderOf returns a key's place in the order of a shard. The half of the hash
// that picked the shard comes last.
func orderOf(hash uint64) uint64 { return bits.RotateLeft64(hash, 32) }

func (s *shard) orderAt(position int) uint64 { return orderOf(s.table.hash(s.entries[position].key())) }

func (s *shard) home(order uint64) int {
	home, _ := bits.Mul64(order, uint64(s.homes))
	return int(home)
}

// find returns nil for a key that has no entry.
func (s *shard) find(key Key, hash uint64) *entry {
	for i := s.home(orderOf(hash)); i < len(s.entries) && !s.entries[i].isVacant(); i++ {
		if e := &s.entries[i]; e.lo == key.lo && e.hi == key.hi && e.form == key.form {
			return e
		}
	}
	return nil
}

// after returns the first position past all keys of this order or an earlier one.
func (s *shard) after(order uint64) int {
	i := s.home(order)
	for i < len(s.entries) && !s.entries[i].isVacant() && s.orderAt(i) <= order {
		i++
	}
	return i
}

// nextKey returns the first position from start on that is not vacant, and wraps
// around. The shard must have a key.
func (s *shard) nextKey(start int) int {
	for i := start; ; i++ {
		if i == len(s.entries) {
			i = 0
		}
		if !s.entries[i].isVacant() {
			return i
		}
	}
}

func (s *shard) findOrInsert(key Key, hash uint64, limit *Limit) *entry {
	if e := s.find(key, hash); e != nil {
		return e
	}
	return s.insert(key, hash, limit, false)
}

// insert makes room for a new key by evicting others.
func (s *shard) insert(key Key, hash uint64, limit *Limit, withAccount bool) *entry {
	if s.turnover == nil {
		s.turnover = new(turnover)
	}
	s.table.reserveKey(s, key, limit)
	if s.count++; s.count*100 > s.homes*mostLoad {
		s.resize()
	}
	position := s.after(orderOf(hash))
	vacancy := position
	for vacancy < len(s.entries) && !s.entries[vacancy].isVacant() {
		vacancy++
	}
	s.extendTo(vacancy + 1)
	s.move(position+1, position, vacancy-position)
	e := &s.entries[position]
	*e, s.born[position] = entry{hi: key.hi, lo: key.lo, form: key.form, stamp: s.latest, terms: unnumbered}, s.generation
	if s.takeIn(1, bytesPerKey); withAccount {
		s.openAccount(e)
	}
	s.assignTerms(e, terms{limit: limit})
	return e
}

func (s *shard) remove(e *entry) {
	s.vacate(e)
	s.table.keys.Add(-1)
}

// vacate removes e but leaves it counted in Table.keys. Keys that it had pushed
// from their homes move back.
func (s *shard) vacate(e *entry) {
	s.dropDetail(e)
	position := s.home(orderOf(s.table.hash(e.key())))
	for &s.entries[position] != e {
		position++
	}
	end := position + 1
	for end < len(s.entries) && !s.entries[end].isVacant() && s.home(s.orderAt(end)) < end {
		end++
	}
	s.move(position, position+1, end-position-1)
	s.entries[end-1] = entry{terms: noKey}
	s.count--
}

func (s *shard) move(to, from, n int) {
	copy(s.entries[to:], s.entries[from:from+n])
	copy(s.born[to:], s.born[from:from+n])
}

// The percentage of its homes that a shard fills. The least keeps a key within
// bytesPerKey, and the most keeps probes short.
const (
	leastLoad = 78
	mostLoad  = 85
)

// overflowRoom is how many entries at a time are added for keys pushed past the end.
const overflowRoom = 8

// resize lays the keys out at the least load.
func (s *shard) resize() {
	entries, born := s.entries, s.born
	s.entries, s.born, s.homes = nil, nil, s.count*100/leastLoad+1
	s.extendTo(s.homes)
	next := 0
	for i := range entries {
		if e := &entries[i]; !e.isVacant() {
			position := max(s.home(orderOf(s.table.hash(e.key()))), next)
			next = position + 1
			s.extendTo(next)
			s.entries[position], s.born[position] = *e, born[i]
		}
	}
}

// extendTo adds vacant entries until there are at least n.
func (s *shard) extendTo(n int) {
	if n > cap(s.entries) {
		room := n + min(n/32, overflowRoom)
		s.entries, s.born = append(make([]entry, 0, room), s.entries...), append(make([]uint8, 0, room), s.born...)
	}
	for len(s.entries) < n {
		s.entries, s.born = append(s.entries, entry{terms: noKey}), append(s.born, 0)
	}
}

// shrink gives back the memory of removed entries.
func (s *shard) shrink() {
	if s.count == 0 {
		s.homes, s.entries, s.turnover, s.terms, s.details, s.vacant = 0, nil, nil, termsTable{}, nil, nil
		return
	}
	if s.homes > s.count*3/2+8 {
		s.resize()
	}
	if len(s.vacant) > len(s.details)/2 {
		s.packDetails()
	}
}
