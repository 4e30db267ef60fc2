package caddycompat

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// emptyIDFile returns the path of a file that Caddy has created, and has yet to write.
func emptyIDFile(t *testing.T) string {
	t.Helper()
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	path := filepath.Join(caddy.AppDataDir(), "instance.uuid")
	if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAnIDThatIsBeingWrittenIsWaitedFor(t *testing.T) {
	const want = "1697fa8b-afd2-4ea6-82ed-51c7f46bd867"
	path := emptyIDFile(t)
	synctest.Test(t, func(t *testing.T) {
		time.AfterFunc(time.Second, func() { _ = os.WriteFile(path, []byte(want), 0o600) })
		if id, err := InstanceID(); id != want || err != nil {
			t.Errorf("got %s: %v", id, err)
		}
	})
}

func TestAnIDFileThatStaysEmptyIsNamed(t *testing.T) {
	path := emptyIDFile(t)
	synctest.Test(t, func(t *testing.T) {
		if _, err := InstanceID(); err == nil || !strings.Contains(err.Error(), "instance.uuid in "+filepath.Dir(path)) {
			t.Errorf("got %v", err)
		}
	})
}

func TestADataFolderThatCannotBeReadDelaysNothing(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", emptyIDFile(t)) // a file, where a folder should be
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		if _, err := InstanceID(); err == nil || time.Since(began) > 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
