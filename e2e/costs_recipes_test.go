package e2e

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func checkExpensivePages(t *testing.T, v visitor) {
	expectStatuses(t, flood(40, 1, func(int) response { return v.get("/search") }), map[int]int{200: 40})

	// Together these take a minute, which is 40 s more than the client has.
	const parallel, each = 20, 3 * time.Second
	c, arrived := v.server.clientAt("127.0.0.2"), len(v.origin.seen())
	var searches []pending
	for range parallel {
		searches = append(searches, c.begin("/search?stall=slow"))
	}
	v.origin.awaitArrivals(arrived + parallel)
	for _, search := range searches[1:] { // which saves the client nothing
		search.leave()
	}
	time.Sleep(each)
	v.origin.release("slow")
	searches[0].expect(200)
	eventually(t, "the time to be charged", func() bool { return v.server.used("search", "127.0.0.2") > 25_000 })
	c.expect("/search", 429)
	c.expect("/", 200)
}

func checkLargeFiles(t *testing.T, v visitor) {
	const size = 22_500_000
	path := filepath.Join(v.server.dir, "downloads", "large.bin")
	if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
		t.Fatal(err)
	}
	expectSlowed(t, 500*time.Millisecond, func() {
		resp := v.open(v.newRequest(t.Context(), http.MethodGet, "/downloads/large.bin", nil))
		defer resp.Body.Close()
		if n, err := io.Copy(io.Discard, resp.Body); n != size {
			t.Errorf("got %d bytes: %v", n, err)
		}
	})
	v.server.awaitUsed("volume", "127.0.0.1", size)
	v.server.edit("4GB", "20MB")
	v.server.client().expect("/downloads/large.bin", 429)
}

// The service of accounts stands in for the challenge.
func checkChallengeUnderLoad(t *testing.T, v visitor) {
	const firefox = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
	browser := v.with("User-Agent", firefox, "Accept", "text/html")
	expectBody(t, browser.get("/"), "from the origin")
	v.expect("/.within.website/x", 401)
	v.crawl()()
	expectBody(t, v.with("User-Agent", firefox).get("/"), "<!doctype html>Accounts")

	answers := []response{browser.with("Cookie", "session=1").get("/"), browser.do(http.MethodPost, "/", "a form")}
	for _, c := range []client{
		v.with("User-Agent", "git/2.47.0"),
		v.with("User-Agent", "Mozilla/5.0 (compatible; Miniflux/2.2; +https://miniflux.app)"),
		v.with("User-Agent", firefox, "Accept", "application/atom+xml"),
		v.with("User-Agent", firefox, "Accept", "application/json"),
	} {
		answers = append(answers, c.get("/"))
	}
	for i, answer := range answers {
		if strings.Contains(answer.body, "Accounts") {
			t.Errorf("client %d cannot answer a challenge, and got one", i)
		}
	}
}
