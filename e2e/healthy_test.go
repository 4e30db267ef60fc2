package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// An application is an upstream that reads a request's body, and then answers as the
// query asks:
//
//	sleep=20ms   after that time, however many requests it has
//	work=20ms    after that time on one of its four workers
//	fail=503     with that status
type application struct {
	workers    chan struct{}
	down       atomic.Bool // it drops each connection
	open, peak atomic.Int64
}

func (a *application) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.down.Load() {
		panic(http.ErrAbortHandler)
	}
	a.peak.Store(max(a.peak.Load(), a.open.Add(1)))
	defer a.open.Add(-1)
	_, _ = io.Copy(io.Discard, r.Body)
	query := r.URL.Query()
	if work, err := time.ParseDuration(query.Get("work")); err == nil {
		a.workers <- struct{}{}
		time.Sleep(work)
		<-a.workers
	}
	sleep, _ := time.ParseDuration(query.Get("sleep"))
	select {
	case <-time.After(sleep):
	case <-r.Context().Done():
	}
	if status := 0; query.Has("fail") {
		_, _ = fmt.Sscan(query.Get("fail"), &status)
		w.WriteHeader(status)
	}
}

// An applicationSite is a Caddy in front of an application, with a zone "app".
type applicationSite struct {
	client
	server *server
	*application
}

func startApplication(t *testing.T, directives string) applicationSite {
	t.Helper()
	app := &application{workers: make(chan struct{}, 4)}
	listening := httptest.NewServer(app)
	t.Cleanup(func() {
		listening.CloseClientConnections()
		listening.Close()
	})
	s := start(t, proxying(directives), "ORIGIN="+listening.Listener.Addr().String())
	return applicationSite{s.client(), s, app}
}

// steadily calls send n times, evenly over a span and however long each call takes.
// It returns when all have ended.
func steadily(n int, span time.Duration, send func(i int)) {
	var sending sync.WaitGroup
	for i, tick := 0, time.Tick(span/time.Duration(n)); i < n; i++ {
		<-tick
		sending.Go(func() { send(i) })
	}
	sending.Wait()
}

// nthVisitor returns a client in a network of its own.
func (c client) nthVisitor(n int) client { return c.from(fmt.Sprintf("%d.%d.0.1", 11+n%100, n/100)) }

// expectVisitorsServed sends 40 requests a second, a quarter of them slow.
func (s applicationSite) expectVisitorsServed(span time.Duration) {
	s.t.Helper()
	var failed atomic.Int64
	steadily(int(40*span/time.Second), span, func(i int) {
		path := "/fast?sleep=20ms"
		if i%4 == 0 {
			path = "/slow?sleep=600ms"
		}
		if s.nthVisitor(i).get(path).status != http.StatusOK {
			failed.Add(1)
		}
	})
	if failed.Load() > 0 {
		s.t.Errorf("%d visitors were not served: %+v", failed.Load(), s.server.slots("app"))
	}
}

// meddle has one client send a request in the background, which ends with the test.
func (s applicationSite) meddle(method, path string, body io.Reader) {
	req := s.from("203.0.113.66").newRequest(s.t.Context(), method, path, body)
	go func() {
		if resp, err := s.http.Do(req); err == nil {
			resp.Body.Close()
		}
	}()
}

// slowBody returns a body that ends after a while, or with ctx.
func slowBody(ctx context.Context, after time.Duration) io.Reader {
	r, w := io.Pipe()
	ctx, cancel := context.WithTimeout(ctx, after)
	context.AfterFunc(ctx, func() {
		cancel()
		w.Close()
	})
	return io.MultiReader(strings.NewReader("the start"), r)
}

func checkOneClientUnderAuto(t *testing.T) {
	t.Parallel()
	const auto, bounded = "rate_limit auto name app\n", "rate_limit auto name app {\nmax_capacity 20\n}\n"
	for _, c := range []struct {
		name, directives string
		send             func(s applicationSite, i int) // 80 times in two seconds
	}{
		{"errors that it provokes", auto, func(s applicationSite, _ int) { s.meddle("GET", "/fast?fail=503", nil) }},
		{"a path that is broken for all", auto, func(s applicationSite, i int) { s.nthVisitor(i).get("/broken?fail=502") }},
		{"uploads under our bandwidth", auto + "rate_limit {\nbandwidth 50KB/s\ndirection upload\n}", func(s applicationSite, _ int) {
			s.meddle("POST", "/upload", strings.NewReader(strings.Repeat("x", 4000)))
		}},
		{"waits in a later queue", bounded + "encode gzip\nhandle /api/* {\nrate_limit 1r/s burst 1 wait 1m\nreverse_proxy {$ORIGIN}\n}", func(s applicationSite, _ int) {
			s.meddle("GET", "/api/list", nil)
		}},
		{"long polls", bounded, func(s applicationSite, _ int) { s.meddle("GET", "/poll?sleep=1h", nil) }},
		{"stalled uploads", bounded, func(s applicationSite, _ int) { s.meddle("POST", "/upload", slowBody(s.t.Context(), time.Hour)) }},
		{"ever slower uploads", auto, func(s applicationSite, i int) {
			s.meddle("POST", "/upload", slowBody(s.t.Context(), time.Duration(i)*20*time.Millisecond))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := startApplication(t, c.directives)
			var meddling sync.WaitGroup
			defer meddling.Wait()
			meddling.Go(func() { steadily(80, 2*time.Second, func(i int) { c.send(s, i) }) })
			s.expectVisitorsServed(3 * time.Second)
		})
	}
}

func checkRestartUnderAuto(t *testing.T) {
	t.Parallel()
	s := startApplication(t, "rate_limit auto name app")
	s.expectVisitorsServed(time.Second)
	s.down.Store(true)
	steadily(40, time.Second, func(i int) { s.nthVisitor(i).get("/fast?sleep=20ms") })
	s.down.Store(false)
	s.expectVisitorsServed(2 * time.Second)
	if z := s.server.zone("app"); z.Refused != 0 {
		t.Errorf("%+v, want no refusal", z)
	}
}

func checkFloodBesideInstantAnswers(t *testing.T) {
	t.Parallel()
	const span, views = 5 * time.Second, 20
	s := startApplication(t, "rate_limit auto name app")
	s.with("User-Agent", "a link preview").expect("/history?work=200ms", 200)
	var load sync.WaitGroup
	load.Go(func() { steadily(400, span, func(int) { s.get("/health") }) })
	load.Go(func() { // three times what the workers can do
		steadily(300, span, func(i int) { s.nthVisitor(views + i).get("/history?work=200ms") })
	})
	var whole, previews atomic.Int64
	load.Go(func() { // on the flood's own pages
		steadily(views, span, func(i int) {
			if s.nthVisitor(1000+i).with("User-Agent", "a link preview").get("/history?work=200ms").status == http.StatusOK {
				previews.Add(1)
			}
		})
	})
	steadily(views, span, func(i int) {
		browser := s.nthVisitor(i).with("User-Agent", "a browser")
		if browser.with("Accept", "text/html").get("/article?work=20ms").status == http.StatusOK && browser.get("/style?work=5ms").status == http.StatusOK {
			whole.Add(1)
		}
	})
	load.Wait()
	if previews.Load() < views-1 {
		t.Errorf("%d of %d link previews were served", previews.Load(), views)
	}
	// Without a limit, 200 requests pile up. Two seconds' worth are 40.
	if peak := s.peak.Load(); whole.Load() < views-1 || peak > 60 {
		t.Errorf("%d of %d views were whole, and the upstream had up to %d requests", whole.Load(), views, peak)
	}
}
