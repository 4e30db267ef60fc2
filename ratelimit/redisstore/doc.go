// Package redisstore makes the decisions of package ratelimit in Redis or
// Valkey, so that many processes share one exact limit. It works with a single
// server, Sentinel and Cluster, from Redis 6.2 on.
//
// A decision is one round trip and one atomic script, on the server's clock.
// Every kind of limit is supported.
//
// # Slots
//
// What a process holds under in-flight limits is its [Leases]. It renews them all with
// one call a second, and those of a process that dies are free within 15 s. A claim on
// slots never queues on the server: set Defer, and ask again when its [Waiters] are woken.
//
// # Precision
//
// The server's clock counts microseconds, so waits, bans and windows are rounded
// up to one. Refill is exact for any period of whole microseconds up to 142
// years. See [Store.Decide] for what differs on Cluster.
//
// # Failure
//
// No call waits longer than [Options.Timeout], and none is ever sent twice. When
// calls fail and a probe confirms it, the store is down: calls fail at once
// until the server has passed its probes again.
package redisstore
