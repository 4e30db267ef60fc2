package e2e

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestReloadKeepsWhatWasUsed(t *testing.T) {
	t.Parallel()
	rate := func(n int) string { return fmt.Sprintf("rate %dr/d", n) }
	window := func(n int) string { return fmt.Sprintf("events %d\nwindow 1d", n) }
	cases := []struct {
		name, before, after string
		used, left          int
	}{
		{"same-rate", rate(10), rate(10), 3, 7},
		{"same-window", window(10), window(10), 3, 7},
		{"raised-rate", rate(10), rate(100), 3, 97},
		{"raised-window", window(10), window(100), 3, 97},
		{"blocked-rate", rate(3), rate(5), 3, 2},
		{"blocked-window", window(3), window(5), 3, 2},
		{"lowered-rate", rate(10), rate(4), 3, 1},
		{"lowered-window", window(10), window(2), 3, 0},
		{"other-period", rate(10), "rate 10r/h", 3, 7},
		{"to-window", rate(10), window(10), 3, 7},
		{"to-rate", window(10), rate(10), 3, 7},
		{"from-concurrent", "concurrent 10", rate(10), 3, 10},
		{"to-concurrent", rate(3), "concurrent 1", 3, -1},
		{"from-monitor", rate(10) + "\nmonitor", rate(10), 3, 7},
		{"other-options", rate(10), rate(10) + "\nheaders\nban 1h\nmax_keys 5000", 3, 7},
	}
	var before, after string
	for _, c := range cases {
		before += namedSite(c.name, "rate_limit {\n"+c.before+"\n}")
		after += namedSite(c.name, "rate_limit {\n"+c.after+"\n}")
	}
	s := start(t, before)
	for _, c := range cases {
		for range c.used {
			s.client().on(c.name).expect("/", 200)
		}
		if strings.HasPrefix(c.name, "blocked") {
			s.client().on(c.name).expect("/", 429)
		}
	}
	s.reload(before)
	s.reload(after)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			visitor := s.client().on(c.name)
			if visitor.t = t; c.left < 0 {
				visitor.expect("/", 200, 200, 200)
			} else {
				visitor.expectAdmitted("/", c.left)
			}
		})
	}
}

func TestPatchKeepsWhatWasUsed(t *testing.T) {
	t.Parallel()
	s := start(t, jsonSite(`{"handle": [{"@id": "limiter", "handler": "rate_limit", "rate_limits": {"api": {"rate": "3r/d"}}}]}`))
	patch := func(rate string) response {
		defer s.awaitOldListeners()
		return s.admin().do(http.MethodPatch, "/id/limiter/rate_limits/api/rate", `"`+rate+`"`)
	}
	c := s.client().with("Connection", "close")
	c.expectAdmitted("/", 3)
	if resp := patch("10r/d"); resp.status != http.StatusOK {
		t.Fatal(resp.body)
	}
	if limit := s.zone("api").Limit; limit != "10r/d burst 10" {
		t.Fatalf("the limit is %s", limit)
	}
	c.expect("/", 200, 200)
	if resp := patch("many"); resp.status == http.StatusOK {
		t.Fatal("a bad rate was accepted")
	}
	c.expectAdmitted("/", 5)
}

func TestReloadsUnderLoadStayExact(t *testing.T) {
	t.Parallel()
	config := jsonSite(`{"handle": [{"handler": "rate_limit", "rate_limits": {"api": {"rate": "1r/d", "burst": 1000}}}]}`)
	s := start(t, config)
	c, admin := s.client(), s.admin().with("Cache-Control", "must-revalidate")
	running := admin.get("/config/").body
	statuses := flood(1200, 4, func(i int) response {
		if i%100 == 0 {
			expectSame(t, "the status of a reload", admin.do(http.MethodPost, "/load", running).status, http.StatusOK)
			s.awaitOldListeners()
		}
		resp, _ := c.try(http.MethodGet, "/", "") // a reload closes idle connections
		return resp
	})
	// A request that got no answer may have been counted.
	if admitted := statuses[200]; admitted > 1000 || admitted+statuses[0] < 1000 || statuses[0] > 100 {
		t.Errorf("statuses %v, want 1000 admitted", statuses)
	}
}

func TestReloadAppliesMaxKeys(t *testing.T) {
	t.Parallel()
	config := func(maxKeys int) string {
		return site(fmt.Sprintf("rate_limit {query.k} 2r/d name z {\nmax_keys %d\n}\nrespond ok", maxKeys))
	}
	s := start(t, config(1000))
	c := s.client()
	fill := func(prefix string) {
		t.Helper()
		expectStatuses(t, flood(500, 4, func(i int) response { return c.get(fmt.Sprint("/?k=", prefix, i)) }), map[int]int{200: 500})
	}
	c.expectAdmitted("/?k=throttled", 2)
	fill("a")

	s.reload(config(100))
	c = s.client()
	if keys := s.zone("z").Keys; keys > 100 {
		t.Errorf("%d keys are left, want at most 100", keys)
	}
	c.expect("/?k=throttled", 429)

	s.reload(config(10_000))
	c = s.client()
	fill("b")
	if keys := s.zone("z").Keys; keys <= 500 {
		t.Errorf("%d keys after max_keys was raised, want over 500", keys)
	}
}

func TestRejectedConfigChangesNothing(t *testing.T) {
	t.Parallel()
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()

	good := site("rate_limit {query.k} 20r/d name z\nrate_limit /dropped 1r/d name dropped\nrespond ok")
	// If this took effect, it would forget keys, counts and a zone.
	harmful := site("rate_limit {query.k} 1000r/s name z {\nmax_keys 1\nsweep_interval 1ms\n}\nrespond ok")
	s := start(t, good)
	c := s.client().with("Connection", "close")
	c.expectAdmitted("/dropped", 1)
	for i := range 50 {
		c.expect(fmt.Sprint("/?k=", i), 200)
	}

	used := 1
	unharmed := func(after string) {
		t.Helper()
		c.expect("/?k=0", 200)
		c.expect("/dropped", 429)
		used++
		if z, row := s.zone("z"), s.act("inspect", keyRequest{Zone: "z", Key: "0"}); z.Keys != 51 || row.Remaining != 20-used {
			t.Errorf("after %s: %+v and %+v, want 51 keys and %d left", after, z, row, 20-used)
		}
	}
	rejected := func(cause, config string) {
		t.Helper()
		if err := s.tryReload(config); err == nil || !strings.Contains(err.Error(), cause) {
			t.Fatalf("the reload should have failed with %q: %v", cause, err)
		}
		unharmed(cause)
	}
	rejected("loading module", harmful+"http://127.0.0.1:{$PORT2} {\n@bad path_regexp (\nrespond @bad no\n}")
	for range 4 { // apps start in random order
		rejected("address already in use", harmful+"http://"+busy.Addr().String()+" {\nrespond no\n}")
	}
	if _, err := s.caddy("validate", "--config", s.write(harmful)); err != nil {
		t.Fatal(err)
	}
	unharmed("caddy validate")
	s.reload(good)
	unharmed("a good reload")
}
