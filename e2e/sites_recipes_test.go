package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/fcgi"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// listenForFastCGI returns an address at which the origin stands in for php-fpm.
func (o *origin) listenForFastCGI() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		o.t.Fatal(err)
	}
	o.t.Cleanup(func() { listener.Close() })
	go func() { _ = fcgi.Serve(listener, o) }()
	return listener.Addr().String()
}

func (s *server) saveFile(name, text string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o700); err != nil {
		s.t.Fatal(err)
	}
}

var autoZone = regexp.MustCompile(`rate_limit auto name (\w+) \{`)

// expectFirst checks that requests with each pair of headers pass those that wait. The
// recipe's zone is given one slot, so that the order can be seen.
func (v visitor) expectFirst(pairs ...[2]string) {
	v.t.Helper()
	line := autoZone.FindStringSubmatch(readFile(v.t, filepath.Join(v.server.dir, "Caddyfile")))
	v.server.edit(line[0], "rate_limit {\ncapacity 1\nwait 1h\nname "+line[1])
	for i, pair := range pairs {
		gate, arrivals := fmt.Sprint("slot", i), len(v.origin.seen())
		requests := v.beginMany(1, "/?stall="+gate)
		v.origin.awaitArrivals(arrivals + 1)
		requests = append(requests, v.sending("Cookie", "wiki_session=1; i_like_gitea=1; wordpress_test_cookie=1").enqueue(line[1], "/?", "later", "later")...)
		requests = append(requests, v.sending(pair[:]...).enqueue(line[1], "/?", "first")...)
		v.origin.release(gate)
		expectAll(requests, 200)
		if order := v.origin.order(); !strings.HasSuffix(order, "first later later") {
			v.t.Errorf("with %q, the order was %q", pair, order)
		}
	}
}

func checkMediaWiki(_ *testing.T, v visitor) {
	v.server.saveFile("index.php", "")
	v.expect("/wiki/Main_Page", 200)
	v.expectFirst([2]string{"Cookie", "wiki_session=1; wikiUserID=7; wikiUserName=Editor"})
}

func checkWordPress(t *testing.T, v visitor) {
	for _, name := range []string{"index.php", "wp-login.php", "xmlrpc.php"} {
		v.server.saveFile(name, "")
	}
	guesser := v.server.clientAt("127.0.0.2")
	post := func(n int, path string) map[int]int {
		return flood(n, 1, func(int) response { return guesser.do(http.MethodPost, path, "log=admin") })
	}
	expectStatuses(t, post(9, "/wp-login.php?status=302"), map[int]int{302: 9})
	expectStatuses(t, post(9, "/wp-login.php/x"), map[int]int{200: 5, 429: 4})
	if statuses := post(40, "/xmlrpc.php"); statuses[200] < 30 || statuses[429] == 0 {
		t.Errorf("xmlrpc.php answered %v", statuses)
	}
	guesser.expect("/hello-world/", 200)
	v.expectFirst([2]string{"Cookie", "wordpress_test_cookie=1; wordpress_logged_in_5c0f=admin"})
}

func checkForgejo(_ *testing.T, v visitor) {
	v.expectFirst([2]string{"User-Agent", "git/2.39.5"}, [2]string{"Authorization", "token 1"},
		[2]string{"Cookie", "session=1; persistent=1"}, [2]string{"Cookie", "gitea_incredible=1"})
}

func checkRefreshingAddresses(t *testing.T, v visitor) {
	bot := v.from("203.0.113.9, 192.0.2.1")
	bot.expectAbout(100, time.Hour/100)
	v.from("192.0.2.2").expect("/", 200)
	v.server.saveFile("bots.txt", "192.0.2.0/31\n")
	bot.expect("/", 200)
	v.from("192.0.2.0").expect("/", 200)
	expectSame(t, "the requests of bots", v.server.zone("bots").Allowed, 2)
}

func checkWebhookAndFirewall(t *testing.T, f fleet, o *origin, service *accountService) {
	v := visitor{f.clients[0], f.nodes[0], o}
	v.server.saveFile("fail2ban-client", "#!/bin/sh\necho \"$@\" >>banned\n")
	v.server.saveFile("banned", "")
	v.server.clientAt("127.0.0.2").expect("/.env", 200, 429, 429)
	eventually(t, "the ban to reach the firewall", func() bool {
		return readFile(t, filepath.Join(v.server.dir, "banned")) == "set caddy banip 127.0.0.2\n"
	})
	v.crawl()
	service.awaitWebhooks(t, "app GET /?do")
}
