package caddycompat

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// InstanceID returns the id that names this Caddy's values in the storage.
//
// At a first start, Caddy's TLS app creates the file with the id in the background,
// and takes no lock. So a file that holds no id gets a moment to be written.
func InstanceID() (string, error) {
	const patience, pause = 2 * time.Second, 10 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		id, err := caddy.InstanceID()
		if _, unreachable := errors.AsType[*fs.PathError](err); err == nil || unreachable {
			return id.String(), err
		}
		if time.Since(began) >= patience {
			return id.String(), fmt.Errorf("instance.uuid in %s holds no id: %w", caddy.AppDataDir(), err)
		}
	}
}
