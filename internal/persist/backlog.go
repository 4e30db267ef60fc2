package persist

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	backlogDirectory = "rate_limit/backlogs"
	backlogFormat    = 1
)

// A backlog is what a bill needs of a node besides its counts: what Redis has yet to
// hear of, and what was lost. One that cannot be read is set aside, and counts as a loss.
type backlog struct {
	Format int             `json:"format"`
	Redis  json.RawMessage `json:"redis,omitempty"`
	Losses []zone.Loss     `json:"losses,omitempty"`
}

func encodeBacklog() []byte {
	value, _ := json.Marshal(backlog{backlogFormat, store.SaveBacklog(), zone.Losses()}) // only a year past 9999 could fail
	return value
}

// emptyBacklog is encoded before anything can be in it, and is not worth a write.
var emptyBacklog = encodeBacklog()

func noteLoss(cause string) { zone.NoteLoss(zone.Loss{Loss: store.Loss{At: time.Now(), Cause: cause}}) }

func (s *Saver) backlogStorage(ctx context.Context) (*storage, error) {
	storage, err := s.storage(ctx)
	storage.key = path.Join(backlogDirectory, path.Base(storage.key))
	return storage, err
}

// restoreBacklog adds what the last run left, once some config has a quota. It
// reports whether that has happened, so that the value may be replaced.
func (s *Saver) restoreBacklog(ctx context.Context, zones *zone.Set) bool {
	if saving.backlog != nil || !zones.HasQuota() {
		return saving.backlog != nil
	}
	var value []byte
	storage, err := s.backlogStorage(context.WithoutCancel(ctx))
	if err == nil {
		value, err = storage.load(storage.key)
	}
	if errors.Is(err, fs.ErrNotExist) {
		value = emptyBacklog
	} else if err != nil {
		s.Logger.Error("could not read the backlog of quotas; the next save tries again", zap.String("backlog", storage.key), zap.Error(err))
		return false
	} else if err = decodeBacklog(value); err != nil {
		aside := storage.key + ".unreadable"
		s.Logger.Error("the backlog of quotas is unreadable and is set aside", zap.Error(errors.Join(err, storage.store(aside, value))), zap.String("moved_to", aside))
		for _, z := range zones.Kept() {
			if z.Remote() {
				zone.NoteLoss(zone.Loss{Zone: z.Name, Loss: store.Loss{At: time.Now(), Cause: "what this node had kept for Redis was unreadable"}})
			}
		}
	}
	saving.backlog = append([]byte{}, value...)
	return true
}

func decodeBacklog(value []byte) error {
	var saved backlog
	if err := json.Unmarshal(value, &saved); err != nil {
		return err
	}
	if saved.Format != backlogFormat {
		return fmt.Errorf("it has format %d, and this release reads %d", saved.Format, backlogFormat)
	}
	for _, loss := range saved.Losses {
		zone.NoteLoss(loss)
	}
	if saved.Redis == nil {
		return nil
	}
	return store.RestoreBacklog(saved.Redis)
}

// saveBacklog writes only what has changed.
func (s *Saver) saveBacklog(ctx context.Context, zones *zone.Set) {
	if !s.restoreBacklog(ctx, zones) {
		return
	}
	value := encodeBacklog()
	if bytes.Equal(value, saving.backlog) {
		return
	}
	storage, err := s.backlogStorage(ctx)
	if err == nil {
		err = storage.store(storage.key, value)
	}
	if err != nil {
		s.Logger.Error("could not save the backlog of quotas; the previous one stays", zap.String("backlog", storage.key), zap.Error(err))
		return
	}
	saving.backlog = value
}
