package ratelimit

import "maps"

// adjustmentKept is how long the id of an adjustment is known.
const adjustmentKept = day

// An Adjustment is an operator's change to what a key has used.
type Adjustment struct {
	Key Key
	// Limit is the one in force for the key. A known key keeps its own size and periods.
	Limit *Limit
	// By is added to what the key has used. It takes back no more than is settled.
	By int64
	// Previous changes the previous period of a quota instead. Other kinds have none.
	Previous bool
	// ID, if set, keeps the key from taking another adjustment with this ID for a day.
	ID string

	// Label is as in a [Demand]. Of Account, the thresholds matter, and the Terms if the key has none.
	Label   string
	Account *Account
}

// Adjust makes an adjustment, and reports false if its ID is known. It cannot change
// units in flight.
func (t *Table) Adjust(a Adjustment) (isNew bool) {
	s, hash := t.lock(a.Key)
	defer s.mu.Unlock()
	e := s.findOrInsert(a.Key, hash, a.Limit)
	if a.ID != "" && !s.noteAdjustment(e, a.ID) {
		return false
	}
	s.adopt(e, a.Limit)
	if s.keepLabel(e, a.Label); s.accountOf(e).terms == "" {
		s.keepTerms(e, &Demand{Account: a.Account})
	}
	switch by, kind := min(max(a.By, -MaxSize), MaxSize), a.Limit.algorithm(); {
	case !a.Previous:
		kind.adjust(s, e, a.Limit, max(by, -kind.settled(s, e, a.Limit)))
		s.dispatch(e)
		s.reportThresholds(e, a.Account)
	case a.Limit.kind == KindQuota:
		s.adjustPrevious(e, a.Limit, by)
	}
	s.account(e, a.Limit)
	return true
}

// noteAdjustment reports whether the id is new to e.
func (s *shard) noteAdjustment(e *entry, id string) bool {
	a, digest := s.openAccount(e), int64(DigestKey([]byte(id)).hi>>1)
	if a.adjustments[digest] > s.latest {
		return false
	}
	if a.adjustments == nil {
		a.adjustments = map[int64]int64{}
	}
	a.adjustments[digest] = later(s.latest, adjustmentKept)
	return true
}

// forgetAdjustments drops the ids whose day is over.
func (s *shard) forgetAdjustments(e *entry) {
	if a := s.accountOf(e); a.adjustments != nil {
		if maps.DeleteFunc(a.adjustments, func(_, until int64) bool { return until <= s.latest }); len(a.adjustments) == 0 {
			a.adjustments = nil
		}
		s.reweigh(e)
	}
}
