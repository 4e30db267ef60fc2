package ratelimit

import "time"

// InFlight returns a limit that allows n units to be taken and not yet handed
// back.
func InFlight(n int64) (*Limit, error) {
	if err := checkSize("the number in flight", n); err != nil {
		return nil, err
	}
	return &Limit{kind: KindInFlight, size: n}, nil
}

// inFlight stores the slots that a key holds as the entry's amount.
type inFlight struct{}

func init() { kinds[KindInFlight] = inFlight{} }

func (inFlight) traits() traits { return traits{queues: true, slots: true} }

func (inFlight) used(_ *shard, e *entry, _ *Limit) int64 { return int64(e.amount.lo) }

// A slot's cost is known when it is taken, so it is never an open reservation.
func (f inFlight) settled(s *shard, e *entry, limit *Limit) int64 { return f.used(s, e, limit) }

func (inFlight) until(*shard, *entry, *Limit, int64) time.Duration { return 0 }

func (inFlight) refill(*Limit, int64) time.Duration { return 0 }

func (inFlight) charge(s *shard, e *entry, _ *Limit, c charge) int64 {
	e.amount.lo += uint64(c.units)
	return s.latest
}

// However the work ends, all of its slots are free again.
func (inFlight) settle(_ *shard, e *entry, _ *Limit, r receipt, _ int64) {
	e.amount = e.amount.minus(uint128{lo: uint64(r.units)})
}

// Only their work can free slots.
func (inFlight) adjust(*shard, *entry, *Limit, int64) {}

func (inFlight) restore(size, _, _ int64) (*Limit, error) { return InFlight(size) }

func (inFlight) holds(rec record) bool { return len(rec.marks) == 0 && rec.amount.isZero() }
