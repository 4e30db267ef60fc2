package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

// A scenario is one site among many in a Caddy process, and what to check there.
type scenario struct {
	name string
	// directives end in a proxy to the scenario's own origin, whose address is
	// also {$ORIGIN}.
	directives string
	check      func(t *testing.T, v visitor)
}

// A visitor is a client of one site.
type visitor struct {
	client
	server *server
	origin *origin
}

// trustLoopback lets [client.from] name the client.
const trustLoopback = "servers {\ntrusted_proxies static 127.0.0.1/32\n}\n"

// from returns a client that a proxy on 127.0.0.1 says is at the address.
func (c client) from(address string) client { return c.with("X-Forwarded-For", address) }

// on returns a client of the site at name.test.
func (c client) on(name string) client { return c.with("Host", name+".test") }

// namedSite returns a block for name.test that answers 200 after the directives.
func namedSite(name, directives string) string {
	return "http://" + name + ".test:{$PORT} {\n" + directives + "\nrespond ok\n}\n"
}

// play checks each scenario in turn. preamble holds snippets and named routes.
func play(t *testing.T, preamble string, scenarios []scenario) {
	t.Helper()
	config := "{\n" + trustLoopback + "}\n" + preamble + "\n"
	origins := make([]*origin, len(scenarios))
	for i, sc := range scenarios {
		origins[i] = newOrigin(t)
		directives := strings.ReplaceAll(sc.directives+"\nreverse_proxy {$ORIGIN}", "{$ORIGIN}", origins[i].addr)
		config += fmt.Sprintf("http://site%d.test:{$PORT} {\n%s\n}\n", i, directives)
	}
	s := start(t, config)
	for i, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			v := visitor{s.client().on(fmt.Sprint("site", i)), s, origins[i]}
			v.t, v.origin.t, s.t = t, t, t
			sc.check(t, v)
		})
	}
	s.t = t
}

// visit starts Caddy with one site that ends in a proxy to a new origin.
func visit(t *testing.T, directives string) visitor {
	t.Helper()
	o := newOrigin(t)
	s := start(t, proxying(directives), "ORIGIN="+o.addr)
	return visitor{s.client(), s, o}
}

// proxying returns the config of [visit].
func proxying(directives string) string {
	return "{\n" + trustLoopback + "}\n" + site(directives+"\nreverse_proxy {$ORIGIN}")
}

// A pending request is under way in the background.
type pending struct {
	t      *testing.T
	leave  context.CancelFunc
	answer chan response // with status 0 if there was none
}

func (c client) begin(path string) pending {
	ctx, cancel := context.WithCancel(c.t.Context())
	p := pending{c.t, cancel, make(chan response, 1)}
	req := c.newRequest(ctx, http.MethodGet, path, nil)
	go func() {
		defer close(p.answer)
		if resp, err := c.http.Do(req); err == nil {
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			p.answer <- response{resp.StatusCode, resp.Header, string(body)}
		}
	}()
	return p
}

func (p pending) expect(status int) response {
	p.t.Helper()
	resp := <-p.answer
	if resp.status != status {
		p.t.Fatalf("status %d, want %d: %s", resp.status, status, resp.body)
	}
	return resp
}

func (c client) newRequest(ctx context.Context, method, path string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		c.t.Fatal(err)
	}
	for i := 0; i < len(c.headers); i += 2 {
		req.Header.Add(c.headers[i], c.headers[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	return req
}

func (s *server) awaitWaiting(zone string, n int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(n, " held requests"), func() bool { return s.zone(zone).Waiting == n })
}

// awaitRemaining waits until the client on 127.0.0.1 has n left in the zone.
func (s *server) awaitRemaining(zone string, n int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(n, " left in ", zone), func() bool {
		return s.act("inspect", keyRequest{Zone: zone, Key: "127.0.0.1"}).Remaining == n
	})
}

func expectStatuses(t *testing.T, got, want map[int]int) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Errorf("statuses %v, want %v", got, want)
	}
}

// expectHeaders takes names and values in turn. A header sent twice has its
// values joined, and an absent one is empty.
func expectHeaders(t *testing.T, header http.Header, want ...string) {
	t.Helper()
	for i := 0; i < len(want); i += 2 {
		if got := strings.Join(header.Values(want[i]), ", "); got != want[i+1] {
			t.Errorf("%s is %q, want %q", want[i], got, want[i+1])
		}
	}
}

// expectCountdown checks a number of seconds that began at full a moment ago.
func expectCountdown(t *testing.T, text string, full int) {
	t.Helper()
	if got, err := strconv.Atoi(text); err != nil || got > full || got < full-int(patience.Seconds()) {
		t.Errorf("%q seconds, want %d or a little less", text, full)
	}
}

func expectBody(t *testing.T, resp response, want string) {
	t.Helper()
	if resp.body != want {
		t.Errorf("body %q, want %q", resp.body, want)
	}
}

// Everyone's password is "secret", hashed at bcrypt's lowest cost.
const (
	secretHash  = "$2a$04$GkzImG8Jp0Uz3zMS.q7YH.rcE808Qw7vJ1a8XDhvPF/imhlbPc8YS"
	requireUser = "basic_auth {\neditor " + secretHash + "\nviewer " + secretHash + "\n}\n"
)

func (c client) as(user, password string) client {
	req := http.Request{Header: http.Header{}}
	req.SetBasicAuth(user, password)
	return c.with("Authorization", req.Header.Get("Authorization"))
}
