package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const operatedSite = `
{
	servers {
		trusted_proxies static 127.0.0.1
	}
}
http://127.0.0.1:{$PORT} {
	rate_limit /web 2r/h name "app/web site"
	rate_limit /api 2r/h name api key header X-Api-Key
	rate_limit /page/* 2r/h name pages key "{client_ip} {path}"
	rate_limit /trial 1r/h name trial monitor
	respond ok
}`

// An operator does through routes or through commands the same few things.
type operator struct {
	top func(zone string) []keyRow
	act func(action string, req keyRequest) keyRow
}

func operators(s *server) map[string]operator {
	run := func(args ...string) response {
		s.t.Helper()
		output, err := s.caddy(append([]string{"rate-limit"}, append(args, "--json")...)...)
		if err != nil {
			s.t.Fatalf("caddy rate-limit %q: %v", args, err)
		}
		return response{status: http.StatusOK, body: output}
	}
	return map[string]operator{
		"route": {s.top, s.act},
		"command": {
			top: func(zone string) []keyRow { return decode[[]keyRow](s.t, run("top", zone)) },
			act: func(action string, req keyRequest) keyRow {
				switch {
				case req.All:
					return decode[keyRow](s.t, run(action, req.Zone, "--all"))
				case req.For != "":
					return decode[keyRow](s.t, run(action, req.Zone, req.Key, "--for", req.For))
				}
				return decode[keyRow](s.t, run(action, req.Zone, req.Key))
			},
		},
	}
}

func TestFindInspectResetAndBan(t *testing.T) {
	t.Parallel()
	s := start(t, operatedSite)
	for way, op := range operators(s) {
		for _, c := range []struct {
			zone, path, header, value, bystander string
			shown                                string // empty for an id
			typed                                string // another way to name the key
		}{
			{"app/web site", "/web", "X-Forwarded-For", "192.0.2.7", "192.0.2.8", "192.0.2.7", "::ffff:192.0.2.7"},
			{"app/web site", "/web", "X-Forwarded-For", "2001:db8::1", "2001:db8:1::1", "2001:db8::/64", "2001:db8::beef"},
			{"api", "/api", "X-Api-Key", "sk-live-secret", "another", "", "sk-live-secret"},
			{"pages", "/page/A", "X-Forwarded-For", "2001:db8::1", "192.0.2.8", "2001:db8::/64 /page/a", "2001:db8::2 /page//A"},
		} {
			client, bystander := s.client().with(c.header, c.value), s.client().with(c.header, c.bystander)
			bystander.expect(c.path, 200, 200, 429)
			client.expect(c.path, 200, 200, 429, 429, 429)

			top := op.top(c.zone)
			if len(top) != 2 || top[0].Refused != 3 || top[1].Refused != 1 || top[0].RetryAfter < 1700 || top[0].Banned {
				t.Fatalf("%s, %s: top is %+v", way, c.value, top)
			}
			key := top[0].Key
			if c.shown != "" && key != c.shown || c.shown == "" && !strings.HasPrefix(key, "id:") {
				t.Errorf("%s: %s is shown as %q", way, c.value, key)
			}
			if row := op.act("inspect", keyRequest{Zone: c.zone, Key: c.typed}); row.Key != key || row.Refused != 3 || row.Remaining != 0 {
				t.Errorf("%s: inspect %q gave %+v", way, c.typed, row)
			}

			if row := op.act("reset", keyRequest{Zone: c.zone, Key: key}); row.Remaining != 2 || row.RetryAfter != 0 {
				t.Errorf("%s: reset %q gave %+v", way, key, row)
			}
			client.expect(c.path, 200)
			bystander.expect(c.path, 429)
			for range 2 {
				if row := op.act("inspect", keyRequest{Zone: c.zone, Key: key}); row.Remaining != 1 {
					t.Errorf("%s: inspect should spend nothing, and gave %+v", way, row)
				}
			}

			if row := op.act("ban", keyRequest{Zone: c.zone, Key: key, For: "1d"}); !row.Banned || row.RetryAfter < 86_300 {
				t.Errorf("%s: ban %q gave %+v", way, key, row)
			}
			if wait := client.expect(c.path, 429).header.Get("Retry-After"); len(wait) != len("86400") {
				t.Errorf("%s: Retry-After is %s during a ban of a day", way, wait)
			}

			op.act("reset", keyRequest{Zone: c.zone, All: true})
			if top := op.top(c.zone); len(top) != 0 {
				t.Fatalf("%s: after resetting all, top is %+v", way, top)
			}
		}
	}
}

func TestBanReachesClientsNotYetSeenOrWithoutAKey(t *testing.T) {
	t.Parallel()
	s := start(t, operatedSite)
	s.act("ban", keyRequest{Zone: "api", Key: "leaked", For: "1h"})
	s.client().with("X-Api-Key", "leaked").expect("/api", 429)

	s.act("ban", keyRequest{Zone: "api", Key: "127.0.0.9", For: "1h"})
	s.clientAt("127.0.0.9").expect("/api", 429)
	s.clientAt("127.0.0.9").with("X-Api-Key", "mine").expect("/api", 200)
	if row := s.act("inspect", keyRequest{Zone: "api", Key: "127.0.0.9"}); !row.Fallback || !row.Banned {
		t.Errorf("got %+v", row)
	}
	if bans := s.zone("api").Bans; bans != 2 {
		t.Errorf("counted %d bans, want 2", bans)
	}
}

func TestAdminRoutesRefuseBadRequests(t *testing.T) {
	t.Parallel()
	s := start(t, operatedSite)
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"GET top?zone=apo", "", 404, `did you mean "api"?`},
		{"GET top?zone=api&n=0", "", 400, "n must be a number"},
		{"POST zones", "", 405, "takes GET"},
		{"GET inspect", "", 405, "takes POST"},
		{"POST inspect", `{"zone": "nowhere", "key": "k"}`, 404, "unknown zone"},
		{"POST inspect", `{"zone": "api", "key": "id:0123456789ab"}`, 404, "no key has that id"},
		{"POST inspect", `{"zone": "app/web site", "key": "hunter2"}`, 400, "counts by ip"},
		{"POST inspect", `{"zone": "api", "key": hunter2}`, 400, "not valid JSON"},
		{"POST inspect", `{"zone": "api", "hunter2": 1}`, 400, "unknown field"},
		{"POST inspect", `{"zone": "api", "key": "` + strings.Repeat("k", 64<<10) + `"}`, 400, "over 64 KiB"},
		{"POST inspect", `{"key": "k"}`, 400, `"zone" is missing`},
		{"POST reset", `{"zone": "api"}`, 400, `"key" is missing`},
		{"POST reset", `{"zone": "api", "key": "k", "all": true}`, 400, `"all" is only for reset`},
		{"POST reset", `{"zone": "api", "key": "k", "for": "1h"}`, 400, `"for" is only for ban`},
		{"POST ban", `{"zone": "api", "key": "k"}`, 400, `"for" must be a duration`},
		{"POST ban", `{"zone": "api", "key": "k", "for": "-1h"}`, 400, `"for" must be a duration`},
		{"POST ban", `{"zone": "trial", "key": "192.0.2.1", "for": "1h"}`, 400, "a monitor zone refuses nobody"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		resp := s.admin().do(method, "/rate_limit/"+path, c.body)
		var answer struct{ Error string }
		if err := json.Unmarshal([]byte(resp.body), &answer); err != nil || resp.status != c.status || !strings.Contains(answer.Error, c.want) {
			t.Errorf("%s %.80s: got %d %s, want %d with %q", c.route, c.body, resp.status, resp.body, c.status, c.want)
		}
	}
	if strings.Contains(s.output.String(), "hunter2") {
		t.Error("a key from a bad request is in the log")
	}
}

func TestCommandsFailAloud(t *testing.T) {
	t.Parallel()
	s := start(t, operatedSite)
	for want, args := range map[string][]string{
		`unknown zone "apo"; did you mean "api"?`: {"inspect", "apo", "k"},
		"cannot reach Caddy's admin endpoint at":  {"zones", "--address", "127.0.0.1:" + freePort()},
		"usage: caddy rate-limit reset":           {"reset", "api"},
		"usage: caddy rate-limit ban":             {"ban", "api", "k"},
		`unknown command "zonez"`:                 {"zonez"},
	} {
		if _, err := s.caddy(append([]string{"rate-limit"}, args...)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a failure with %q", args, err, want)
		}
	}
}

func TestCommandsFindTheAdminAddressInTheConfig(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	socket, err := os.MkdirTemp("", "admin") // a test's own folder can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(socket)
	s.run("{\nadmin unix/" + filepath.Join(socket, "s") + "\n}\n" + site("rate_limit 3r/h name web\nrespond ok"))
	s.client().expectAdmitted("/", 3)
	for _, args := range [][]string{{"zones"}, {"zones", "--config", filepath.Join(s.dir, "Caddyfile")}} {
		output, err := s.caddy(append([]string{"rate-limit"}, args...)...)
		if got := strings.Join(strings.Fields(output), " "); err != nil || !strings.Contains(got, "web 3r/h burst 3 1 176 B 3 1") {
			t.Errorf("%q: %v\n%s", args, err, output)
		}
	}
}

func TestKeysDoNotControlTheTerminal(t *testing.T) {
	t.Parallel()
	s := start(t, site("rate_limit 1r/h name pages key {path}\nrespond ok"))
	s.client().expectAdmitted("/a%1B[2J%07%C2%9B%7F%0A%09%E2%80%AEz", 1)
	for _, args := range [][]string{{"top"}, {"top", "pages", "--json"}} {
		output, err := s.caddy(append([]string{"rate-limit"}, args...)...)
		if err != nil || strings.ContainsAny(output, "\x1b\a\u009b\x7f\t\u202e") || !strings.Contains(output, "[2j") {
			t.Errorf("%q: %v: %q", args, err, output)
		}
	}
}

func TestTopWatchPrintsUntilStopped(t *testing.T) {
	t.Parallel()
	s := start(t, site("rate_limit 1r/h name web\nrespond ok"))
	var output syncBuffer
	watch := s.command(t.Context(), "rate-limit", "top", "--watch")
	watch.Stdout = &output
	if err := watch.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = watch.Wait() })
	eventually(t, "the empty listing", func() bool { return strings.Contains(output.String(), "No key") })
	s.clientAt("127.0.0.7").expectAdmitted("/", 1)
	eventually(t, "the client to be listed", func() bool { return strings.Contains(output.String(), "127.0.0.7") })
}

func TestBanRefusesAKeyThatWouldHitOthersOrMiss(t *testing.T) {
	t.Parallel()
	s := start(t, site("rate_limit 9r/h name site key global\nrate_limit 9r/h name each\nrespond ok"))
	for _, body := range []string{`"site", "key": "192.0.2.9"`, `"each", "key": "127.0.0.0/8"`, `"each", "key": "2001:db8::/32"`} {
		if resp := s.admin().do(http.MethodPost, "/rate_limit/ban", `{"for": "1h", "zone": `+body+"}"); resp.status != http.StatusBadRequest {
			t.Errorf("%s: got %d %s", body, resp.status, resp.body)
		}
	}
	s.client().expect("/", 200)
	s.act("ban", keyRequest{Zone: "site", Key: "global", For: "1h"})
	s.client().expect("/", 429)
}

func TestDirectivesThatShareAZoneKeepTheirOwnKeyAndLog(t *testing.T) {
	t.Parallel()
	s := start(t, site("rate_limit /aaa 1r/h name z {\nlog off\n}\nrate_limit /b 1r/h name z key header X-Api-Key\nrespond ok"))
	c := s.client().with("X-Api-Key", "secret")
	flood(31, 1, func(int) response { return c.get("/b") })
	if row := s.act("inspect", keyRequest{Zone: "z", Key: "secret"}); row.Refused != 30 {
		t.Errorf("got %+v", row)
	}
	eventually(t, "the lines to add up", func() bool {
		total := 0.0
		for _, line := range s.logs("rate limit exceeded") {
			total += 1 + line.number("skipped")
		}
		return total == 30
	})
}

func TestInspectFollowsAPlanThroughAChangeOfItsLimit(t *testing.T) {
	t.Parallel()
	config := func(limit string) string {
		return site("rate_limit 2r/d name api {\nplans {header.X-Plan} {\npro " + limit + "\n}\n}\nrespond ok")
	}
	s := start(t, config("10r/d"))
	s.client().with("X-Plan", "pro").expect("/", 200, 200, 200)
	s.reload(config("20r/d"))
	if row := s.act("inspect", keyRequest{Zone: "api", Key: "127.0.0.1"}); row.Remaining != 17 {
		t.Errorf("got %+v", row)
	}
}
