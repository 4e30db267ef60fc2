package ratelimit

import "time"

// A Kind is the algorithm of a [Limit].
type Kind uint8

// The kinds of limit. Their numbers are stored in snapshots and in Redis.
const (
	KindTokenBucket Kind = iota + 1
	KindSlidingWindow
	KindInFlight
	KindQuota
)

// kinds holds the algorithm of each kind. Each kind's file adds its own.
var kinds [8]algorithm

// An algorithm is all that the rest of the package knows of a kind of limit.
// Its methods work at the shard's time, on an entry of their own kind.
type algorithm interface {
	traits() traits

	// used returns the whole units that e has taken, as limit counts them.
	used(s *shard, e *entry, limit *Limit) int64
	// settled is used without the open reservations.
	settled(s *shard, e *entry, limit *Limit) int64
	// until returns how long it takes until e has used at most n units, or zero
	// if time does not free them.
	until(s *shard, e *entry, limit *Limit, n int64) time.Duration
	// refill returns how long it takes a key to get back n units that it takes
	// now, or zero if time does not free them.
	refill(limit *Limit, n int64) time.Duration

	// charge adds to what e has used, whether or not the limit allows it. It
	// returns the instant that the charge counts from. A quota also sets e's terms.
	charge(s *shard, e *entry, limit *Limit, c charge) (at int64)
	// settle ends a charge that was made under limit, and takes back refund units.
	settle(s *shard, e *entry, limit *Limit, r receipt, refund int64)
	// adjust changes what e has used. It is never asked to take back more than is settled.
	adjust(s *shard, e *entry, limit *Limit, by int64)

	// restore makes a limit from its fields in a snapshot.
	restore(size, count, period int64) (*Limit, error)
	// holds reports whether a snapshot's record is one that this kind can write.
	holds(rec record) bool
}

// traits are the ways in which a kind differs outside its own file.
type traits struct {
	// queues is set if a demand can wait for its turn.
	queues bool
	// slots is set if units come back only when their work ends. A key that has
	// some is never evicted, and they are not saved or carried to another kind.
	slots bool
}

// A charge is units that a key takes.
type charge struct {
	units int64
	// open is the key's open reservations, if the charge is one of them. Its
	// units are already counted there.
	open    *reservations
	overdue time.Duration // as Demand.Overdue
	plan    string        // as Demand.Plan
}

// A receipt is what it takes to settle a charge.
type receipt struct {
	at, units int64
	open      *reservations
}

// reservations are the charges of one key that are still open. Each kind uses
// the fields that it needs to tell them from its settled use.
type reservations struct {
	units  int64
	debt   uint128  // the part of a bucket's debt that is theirs, as of its stamp
	events timeline // a window's
	// resetIn is the start of the period of a quota in which the key was reset.
	resetIn int64
}

func (l *Limit) algorithm() algorithm { return kinds[l.kind] }

func (l *Limit) countsSlots() bool { return l.algorithm().traits().slots }
