package bench

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Every contender gets a limit that no run exhausts.
const (
	ampleRate  = 1000 // per second
	ampleBurst = 1_000_000_000
)

// A visitor is a client's address, in both forms that limiters take.
type visitor struct {
	text string
	addr netip.Addr
}

// An admitFunc makes one decision.
type admitFunc func(*visitor) bool

// A contender makes a limiter with room for the given number of keys.
type contender struct {
	name string
	make func(keys int) admitFunc
}

// addressOf returns a different IPv4 address for each i, scattered over all.
func addressOf(i int) netip.Addr {
	var raw [4]byte
	binary.BigEndian.PutUint32(raw[:], uint32(i+1)*2654435761)
	return netip.AddrFrom4(raw)
}

// shuffledVisitors returns the same n visitors in an order that the seed picks.
func shuffledVisitors(n int, seed uint64) []visitor {
	visitors := make([]visitor, n)
	for i, number := range rand.New(rand.NewPCG(seed, 0)).Perm(n) {
		addr := addressOf(number)
		visitors[i] = visitor{addr.String(), addr}
	}
	return visitors
}

// warmed returns a limiter that has seen every visitor. As with real requests,
// it met them in another order, and under strings other than those it is timed
// with, so neither prefetching nor equal pointers flatter it.
func (c contender) warmed(visitors []visitor) admitFunc {
	admit := c.make(len(visitors))
	var v visitor
	for _, i := range rand.New(rand.NewPCG(2, 0)).Perm(len(visitors)) {
		v = visitor{strings.Clone(visitors[i].text), visitors[i].addr}
		admit(&v)
	}
	return admit
}

// admitAll times b.N decisions, split over the threads. Each must admit.
func admitAll(b *testing.B, admit admitFunc, visitors []visitor, threads int) {
	b.ReportAllocs()
	b.ResetTimer()
	var running sync.WaitGroup
	for thread := range threads {
		running.Go(func() {
			next := thread * len(visitors) / threads
			for range b.N / threads {
				if !admit(&visitors[next]) {
					b.Error("a request was refused")
					return
				}
				if next++; next == len(visitors) {
					next = 0
				}
			}
		})
	}
	running.Wait()
}

// built unwraps the result of a constructor whose arguments are constants.
func built[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ampleBucket() *ratelimit.Limit {
	return built(ratelimit.TokenBucket(ampleRate, time.Second, ampleBurst))
}

// roomFor bounds a table by its keys alone.
func roomFor(keys int) ratelimit.Options {
	return ratelimit.Options{MaxKeys: max(keys, ratelimit.DefaultMaxKeys), MaxBytes: 1 << 40}
}
