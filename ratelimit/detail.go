package ratelimit

import "strings"

// A detail is the state that only some keys need. Keeping it out of the entry
// keeps a flood of one-request keys cheap.
type detail struct {
	// Admitting a request reads these, so they share a cache line.
	events      timeline
	open        *reservations
	rare        *rareDetail
	bannedUntil int64

	refusals int64
	label    string

	bans       uint8 // the key's earlier bans that still count
	byOperator bool  // the ban came from Table.Ban
	savesLabel bool  // the label came from Demand.Label

	bytes int32 // as last added to Table.detailBytes
}

// A rareDetail is the state that few keys need even among those with a detail.
type rareDetail struct {
	queue      *queue
	terms      *terms // the key's own, if they have no number
	account    *account
	forgivenAt int64 // when the key's earlier bans stop counting
}

// rarities returns a copy of d's rare detail, or the zero one.
func (d *detail) rarities() rareDetail {
	if d.rare == nil {
		return rareDetail{}
	}
	return *d.rare
}

// setRarities keeps a rare detail only while it holds something.
func (d *detail) setRarities(rare rareDetail) {
	if d.rare = nil; rare != (rareDetail{}) {
		d.rare = new(rare)
	}
}

func (d *detail) setQueue(q *queue) {
	rare := d.rarities()
	rare.queue = q
	d.setRarities(rare)
}

func (d *detail) setTerms(own *terms) {
	rare := d.rarities()
	rare.terms = own
	d.setRarities(rare)
}

// setBans records how many bans count against the key, and until when.
func (d *detail) setBans(bans uint8, forgivenAt int64) {
	rare := d.rarities()
	if d.bans, rare.forgivenAt = bans, forgivenAt; bans == 0 {
		rare.forgivenAt = 0
	}
	d.setRarities(rare)
}

// isEmpty reports whether the key would be the same without d.
func (d *detail) isEmpty() bool {
	return len(d.events.live()) == 0 && d.open == nil && d.rare == nil &&
		d.refusals == 0 && d.label == "" && d.bannedUntil == 0
}

// What the parts of a key's state weigh against Options.MaxBytes.
const (
	bytesPerKey    = 64 // the entry, and its share of the vacant ones
	bytesPerDetail = 112
	bytesPerRarity = 32 // a rareDetail
	bytesPerMark   = 16

	bytesPerAccount    = 96
	bytesPerTerms      = 96 // with their limit
	bytesPerAdjustment = 40
)

func (d *detail) weight() int {
	weight := bytesPerDetail + bytesPerMark*cap(d.events.marks) + len(d.label)
	rare := d.rarities()
	if d.bans > 0 || rare.account != nil || rare.terms != nil { // a queue is too brief to count
		weight += bytesPerRarity
	}
	if rare.terms != nil {
		weight += bytesPerTerms
	}
	if a := rare.account; a != nil {
		weight += bytesPerAccount + len(a.terms) + bytesPerAdjustment*len(a.adjustments)
	}
	return weight
}

// noDetail stands in for the detail of an entry that has none. It is never
// written.
var noDetail detail

// peek returns e's detail for reading.
func (s *shard) peek(e *entry) *detail {
	if e.detail == 0 {
		return &noDetail
	}
	return s.details[e.detail-1]
}

// detailOf returns e's detail for writing. Call reweigh after making it grow.
func (s *shard) detailOf(e *entry) *detail {
	if e.detail == 0 {
		if last := len(s.vacant) - 1; last >= 0 {
			e.detail, s.vacant = s.vacant[last], s.vacant[:last]
		} else {
			s.details = append(s.details, nil)
			e.detail = uint32(len(s.details))
		}
		s.details[e.detail-1] = new(detail)
	}
	return s.details[e.detail-1]
}

// keepLabel gives e a label that snapshots save too, unless label is empty.
func (s *shard) keepLabel(e *entry, label string) {
	if label != "" && !s.peek(e).savesLabel {
		d := s.detailOf(e)
		d.label, d.savesLabel = strings.Clone(label), true
	}
}

// reweigh brings the table's memory figure up to date with e's detail, and
// returns by how much that grew.
func (s *shard) reweigh(e *entry) (growth int64) {
	if e.detail == 0 {
		return 0
	}
	d := s.detailOf(e)
	change := int32(d.weight()) - d.bytes
	if change != 0 {
		d.bytes += change
		s.table.detailBytes.Add(int64(change))
	}
	return int64(change)
}

func (s *shard) dropDetail(e *entry) {
	if e.detail == 0 {
		return
	}
	s.table.detailBytes.Add(-int64(s.peek(e).bytes))
	s.details[e.detail-1] = nil
	s.vacant = append(s.vacant, e.detail)
	e.detail = 0
}

func (s *shard) packDetails() {
	packed := make([]*detail, 0, len(s.details)-len(s.vacant))
	for i := range s.entries {
		if e := &s.entries[i]; e.detail != 0 {
			packed = append(packed, s.peek(e))
			e.detail = uint32(len(packed))
		}
	}
	s.details, s.vacant = packed, nil
}
