package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"
)

func TestLimitsAreExactUnderLoad(t *testing.T) {
	t.Parallel()
	exactly100 := func(t *testing.T, v visitor) {
		expectStatuses(t, flood(1500, 1500, func(int) response { return v.get("/") }), map[int]int{200: 100, 429: 1400})
		v.origin.expectArrivals(100)
	}
	play(t, "", []scenario{
		{"a rate", "rate_limit 100r/d", exactly100},
		{"a window", "rate_limit {\nevents 100\nwindow 1h\n}", exactly100},
	})
}

func TestWaitingRetryAfterGetsIn(t *testing.T) {
	t.Parallel()
	v := visit(t, `
		rate_limit /rate 1/1500ms
		rate_limit /window {
			events 2
			window 1500ms
		}
		rate_limit /both {
			zone short 1/500ms
			zone long 1/2500ms
		}`)
	refusals := map[string]time.Time{}
	for _, path := range []string{"/rate", "/window", "/both"} {
		var resp response
		eventually(t, "a refusal", func() bool {
			resp = v.get(path)
			return resp.status == http.StatusTooManyRequests
		})
		seconds, err := strconv.Atoi(resp.header.Get("Retry-After"))
		if err != nil || seconds < 1 || seconds > 3 {
			t.Fatalf("%s: Retry-After is %q", path, resp.header.Get("Retry-After"))
		}
		refusals[path] = time.Now().Add(time.Duration(seconds) * time.Second)
	}
	for _, path := range []string{"/rate", "/window", "/both"} {
		time.Sleep(time.Until(refusals[path])) // the wait is what is tested
		v.expect(path, 200)
	}
}

func TestFloodOfKeysFreesNobody(t *testing.T) {
	t.Parallel()
	// Each request brings a new key for each of ten directives, which share a zone.
	const requests, keysEach = 10_000, 10
	var directives string
	for i := range keysEach {
		directives += fmt.Sprintf("rate_limit {header.K%d} 2r/d name small {\nmax_keys 2000\nif_missing skip\nban 1h\n}\n", i)
	}
	s := start(t, site(directives+"rate_limit {query.k} 2r/d name small {\nmax_keys 2000\nif_missing skip\n}\nrespond ok"))
	c := s.client()
	c.expectAdmitted("/?k=throttled", 2)
	banned := c.with("K0", "banned")
	banned.expectAdmitted("/", 2)

	expectStatuses(t, flood(requests, 8, func(i int) response {
		var headers []string
		for k := range keysEach {
			headers = append(headers, fmt.Sprint("K", k), fmt.Sprint("new-", i, "-", k))
		}
		return c.with(headers...).get("/")
	}), map[int]int{200: requests})

	c.expect("/?k=throttled", 429)
	if row := s.act("inspect", keyRequest{Zone: "small", Key: "banned"}); !row.Banned {
		t.Errorf("the flood lifted a ban: %+v", row)
	}
	banned.expect("/", 429)
	if z := s.zone("small"); z.Keys > 2000 || z.Evictions < requests*keysEach-2000 {
		t.Errorf("the zone should have stayed within 2000 keys by evicting the rest: %+v", z)
	}
}
