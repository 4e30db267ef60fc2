package ratelimit

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"
)

func listing(table *Table) map[Key]Status {
	all := map[Key]Status{}
	for status := range table.All(lastLimit) {
		all[status.Key] = figures(status)
	}
	return all
}

func sameListing(t *testing.T, table *Table, want map[Key]Status) {
	t.Helper()
	if got := listing(table); !maps.Equal(got, want) {
		t.Fatalf("got %+v\nwant %+v", got, want)
	}
}

// restarted returns a new table that restored f's snapshot after a downtime.
func (f *fixture) restarted(limit *Limit, downtime time.Duration) *fixture {
	next := newFixture(f.T, limit, Options{})
	restored := must(next.table.Restore(f.table.AppendSnapshot(nil), downtime, limit))
	equal(f.T, "keys restored", int64(restored), next.table.Stats().Keys)
	return next
}

func TestRestartIsLikeStayingUp(t *testing.T) {
	limits := []*Limit{bucketOf(7, time.Minute, 9), bucketOf(0, time.Second, 4), bucketOf(1, Never, MaxSize), windowOf(12, time.Minute)}
	forSeeds(t, 30, func(random *rand.Rand) {
		f := newFixture(t, limits[0], Options{})
		for range 300 {
			n := random.IntN(30)
			f.advance(time.Duration(random.Int64N(int64(time.Second / 2))))
			f.decide(Demand{Key: client(n), Limit: limits[n%len(limits)], Cost: pick[int64](random, 1, 3, 1e12), Ban: pick(random, 0, 0, time.Minute)})
		}
		downtime := pick(random, 0, time.Second, 40*time.Second, time.Hour)
		next := f.restarted(f.limit, downtime)
		f.advance(downtime)
		for range 3 {
			f.table.Sweep(nil)
			next.table.Sweep(nil)
			sameListing(t, next.table, listing(f.table))
			f.advance(17 * time.Second)
			next.advance(17 * time.Second)
		}
	})
}

func TestRestartUnderAChangedLimit(t *testing.T) {
	for _, ten := range hourly(10) {
		for _, hundred := range hourly(100) {
			f := newFixture(t, ten, Options{})
			f.passes(Demand{Cost: 3})
			next := f.restarted(hundred, 0)
			next.passes(Demand{Cost: 97})
			next.remaining(Key{}, 0)
		}
	}
}

func TestDowntimeOfAnyLength(t *testing.T) {
	f := newFixture(t, bucketOf(1, time.Minute, 5), Options{})
	f.passes(Demand{Cost: 5})
	for downtime, want := range map[time.Duration]int64{-time.Hour: 0, 2 * time.Minute: 2, Never: 5} {
		f.restarted(f.limit, downtime).remaining(Key{}, want)
	}
}

func TestSnapshotLeavesOutLabelsAndWorkInFlight(t *testing.T) {
	f := newFixture(t, inFlightOf(1), Options{})
	f.passes(Demand{Key: client(1)})
	f.passes(Demand{Key: client(2)})
	f.table.Ban(client(2), f.limit, time.Minute)
	f.table.SetLabel(client(2), "secret")
	if snapshot := f.table.AppendSnapshot([]byte("head")); !bytes.HasPrefix(snapshot, []byte("head\x01")) || bytes.Contains(snapshot, []byte("secret")) {
		t.Errorf("the snapshot is %q", snapshot)
	}
	next := f.restarted(f.limit, 0)
	sameListing(t, next.table, map[Key]Status{client(2): {Key: client(2), RetryAfter: time.Minute, Ban: time.Minute}})
	next.advance(time.Minute)
	next.passes(Demand{Key: client(2)})
}

func TestRestoreRespectsTheTable(t *testing.T) {
	f := newFixture(t, windowOf(5, time.Hour), Options{})
	f.throttle(client(0))
	f.throttle(client(1))
	f.flood(1000)
	next := newFixture(t, f.limit, Options{MaxKeys: 50})
	next.passes(Demand{Key: client(1), Cost: 2})
	must(next.table.Restore(f.table.AppendSnapshot(nil), 0, f.limit))
	equal(t, "keys", next.table.Stats().Keys, 50)
	next.remaining(client(0), 0)
	next.remaining(client(1), 3)
}

// The file stands for snapshots that users have on disk. Never write it anew.
func formatOne() []byte { return must(os.ReadFile("testdata/snapshot-format-1.bin")) }

func TestFormatOneStaysReadable(t *testing.T) {
	f := newFixture(t, inFlightOf(1), Options{})
	must(f.table.Restore(formatOne(), 0, f.limit))
	bucket, window := NetworkKey(netip.MustParseAddr("192.0.2.1"), 32), NetworkKey(netip.MustParseAddr("2001:db8::"), 64)
	lone, banned := DigestKey([]byte("token")), bucket.Twin()
	sameListing(t, f.table, map[Key]Status{
		bucket: {Key: bucket, Remaining: 4, Used: 6},
		window: {Key: window, RetryAfter: 57 * time.Minute, Refusals: 1, Used: 3},
		lone:   {Key: lone, Remaining: 2, Used: 1},
		banned: {Key: banned, RetryAfter: 59 * time.Minute, Ban: 59 * time.Minute},
	})
}

func TestDamagedSnapshots(t *testing.T) {
	restore := func(snapshot []byte) (int, error) {
		return must(NewTable(Options{Shards: 1})).Restore(snapshot, 0, nil)
	}
	whole, clean := formatOne(), 0
	for length := range whole {
		restored, err := restore(whole[:length])
		if err == nil {
			equal(t, "keys before a cut between records", restored, clean)
			clean++
		} else if !errors.Is(err, errDamaged) {
			t.Fatalf("cut at %d: %v", length, err)
		}
	}
	equal(t, "cuts between records", clean, 4)

	if _, err := restore([]byte{5}); err == nil || !strings.Contains(err.Error(), "has format 5, and this release reads 1 to 4") {
		t.Errorf("a newer format: %v", err)
	}
	for name, record := range map[string][]byte{
		"a limit not yet defined": {1, 0, 0, 0, 0, 0, 0},
		"no kind":                 {0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0},
		"a period of zero":        {0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0},
		"marks in a bucket":       {0, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 0, 1},
		"marks out of order":      {0, 2, 5, 0, 9, 0, 0, 0, 0, 0, 2, 1, 1, 2, 1},
		"an empty mark":           {0, 2, 5, 0, 9, 0, 0, 0, 0, 0, 1, 1, 0},
		"work in flight":          {0, 3, 1, 0, 0, 0, 0, 1, 0, 0, 0},
	} {
		_, err := restore(append(append([]byte{1}, make([]byte, keySize)...), record...))
		equal(t, name, err, errDamaged)
	}
}

// Whatever Restore accepts must be a table that works, and that can be saved.
func FuzzRestore(f *testing.F) {
	f.Add(formatOne(), int64(time.Second))
	limits := []*Limit{bucketOf(7, time.Minute, 9), windowOf(3, time.Hour), inFlightOf(2)}
	f.Fuzz(func(t *testing.T, snapshot []byte, downtime int64) {
		for _, limit := range limits {
			fx := newFixture(t, limit, Options{MaxKeys: 8})
			restored, _ := fx.table.Restore(snapshot, time.Duration(downtime), limit)
			checkTable(t, fx.table)
			if keys := fx.table.Stats().Keys; keys > int64(min(restored, 8)) {
				t.Fatalf("%d keys, of %d restored", keys, restored)
			}
			for key := range listing(fx.table) {
				fx.advance(time.Second)
				if c := fx.decide(Demand{Key: key, Quota: true}); c.RetryAfter < 0 || c.Reset < 0 || c.Remaining < 0 || c.Remaining > limit.Size() {
					t.Fatalf("outcome %+v", c.Outcome)
				}
			}
			if _, err := must(NewTable(Options{Shards: 1})).Restore(fx.table.AppendSnapshot(nil), 0, limit); err != nil {
				t.Fatalf("restoring it again: %v", err)
			}
		}
	})
}
