package e2e

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// scratchDir is not t.TempDir: a program's helpers may run as another user, and can
// still write to it just after the program exits.
func scratchDir(t *testing.T, files map[string]string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "e2e")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	err = os.Chmod(dir, 0o755)
	for name, text := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func awaitListener(t *testing.T, network, address string) {
	eventually(t, "a server at "+address, func() bool {
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
}

// launch runs a program in a folder until the test ends.
func launch(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skipf("there is no %s on PATH", program)
	}
	var output syncBuffer
	process := exec.CommandContext(t.Context(), program, args...)
	process.Dir, process.Env, process.Stderr = dir, append(os.Environ(), "HOME="+dir), &output
	process.Cancel, process.WaitDelay = func() error { return process.Process.Signal(os.Interrupt) }, 10*time.Second
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _ = process.Wait(); t.Failed() {
			t.Logf("%s said:\n%.4000s", program, output.String())
		}
	})
}

// Each browser has Caddy as its proxy. So it reaches nothing else, and takes the
// sites for remote ones, to which it sends no Sec-Fetch headers over plain HTTP.
var browsers = map[string]func(t *testing.T, port, address string){
	"Chromium": func(t *testing.T, port, address string) {
		launch(t, scratchDir(t, nil), "chromium", "--headless", "--remote-debugging-port=0", "--user-data-dir=profile", "--no-sandbox", "--disable-gpu",
			"--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update", "--proxy-server=127.0.0.1:"+port, address)
	},
	"Firefox": func(t *testing.T, port, address string) {
		dir := scratchDir(t, map[string]string{"user.js": fmt.Sprintf(`
			user_pref("network.proxy.type", 1);
			user_pref("network.proxy.http", "127.0.0.1");
			user_pref("network.proxy.http_port", %[1]s);
			user_pref("network.proxy.ssl", "127.0.0.1");
			user_pref("network.proxy.ssl_port", %[1]s);
			user_pref("network.proxy.failover_direct", false);
			user_pref("network.proxy.allow_bypass", false);
			user_pref("network.dns.disabled", true);
			user_pref("network.connectivity-service.enabled", false);
			user_pref("fission.autostart", false);
			user_pref("dom.ipc.processPrelaunch.enabled", false);
			user_pref("browser.newtabpage.enabled", false);`, port)})
		launch(t, dir, "firefox-esr", "--headless", "--no-remote", "--profile", dir, address)
	},
}

func TestTheWaitingPageGetsThrough(t *testing.T) {
	t.Parallel()
	stops := []struct{ host, path, directives, want string }{
		{"plain.test", "/product?id=7#reviews", "", "/product?id=7#reviews"},
		{"127.0.0.1", "/#/inbox", "", "/#/inbox"},
		{"strict.test", "/a/b#c", `header /a/* ?Content-Security-Policy "script-src 'none'"` + "\nrewrite /a/* /index.php", "/a/b"},
		{"custom.test", "/a?b=c#d", "handle_errors {\nheader Content-Type text/html\nrespond busy\n}", "/a?b=c"},
	}
	// A page reports its address to the origin, which sends the browser to the next stop.
	const page = `header Content-Type text/html
		header Content-Security-Policy "script-src 'unsafe-inline'"
		respond "<link rel=icon href=data:,><script>location = '/seen?%s&id=' + encodeURIComponent(location.href)</script>"`
	for name, open := range browsers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, o := newServer(t), newOrigin(t)
			address := func(i int, path string) string { return "http://" + stops[i].host + ":" + s.port + path }
			config := "{\n" + trustLoopback + "}\n"
			for i, stop := range stops {
				next := url.Values{}
				if i+1 < len(stops) {
					next = url.Values{"status": {"302"}, "header": {"Location:" + address(i+1, stops[i+1].path)}}
				}
				config += fmt.Sprintf("%s {\n%s\nhandle /seen {\n%sreverse_proxy %s\n}\nhandle {\n%[3]sroute {\n%[5]s\n}\n}\n}\n", address(i, ""), stop.directives,
					capacityZone(stop.host, "wait 10ms; match not query id=http*"), o.addr, fmt.Sprintf(page, next.Encode()))
			}
			s.run(config)
			for i, stop := range stops {
				s.client().with("Host", stop.host).from("203.0.113.1").begin("/seen?stall=" + stop.host)
				o.awaitArrivals(i + 1)
			}
			open(t, s.port, address(0, stops[0].path))
			for i, stop := range stops {
				eventually(t, "a refusal at "+stop.host, func() bool {
					refused := s.slots(stop.host).Refused
					return refused["pass"] > 0 || i > 0 && refused["stranger"] > 0 // once, it has to come back with its pass
				})
				o.release(stop.host)
				o.awaitArrivals(len(stops) + i + 1)
				if got, want := o.seen()[len(stops)+i].id, address(i, stop.want); got != want {
					t.Errorf("the browser came to %s, want %s", got, want)
				}
			}
		})
	}
}

// Each cache listens on a port, and asks Caddy on another.
var caches = map[string]func(t *testing.T, port, caddy string){
	"nginx": func(t *testing.T, port, caddy string) {
		dir := scratchDir(t, map[string]string{"nginx.conf": `daemon off; master_process off; pid pid; events {}
			http {
				access_log off; proxy_cache_path cache keys_zone=pages:1m;
				client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
				server { listen 127.0.0.1:` + port + `; location / { proxy_cache pages; proxy_pass http://127.0.0.1:` + caddy + `; } }
			}`})
		launch(t, dir, "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	},
	"Varnish": func(t *testing.T, port, caddy string) {
		docs, _ := os.ReadFile(filepath.Join("..", "docs", "visitors.md"))
		line := regexp.MustCompile(`sub vcl_.*`).Find(docs)
		dir := scratchDir(t, map[string]string{"site.vcl": fmt.Sprintf("vcl 4.1;\nbackend caddy { .host = \"127.0.0.1\"; .port = %q; }\n%s\n", caddy, line)})
		launch(t, dir, "varnishd", "-F", "-j", "none", "-T", "none", "-n", filepath.Join(dir, "work"), "-f", filepath.Join(dir, "site.vcl"), "-a", "127.0.0.1:"+port,
			"-p", "thread_pool_min=10", "-p", "cc_command=exec cc -fpic -shared -w -o %o %s")
	},
}

func TestACacheInFrontKeepsCaching(t *testing.T) {
	t.Parallel()
	for name, startCache := range caches {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, port := visit(t, capacityZone("app", "wait 10ms")), freePort()
			startCache(t, port, v.server.port)
			awaitListener(t, "tcp", "127.0.0.1:"+port)
			v.overload("app")
			browser := v.browsing()
			browser.base = "http://127.0.0.1:" + port
			pass := passIn(t, browser.expect("/account?header=Cache-Control:private", 200))

			for i, b := range []visitor{browser, browser.sending("Cookie", pass)} {
				v.server.awaitIdle("app")
				resp := b.expect(fmt.Sprint("/?header=Cache-Control:public,max-age=600&id=page", i), 200, 200, 200, 200, 200)
				expectHeaders(t, resp.header, "Set-Cookie", "")
			}
			if order := v.origin.order(); strings.Count(order, "page") != 2 {
				t.Errorf("the origin was asked for %q, want each page once", order)
			}

			v.occupy()
			browser.from("198.51.100.9").with("Cookie", pass).expect("/other", 503)
			if refused := v.server.slots("app").Refused; refused["pass"] == 0 {
				t.Errorf("refused %v, want a holder of a pass", refused)
			}
		})
	}
}
