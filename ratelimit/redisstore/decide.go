package redisstore

import (
	"context"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Claim is a demand on a zone, and after [Store.Decide] its outcome. It
// belongs to one goroutine at a time. MaxWaiting has no effect: a caller that
// can hold no more requests leaves MaxWait at zero.
type Claim struct {
	Zone string
	ratelimit.Demand
	ratelimit.Outcome

	// Delay is how long a Queued claim must sleep before it passes.
	Delay time.Duration

	// Waiters is for a claim on an in-flight limit that may be deferred.
	Waiters Waiters
	// Line makes the key's slots a pool: see [Store.Offer].
	Line Line

	rule    rule
	grant   grant // of a decision on slots
	call    int   // which of the decision's calls has it
	banLeft time.Duration
	receipt receipt
	serial  serial // of a decision on a quota, until the server has answered

	// provisional is set if the charge is open only until all shards have answered.
	provisional bool
}

// A receipt is what it takes to settle a charge, in the script's terms.
type receipt struct {
	units      int64
	open       bool
	epoch      int64 // of the key's open reservations; a reset begins a new one
	at, turn   int64 // when the claim was charged, and when it may pass if it is queued
	owed, part int64 // a bucket's debt after the charge; a quota has its units in owed
}

// leavesRoom reports whether a bucket that charged c had the tokens for another.
func (c *Claim) leavesRoom() bool {
	return c.Charged && c.rule.kind == ratelimit.KindTokenBucket && c.receipt.owed+min(c.receipt.part, 1)+c.Cost <= c.rule.size
}

// Decide is [ratelimit.Decide] on the server: it judges claims as one, charges
// all or none, and sets each outcome. After an error no claim is reported as
// charged, though the server may have charged it. What it has charged to a quota
// is taken back through the [Backlog].
//
// On a Cluster or any server that shards, only claims with the same Key are
// atomic. Others are open reservations until all shards have answered, and a
// second round trip settles them. That may briefly admit too few, and never too many.
//
// A refusal is repeated from memory for up to a second, so a reset or a refund
// through another Store can take that long to show. While a flood is refused
// from memory, its other claims are not judged, and seem to pass.
func (s *Store) Decide(ctx context.Context, claims []Claim) (bool, error) {
	if err := s.judge(ctx, opDecide, claims); err != nil {
		return false, err
	}
	return passes(claims), nil
}

// Judge is [ratelimit.Claims.Judge] on the server: it counts refusals and begins
// bans as [Store.Decide] does, but charges nothing. An outcome that passes may be
// up to a second old.
func (s *Store) Judge(ctx context.Context, claims []Claim) error {
	return s.judge(ctx, opJudge, claims)
}

// Check sets the outcomes that claims would have, but charges, bans and counts
// nothing. They may be up to a second old.
func (s *Store) Check(ctx context.Context, claims []Claim) error {
	return s.judge(ctx, opCheck, claims)
}

// Return hands back what a claim took. It is the same as [Store.Settle] at 0.
func (s *Store) Return(ctx context.Context, c *Claim) error { return s.Settle(ctx, c, 0) }

// Settle is [ratelimit.Claim.Settle] on the server, and runs even if ctx has
// ended. After an error the claim may stay charged as it was, except that a quota
// is settled later through the [Backlog]. A queued claim that gives up its wait is
// handed back only if no later one has been queued, since those keep their turns.
//
// An open reservation that is not settled within an hour counts as settled use,
// since its process may have died. Settling it later still corrects its cost.
//
// Slots are freed without a wait for the server, and never with an error.
func (s *Store) Settle(ctx context.Context, c *Claim, cost int64) error {
	if !c.Charged {
		return nil
	}
	if c.Charged = false; c.rule.kind == ratelimit.KindInFlight {
		s.leases.release(c.bucket(), c.grant)
		return nil
	}
	if cost = min(max(cost, 0), ratelimit.MaxSize); cost == c.receipt.units && !c.receipt.open {
		return nil
	}
	defer s.recent.outdate(c.bucket())
	return s.deliver(context.WithoutCancel(ctx), s.settlement(c, cost))
}

func (s *Store) settlement(c *Claim, cost int64) *correction {
	r, settlement := c.receipt, s.correction(opSettle, c)
	settlement.Units, settlement.Open, settlement.Receipt = cost, r.open, appendNumbers(nil, r.at, r.turn, r.owed, r.part, r.units, r.epoch)
	if c.rule.kind == ratelimit.KindQuota {
		settlement.serial = s.backlog.begin(c.bucket())
	}
	return settlement
}

func passes(claims []Claim) bool {
	for i := range claims {
		if !claims[i].OK && !claims[i].Monitor {
			return false
		}
	}
	return true
}

func (s *Store) judge(ctx context.Context, op operation, claims []Claim) (err error) {
	defer func() {
		for i := 0; err != nil && i < len(claims); i++ {
			claims[i].Outcome, claims[i].Delay = ratelimit.Outcome{}, 0
			s.recent.outdate(claims[i].bucket()) // it may count on this call's charge
		}
	}()
	for i := range claims {
		c := &claims[i]
		c.Outcome, c.Delay = ratelimit.Outcome{}, 0
		if c.rule, err = s.scriptRule(c.Limit); err != nil {
			return err
		}
	}
	sent := s.now()
	if len(claims) == 0 || s.recent.recall(op, claims, sent) {
		return nil
	}
	deadline := sent.Add(s.timeout)
	if s.clock != nil {
		deadline = time.Now().Add(s.timeout)
	}
	l, err := s.connected(ctx, deadline)
	if err != nil {
		return err
	}

	calls := s.group(make([]*call, 0, 2), op, claims, l.sharded.Load())
	err = s.exchange(ctx, l, deadline, calls...)
	for n, call := range calls {
		answered, reply := call.answered(), reader("")
		if answered {
			if reply = reader(call.reply); len(reply) != call.replySize {
				answered, err = false, errReply
			}
			spareCalls.Put(call)
		}
		for i := range claims {
			if c := &claims[i]; c.call == n {
				if answered {
					c.read(&reply)
				}
				if s.endSerial(c, answered); c.rule.kind == ratelimit.KindInFlight {
					s.endLease(c, answered)
				}
			}
		}
	}
	if len(calls) > 1 {
		s.conclude(claims, err == nil && passes(claims), deadline)
	}
	if err == nil {
		s.recent.remember(op, claims, sent)
	}
	return err
}

// endSerial follows a decision. If the server has not answered it, it may have
// charged a quota all the same, or may yet do so.
func (s *Store) endSerial(c *Claim, answered bool) {
	switch {
	case c.serial.Number == 0:
	case answered:
		s.backlog.end(c.bucket(), c.serial)
		s.noteCounting()
	default:
		cancellation := s.correction(opCancel, c)
		cancellation.serial, cancellation.Open = c.serial, c.Open || c.provisional
		s.backlog.keep(cancellation)
		s.wake()
	}
	c.serial = serial{}
}

// group makes one call of all claims, or on a sharded server one for each key. It
// appends them to calls, and tells each claim the number of its own.
func (s *Store) group(calls []*call, op operation, claims []Claim, sharded bool) []*call {
	var keys []ratelimit.Key
	for i := range claims {
		c := &claims[i]
		if sharded && !slices.Contains(keys, c.Key) {
			keys = append(keys, c.Key)
		}
		c.call = max(slices.Index(keys, c.Key), 0)
	}
	for i := range claims {
		c := &claims[i]
		if c.call == len(calls) {
			calls = append(calls, newCall(op))
		}
		o, call := c.operand(), calls[c.call]
		// A bucket refunds only an open charge in full, and a charge that may yet be
		// refunded must start no ban and reach no threshold. Other refunds are exact as they are.
		slots := c.rule.kind == ratelimit.KindInFlight
		if c.provisional = len(keys) > 1 && !c.Open && !slots && (c.rule.kind == ratelimit.KindTokenBucket || c.Ban > 0 || len(thresholdsOf(&c.Demand)) > 0); c.provisional {
			o.flags |= flagOpen | flagHasNotes
		}
		if op == opDecide && c.rule.kind == ratelimit.KindQuota {
			c.serial = s.backlog.begin(c.bucket())
			o.serial = c.serial
		}
		if slots {
			s.UseSlots()
			o.report, o.roster = s.leases.begin(c.bucket(), c.Limit), s.keeper.roster.Load()
			c.grant = grant{call: o.call}
		}
		s.keys.add(call, s.keys.name(c.Zone, c.Key), o)
		if op == opDecide {
			call.request[0] = byte(opDecide)
			if call.claims == 1 && o.isPlain() {
				call.request[0] = byte(opPlain)
			}
		}
	}
	return calls
}

func (c *Claim) operand() operand {
	o := operand{
		rule: c.rule, cost: min(max(c.Cost, 0), ratelimit.MaxSize+1), ahead: min(max(c.Ahead, 0), ratelimit.MaxSize),
		label: cutLabel(c.Label), span: c.Ban, overdue: max(c.Overdue, 0),
		flags: flagIf(c.Monitor, flagMonitor) | flagIf(c.Quota, flagQuota) | flagIf(c.Open, flagOpen) | flagIf(c.Defer, flagDefer) |
			flagIf(c.Open && c.Estimate, flagEstimate) | flagIf(c.Open || c.Defer || c.Ban > 0, flagHasNotes) | c.rule.ledgerFlag(),
		plan: cutLabel(c.Plan),
	}
	if o.setAccount(&c.Demand); c.rule.kind == ratelimit.KindTokenBucket {
		o.maxWait = max(c.MaxWait, 0)
	}
	if c.rule.kind == ratelimit.KindInFlight { // which is no reservation, and waits only with its caller
		o.flags &^= flagOpen | flagEstimate | flagIf(c.Monitor, flagDefer) | flagIf(c.Escalation == nil, flagHasNotes)
		if o.flags&flagDefer != 0 {
			o.maxWait = max(c.MaxWait, 0)
		}
	}
	if c.Escalation != nil {
		var repeats []byte
		for _, d := range c.Escalation.Repeats() {
			repeats = appendNumbers(repeats, microseconds(d))
		}
		o.more = string(repeats)
	}
	return o
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

func (c *Claim) read(r *reader) {
	flags, wait := r.byte(), r.duration()
	c.OK, c.Charged = flags&flagOK != 0, flags&flagCharged != 0
	c.Banned, c.NewBan, c.Unlabeled = flags&flagBanned != 0, flags&flagNewBan != 0, flags&flagUnlabeled != 0
	c.Pending, c.Deferred = flags&flagPending != 0, flags&flagDeferred != 0
	c.Remaining, c.Reset, c.banLeft = r.number(), r.duration(), r.duration()
	if c.BanLength = 0; c.NewBan {
		c.BanLength = c.banLeft
	}
	if !c.OK {
		c.RetryAfter = wait
	} else if c.Charged && wait > 0 && !c.Monitor {
		c.Queued, c.Delay = true, wait
	}
	c.receipt = receipt{at: r.number(), owed: r.number(), part: r.number(), epoch: r.number(), units: c.Cost, open: c.Open || c.provisional}
	if c.Charged && c.rule.kind == ratelimit.KindQuota {
		c.Cost, c.receipt.units = c.receipt.owed, c.receipt.owed
	}
	if c.Queued {
		c.receipt.turn = c.receipt.at + microseconds(c.Delay)
	}
	r.reportThresholds(&c.Demand)
}

// conclude ends a decision that took several shards. If it passed, the provisional
// charges are settled. Otherwise all charges are handed back. It waits for that
// only until the decision's deadline.
func (s *Store) conclude(claims []Claim, pass bool, deadline time.Time) {
	var settlements []*correction
	for i := len(claims) - 1; i >= 0; i-- {
		switch c := &claims[i]; {
		case c.Charged && !pass:
			if c.rule.kind == ratelimit.KindInFlight {
				s.leases.release(c.bucket(), c.grant)
			} else {
				settlements = append(settlements, s.settlement(c, 0))
			}
			c.Charged, c.Queued, c.Delay = false, false, 0
			if c.Quota {
				c.Remaining = min(c.Remaining+c.Cost, c.Ceiling())
			} else {
				c.Remaining = c.Ceiling()
			}
		case c.Charged && c.provisional:
			settlements, c.receipt.open = append(settlements, s.settlement(c, c.Cost)), false
		}
	}
	deliver := func() {
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		_ = s.deliver(ctx, settlements...) // a charge that stays admits too few, never too many
	}
	switch {
	case len(settlements) == 0:
	case pass && slices.ContainsFunc(claims, func(c Claim) bool { return c.Line != nil }): // a pool's slot must not idle meanwhile
		go deliver()
	default:
		deliver()
	}
}
