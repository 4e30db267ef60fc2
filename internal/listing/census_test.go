package listing

import (
	"context"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/keys"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const scanTime = 200 * time.Millisecond

// slowStore takes scanTime to list no keys.
type slowStore struct {
	store.Shared
	scans atomic.Int64
}

func (s *slowStore) All(context.Context, *store.Counts) iter.Seq2[ratelimit.Status, error] {
	return func(func(ratelimit.Status, error) bool) {
		s.scans.Add(1)
		time.Sleep(scanTime)
	}
}

func TestScansMostlyRestHoweverManyWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const watched = 10 * time.Minute
		limit, _ := ratelimit.SlidingWindow(1, time.Hour)
		slow, zones := new(slowStore), []*zone.Zone{}
		for _, name := range []string{"a", "b", "c"} {
			zones = append(zones, &zone.Zone{Name: name, Keys: keys.Compile("ip", keys.Grouping{IPv4: 32}), Limit: limit, Distributed: true})
		}
		zones = zone.NewSet(zones, nil, zone.Options{Shared: &store.Fallback{Store: slow}}).Zones()
		for end := time.Now().Add(watched); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
			asked := time.Now()
			if TakeCensus(zones); time.Since(asked) > censusPatience {
				t.Fatalf("a caller waited %v", time.Since(asked))
			}
		}
		time.Sleep(time.Second)
		n := slow.scans.Load()
		if worked := time.Duration(n) * scanTime; worked > watched/40 || worked < watched/100 || zones[2].Census.Load() == nil {
			t.Errorf("scans took %v of %v, and gave %+v", worked, watched, zones[2].Census.Load())
		}
		if time.Sleep(time.Hour); slow.scans.Load() != n {
			t.Error("scans go on while nobody watches")
		}
	})
}
