package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

// These types spell out the report's fields, so that renaming one fails.

type replayReport struct {
	Requests     int
	SkippedLines int `json:"skipped_lines"`
	Zones        []replayedZone
}

type replayedZone struct {
	Name                                   string
	Requests, Allowed, Refused, Held, Bans int
	Clients                                int
	RefusedClients                         int `json:"refused_clients"`
	Top                                    []struct {
		Key     string
		Refused int
	}
	Timeline    []struct{ Allowed, Refused int }
	Suggestions []struct {
		Percent float64
		Limit   string
	}
}

func (s *server) replay(rules string, logs ...string) (report replayReport) {
	s.t.Helper()
	output, err := s.caddy(append([]string{"rate-limit", "replay", "--json", "--rules", rules}, logs...)...)
	if err == nil {
		err = json.Unmarshal([]byte(output), &report)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	return report
}

func (s *server) saveLog(name, content string) string {
	s.t.Helper()
	s.saveFile(name, content)
	return name
}

const behindLocalProxy = "{\n" + trustLoopback + "}\n"

const replayedSite = `
	log {
		output file {$DIR}/access.log
	}
	map {header.X-Api-Key} {tier} {
		key0 pro
	}
	rate_limit 45r/d name site
	rate_limit /api/* {
		name api
		rate 6r/d
		key header X-Api-Key
		plans {tier} {
			pro 20r/d
		}
	}
	rate_limit /api/* 9r/d name trial monitor
	rate_limit /login {
		name login
		events 3
		window 1h
		count_status 401
		ban 1h
	}
	rate_limit /api/* {
		name dear
		quota 40/year
		cost response_header X-Cost
		monitor
	}
	rate_limit /paced 1r/2s wait 3s name paced
	rate_limit /slow {
		name slow
		concurrent 2
	}
	handle_path /v2/* {
		rate_limit /items 4r/d name items
		respond items
	}
	route /account {
		basic_auth {
			admin {$HASH}
		}
		rate_limit {http.auth.user.id} 7r/d name user
	}
	reverse_proxy {$UPSTREAM}
`

func TestReplayGivesTheRefusalsThatCaddyGave(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int32
	release := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("X-Cost", "25"); r.URL.Path == "/slow" {
			arrived.Add(1)
			<-release
		} else if r.URL.Query().Has("wrong") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(upstream.Close)
	finishSlow := sync.OnceFunc(func() { close(release) })
	t.Cleanup(finishSlow)
	s := start(t, behindLocalProxy+site(replayedSite), "UPSTREAM="+upstream.URL, "HASH="+adminHash)
	c := s.client()

	var slow sync.WaitGroup
	slow.Go(func() { flood(2, 2, func(int) response { return c.get("/slow") }) })
	eventually(t, "two requests in flight", func() bool { return arrived.Load() == 2 })
	// One at a time, since two that come together can both be held before one is refused.
	c.get("/paced")
	held := c.begin("/paced")
	s.awaitWaiting("paced", 1)
	flood(2, 1, func(int) response { return c.get("/paced") })
	<-held.answer
	c.expect("/slow", 429, 429, 429)

	random := rand.New(rand.NewPCG(1, 2))
	addresses := []string{"192.0.2.1", "192.0.2.2", "::ffff:192.0.2.2", "2001:db8::1", "2001:db8::2", "2001:db8:1::1"}
	paths := []string{"/", "/api/a", "/API/../api/b?q=%22", "/login", "/login?wrong", "/v2/items", "/v2/other", "/account"}
	const mixed = 300
	for range mixed {
		visitor := c.with("X-Forwarded-For", addresses[random.IntN(len(addresses))])
		if random.IntN(3) > 0 {
			visitor = visitor.with("X-Api-Key", fmt.Sprint("key", random.IntN(3)), "Authorization", adminCredentials)
		}
		visitor.get(paths[random.IntN(len(paths))])
	}
	finishSlow()
	slow.Wait()

	live, refusedKeys := s.zones(), map[string]map[string]int{}
	for _, z := range live {
		refusedKeys[z.Name] = map[string]int{}
		for _, row := range s.top(z.Name) {
			if row.Refused > 0 {
				refusedKeys[z.Name][row.Key] = row.Refused
			}
		}
	}
	s.stop()

	report := s.replay("Caddyfile", "access.log")
	if report.Requests != mixed+9 || report.SkippedLines != 0 || len(report.Zones) != len(live) {
		t.Fatalf("got %+v", report)
	}
	for i, got := range report.Zones {
		z, keys := live[i], map[string]int{}
		for _, row := range got.Top {
			keys[row.Key] = row.Refused
		}
		if got.Name != z.Name || got.Requests != z.Requests || got.Allowed != z.Allowed || got.Refused != z.Refused+z.WouldRefuse ||
			got.Held != z.Held || got.Bans != z.Bans || got.Refused == 0 {
			t.Errorf("replay gives %+v\nCaddy gave %+v", got, z)
		}
		// A live zone forgets who was refused once they owe nothing.
		if got.Name != "slow" && got.Name != "paced" && !reflect.DeepEqual(keys, refusedKeys[z.Name]) {
			t.Errorf("%s: replay refuses %v, and Caddy refused %v", z.Name, keys, refusedKeys[z.Name])
		}
	}
}

func TestReplaySuggestsALimitThatHoldsInCaddy(t *testing.T) {
	t.Parallel()
	const clients = 200
	sendTraffic := func(s *server) (refusedClients int) {
		c := s.client()
		for client := range clients {
			requests := 1 + 30/(client+1)
			if flood(requests, 1, func(int) response { return c.with("X-Forwarded-For", fmt.Sprint("192.0.2.", client)).get("/") })[429] > 0 {
				refusedClients++
			}
		}
		return refusedClients
	}
	s := start(t, behindLocalProxy+site("log {\noutput file {$DIR}/access.log\n}\nrespond ok"))
	sendTraffic(s)
	s.stop()

	suggestions := s.replay("rate_limit 3r/d", "access.log").Zones[0].Suggestions
	if got := fmt.Sprint(suggestions); got != "[{99 11r/d} {99.9 31r/d} {100 31r/d}]" {
		t.Fatalf("the suggestions are %s", got)
	}
	rule := "rate_limit " + suggestions[0].Limit
	s.run(behindLocalProxy + site(rule+"\nrespond ok"))
	if z, live := s.replay(rule, "access.log").Zones[0], sendTraffic(s); z.Clients != clients || z.RefusedClients != clients/100 || live != clients/100 {
		t.Errorf("%s refuses %d of %d clients in a replay, and %d in Caddy", rule, z.RefusedClients, z.Clients, live)
	}
}

// loggedThreeWays returns the lines of the same requests as Caddy, nginx and
// Apache write them.
func loggedThreeWays() (caddy, nginx, apache []string) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 300 {
		at := time.Date(2025, time.March, 1, 23, 59, i/4, 0, time.FixedZone("", -5*3600))
		address := []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8:1::1"}[random.IntN(4)]
		agent := []string{`say "hi"`, `back\slash`, "plain"}[random.IntN(3)]
		path := []string{"/", "/api/a?b=c"}[random.IntN(2)]
		caddy = append(caddy, fmt.Sprintf(`{"level":"info","ts":%d,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":%q,`+
			`"client_ip":%[2]q,"proto":"HTTP/1.1","method":"GET","host":"a.example","uri":%q,"headers":{"User-Agent":[%q]}},"duration":0,"status":200}`+"\n",
			at.Unix(), address, path, agent))
		common := fmt.Sprintf(`%s - - [%s] "GET %s HTTP/1.1" 200 5 "-" `, address, at.Format("02/Jan/2006:15:04:05 -0700"), path)
		nginx = append(nginx, common+`"`+strings.NewReplacer(`"`, `\x22`, `\`, `\x5C`).Replace(agent)+"\"\n")
		apache = append(apache, fmt.Sprintf("%s%q\n", common, agent))
	}
	return caddy, nginx, apache
}

func TestReplayReadsLogsAsPeopleHaveThem(t *testing.T) {
	t.Parallel()
	const rules = "rate_limit /api/* 10r/m\nrate_limit {\nrate 30r/m\nkey header User-Agent\nlog_key\n}"
	s := newServer(t)
	lines, nginx, apache := loggedThreeWays()
	join := func(lines ...[]string) string { return strings.Join(slices.Concat(lines...), "") }
	want := s.replay(rules, s.saveLog("clean.log", join(lines)))
	if want.Requests != len(lines) || want.Zones[0].Refused == 0 || len(want.Zones[1].Top) != 3 {
		t.Fatalf("the clean log gives %+v", want)
	}

	var gzipped bytes.Buffer
	gzipWriter := gzip.NewWriter(&gzipped)
	fmt.Fprint(gzipWriter, join(lines[:101]))
	gzipWriter.Close()
	zstdWriter, _ := zstd.NewWriter(nil)
	others := []string{
		`{"level":"info","ts":1740891540.5,"logger":"tls","msg":"cleaning storage unit"}` + "\n",
		strings.Replace(lines[0], "http.log.access", "http.log.error", 1),
		"Started caddy.service.\n",
		strings.Repeat("x", 1<<20+1) + "\n",
	}
	for name, c := range map[string]struct {
		files   []string
		skipped int
	}{
		"rotated": {files: []string{
			s.saveLog("access.log", join(lines[202:])),
			s.saveLog("access.log.2.gz", gzipped.String()),
			s.saveLog("empty.log", ""),
			s.saveLog("access.log.1.zst", string(zstdWriter.EncodeAll([]byte(join(lines[101:202])), nil))),
		}},
		"joined newest first": {files: []string{s.saveLog("joined.log", join(lines[200:], lines[:200]))}},
		"from Windows":        {files: []string{s.saveLog("windows.log", "\uFEFF"+strings.ReplaceAll(join(lines), "\n", "\r\n"))}},
		"mixed":               {[]string{s.saveLog("mixed.log", join(lines[:50], others, lines[50:]))}, len(others)},
		"cut off":             {[]string{s.saveLog("cut.log", join(lines)+lines[0][:150])}, 1},
		"nginx":               {files: []string{s.saveLog("nginx.log", join(nginx))}},
		"docker compose":      {files: []string{s.saveLog("compose.log", "web-1  | "+strings.Join(nginx, "web-1  | "))}},
		"Apache":              {files: []string{s.saveLog("apache.log", join(apache))}},
	} {
		want.SkippedLines = c.skipped
		if got := s.replay(rules, c.files...); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v\nwant %+v", name, got, want)
		}
	}

	piped := s.command(context.Background(), "rate-limit", "replay", "--rules", rules, "-")
	piped.Stdin = &gzipped
	if output, err := piped.CombinedOutput(); err != nil || !strings.HasPrefix(string(output), "Replayed 101 requests") {
		t.Errorf("standard input gives %s, %v", output, err)
	}
	output, err := s.caddy("rate-limit", "replay", "--rules", rules, s.saveLog("runtime.log", others[0]))
	if output != "" || err == nil || !strings.Contains(err.Error(), "runtime.log has log lines, but none of an access log") {
		t.Errorf("a log with no request gives %q, %v", output, err)
	}
}

func TestReplayTouchesNothing(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	s := newServer(t, "OTHER="+listener.Addr().String())
	s.write(`{
		rate_limit {
			redis redis://{$OTHER}
			persist
		}
		servers {
			trusted_proxies static private_ranges
		}
		log {
			output net {$OTHER}
		}
	}
	a.example {
		tls internal
		log {
			output file {$DIR}/written.log
		}
		route {
			forward_auth {$OTHER} {
				uri /check
			}
			rate_limit 1r/d distributed
			reverse_proxy {$OTHER} {
				health_uri /health
			}
		}
	}`)
	lines, _, _ := loggedThreeWays()
	if z := s.replay("Caddyfile", s.saveLog("access.log", strings.Join(lines, ""))).Zones[0]; z.Allowed != 4 || z.Refused != len(lines)-4 {
		t.Errorf("got %+v", z)
	}
	if files, _ := os.ReadDir(s.dir); len(files) != 2 {
		t.Errorf("the folder holds %v", files)
	}
	_ = listener.SetDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := listener.Accept(); err == nil {
		t.Error("replay opened a connection")
	}
}
