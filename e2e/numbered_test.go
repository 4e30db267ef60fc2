package e2e

import (
	"strings"
	"testing"
)

func TestANewBlockDoesNotTakeOverAnotherBlocksCounts(t *testing.T) {
	t.Parallel()
	const api, login = "handle /api/* {\nrate_limit 10r/d\n}\n", "handle /login {\nrate_limit 2r/d\n}\n"
	s := start(t, site(api))
	s.client().expect("/api/", 200, 200, 200)
	s.reload(site(login + api))
	s.client().expectAdmitted("/login", 2)
	s.reload(site(api))
	s.client().expectAdmitted("/api/", 7)
}

func TestValidateWarnsOfWhatNeedsTheWholeConfig(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	path := s.write("{\nrate_limit {\nzone unused 1r/s\n}\n}\n" + site("rate_limit /a 1r/s name z\nrate_limit /b 2r/s name z key X-Api-Key"))
	output, err := s.command(t.Context(), "validate", "--config", path).CombinedOutput()
	for _, warning := range []string{"no directive uses this global zone", "zones of this name have different limits", "holds no placeholder"} {
		if err != nil || strings.Count(string(output), warning) != 1 {
			t.Errorf("want %q once (%v):\n%s", warning, err, output)
		}
	}
}
