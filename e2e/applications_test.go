//go:build apps

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These tests run recipes before the real applications. On Debian they need:
//
//	apt-get install --no-install-recommends mediawiki wordpress wordpress-theme-twentytwentythree \
//		mariadb-server php-fpm php-cli php-sqlite3 php-mysql php-apcu
//
// and forgejo or gitea on PATH.

const password = "only-for-this-test"

// A realSite is an application behind the Caddy of its recipe.
type realSite struct {
	*server
	zone   string
	user   client        // keeps cookies
	costly func() string // picks a path for the crawler
}

func newRealSite(t *testing.T, zone string) *realSite {
	a := &realSite{server: newServer(t), zone: zone}
	a.user = a.client().with("Accept", "text/html", "User-Agent", "Mozilla/5.0", "Content-Type", formType)
	a.user.http = scatteredClient()
	a.user.http.Jar, _ = cookiejar.New(nil)
	return a
}

// scatteredClient has a new address for each request, so that none is known.
func scatteredClient() *http.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		from := net.IPv4(127, byte(1+rand.IntN(250)), byte(rand.IntN(250)), byte(1+rand.IntN(250)))
		return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: from}}).DialContext(ctx, network, address)
	}
	return &http.Client{
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// serve starts Caddy with a recipe, whose upstream is at an address and whose files are in root.
func (a *realSite) serve(title, address, root string) {
	_, recipe, _ := strings.Cut(readFile(a.t, "../docs/recipes.md"), "\n## "+title+"\n")
	recipe, _, _ = strings.Cut(recipe, "\n## ")
	awaitListener(a.t, "tcp", address)
	a.run(strings.NewReplacer("{$DIR}", root, "{$FASTCGI}", address, "{$ORIGIN}", address).Replace(configOf(a.t, recipe)))
}

func (a *realSite) exec(stdin string, command ...string) {
	a.t.Helper()
	process := exec.CommandContext(a.t.Context(), command[0], command[1:]...)
	process.Dir, process.Stdin = a.dir, strings.NewReader(stdin)
	process.Env = append(os.Environ(), "HOME="+a.dir, "MW_CONFIG_FILE="+filepath.Join(a.dir, "LocalSettings.php"))
	if output, err := process.CombinedOutput(); err != nil {
		a.t.Fatalf("%s: %v\n%.2000s", command[:2], err, output)
	}
}

// startPHP returns the address of three workers.
func (a *realSite) startPHP() string {
	found, _ := filepath.Glob("/usr/sbin/php-fpm*")
	if len(found) == 0 {
		a.t.Fatal("php-fpm is not installed")
	}
	address := "127.0.0.1:" + freePort()
	a.saveFile("fpm.conf", fmt.Sprintf("[global]\nerror_log = %[1]s/fpm.log\n[site]\nlisten = %[2]s\npm = static\npm.max_children = 3\n"+
		"env[MW_CONFIG_FILE] = %[1]s/LocalSettings.php\n", a.dir, address))
	launch(a.t, a.dir, "nice", found[0], "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", filepath.Join(a.dir, "fpm.conf"))
	return address
}

var hiddenField = regexp.MustCompile(`<input [^>]*type="hidden"[^>]*>`)

// signIn fills in the form at a path.
func (a *realSite) signIn(path string, fields url.Values) {
	a.t.Helper()
	for _, input := range hiddenField.FindAllString(a.user.expect(path, 200).body, -1) {
		name, value := regexp.MustCompile(`name="([^"]*)"`).FindStringSubmatch(input), regexp.MustCompile(`value="([^"]*)"`).FindStringSubmatch(input)
		if name != nil && value != nil && name[1] != "title" { // which is that of a search
			fields.Set(name[1], value[1])
		}
	}
	if resp := a.user.do(http.MethodPost, path, fields.Encode()); resp.status/100 != 3 {
		a.t.Fatalf("signing in gave %d: %.3000s", resp.status, resp.body)
	}
}

// underCrawler has the signed-in user ask for the crawler's own pages during an overload,
// and then does more. It logs how long those took.
func (a *realSite) underCrawler(more func()) {
	a.t.Helper()
	view := func() time.Duration {
		times := make([]time.Duration, 20)
		for i := range times {
			began := time.Now()
			a.user.expect(a.costly(), 200)
			times[i] = time.Since(began)
		}
		slices.Sort(times)
		return times[len(times)/2]
	}
	calm := view()

	ctx, stop := context.WithTimeout(a.t.Context(), 2*patience)
	var crawling sync.WaitGroup
	var refused atomic.Int64
	defer crawling.Wait()
	defer stop()
	crawler := a.client().with("Accept", "text/html", "User-Agent", "Mozilla/5.0")
	crawler.http = scatteredClient()
	crawling.Go(func() {
		for tick := time.Tick(max(calm/10, 2*time.Millisecond)); ctx.Err() == nil; <-tick {
			crawling.Go(func() {
				if resp, err := crawler.http.Do(crawler.newRequest(ctx, http.MethodGet, a.costly(), nil)); err == nil {
					if resp.Body.Close(); resp.StatusCode == http.StatusServiceUnavailable {
						refused.Add(1)
					}
				}
			})
		}
	})
	eventually(a.t, "the crawler to be refused", func() bool { return refused.Load() > 0 })
	flooded := view()
	more()
	a.t.Logf("a page took %v when calm and %v in the flood, of which %d requests were refused", calm, flooded, refused.Load())
	if served := a.metric(fmt.Sprintf(`caddy_rate_limit_capacity_wait_seconds_count{class="priority",zone=%q}`, a.zone)); served < 10 {
		a.t.Errorf("only %v requests waited with priority", served)
	}
}

func prose(n int) string {
	return strings.Repeat("The '''river''' meets the [[road]] at mile 7.\n\n", n)
}

func TestRealMediaWiki(t *testing.T) {
	const root = "/usr/share/mediawiki"
	a := newRealSite(t, "wiki")
	a.exec("", "php", root+"/maintenance/install.php", "--dbtype", "sqlite", "--dbpath", a.dir+"/data", "--dbname", "wiki", "--confpath", a.dir,
		"--server", a.user.base, "--scriptpath", "", "--skins", "Vector", "--pass", password, "Wiki", "Admin")
	a.saveFile("LocalSettings.php", readFile(t, a.dir+"/LocalSettings.php")+"\n$wgOldRevisionParserCacheExpireTime = 0;\n")
	for revision := range 4 {
		a.exec(prose(500+revision), "php", root+"/maintenance/edit.php", "Article")
	}
	a.serve("MediaWiki", a.startPHP(), root)
	a.signIn("/index.php?title=Special:UserLogin", url.Values{"wpName": {"Admin"}, "wpPassword": {password}})
	a.costly = func() string { return fmt.Sprint("/index.php?title=Article&diff=prev&oldid=", 3+rand.IntN(2)) }
	a.underCrawler(func() { a.user.expect("/index.php?title=Article&action=edit", 200) })
}

func TestRealWordPress(t *testing.T) {
	a := newRealSite(t, "blog")
	root, socket, data := a.dir+"/wordpress", a.dir+"/db.sock", "--datadir="+a.dir+"/db"
	a.exec("", "cp", "-RL", "/usr/share/wordpress", root)
	a.exec("", "mariadb-install-db", "--no-defaults", data, "--auth-root-authentication-method=normal")
	ctx, stop := context.WithCancel(t.Context())
	database := exec.CommandContext(ctx, "mariadbd", "--no-defaults", data, "--socket="+socket, "--skip-networking", "--user="+fmt.Sprint(os.Getuid()))
	if err := database.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(); _ = database.Wait() })
	awaitListener(t, "unix", socket)
	a.saveFile("wordpress/wp-config.php", `<?php
		define('DB_NAME', 'test'); define('DB_USER', 'root'); define('DB_PASSWORD', ''); define('DB_HOST', 'localhost:`+socket+`');
		define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);
		function wp_mail() { return true; }
		$table_prefix = 'wp_'; require_once ABSPATH . 'wp-settings.php';`)
	a.serve("WordPress", a.startPHP(), root)
	a.user.do(http.MethodPost, "/wp-admin/install.php?step=2", url.Values{
		"weblog_title": {"Blog"}, "user_name": {"admin"},
		"admin_password": {password}, "admin_password2": {password}, "admin_email": {"admin@blog.test"},
	}.Encode())
	a.signIn("/wp-login.php", url.Values{"log": {"admin"}, "pwd": {password}})

	guesser := a.client().with("Content-Type", formType)
	expectStatuses(t, flood(8, 1, func(int) response { return guesser.do(http.MethodPost, "/wp-login.php", "log=admin&pwd=guess") }), map[int]int{200: 5, 429: 3})
	a.costly = func() string { return fmt.Sprint("/?s=word", rand.Int()) }
	a.underCrawler(func() { a.user.expect("/wp-admin/edit.php", 200) })
}

func TestRealForgejo(t *testing.T) {
	a, program, port := newRealSite(t, "forge"), "forgejo", freePort()
	if _, err := exec.LookPath(program); err != nil {
		program = "gitea"
	}
	a.saveFile("app.ini", fmt.Sprintf("I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = %s\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = %s\nROOT_URL = %s\n"+
		"DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[log]\nLEVEL = Error\n"+
		"[cron.update_checker]\nENABLED = false\n[repository]\nENABLE_PUSH_CREATE_USER = true\nDEFAULT_PUSH_CREATE_PRIVATE = false\n", a.dir, port, a.user.base))
	config := "--config=" + a.dir + "/app.ini"
	a.exec("", program, config, "migrate")
	a.exec("", program, config, "admin", "user", "create", "--username", "owner", "--password", password, "--email", "owner@forge.test", "--must-change-password=false")
	launch(t, a.dir, "nice", program, config, "web")
	a.serve("Forgejo", "127.0.0.1:"+port, "")

	remote := strings.Replace(a.user.base, "//", "//owner:"+password+"@", 1) + "/owner/code.git"
	commit := func(n int) {
		a.saveFile("code/notes.md", prose(n))
		a.exec("", "git", "-C", "code", "add", ".")
		a.exec("", "git", "-C", "code", "-c", "user.name=Owner", "-c", "user.email=owner@forge.test", "commit", "-m", "Add notes")
		a.exec("", "git", "-C", "code", "push", remote, "main")
	}
	a.exec("", "git", "init", "-b", "main", "code")
	commit(500)
	a.signIn("/user/login", url.Values{"user_name": {"owner"}, "password": {password}, "remember": {"on"}})
	a.costly = func() string { return "/owner/code/blame/branch/main/notes.md" }
	eventually(t, "the push to show", func() bool { return a.user.get(a.costly()).status == http.StatusOK })
	a.underCrawler(func() {
		for i := range 5 {
			a.exec("", "git", "clone", a.user.base+"/owner/code.git", fmt.Sprint("clone", i))
			commit(501 + i)
		}
	})
}
