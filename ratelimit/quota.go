package ratelimit

import (
	"cmp"
	"time"
)

// Quota returns a limit that allows count units in each period of the calendar,
// in a time zone as [time.LoadLocation] names it. Debt ends with its period.
//
// A quota follows the wall clock. If that steps back, a key stays in the period
// that it was last charged in. A key is kept for one more period, so that
// [Status] can tell what it used in the previous one, and under which terms.
func Quota(count int64, period Period, timeZone string) (*Limit, error) {
	if err := checkSize("count", count); err != nil {
		return nil, err
	}
	c, err := calendarOf(period, timeZone)
	if err != nil {
		return nil, err
	}
	return &Limit{kind: KindQuota, size: count, period: int64(period), calendar: c}, nil
}

// Calendar returns a quota's period and time zone, and zeros for the other kinds.
func (l *Limit) Calendar() (period Period, timeZone string) {
	if l.calendar == nil {
		return 0, ""
	}
	return l.calendar.period, l.calendar.location.String()
}

// Shifted returns a quota like l, whose periods begin at an offset from those of the
// calendar: see [Period.Offset]. A period that begins on a day which a month lacks begins
// on that month's last. Other kinds of limit are returned as they are.
//
// A key that is charged under another offset or period takes the use of its current period with
// it. Its previous period stays as it ended.
func (l *Limit) Shifted(offset time.Duration) *Limit {
	if l.calendar == nil {
		return l
	}
	shifted := *l
	shifted.count = int64(max(offset, 0) % periods[l.calendar.period].offsets / time.Second)
	return &shifted
}

// Offset returns what [Limit.Shifted] was given, or zero.
func (l *Limit) Offset() time.Duration {
	if l.calendar == nil {
		return 0
	}
	return time.Duration(l.count) * time.Second
}

func (l *Limit) isLifetime() bool { return l.calendar != nil && l.calendar.period == Lifetime }

// shiftsFrom reports whether a key that goes from the other limit to l gets other periods.
func (l *Limit) shiftsFrom(other *Limit) bool {
	return l.calendar != nil && other.calendar != nil && (l.count != other.count || l.period != other.period)
}

// Span returns the period of a quota that holds t, in the quota's time zone. It
// returns zeros for the other kinds.
func (l *Limit) Span(t time.Time) (start, end time.Time) {
	if l.calendar == nil {
		return start, end
	}
	period := l.calendar.spanAt(t.Unix(), l.count)
	return time.Unix(period.start, 0).In(l.calendar.location), time.Unix(period.end, 0).In(l.calendar.location)
}

// quota stores a key's balance as the entry's amount. The balance holds an
// instant and not a period, so it keeps its meaning under another calendar.
type quota struct{}

func init() { kinds[KindQuota] = quota{} }

// A balance is what a key used in the period of its last charge, and in the
// period before that.
type balance struct {
	used, previous int64
	tick           int64 // of the last charge, counted from 1970
}

// A balance is packed into 125 bits, so that a key needs no detail. Each count
// has 50 bits, and the tick fills what they leave of the two halves.
const (
	tickSeconds = 15 * 60
	countBits   = 50
	countMask   = 1<<countBits - 1
	lowTickBits = 64 - countBits
	lastTick    = 1<<25 - 1 // in the year 2926
)

func (a balance) pack() uint128 {
	if a.used == 0 && a.previous == 0 {
		return uint128{}
	}
	tick := uint64(min(a.tick, lastTick))
	return uint128{hi: tick>>lowTickBits<<countBits | uint64(a.previous), lo: tick<<countBits | uint64(a.used)}
}

func unpack(u uint128) balance {
	return balance{used: int64(u.lo & countMask), previous: int64(u.hi & countMask), tick: int64(u.hi>>countBits<<lowTickBits | u.lo>>countBits)}
}

// balanceAt returns e's balance as it stands now, and the period that it is in.
func (s *shard) balanceAt(now time.Time, e *entry, limit *Limit) (a balance, period span) {
	if own := s.limitOf(e); limit.shiftsFrom(own) {
		a, _ = s.balanceAt(now, e, own)
		a.tick, period = 0, s.spanAt(now.Unix(), limit)
	} else {
		a = unpack(e.amount)
		charged := a.tick * tickSeconds
		switch period = s.spanAt(max(now.Unix(), charged), limit); {
		case charged < period.previous:
			a.used, a.previous = 0, 0
		case charged < period.start:
			a.used, a.previous = 0, a.used
		}
	}
	// Rounding must not move the tick out of the period.
	a.tick = max(a.tick, now.Unix()/tickSeconds, (period.start+tickSeconds-1)/tickSeconds)
	return a, period
}

// A knownSpan is the last period that a shard has worked out.
type knownSpan struct {
	span
	calendar *calendar
	offset   int64
}

func (s *shard) spanAt(second int64, limit *Limit) span {
	known := &s.knownSpan
	if known.calendar != limit.calendar || known.offset != limit.count || second < known.start || second >= known.end {
		*known = knownSpan{limit.calendar.spanAt(second, limit.count), limit.calendar, limit.count}
	}
	return known.span
}

// counted returns the time whose charges are in one of e's periods and in the one
// before. That is the period itself, unless e has brought its use from other periods.
func (s *shard) counted(e *entry, period span) span {
	if moved := s.accountOf(e).moved; moved.end == period.end {
		return moved
	}
	return period
}

// inOwnPeriods returns a limit of the given one's size, with e's period and offset.
func (s *shard) inOwnPeriods(e *entry, limit *Limit) Limit {
	if own := *s.limitOf(e); limit.shiftsFrom(&own) {
		own.size = limit.size
		return own
	}
	return *limit
}

func (quota) traits() traits { return traits{} }

func (quota) used(s *shard, e *entry, limit *Limit) int64 {
	a, _ := s.balanceAt(s.wall(), e, limit)
	return a.used
}

func (q quota) settled(s *shard, e *entry, limit *Limit) int64 {
	used := q.used(s, e, limit)
	if open := s.peek(e).open; open != nil {
		used -= min(open.units, used)
	}
	return used
}

func (quota) until(s *shard, e *entry, limit *Limit, n int64) time.Duration {
	now := s.wall()
	switch a, period := s.balanceAt(now, e, limit); {
	case a.used <= n:
		return 0
	case limit.isLifetime():
		return Never
	default:
		return time.Unix(period.end, 0).Sub(now)
	}
}

func (quota) refill(limit *Limit, _ int64) time.Duration { return periods[limit.calendar.period].usual }

func (quota) charge(s *shard, e *entry, limit *Limit, c charge) int64 {
	a, _ := s.advance(s.wall(), e, limit, c.plan)
	a.used = min(a.used+min(c.units, MaxSize), MaxSize)
	e.amount = a.pack()
	return s.latest
}

// advance is balanceAt for a caller that stores the balance. It gives the present
// period these terms, and the previous one keeps its own.
func (s *shard) advance(now time.Time, e *entry, limit *Limit, plan string) (balance, span) {
	a, period := s.balanceAt(now, e, limit)
	if own := s.termsOf(e); own.limit == limit && own.plan == plan && own.previous.size == 0 {
		return a, period
	}
	next, from := terms{limit: limit, plan: plan}, period
	if own := s.limitOf(e); limit.shiftsFrom(own) {
		_, from = s.balanceAt(now, e, own)
		counted := s.counted(e, from)
		s.openAccount(e).moved = span{counted.previous, counted.start, period.end}
	}
	if previous := s.previousAllowance(e, from); a.previous > 0 && previous != (allowance{limit.size, plan}) {
		next.previous = previous
	}
	if next != *s.termsOf(e) {
		s.assignTerms(e, next)
	}
	return a, period
}

// previousAllowance returns the terms of e's last request before a period.
func (s *shard) previousAllowance(e *entry, period span) allowance {
	t := s.termsOf(e)
	latest := allowance{t.limit.size, t.plan}
	if unpack(e.amount).tick*tickSeconds < period.start {
		return latest
	}
	return cmp.Or(t.previous, latest)
}

// wallTimeOf returns the Unix second of a charge, given the wall clock's present.
func (s *shard) wallTimeOf(r receipt, now time.Time) int64 {
	return now.Add(-time.Duration(s.latest - r.at)).Unix()
}

// advanceOwn is advance for an operator's change, which leaves e its terms. Only the
// calendar of the current limit counts.
func (s *shard) advanceOwn(e *entry, current *Limit) (balance, span) {
	own, limit := s.termsOf(e), s.inOwnPeriods(e, current)
	limit.size = own.limit.size
	return s.advance(s.wall(), e, &limit, own.plan)
}

// clearPeriod forgets what e has used of a quota in its present period.
func (s *shard) clearPeriod(e *entry, current *Limit) {
	a, period := s.advanceOwn(e, current)
	if open := s.peek(e).open; open != nil {
		open.resetIn = max(s.counted(e, period).start, 1)
	}
	s.clearUsage(e)
	a.used = 0
	e.amount = a.pack()
}

// settle refunds to the period that was charged, which may have ended since.
func (quota) settle(s *shard, e *entry, _ *Limit, r receipt, refund int64) {
	now, own := s.wall(), *s.termsOf(e)
	a, period := s.advance(now, e, own.limit, own.plan)
	charged, period := s.wallTimeOf(r, now), s.counted(e, period)
	if charged >= period.start || now.Unix() < period.start { // or the clock has stepped back
		a.used -= min(refund, a.used)
	} else if charged >= period.previous {
		a.previous -= min(refund, a.previous)
	}
	e.amount = a.pack()
}

func (quota) adjust(s *shard, e *entry, limit *Limit, by int64) {
	a, _ := s.advanceOwn(e, limit)
	a.used = min(a.used+by, MaxSize)
	e.amount = a.pack()
}

func (s *shard) adjustPrevious(e *entry, limit *Limit, by int64) {
	a, _ := s.advanceOwn(e, limit)
	a.previous = min(max(a.previous+by, 0), MaxSize)
	e.amount = a.pack()
}

func (quota) restore(size, offset, period int64) (*Limit, error) {
	limit, err := Quota(size, Period(min(period, int64(Lifetime+1))), "UTC")
	if err != nil {
		return nil, err
	}
	return limit.Shifted(time.Duration(offset) * time.Second), nil
}

// inTimeZone returns a restored quota in its time zone, or as it is if this
// machine lacks that. No count depends on it, since claims bring their own limit.
func (l *Limit) inTimeZone(name string) *Limit {
	if zoned, err := Quota(l.size, l.calendar.period, name); err == nil {
		return zoned.Shifted(l.Offset())
	}
	return l
}

func (quota) holds(rec record) bool { return len(rec.marks) == 0 }

// describePeriods completes the status of a key under a quota.
func (s *shard) describePeriods(status *Status, e *entry, limit *Limit) {
	a, period := s.balanceAt(s.wall(), e, limit)
	if status.Plan = s.termsOf(e).plan; !limit.isLifetime() {
		status.PeriodStart = time.Unix(period.start, 0).UTC()
	}
	if a.previous > 0 && s.counted(e, period).previous > 0 {
		status.PreviousStart = time.Unix(s.counted(e, period).previous, 0).UTC()
		previous := s.previousAllowance(e, period)
		status.Previous, status.PreviousSize, status.PreviousPlan = a.previous, previous.size, previous.plan
	}
}

// billed returns what e has used of a quota in the two periods that it keeps,
// under its own calendar or the current one. It is zero for the other kinds.
func (s *shard) billed(e *entry, current *Limit) (units int64) {
	own := s.limitOf(e)
	if own.kind != KindQuota {
		return 0
	}
	now := s.wall()
	for _, limit := range [...]*Limit{own, current} {
		if limit != nil && limit.kind == KindQuota && !limit.shiftsFrom(own) { // a shift changes no count
			a, _ := s.balanceAt(now, e, limit)
			units = max(units, a.used+a.previous)
		}
	}
	return units
}

// wall reads the wall clock, which can step where the shard's time cannot.
// It reads the system's once for each of the shard's instants. The shard must
// have a key.
func (s *shard) wall() time.Time {
	if s.table.clock != nil {
		return s.table.clock.Now()
	}
	if s.wallRead != s.latest {
		s.wallRead, s.wallTime = s.latest, time.Now()
	}
	return s.wallTime
}
