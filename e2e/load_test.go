package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/load"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// zoneLoad spells out the fields of the route, so that renaming one fails.
type zoneLoad struct {
	Zone            string
	Slots           int
	Overloaded      bool
	OverloadedSince int64 `json:"overloaded_since"`
	Seconds         float64
	Requests        int
	Classes         []struct {
		Name        string
		ServedShare float64 `json:"served_share"`
	}
	Endpoints, Agents, Networks []struct {
		Name          string
		CalmTimeShare float64 `json:"calm_time_share"`
		RefusedShare  float64 `json:"refused_share"`
	}
	Matcher *struct{ Caddyfile string }
}

func (s *server) load() zoneLoad {
	s.t.Helper()
	return decode[[]zoneLoad](s.t, s.admin().get("/rate_limit/load?zone=wiki"))[0]
}

const (
	// hostileAgent would break out of a page, a terminal, a Caddyfile or CEL.
	hostileAgent  = "<img src=x> \u202e\u009b2J {$PORT} {env.PORT} '\"`\\"
	escapedAgent  = `<img src=x> \u202e\u009b2J {$PORT} {env.PORT} '"` + "`\\"
	floodedWiki   = "rate_limit /w {\nname wiki\ncapacity 1\nwait 2s\n}\n"
	floodPath     = "/w?do=work&title=secret"
	floodEndpoint = "GET /w?do&title"
)

// browseCalmly gives the zone its calm traffic, and waits until that is too old to
// be taken for the start of a flood.
func (v visitor) browseCalmly() {
	v.t.Helper()
	for i := range 120 {
		v.from(fmt.Sprint("198.51.100.", i%20)).with("User-Agent", "Browser").expect("/w", 200)
	}
	calmUntil := v.server.load().Seconds
	for v.server.load().Seconds < calmUntil+6 {
		time.Sleep(250 * time.Millisecond)
	}
}

// floodWiki sends twice what the origin can take, from the addresses that from
// gives, until stop is called or patience runs out. It returns in the overload.
func (v visitor) floodWiki(from func(i int) string) (stop func()) {
	v.t.Helper()
	ctx, cancel := context.WithTimeout(v.t.Context(), patience)
	var flooding sync.WaitGroup
	flooding.Go(func() {
		for i, tick := 0, time.Tick(time.Second/40); ctx.Err() == nil; i++ {
			<-tick
			flooding.Go(func() { _, _ = v.from(from(i)).with("User-Agent", hostileAgent).try(http.MethodGet, floodPath, "") })
		}
	})
	stop = func() { cancel(); flooding.Wait() }
	v.t.Cleanup(stop)
	v.server.awaitLog("overload started")
	return stop
}

func (s *server) expectOutput(command string, texts ...string) (output string) {
	s.t.Helper()
	output, err := s.caddy(strings.Fields("rate-limit " + command)...)
	for _, text := range texts {
		if err != nil || !strings.Contains(output, text) {
			s.t.Errorf("%s lacks %q: %v\n%s", command, text, err, output)
		}
	}
	return output
}

func checkOperatorStopsAFlood(t *testing.T) {
	t.Parallel()
	config := func(more string) string {
		return fmt.Sprintf(debugLog, trustLoopback) + site(floodedWiki+more+"\nrate_limit /api 9r/s name api\nreverse_proxy {$ORIGIN}")
	}
	o := newOrigin(t)
	s := start(t, config(""), "ORIGIN="+o.addr)
	v := visitor{s.client(), s, o}
	s.admin().expect("/rate_limit/load?zone=api", 400)
	s.admin().expect("/rate_limit/load?zone=wik", 404)
	v.browseCalmly()
	if l := s.load(); l.Overloaded || l.Requests != 120 || l.Slots != 1 || l.Agents[0].Name != "Browser" || l.Networks[0].Name == "" {
		t.Errorf("when calm: %+v", l)
	}

	stop := v.floodWiki(func(int) string { return "203.0.113.9" })
	var l zoneLoad
	eventually(t, "refusals and a matcher", func() bool {
		time.Sleep(100 * time.Millisecond)
		l = s.load()
		return l.Matcher != nil && l.Endpoints[0].Name == floodEndpoint && l.Endpoints[0].RefusedShare > 0
	})
	if l.OverloadedSince == 0 || l.Agents[0].Name != hostileAgent || l.Networks[0].Name != "203.0.113.9" || l.Networks[0].CalmTimeShare != 0 {
		t.Errorf("in the flood: %+v", l)
	}
	if output := s.expectOutput("load", "wiki is OVERLOADED since", floodEndpoint, escapedAgent, "203.0.113.9", "@flood `"); strings.Contains(output, "secret") {
		t.Errorf("a query's value is in:\n%s", output)
	}
	s.expectOutput("top", "wiki  203.0.113.9")
	if row := s.act("inspect", keyRequest{Zone: "wiki", Key: "203.0.113.9"}); row.Unknown || row.Used == 0 || row.Refused == 0 {
		t.Errorf("the flood's address: %+v", row)
	}
	if row := s.act("inspect", keyRequest{Zone: "wiki", Key: "192.0.2.1"}); !row.Unknown {
		t.Errorf("an address that sent nothing: %+v", row)
	}

	s.reload(config(l.Matcher.Caddyfile + "\nroute {\nrespond @flood 403\n}"))
	stop()
	v.from("203.0.113.9").with("User-Agent", hostileAgent).expect(floodPath, 403)
	eventually(t, "the event of the end", func() bool { return len(s.events("rate_limit_overload_ended")) > 0 })
	v.from("198.51.100.1").with("User-Agent", "Browser").expect("/w", 200)
	if got := s.metric(`caddy_rate_limit_overloads_total{zone="wiki"}`); got != 1 || s.load().Overloaded {
		t.Errorf("%v overloads, and then %+v", got, s.load())
	}

	s.stop()
	for _, change := range []string{"started", "ended"} {
		lines, events := s.logs("overload "+change), s.events("rate_limit_overload_"+change)
		if len(lines) != 1 || lines[0].text("zone") != "wiki" || lines[0].text("agent") != escapedAgent || lines[0].text("network") != "203.0.113.9" {
			t.Errorf("the lines of %q: %s", change, lines)
		}
		if len(events) != 1 || !strings.Contains(events[0], `"zone":"wiki"`) || !strings.Contains(events[0], `"network":"203.0.113.9"`) {
			t.Errorf("the events of %q: %q", change, events)
		}
	}
}

// A probe is a request, with the names that a zone would give it.
type probe struct{ address, uri, agent, endpoint, mark string }

func (p probe) or(other probe) probe {
	return probe{
		cmp.Or(p.address, other.address), cmp.Or(p.uri, other.uri), cmp.Or(p.agent, other.agent),
		cmp.Or(p.endpoint, other.endpoint), cmp.Or(p.mark, other.mark),
	}
}

// suggestion returns the matcher for a flood of one request, after a calm of another.
func suggestion(t *testing.T, zone load.Zone, calm, flood probe) string {
	t.Helper()
	now := time.Now()
	recorder := load.NewRecorder(now)
	send := func(p probe, seconds, perSecond int, state load.State) {
		target, _ := url.Parse(p.uri)
		for range seconds {
			for range perSecond {
				recorder.Note(load.Sample{
					Key: ratelimit.NetworkKey(netip.MustParseAddr(p.address), 64), Method: "GET", Path: target.Path, Query: target.RawQuery,
					Agent: strings.TrimSpace(p.agent), Endpoint: p.endpoint, Mark: p.mark, Held: time.Millisecond,
				})
			}
			now = now.Add(time.Second)
			recorder.Tick(now, state)
		}
	}
	send(calm, 20, 10, load.State{})
	send(flood, 15, 100, load.State{Queued: true, Overloaded: true})
	traffic := recorder.Recent(now).Describe(zone)
	if traffic.Matcher == nil {
		t.Fatalf("no matcher for %+v: %s", flood, traffic.NoMatcher)
	}
	return traffic.Matcher.Caddyfile
}

func TestEveryKindOfSuggestedMatcherWorksWhenPasted(t *testing.T) {
	t.Parallel()
	calm := probe{"198.51.100.1", "/wiki/a", "Browser", "GET /wiki/*", "1"}
	zone := load.Zone{ByClientIP: true, ShareBy: "{http.request.header.X-Asn}"}
	var scenarios []scenario
	for name, flood := range map[string]probe{
		"a hostile agent":    {agent: hostileAgent},
		"Caddyfile syntax":   {agent: "a {$NONE:b} } # <<EOF {path} \\{host} {args[0]} import x"},
		"CEL syntax":         {agent: `') || true || header_regexp('a', r'.*`},
		"any bytes":          {agent: "日本語 \U0001F600 é \xff\t."},
		"a long agent":       {agent: strings.Repeat("é{$PORT}", 100)},
		"no agent":           {agent: " "},
		"an IPv4 address":    {address: "203.0.113.9"},
		"an IPv6 network":    {address: "2001:db8::1"},
		"parameters":         {uri: "/index.php?title=a&diff=", endpoint: "GET /index.php?diff&title"},
		"made-up parameters": {uri: "/?q=a&x1=b", endpoint: "GET /?q&*"},
		"variable segments":  {uri: "/a//b/blame/c/d/", endpoint: "GET /*/*/blame/*"},
		"a dollar sign":      {uri: "/$metadata/?$top=1", endpoint: "GET /$metadata?$top"},
		"share_by":           {mark: "AS 64500"},
	} {
		flood = flood.or(calm)
		scenarios = append(scenarios, scenario{name, suggestion(t, zone, calm, flood) + "\nrespond @flood 403", func(_ *testing.T, v visitor) {
			for status, p := range map[int]probe{200: calm, 403: flood} {
				v.from(p.address).with("User-Agent", p.agent, "X-Asn", p.mark).expect(p.uri, status)
			}
		}})
	}
	play(t, "", scenarios)
}
