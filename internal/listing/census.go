package listing

import (
	"context"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	// How many keys a census keeps.
	censusBans  = 1000
	censusUsers = 10

	censusTimeout = 30 * time.Second
	// censusPatience is how long a caller waits for the scans that it has started.
	censusPatience = 100 * time.Millisecond

	// After a scan, a zone rests restFactor times as long as that took, and longer
	// still if other zones are slow to scan too.
	restFactor  = 50
	slowScan    = time.Millisecond
	longestRest = 2 * time.Minute
)

// TakeCensus scans those of the zones whose rest is over. It waits for them only
// briefly, so a large zone or a slow Redis leaves an older census for the caller.
func TakeCensus(zones []*zone.Zone) {
	var local, remote []*zone.Zone
	slow := 0
	for _, z := range zones {
		last := z.Census.Load()
		if last != nil && last.Took > slowScan {
			slow++
		}
		switch {
		case last != nil && time.Now().Before(last.Due) && last.Changes == zone.Changes(): // an operator sees the effect of a command at once
		case !z.Scanning.CompareAndSwap(false, true):
		case z.Remote():
			remote = append(remote, z)
		default:
			local = append(local, z)
		}
	}
	patience, cancel := context.WithTimeout(context.Background(), censusPatience)
	defer cancel()
	for _, done := range []<-chan struct{}{scanInTurn(local, slow), scanInTurn(remote, slow)} {
		select {
		case <-done:
		case <-patience.Done():
		}
	}
}

// CountBans is [TakeCensus] for the zones that may have a ban in force.
func CountBans(zones []*zone.Zone) {
	TakeCensus(slices.DeleteFunc(slices.Clone(zones), func(z *zone.Zone) bool {
		last := z.Census.Load()
		mayBeRestored := last == nil && !z.Remote()
		return z.Ban == 0 && z.Totals.Bans.Load() == 0 && last.BansInForce() == 0 && !mayBeRestored
	}))
}

func scanInTurn(zones []*zone.Zone, slowZones int) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, z := range zones {
			c := scan(z)
			c.Took = time.Since(c.Taken)
			c.Due = time.Now().Add(min(c.Took*restFactor*time.Duration(max(slowZones, 1)), longestRest))
			z.Census.Store(c)
			z.Scanning.Store(false)
		}
	}()
	return done
}

func scan(z *zone.Zone) *zone.Census {
	ctx, cancel := context.WithTimeout(context.Background(), censusTimeout)
	defer cancel()
	c := &zone.Census{Taken: time.Now(), Changes: zone.Changes()}
	banned, users := ranking{size: censusBans, order: worseOff}, ranking{size: censusUsers, order: usesMore}
	var candidate ranked
	for status, err := range z.All(ctx) {
		switch candidate = (ranked{z, status}); {
		case err != nil:
			return &zone.Census{Err: err, Taken: c.Taken, Changes: c.Changes}
		case banHolds(z, status):
			c.Bans++
			banned.offer(&candidate)
		case status.Used > 0:
			users.offer(&candidate)
		}
	}
	for _, r := range banned.sorted() {
		c.Banned = append(c.Banned, r.Status)
	}
	rows, err := rowsOf(ctx, users.sorted())
	for _, row := range rows {
		c.Users = append(c.Users, row.Status)
	}
	c.Err = err
	return c
}

// StillBanned returns the n most refused keys of a zone's census whose bans have not ended.
func StillBanned(z *zone.Zone, c *zone.Census, n int) []Row {
	rows, age := []Row{}, c.Age()
	for _, status := range c.Banned {
		if status.Ban > age && len(rows) < n {
			status.Ban, status.RetryAfter = status.Ban-age, status.RetryAfter-age
			rows = append(rows, rowOf(z, status))
		}
	}
	return rows
}

// MostUsed returns the n keys of a zone's census that have used most and are not banned.
func MostUsed(z *zone.Zone, c *zone.Census, n int) []Row {
	rows := make([]Row, min(len(c.Users), n))
	for i := range rows {
		rows[i] = rowOf(z, c.Users[i])
	}
	return rows
}
