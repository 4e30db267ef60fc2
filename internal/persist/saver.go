package persist

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	// Requests wait for a load, so it gets less time than a save.
	loadTimeout = 10 * time.Second
	saveTimeout = 30 * time.Second

	// clockTolerance is how far the wall clock may stray unremarked.
	clockTolerance = 2 * time.Second
)

// A Saver saves and restores the zones of one Caddy instance. It only logs its
// failures: none of them is a reason to stop serving.
type Saver struct {
	Storage  certmagic.Storage
	Interval time.Duration
	Logger   *zap.Logger
	Instance func() (string, error)
}

// saving is process-wide, so that the savers of two configs take turns, and so
// that reloads do not put off the next save.
var saving struct {
	sync.Mutex
	last time.Time
}

func (s *Saver) key() (string, error) {
	instance, err := s.Instance()
	return "rate_limit/snapshots/" + instance, err
}

// Run saves at the interval until ctx ends.
func (s *Saver) Run(ctx context.Context, zones *zone.Set) {
	for {
		saving.Lock()
		if saving.last.IsZero() {
			saving.last = time.Now()
		}
		due := time.Until(saving.last.Add(s.Interval))
		saving.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(due):
			// A reload waits for this save, or frequent reloads would cancel all.
			s.Save(context.WithoutCancel(ctx), zones)
		}
	}
}

// Save replaces the snapshot. Storage modules write a value whole or not at all.
func (s *Saver) Save(ctx context.Context, zones *zone.Set) {
	saving.Lock()
	defer saving.Unlock()
	now := time.Now()
	if moved := now.Round(0).Sub(saving.last.Round(0)) - now.Sub(saving.last); !saving.last.IsZero() && moved.Abs() > clockTolerance {
		s.Logger.Warn("the wall clock has moved since the last snapshot; counts are not affected", zap.Duration("moved", moved))
	}
	defer func() { saving.last = time.Now() }()

	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	key, err := s.key()
	if err == nil {
		err = s.Storage.Store(ctx, key, encode(zones.Zones(), now))
	}
	if err != nil {
		s.Logger.Error("could not save the snapshot of rate limits; the previous one stays", zap.String("snapshot", key), zap.Error(err))
	}
}

// Restore adds what the last run left, less the downtime.
func (s *Saver) Restore(ctx context.Context, zones *zone.Set) {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	var data []byte
	key, err := s.key()
	if err == nil {
		data, err = s.Storage.Load(ctx, key)
	}
	logger := s.Logger.With(zap.String("snapshot", key))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		logger.Info("there is no snapshot of rate limits yet; counts start from zero")
	case err != nil:
		logger.Error("could not read the snapshot of rate limits; counts start from zero", zap.Error(err))
	default:
		if err := restore(data, zones, logger); err != nil {
			aside := key + ".unreadable"
			logger.Error("the snapshot of rate limits is unreadable and is set aside", zap.Error(err), zap.String("moved_to", aside))
			if err := s.move(ctx, key, aside, data); err != nil {
				logger.Error("could not set the snapshot of rate limits aside", zap.Error(err))
			}
		}
	}
}

func (s *Saver) move(ctx context.Context, from, to string, data []byte) error {
	if err := s.Storage.Store(ctx, to, data); err != nil {
		return err
	}
	return s.Storage.Delete(ctx, from)
}

// longDowntime is more than a restart or a deploy takes.
const longDowntime = time.Hour

func restore(data []byte, zones *zone.Set, logger *zap.Logger) error {
	saved, err := decode(data)
	if err != nil {
		return err
	}
	downtime := time.Since(saved.taken)
	switch {
	case downtime < -clockTolerance:
		logger.Warn("the wall clock is behind the snapshot of rate limits; no downtime is credited", zap.Duration("behind", -downtime))
	case downtime > longDowntime:
		logger.Warn("the snapshot of rate limits is old; if Caddy was not down that long, the wall clock moved forward and counts expire early",
			zap.Duration("age", downtime))
	}
	saved.taken = time.Now().Add(-max(downtime, 0)) // on the monotonic clock from here on

	rest, err := saved.restoreInto(zones.Zones(), logger)
	if len(rest.zones) > 0 {
		unclaimed.Store(rest)
		time.AfterFunc(unclaimedTime, func() { unclaimed.CompareAndSwap(rest, nil) })
	}
	return err
}

// unclaimed is the part of the snapshot that the first config had no zones for.
// A Caddy that is set up through the admin API gets its sites one by one.
var unclaimed atomic.Pointer[snapshot]

const unclaimedTime = 10 * time.Minute

// RestoreAdded is [Saver.Restore] for the zones that a later config adds.
func (s *Saver) RestoreAdded(zones, previous *zone.Set) {
	saved := unclaimed.Load()
	if saved == nil {
		return
	}
	added := slices.DeleteFunc(slices.Clone(zones.Zones()), func(z *zone.Zone) bool { return len(previous.Named(z.Name)) > 0 })
	if len(added) == 0 {
		return
	}
	if _, err := saved.restoreInto(added, s.Logger); err != nil {
		s.Logger.Error("part of the snapshot of rate limits is unreadable", zap.Error(err))
	}
}

// restoreInto returns the part of s that none of the zones took.
func (s *snapshot) restoreInto(zones []*zone.Zone, logger *zap.Logger) (rest *snapshot, err error) {
	keys, downtime, taken := 0, time.Since(s.taken), map[int]bool{}
	for i, earlier := range zone.Pair(zone.Identities(zones), s.zones) {
		if earlier >= 0 {
			n, zoneErr := zones[i].Restore(s.counts[earlier], downtime)
			keys, err, taken[earlier] = keys+n, errors.Join(err, zoneErr), true
		}
	}
	logger.Info("restored rate limits from the snapshot", zap.Int("keys", keys), zap.Duration("downtime", downtime))
	rest = &snapshot{taken: s.taken}
	for i, id := range s.zones {
		if !taken[i] {
			rest.zones, rest.counts = append(rest.zones, id), append(rest.counts, slices.Clone(s.counts[i]))
		}
	}
	return rest, err
}
