// Package ratelimit provides exact, keyed rate limiters in bounded memory. It
// depends on the standard library alone.
//
// # Limits
//
// A [Limit] is an immutable rule of one of four kinds:
//
//   - [TokenBucket] allows a burst, then a steady rate.
//   - [SlidingWindow] never allows more than n events in any span of time.
//   - [InFlight] allows n pieces of work at once.
//   - [Quota] allows n units in each period of the calendar.
//
// # Limiters
//
// A [Limiter] applies one limit to any number of string keys, and is all that
// most programs need. A [Pacer] blocks its callers to space them evenly. An
// [EventLog] is the bookkeeping of a sliding window, without the verdict.
//
// [Limiter.Wait] blocks until a key has room. [Limiter.Reserve] takes an estimate
// for work whose cost is known only afterwards, and [Limiter.Charge] takes a cost
// after the fact.
//
// [Claims] are decided as one: all are charged, or none. A [Claim] can also wait
// for its turn, ban its key, or be settled at another cost.
//
// A [Table] holds the counts behind a limiter. It holds no limit of its own,
// so the limit of a key can change while its counts stay. Use one directly to
// key by address, to list or ban keys, or to keep counts across restarts.
//
// # Claims
//
// A decision is recorded in the very claim that was decided, so do not copy one while it is
// charged. After [Claims.Decide] has returned true:
//
//  1. Call [Claim.Await] on each claim that has a MaxWait.
//  2. If that returns an error, or leaves OK false, call [Claim.Return] on all of the claims.
//  3. Once the work is done, call [Claim.Settle] or Return on each claim that is Open, or on
//     an in-flight limit. A second call does nothing.
//
// Set Open on a claim that may be refunded. Its refund is then exact, and until it settles
// it starts no ban.
//
// # Guarantees
//
// All arithmetic is on integers, so a rate never drifts. Time is monotonic: a
// clock that steps back grants nothing until it passes the latest time seen.
//
// A full table never refuses a new key for lack of room, and always counts it: a
// quarter of the table is kept for its newest keys. Among the rest it forgets
// those that have used least first, and the most refused and longest banned
// last. So no flood of other keys frees the worst offenders.
//
// Limiters, tables, pacers and event logs are safe for concurrent use. Only
// [Limiter.StartSweeper] starts a goroutine.
package ratelimit
