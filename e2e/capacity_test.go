package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
)

// slots is what the admin API says of a capacity zone.
type slots struct {
	Auto, Overloaded bool
	Slots            int
	InUse            int `json:"in_use"`
	Refused          map[string]int
}

func (s *server) slots(zone string) slots {
	s.t.Helper()
	for _, z := range decode[[]struct {
		Name     string
		Capacity *slots
	}](s.t, s.admin().get("/rate_limit/zones")) {
		if z.Name == zone && z.Capacity != nil {
			return *z.Capacity
		}
	}
	s.t.Fatalf("no capacity zone %q", zone)
	return slots{}
}

func (s *server) awaitIdle(zone string) {
	s.t.Helper()
	eventually(s.t, "no slot to be in use", func() bool { return s.slots(zone).InUse == 0 })
}

// capacityZone returns a directive with a zone of one slot, whose requests wait
// for as long as any test may take. Options are separated by "; ".
func capacityZone(name, options string) string {
	if !strings.Contains(options, "wait ") {
		options += "; wait 1h"
	}
	if !strings.Contains(options, "capacity ") {
		options += "; capacity 1"
	}
	return "rate_limit {\nname " + name + "\n" + strings.ReplaceAll(options, "; ", "\n") + "\n}\n"
}

// occupy takes a slot until the origin releases "slot".
func (v visitor) occupy() pending {
	v.t.Helper()
	arrived := len(v.origin.seen())
	p := v.from("203.0.113.1").begin("/?stall=slot")
	v.origin.awaitArrivals(arrived + 1)
	return p
}

// sending returns a visitor that also sends these headers.
func (v visitor) sending(headers ...string) visitor {
	v.client = v.with(headers...)
	return v
}

func expectAll(requests []pending, status int) {
	for _, p := range requests {
		p.t.Helper()
		p.expect(status)
	}
}

func TestCapacityIsShared(t *testing.T) {
	t.Parallel()
	play(t, "", []scenario{
		{"priority goes first", capacityZone("first", "priority query id=vip"), func(t *testing.T, v visitor) {
			holder := v.occupy()
			held := v.sending("X-Forwarded-For", "203.0.113.1").enqueue("first", "/?", "later", "later", "vip")
			v.origin.release("slot")
			expectAll(append(held, holder), 200)
			if order := v.origin.order(); order != "vip later later" {
				t.Errorf("the order was %q", order)
			}
		}},
		{"a full queue refuses the newest of the heaviest key", capacityZone("full", "key {query.k}; max_waiting 2"), func(_ *testing.T, v visitor) {
			v.occupy()
			heavy := v.enqueue("full", "/?k=heavy", "a", "b")
			light := v.begin("/?k=light")
			heavy[1].expect(503)
			v.origin.release("slot")
			expectAll([]pending{heavy[0], light}, 200)
		}},
		{"an unlimited plan and an exempt client take no slot", capacityZone("plans", "exempt 192.0.2.9; plans {query.plan} {; staff unlimited; pro 4; }"), func(_ *testing.T, v visitor) {
			v.occupy()
			v.expect("/?plan=staff", 200)
			v.from("192.0.2.9").expect("/", 200)
			pro := v.enqueue("plans", "/?plan=pro", "a")
			v.origin.release("slot")
			expectAll(pro, 200)
		}},
		{"a stream holds its slot until its end", capacityZone("end", ""), func(_ *testing.T, v visitor) {
			stream := v.begin("/?do=events&stall=stream")
			v.origin.awaitArrivals(1)
			held := v.enqueue("end", "/?", "a")
			v.origin.release("stream")
			expectAll(append(held, stream), 200)
		}},
		{"or until its header", capacityZone("headers", "capacity auto; max_capacity 1"), func(_ *testing.T, v visitor) {
			v.begin("/?do=events&stall=stream")
			v.origin.awaitArrivals(1)
			v.expect("/", 200)
		}},
		{"an upgrade frees its slot", capacityZone("upgrade", ""), func(t *testing.T, v visitor) {
			req := v.with("Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==").
				newRequest(t.Context(), http.MethodGet, "/", nil)
			resp, err := v.http.Transport.RoundTrip(req)
			if err != nil || resp.StatusCode != http.StatusSwitchingProtocols {
				t.Fatal(resp, err)
			}
			defer resp.Body.Close()
			v.expect("/", 200)
		}},
		{"a CONNECT that is no upgrade keeps it", capacityZone("connect", ""), func(t *testing.T, v visitor) {
			conn, err := net.Dial("tcp", "127.0.0.1:"+v.server.port)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			fmt.Fprintf(conn, "CONNECT /v1/x?do=events&stall=stream HTTP/1.1\r\nHost: %s\r\n\r\n", v.newRequest(t.Context(), http.MethodGet, "/", nil).Host)
			if status, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
				t.Fatalf("the answer begins with %q", status)
			}
			held := v.enqueue("connect", "/?", "a")
			v.origin.release("stream")
			conn.Close()
			expectAll(held, 200)
		}},
		{"every ending frees the slot", capacityZone("endings", "") + "error /error 500", func(_ *testing.T, v visitor) {
			v.expect("/error", 500)
			_, _ = v.try(http.MethodGet, "/?do=break", "")
			holder := v.occupy()
			v.enqueue("endings", "/?", "a")[0].leave()
			v.server.awaitWaiting("endings", 0)
			holder.leave()
			v.expect("/", 200)
			v.server.awaitIdle("endings")
		}},
		{"a monitor holds nothing", capacityZone("monitor", "monitor"), func(t *testing.T, v visitor) {
			v.occupy()
			expectHeaders(t, v.browsing().expect("/", 200).header, "Set-Cookie", "")
			if z := v.server.zone("monitor"); z.WouldRefuse != 1 || z.Held != 0 {
				t.Errorf("%+v, want one that would be refused", z)
			}
		}},
		{"a peek takes no slot", "route {\n" + capacityZone("peeked", "peek; headers") + "}", func(t *testing.T, v visitor) {
			v.occupy()
			expectHeaders(t, v.expect("/", 200).header, "X-Ratelimit-Limit", "")
		}},
		{"a zone that a request meets twice gives it one slot", "route {\n" + capacityZone("twice", "") + "header A b\n" + capacityZone("twice", "") + "}", func(_ *testing.T, v visitor) {
			v.expect("/", 200, 200)
		}},
	})
}

func TestCapacityBesideOtherZones(t *testing.T) {
	t.Parallel()
	play(t, "", []scenario{
		{"no slot is taken while another zone holds the request", capacityZone("idle", "") + "rate_limit 1r/h wait 2h name pace", func(_ *testing.T, v visitor) {
			v.expect("/", 200)
			v.enqueue("pace", "/?", "a")
			v.from("192.0.2.1").expect("/", 200)
			v.server.awaitIdle("idle")
		}},
		{"a request that waits for a slot pays when it starts", capacityZone("late", "") + "rate_limit 5r/h name paid", func(_ *testing.T, v visitor) {
			v.expect("/", 200)
			v.occupy()
			held := v.enqueue("late", "/?", "a")
			v.server.awaitRemaining("paid", 4)
			v.origin.release("slot")
			expectAll(held, 200)
			v.server.awaitRemaining("paid", 3)
		}},
		{"a refusal costs nothing and never bans", capacityZone("brief", "wait 10ms") + "rate_limit 2r/h name strict {\nban 1h\n}", func(_ *testing.T, v visitor) {
			holder := v.occupy()
			v.expect("/", 503, 503, 503)
			v.origin.release("slot")
			holder.expect(200)
			v.server.awaitIdle("brief")
			v.expect("/", 200, 200, 429)
		}},
		{"a full zone refuses on arrival", capacityZone("unasked", "") + "rate_limit 1r/h", func(_ *testing.T, v visitor) {
			v.expect("/", 200)
			v.occupy()
			v.expect("/", 429)
		}},
		{"a window is kept when waiters start together", capacityZone("bunch", "") + "rate_limit {\nname window\nevents 1\nwindow 1h\nban 1h\n}", func(t *testing.T, v visitor) {
			v.occupy()
			held := v.enqueue("bunch", "/?", "a", "b")
			v.origin.release("slot")
			held[0].expect(200)
			held[1].expect(429)
			v.server.awaitIdle("bunch")
			if z := v.server.zone("window"); z.Bans != 0 {
				t.Errorf("%+v, want no ban", z)
			}
		}},
		{"a ban refuses a request that waits for a slot", capacityZone("banned", "") + "rate_limit /trap 1r/h name trap {\nban 1h\n}", func(_ *testing.T, v visitor) {
			v.occupy()
			held := v.enqueue("banned", "/trap?", "a")
			v.server.act("ban", keyRequest{Zone: "trap", Key: "127.0.0.1", For: "1h"})
			expectAll(held, 429)
		}},
		{"two capacity zones", capacityZone("outer", "capacity 2") + capacityZone("inner", "match path /"), func(_ *testing.T, v visitor) {
			v.occupy()
			held := v.enqueue("inner", "/?", "a", "b")
			v.expect("/other", 200)
			v.origin.release("slot")
			expectAll(held, 200)
		}},
	})
}

func TestCapacityRefusals(t *testing.T) {
	t.Parallel()
	refusal := func(v visitor, method string, headers ...string) response {
		v.occupy()
		return v.with(headers...).do(method, "/", "")
	}
	play(t, "", []scenario{
		{"as text", capacityZone("text", "wait 10ms; headers"), func(t *testing.T, v visitor) {
			resp := refusal(v, http.MethodGet)
			expectBody(t, resp, "The service is very busy. Try again in "+resp.header.Get("Retry-After")+" s.\n")
			expectHeaders(t, resp.header, "Cache-Control", "no-store", "Set-Cookie", "", "Refresh", "", "X-Ratelimit-Limit", "")
			seen := map[string]bool{}
			eventually(t, "Retry-After to vary", func() bool {
				seen[v.expect("/", 503).header.Get("Retry-After")] = true
				return len(seen) > 1
			})
		}},
		{"as JSON, with a status", capacityZone("json", "wait 10ms; status 429"), func(t *testing.T, v visitor) {
			if resp := refusal(v, http.MethodGet, "Accept", "application/json"); resp.status != 429 || !strings.Contains(resp.body, "#temporary-reduced-capacity") {
				t.Errorf("got %+v", resp)
			}
		}},
		{"to gRPC", capacityZone("grpc", "wait 10ms; reply grpc"), func(t *testing.T, v visitor) {
			header := refusal(v, http.MethodPost, "Content-Type", "application/grpc").header
			expectHeaders(t, header, "Grpc-Status", "8", "Grpc-Retry-Pushback-Ms", header.Get("Retry-After")+"000")
		}},
		{"to another origin", capacityZone("cors", "wait 10ms; cors https://app.test"), func(t *testing.T, v visitor) {
			expectHeaders(t, refusal(v, http.MethodGet, "Origin", "https://app.test").header, "Access-Control-Allow-Origin", "https://app.test")
		}},
		{"by the error routes", capacityZone("errors", "wait 10ms") + "handle_errors {\nrespond \"{http.rate_limit.exceeded.name} {http.rate_limit.limit}\"\n}", func(t *testing.T, v visitor) {
			resp := refusal(v, http.MethodGet, "Accept", "text/html")
			expectBody(t, resp, "errors 1")
			expectHeaders(t, resp.header, "Refresh", resp.header.Get("Retry-After"))
			passIn(t, resp)
		}},
		{"a form gets a page that does not reload", capacityZone("form", "wait 10ms"), func(t *testing.T, v visitor) {
			resp := refusal(v, http.MethodPost, "Accept", "text/html")
			expectHeaders(t, resp.header, "Refresh", "", "Content-Type", "text/html; charset=utf-8")
			if !strings.Contains(resp.body, "Nothing was saved") || strings.Contains(resp.body, "http-equiv") || strings.Contains(resp.body, "<script") {
				t.Errorf("the page is %s", resp.body)
			}
			v.origin.expectArrivals(1)
		}},
		{"pass off sets no cookie", capacityZone("off", "wait 10ms; pass off"), func(t *testing.T, v visitor) {
			expectHeaders(t, refusal(v, http.MethodGet, "Accept", "text/html").header, "Set-Cookie", "")
		}},
	})
}

func TestCapacityAcrossReloads(t *testing.T) {
	t.Parallel()
	v := visit(t, capacityZone("app", ""))
	holder := v.occupy()
	held := v.enqueue("app", "/?stall=slot", "a", "b")

	v.server.reload(proxying(capacityZone("app", "capacity 2")))
	v.origin.awaitArrivals(2)
	v.server.awaitWaiting("app", 1)
	if got := v.server.slots("app"); got.Slots != 2 || got.InUse != 2 {
		t.Errorf("%+v, want both of 2 slots in use", got)
	}

	v.server.reload(proxying(capacityZone("app", "capacity 2; monitor")))
	v.origin.awaitArrivals(3)

	v.server.reload(proxying("rate_limit 1r/h name app"))
	v.origin.release("slot")
	expectAll(append(held, holder), 200)
	v.expectAdmitted("/", 1)
	v.server.reload(proxying("rate_limit auto name app"))
	v.expect("/", 200)
	if got := v.server.slots("app"); !got.Auto || got.Slots != 0 {
		t.Errorf("%+v, want auto with no limit", got)
	}
}

func TestGlobalCapacityZones(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	s := start(t, "{\n"+trustLoopback+"rate_limit {\nzone auto 1r/h\nzone pool {\ncapacity 1\nwait 1h\n}\nzone found auto\n}\n}\n"+
		"http://a.test:{$PORT} {\nrate_limit pool found\nreverse_proxy "+o.addr+"\n}\n"+
		namedSite("b", "rate_limit pool")+namedSite("c", "rate_limit auto"))
	s.client().on("c").expectAdmitted("/", 1) // a global zone named auto keeps its meaning

	visitor{s.client().on("a"), s, o}.occupy()
	held := visitor{s.client().on("b"), s, o}.enqueue("pool", "/?", "b")
	if got := s.slots("found"); !got.Auto || got.InUse != 1 {
		t.Errorf("%+v, want auto with one slot in use", got)
	}
	o.release("slot")
	expectAll(held, 200)
}
