package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// browsing returns a visitor that asks for pages.
func (v visitor) browsing() visitor { return v.sending("Accept", "text/html,*/*;q=0.8") }

// passIn returns the pass of a response, as a Cookie header has it.
func passIn(t *testing.T, resp response) string {
	t.Helper()
	for _, line := range resp.header["Set-Cookie"] {
		if cookie, err := http.ParseSetCookie(line); err == nil && cookie.Name == "rate_limit_pass" {
			if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Path != "/" {
				t.Errorf("the pass is %q", line)
			}
			return cookie.Name + "=" + cookie.Value
		}
	}
	t.Fatalf("no pass in %+v", resp)
	return ""
}

// refusedAsPass reports whether a request that is refused waited as a holder of a pass.
func (v visitor) refusedAsPass(address, cookie string) bool {
	v.t.Helper()
	before := v.server.slots("app").Refused["pass"]
	v.from(address).with("Cookie", cookie).expect("/", 503)
	return v.server.slots("app").Refused["pass"] > before
}

func TestAPassHoldsAnywhereFromItsTime(t *testing.T) {
	t.Parallel()
	const client = "198.51.100.7"
	directive := capacityZone("app", "wait 10ms")
	v := visit(t, directive)
	eventually(t, "the secret to be stored", func() bool {
		_, err := os.Stat(filepath.Join(v.server.dir, "caddy", "rate_limit", "pass.json"))
		return err == nil
	})
	v.occupy()

	asked := time.Now()
	refusal := v.browsing().from(client).expect("/", 503)
	pass, seconds := passIn(t, refusal), refusal.header.Get("Retry-After")
	if !strings.Contains(refusal.body, `<meta http-equiv="refresh" content="`+seconds+`; url=./">`) || refusal.header.Get("Refresh") != seconds {
		t.Errorf("the page is %s", refusal.body)
	}
	eventually(t, "the pass to hold", func() bool { return v.refusedAsPass(client, pass) })
	if wait, _ := time.ParseDuration(seconds + "s"); time.Since(asked) < wait-100*time.Millisecond {
		t.Errorf("the pass held after %v, before the %v that its refusal named", time.Since(asked), wait)
	}
	if !v.refusedAsPass("192.0.2.8", pass) {
		t.Error("the pass did not follow its holder")
	}
	if forged := pass[:len(pass)-12] + "AAAAAAAAAAAA"; v.refusedAsPass(client, forged) {
		t.Error("a forged pass holds")
	}
	expectHeaders(t, v.browsing().from(client).with("Cookie", pass).expect("/", 503).header, "Set-Cookie", "")

	v.server.kill()
	v.server.run(proxying(directive))
	v.occupy()
	eventually(t, "the pass to hold after a restart", func() bool { return v.refusedAsPass(client, pass) })
}

// overload leaves the slot free, and the zone overloaded for ten seconds.
func (v visitor) overload(zone string) {
	v.t.Helper()
	arrived := len(v.origin.seen())
	holder := v.from("203.0.113.1").begin("/?stall=overload")
	v.origin.awaitArrivals(arrived + 1)
	v.expect("/", 503)
	v.origin.release("overload")
	holder.expect(200)
	v.server.awaitIdle(zone)
}

func TestOverload(t *testing.T) {
	t.Parallel()
	play(t, "", []scenario{
		{"a page comes with a pass only in an overload", capacityZone("pages", "wait 10ms"), func(t *testing.T, v visitor) {
			const page = "/?header=Set-Cookie:a=b&header=Cache-Control:private"
			expectHeaders(t, v.browsing().expect(page, 200).header, "Set-Cookie", "a=b", "Cache-Control", "private")
			v.overload("pages")
			resp := v.browsing().expect(page, 200)
			expectHeaders(t, resp.header, "Cache-Control", `private, no-cache="Set-Cookie"`)
			v.server.awaitIdle("pages")
			expectHeaders(t, v.browsing().with("Cookie", passIn(t, resp)).expect(page, 200).header, "Set-Cookie", "a=b")
			v.server.awaitIdle("pages")
			expectHeaders(t, v.expect("/", 200).header, "Set-Cookie", "")
		}},
		{"the upstream does not see the pass", capacityZone("hidden", "") + "respond {header.Cookie}", func(t *testing.T, v visitor) {
			expectBody(t, v.with("Cookie", "a=b; rate_limit_pass=x; c=d").get("/"), "a=b; c=d")
		}},
		{"a page's assets and its form are its parts, also over plain HTTP and at a new address", capacityZone("parts", "wait 10ms"), func(t *testing.T, v visitor) {
			v.overload("parts")
			reader := v.sending("X-Forwarded-For", "198.51.100.7")
			pass := passIn(t, reader.browsing().expect("/", 200))
			v.server.awaitIdle("parts")
			reader.browsing().with("Cookie", pass).expect("/edit", 200)
			v.server.awaitIdle("parts")
			v.from("198.51.100.8").with("Accept", "text/html").expect("/", 200)
			v.server.awaitIdle("parts")
			v.occupy()
			v.from("198.51.100.8").with("Accept", "text/css").expect("/style.css", 503)
			v.from("192.0.2.8").with("Cookie", pass, "Sec-Fetch-Mode", "navigate").do(http.MethodPost, "/save", "text=a")
			v.from("192.0.2.9").with("Sec-Fetch-Mode", "no-cors", "Sec-Fetch-Dest", "style").expect("/style.css", 503)
			if got := v.server.slots("parts").Refused["part"]; got != 2 || v.server.metric(`caddy_rate_limit_capacity_refusals_total{class="part",zone="parts"}`) != 2 {
				t.Errorf("%d were parts, want the asset and the form, and not the request that only poses as one", got)
			}
		}},
		{"the matcher", `@this {
				path /ask
				rate_limit_overloaded watched
			}
			@other {
				path /ask
				rate_limit_overloaded calm
			}
			respond @other other
			respond @this overloaded
			` + capacityZone("watched", "wait 10ms; match path /") + capacityZone("calm", "match path /never"), func(t *testing.T, v visitor) {
			expectBody(t, v.get("/ask"), "from the origin")
			v.overload("watched")
			expectBody(t, v.get("/ask"), "overloaded")
		}},
		{"the metrics", capacityZone("measured", "max_waiting 1; key {query.k}"), func(t *testing.T, v visitor) {
			v.occupy()
			held := v.enqueue("measured", "/?k=a&stall=held", "a")
			v.expect("/?k=a", 503)
			v.origin.release("slot")
			v.origin.awaitArrivals(2)
			for series, want := range map[string]float64{
				`capacity{zone="measured"}`:                                  1,
				`slots_in_use{zone="measured"}`:                              1,
				`overloaded{zone="measured"}`:                                1,
				`capacity_refusals_total{class="known",zone="measured"}`:     1,
				`capacity_refusals_total{class="stranger",zone="measured"}`:  0,
				`capacity_wait_seconds_count{class="known",zone="measured"}`: 1,
			} {
				if got := v.server.metric("caddy_rate_limit_" + series); got != want {
					t.Errorf("%s is %v, want %v", series, got, want)
				}
			}
			v.origin.release("held")
			expectAll(held, 200)
		}},
	})
}

func TestABrowserGetsItsPageWithNoClick(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	v := visit(t, capacityZone("app", "wait 100ms"))
	v.occupy()
	b.emulate(320, 568, "light")
	b.open(v.base + "/article")
	b.awaitText("One moment, please")
	eventually(t, "a page that fits a phone", func() bool {
		return b.eval(`document.documentElement.scrollWidth <= 320 && document.documentElement.lang + " " + document.querySelectorAll("main h1").length`) == "en 1"
	})
	eventually(t, "the browser to come back with its pass", func() bool { return v.server.slots("app").Refused["pass"] > 0 })
	v.origin.release("slot")
	b.awaitText("from the origin")

	v = visit(t, "rate_limit auto name app")
	v.crawl()
	b.open(v.base + "/?do=work")
	eventually(t, "the page, in the middle of a flood", func() bool {
		return b.eval(`location.search + " " + document.body?.innerText`) == "?do=work from the origin"
	})
}

// crawl sends three times what the origin can take, each request from a new address.
// It returns once the zone "app" is overloaded, and goes on until stop is called,
// the test ends, or patience runs out.
func (v visitor) crawl() (stop func()) {
	v.t.Helper()
	ctx, stop := context.WithTimeout(v.t.Context(), patience)
	var crawling sync.WaitGroup
	v.t.Cleanup(crawling.Wait)
	crawling.Go(func() {
		for i, tick := 0, time.Tick(time.Second/60); ctx.Err() == nil; i++ {
			<-tick
			crawler := v.server.clientAt(fmt.Sprintf("127.%d.%d.1", 1+i%200, i/200))
			req := crawler.with("Connection", "close").newRequest(ctx, http.MethodGet, "/?do=work", nil)
			crawling.Go(func() {
				if resp, err := crawler.http.Do(req); err == nil {
					resp.Body.Close()
				}
			})
		}
	})
	eventually(v.t, "an overload", func() bool { return v.server.slots("app").Overloaded })
	return stop
}

func TestAReloadKeepsWhatAutoHasFound(t *testing.T) {
	t.Parallel()
	v := visit(t, "rate_limit auto name app")
	v.crawl()
	v.server.reload(proxying("rate_limit auto name app {\nmax_capacity 1000\n}"))
	if got := v.server.slots("app"); !got.Overloaded || got.Slots == 0 || got.Slots == 1000 {
		t.Errorf("%+v, want the limit that it had found", got)
	}
}

func TestExplainAndLoadNameTheMarks(t *testing.T) {
	t.Parallel()
	const global = "{\nrate_limit {\nzone api {\ncapacity 4\nendpoint \"{method} {query.action}\"\nshare_by {header.X-Fingerprint}{fingerprint}\n}\n}\n}\n"
	s := start(t, global+site("rate_limit api\nrate_limit auto name app\nrespond ok"))
	for i := range 50 {
		s.client().with("X-Fingerprint", "t13d").expect(fmt.Sprint("/wiki/", i, "?action=edit"), 200)
	}
	s.reload(global + site("rate_limit api\nrate_limit auto name app\nrespond reloaded"))
	explained, _ := s.caddy("rate-limit", "explain", "GET", s.client().base+"/wiki/77?action=edit", "-H", "X-Fingerprint: t13d")
	for _, want := range []string{`"api", its endpoint is "GET edit"`, `"api", its share_by is "t13d"`, `"app", its endpoint is "GET /wiki/*?action"`} {
		if !strings.Contains(explained, want) {
			t.Errorf("no %s in:\n%s", want, explained)
		}
	}
	eventually(t, "the load to name the marks", func() bool {
		body := s.admin().get("/rate_limit/load?zone=api").body
		return strings.Contains(body, `"GET edit"`) && strings.Contains(body, `"t13d"`)
	})
	s.awaitLog("the placeholder {fingerprint} is unknown")
}

func TestAMatcherOfNoCapacityZoneGetsAWarning(t *testing.T) {
	t.Parallel()
	s := start(t, site("@busy rate_limit_overloaded ap\nrespond @busy 503\nrate_limit auto name app"))
	s.client().expect("/", 200)
	s.stop()
	s.expectWarning("ap", "finds no such capacity zone")
}

func checkCrawlers(t *testing.T, v visitor) {
	expectHeaders(t, v.browsing().expect("/", 200).header, "Set-Cookie", "")
	v.crawl()
	browser := v.browsing()
	browser = browser.sending("Cookie", passIn(t, browser.get("/?do=work")))
	eventually(t, "the browser to get its page", func() bool { return browser.get("/?do=work").status == http.StatusOK })
	expectBody(t, v.get("/static/absent.css"), "")
}

func checkSharedGPUs(t *testing.T, f fleet, o *origin, _ *accountService) {
	v, other := visitor{f.clients[0], f.nodes[0], o}, visitor{f.clients[1], f.nodes[1], o}
	v.expect("/v1/chat", 401)
	batch := v.sending("Authorization", "batch")
	jobs := []pending{batch.begin("/v1/?stall=first"), batch.begin("/v1/?stall=rest"), batch.begin("/v1/?stall=rest"), batch.begin("/v1/?stall=rest")}
	v.origin.awaitArrivals(4)
	jobs = append(jobs, batch.enqueue("gpus", "/v1/?stall=rest", strings.Fields(strings.Repeat("batch ", 16))...)...)
	chat := other.sending("Authorization", "chat pro").enqueue("gpus", "/v1/?", "chat")
	v.origin.release("first")
	expectAll(chat, 200)
	if order := v.origin.order(); !strings.HasPrefix(order, "chat") {
		t.Errorf("the order was %q", order)
	}
	v.origin.release("rest")
	expectAll(jobs, 200)
}

func checkFragileUpstream(t *testing.T, v visitor) {
	began := time.Now()
	var requests []pending
	for range 12 {
		requests = append(requests, v.begin("/?stall=all"))
	}
	v.origin.awaitArrivals(4)
	eventually(t, "requests to wait for a slot", func() bool { return v.server.zone("busy").Held > 0 })
	v.origin.expectArrivals(4)
	v.origin.release("all")
	statuses := flood(len(requests), 1, func(i int) response { return <-requests[i].answer })
	if statuses[200] <= 4 || statuses[200]+statuses[503] != len(requests) {
		t.Errorf("statuses %v, want 200 for those that waited, or else 503", statuses)
	}
	expectPaced(t, v.origin, began, 100*time.Millisecond)
}
