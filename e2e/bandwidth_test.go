package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/quic-go/quic-go/http3"
	"golang.org/x/net/http2"
)

// These tests ask only that nothing is faster than its bandwidth, which holds on a
// loaded machine too. The accuracy is measured in bench/load.

func expectSlowed(t *testing.T, least time.Duration, transfer func()) {
	t.Helper()
	began := time.Now()
	if transfer(); time.Since(began) < least {
		t.Errorf("it took %v, want %v or more", time.Since(began), least)
	}
}

func TestBandwidth(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("0123456789", 6000)
	o := newOrigin(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) > 0 && string(body) != content {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, content)
	}))
	defer upstream.Close()
	s := start(t, `{
		auto_https disable_redirects
	}
	https://127.0.0.1:{$PORT}, http://127.0.0.1:{$PORT2} {
		tls internal
		`+costZone("file", "bandwidth 100KB/s burst 10KB; plans {query.plan} {; slow 1B/s; staff unlimited;}")+
		costZone("proxied", "bandwidth 100KB/s; burst 10KB")+
		costZone("upload", "bandwidth 100KB/s burst 10KB; direction upload")+
		costZone("trickle", "bandwidth 1B/h burst 20B")+
		costZone("socket", "bandwidth 1B/h")+`
		rate_limit /socket {
			bandwidth 1B/h
			direction upload
		}
		file_server /file
		@plain path /proxied /upload
		reverse_proxy @plain `+upstream.Listener.Addr().String()+`
		@special path /trickle /socket
		reverse_proxy @special `+o.addr+`
	}`, "GODEBUG=http2xconnect=1")
	if err := os.CopyFS(s.dir, fstest.MapFS{"file": {Data: []byte(content)}}); err != nil {
		t.Fatal(err)
	}
	trust := s.trust()
	h3 := &http3.Transport{TLSClientConfig: trust.Clone()}
	defer h3.Close()
	over := func(base string, transport http.RoundTripper) client {
		return client{t: t, base: base, http: &http.Client{Transport: transport, Timeout: patience}}
	}
	clients := []client{
		over("http://127.0.0.1:"+s.port2, s.client().http.Transport),
		over("https://127.0.0.1:"+s.port, &http2.Transport{TLSClientConfig: trust.Clone()}), //nolint:staticcheck // net/http refuses the :protocol of a WebSocket
		over("https://127.0.0.1:"+s.port, h3),
	}

	var running sync.WaitGroup
	slowed := func(least time.Duration, transfer func()) {
		running.Go(func() { expectSlowed(t, least*time.Millisecond, transfer) })
	}
	for i, c := range clients {
		user := fmt.Sprint("?user=", i)
		slowed(500, func() { expectBody(t, c.get("/file"+user), content) })
		slowed(100, func() { expectBody(t, c.with("Range", "bytes=5-20004").get("/file"+user+"r"), content[5:20005]) })
		slowed(500, func() { expectBody(t, c.get("/proxied"+user), content) })
		slowed(500, func() {
			if resp := c.do(http.MethodPost, "/upload"+user, content); resp.status != http.StatusOK || resp.body != content {
				t.Errorf("an upload: status %d", resp.status)
			}
		})
	}
	c := clients[0]
	slowed(1100, func() { flood(2, 2, func(int) response { return c.get("/file?user=shared") }) })
	running.Wait()

	// One key crawls. That slows no other, and ends when its client leaves.
	ctx, leave := context.WithCancel(t.Context())
	crawling := c.open(c.newRequest(ctx, http.MethodGet, "/file?user=a&plan=slow", nil))
	defer crawling.Body.Close()
	expectBody(t, c.get("/file?user=b"), content)
	expectBody(t, c.get("/file?user=a&plan=staff"), content)
	leave()

	// An event within the burst is flushed at once.
	_, leave = c.stream("/trickle?user=a&do=events&stall=never", "")
	leave()

	h1Socket, _ := c.dialSocket("/socket?user=a")
	for _, ws := range []*socket{h1Socket, clients[1].connectSocket("/socket?user=a")} {
		if ws == nil || !ws.echoes() {
			t.Fatal("no echo")
		}
		ws.Close()
	}
	expectSlowed(t, 500*time.Millisecond, func() {
		download := clients[1].connectSocket("/proxied?user=disguised")
		defer download.Close()
		_, _ = io.Copy(io.Discard, download)
	})

	s.act("ban", keyRequest{Zone: "file", Key: "b", For: "1h"})
	c.expect("/file?user=b", 429)
	s.stop() // waits for open requests
}

func TestBandwidthTripsNoIdleTimeout(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	// Without an excuse, 100 bytes earn no time at all at these minimum rates.
	s := start(t, "{\nservers {\ntimeouts {\nread_body_idle 2s 1000000\nwrite_idle 2s 1000000\n}\n}\n}\n"+site(
		costZone("down", "bandwidth 4B/s burst 1B")+costZone("up", "bandwidth 4B/s burst 1B; direction upload")+"reverse_proxy "+o.addr))
	flood(2, 2, func(i int) (resp response) {
		expectSlowed(t, 3*time.Second, func() {
			resp = s.client().do(http.MethodPost, []string{"/down", "/up"}[i], "fifteen letters")
			expectBody(t, resp, "from the origin")
		})
		return resp
	})
}
