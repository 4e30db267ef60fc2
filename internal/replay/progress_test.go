package replay

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgressKeepsToOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		p := progress{terminal: &screen}
		p.show("Reading %s", "a\nb")
		p.show("too soon")
		time.Sleep(progressInterval)
		p.show("%s", strings.Repeat("x", 200))
		p.clear()
		if want := eraseLine + `Reading a\nb` + eraseLine + "…" + strings.Repeat("x", progressWidth) + eraseLine; screen.String() != want {
			t.Errorf("got %q", screen.String())
		}
	})
}
