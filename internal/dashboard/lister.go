package dashboard

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	listedKeys  = 5
	scanTimeout = 30 * time.Second

	// After a round of scans, a lister rests restFactor times as long as it took.
	restFactor  = 50
	leastRest   = 500 * time.Millisecond
	longestRest = 2 * time.Minute

	// patience is how long an answer waits for a round that it has started.
	patience = 100 * time.Millisecond
)

// A listing is the keys of a zone that are worth a look.
type listing struct {
	Top        []zone.Row `json:"top"`
	Banned     []zone.Row `json:"banned"`
	MoreBanned bool       `json:"more_banned"`
	Error      string     `json:"error,omitempty"`
	AgeSeconds int64      `json:"age_seconds"`

	taken time.Time
}

// scan visits every key of the zone.
func scan(ctx context.Context, z *zone.Zone) (l listing) {
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	zones := []*zone.Zone{z}
	top, err := zone.Top(ctx, zones, listedKeys)
	var banned []zone.Row
	if err == nil {
		banned, err = zone.Banned(ctx, zones, listedKeys+1)
	}
	if err != nil {
		return listing{Error: err.Error()}
	}
	l.Top = slices.DeleteFunc(top, func(row zone.Row) bool { return row.Refused == 0 })
	l.Banned, l.MoreBanned = banned[:min(len(banned), listedKeys)], len(banned) > listedKeys
	for _, rows := range [][]zone.Row{l.Top, l.Banned} {
		for i := range rows {
			rows[i].Key = terminal.Safe(rows[i].Key) // so that no key can hide, or pass for another
		}
	}
	return l
}

// A lister scans zones in the background, one at a time and only those asked for.
// However large they are and however many people watch, it mostly rests.
type lister struct {
	ctx  context.Context
	scan func(context.Context, *zone.Zone) listing

	mu       sync.Mutex
	wanted   map[*zone.Zone]bool // since the last round began
	listings map[*zone.Zone]listing
	busy     bool
	rested   time.Time
}

func newLister(ctx context.Context, scan func(context.Context, *zone.Zone) listing) *lister {
	return &lister{ctx: ctx, scan: scan, wanted: map[*zone.Zone]bool{}, listings: map[*zone.Zone]listing{}}
}

func (l *lister) want(z *zone.Zone) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted[z] = true
}

// latest returns nil for a zone that has yet to be scanned.
func (l *lister) latest(z *zone.Zone) *listing {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, ok := l.listings[z]
	if !ok {
		return nil
	}
	found.AgeSeconds = int64(time.Since(found.taken) / time.Second)
	return &found
}

// refresh starts the rounds that are due, and gives them a moment to finish.
func refresh(listers ...*lister) {
	var rounds []<-chan struct{}
	for _, l := range listers {
		if done := l.startRound(); done != nil {
			rounds = append(rounds, done)
		}
	}
	timeout := time.After(patience)
	for _, done := range rounds {
		select {
		case <-done:
		case <-timeout:
			return
		}
	}
}

// startRound returns nil if no round is due.
func (l *lister) startRound() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy || len(l.wanted) == 0 || time.Now().Before(l.rested) {
		return nil
	}
	zones, done := l.wanted, make(chan struct{})
	l.busy, l.wanted = true, map[*zone.Zone]bool{}
	maps.DeleteFunc(l.listings, func(z *zone.Zone, _ listing) bool { return !zones[z] })
	go func() {
		defer close(done)
		l.runRound(zones)
	}()
	return done
}

func (l *lister) runRound(zones map[*zone.Zone]bool) {
	start := time.Now()
	for z := range zones {
		if l.ctx.Err() != nil {
			break
		}
		found := l.scan(l.ctx, z)
		found.taken = time.Now()
		l.mu.Lock()
		l.listings[z] = found
		l.mu.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.busy, l.rested = false, time.Now().Add(min(max(restFactor*time.Since(start), leastRest), longestRest))
}
