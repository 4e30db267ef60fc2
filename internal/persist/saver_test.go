package persist

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"
)

// many keys take three parts of a storage that is not the file system.
const many = 16_000

func TestAStorageThatCapsValuesHoldsAnyNumberOfKeys(t *testing.T) {
	zones := used(many, "z")
	for _, most := range []int{512 << 10 * 9 / 16, 64 << 10} {
		storage := newMemoryStorage()
		storage.before = capAt(most)
		r := newRig(t, storage)
		for range 3 {
			r.Save(t.Context(), zones)
			_, _, body, _ := unseal(storage.values[snapshotKey])
			if x, err := decodeIndex(body); err != nil || x.Parts < 2 || len(storage.values) != 1+int(x.Parts) {
				t.Errorf("an index of %d parts (%v) is among %d values", x.Parts, err, len(storage.values))
			}
		}
		r.expectRestored(many)

		r.Save(t.Context(), used(10, "z"))
		if format, _, _, _ := unseal(storage.values[snapshotKey]); format != wholeFormat || len(storage.values) != 1 {
			t.Errorf("a small snapshot has format %d, and leaves %d values", format, len(storage.values))
		}
		r.expectRestored(10)
	}
}

func TestASaveThatFailsAtAnyWriteLeavesThePreviousOneWhole(t *testing.T) {
	storage, larger := newMemoryStorage(), used(many+1, "z")
	newRig(t, storage).Save(t.Context(), used(many, "z"))
	for writes := range 4 { // three parts and the index
		left := writes
		storage.before = func(_ string, stored []byte) error {
			if stored != nil {
				if left--; left < 0 {
					return errors.New("the storage is gone")
				}
			}
			return nil
		}
		saving.side = uint8(writes % 2) // a new process knows nothing of the last one
		r := newRig(t, storage)
		r.Save(t.Context(), larger)
		r.expectLog("could not save")
		r.expectRestored(many)
		if len(storage.values) != 4 {
			t.Errorf("after %d writes, there are %d values", writes, len(storage.values))
		}
	}
}

func TestADamagedPartRestoresNothing(t *testing.T) {
	zones := used(many, "z")
	for _, damage := range []func(values map[string][]byte, key string){
		func(values map[string][]byte, key string) { delete(values, key) },
		func(values map[string][]byte, key string) { values[key] = values[key][:100] },
		func(values map[string][]byte, key string) { values[key][len(values[key])-1] ^= 1 },
	} {
		storage := newMemoryStorage()
		r := newRig(t, storage)
		r.Save(t.Context(), zones)
		parts, _ := storage.List(t.Context(), snapshotKey+".parts", true)
		damage(storage.values, parts[len(parts)-1])
		r.expectRestored(0)
		r.expectLog("set aside")
	}
}

func TestAZoneInPartsWaitsForALaterConfig(t *testing.T) {
	r := newRig(t, newMemoryStorage())
	r.Save(t.Context(), used(many/2, "later", "z"))
	r.expectRestored(many / 2)
	zones := newZones("z", "later")
	r.RestoreAdded(zones)
	if got := countKeys(zones.Named("later")[0]); got != many/2 {
		t.Errorf("got %d keys", got)
	}
}

// The file was written by the first release with format 2, and must never be
// written again: it stands for what users have in their storage.
func TestFormat2StaysReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock is the same on every run
		dir := t.TempDir()
		if err := os.CopyFS(filepath.Join(dir, directory), os.DirFS("testdata/format-2")); err != nil {
			t.Fatal(err)
		}
		newRig(t, &certmagic.FileStorage{Path: dir}).expectRestored(2500)
	})
}

func TestAStorageThatHangsHoldsNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage, release, calls := newMemoryStorage(), make(chan struct{}), new(atomic.Int64)
		storage.before = func(string, []byte) error {
			calls.Add(1)
			<-release
			return nil
		}
		r, began := newRig(t, storage), time.Now()
		r.expectRestored(0)
		r.expectLog("could not read")
		for range 3 {
			r.Save(t.Context(), used(1, "z"))
			r.expectLog("could not save")
		}
		if took := time.Since(began); took != loadTimeout+writeTimeout || calls.Load() != 2 {
			t.Errorf("%d calls took %v", calls.Load(), took)
		}
		close(release)
		synctest.Wait()
		r.Save(t.Context(), used(2, "z"))
		r.expectRestored(2)
	})
}

func TestASlowRestoreGoesOnWhileCaddyServes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := newMemoryStorage()
		r := newRig(t, storage)
		r.Save(t.Context(), used(many, "z"))
		storage.before = func(string, []byte) error { time.Sleep(4 * time.Second); return nil }
		zones, began := newZones("z"), time.Now()
		r.Restore(t.Context(), zones)
		if took := time.Since(began); took != restoreWait {
			t.Errorf("it took %v", took)
		}
		r.expectLog("goes on")
		time.Sleep(time.Minute)
		if got := countKeys(zones.Zones()[0]); got != many {
			t.Errorf("got %d keys", got)
		}
	})
}

func TestWhatCrashesLeftIsRemoved(t *testing.T) {
	files := &certmagic.FileStorage{Path: t.TempDir()}
	r := newRig(t, files)
	storage, _ := r.storage(t.Context())
	if err := saveInParts(storage, used(100, "z").Zones(), 1<<20); err != nil {
		t.Fatal(err)
	}
	list := func() (names []string) {
		keys, _ := files.List(t.Context(), directory, true)
		return slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, "staged") })
	}
	plant := func(key string, age time.Duration) {
		then := time.Now().Add(-age)
		if err := errors.Join(files.Store(t.Context(), key, []byte("x")), os.Chtimes(files.Filename(key), then, then)); err != nil {
			t.Fatal(err)
		}
	}
	plant(directory+"/another-node", time.Hour)
	plant(directory+"/111", 0) // another instance may be writing it
	want := list()
	plant(directory+"/222", time.Hour)
	plant(storage.stagingKey()+"/333", 0)
	plant(storage.partKey(1-saving.side, 7), 0)
	r.expectRestored(100)
	if got := list(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASaveTakesLittleMemory(t *testing.T) {
	const keys = 150_000 // 5 MB saved
	r, zones := newRig(t, &certmagic.FileStorage{Path: t.TempDir()}), used(keys, "z")
	r.Save(t.Context(), zones)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r.Save(t.Context(), zones)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 || r.logs.Len() > 0 {
		t.Errorf("a save allocated %d bytes, and logged %v", allocated, r.logs.All())
	}
}
