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
// until the server has passed its probes for 200 ms. That time doubles, up to 15 s,
// whenever it fails again within 10 s. A value of an unknown format is left alone, and
// fails only the calls about its key.
//
// # Where too few pass
//
// A refused key that earns a token has one request ask for it, and its others stay refused
// for that round trip. A process that dies leaves its open reservations, which for an hour
// delay a key instead of banning it. A rate that does not fit a Lua number is rounded down,
// by less than one part in 10¹².
//
// # Managed servers
//
// Behind one endpoint that shards, calls are divided as on a Cluster. Where scripts may not
// use TIME, the store reads the server's clock through the expiry of a key, every 30 s. That
// lags by up to a round trip and a millisecond.
package redisstore
