// Package ratelimit provides exact, keyed rate limiters in bounded memory. It
// depends on the standard library alone.
//
// # Limits
//
// A [Limit] is an immutable rule of one of three kinds:
//
//   - [TokenBucket] allows a burst, then a steady rate.
//   - [SlidingWindow] never allows more than n events in any span of time.
//   - [InFlight] allows n pieces of work at once.
//
// # Limiters
//
// A [Limiter] applies one limit to any number of string keys, and is all that
// most programs need. A [Pacer] blocks its callers to space them evenly. An
// [EventLog] is the bookkeeping of a sliding window, without the verdict.
//
// [Decide] judges several claims as one: all are charged, or none. A [Claim]
// can also wait for its turn, ban its key, or be handed back.
//
// A [Table] holds the counts behind a limiter. It holds no limit of its own,
// so the limit of a key can change while its counts stay. Use one directly to
// key by address, to list or ban keys, or to keep counts across restarts.
//
// # Guarantees
//
// All arithmetic is on integers, so a rate never drifts. Time is monotonic: a
// clock that steps back grants nothing until it passes the latest time seen.
//
// A full table never refuses a new key for lack of room. It forgets the keys
// that have used least, and refused or banned keys last, so a flood of new
// keys does not free a throttled one.
//
// Limiters, tables, pacers and event logs are safe for concurrent use. Only
// [Limiter.StartSweeper] starts a goroutine.
package ratelimit
