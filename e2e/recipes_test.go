package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

var (
	recipeConfig = regexp.MustCompile("(?ms)^```caddyfile[^\n]*\n(.*?)^```")
	passwordHash = regexp.MustCompile(`\$2a\$\S+`)

	// onLoopback points a recipe at the test's ports and files.
	onLoopback = strings.NewReplacer(
		"example.com {", "http://127.0.0.1:{$PORT} {", "localhost:8080", "{$ORIGIN}", "localhost:9091", "{$ACCOUNTS}",
		"localhost:8923", "{$ACCOUNTS}", "root /srv", "root {$DIR}", "198.51.100.0/24", "127.0.0.1/32",
		"https://app.example.com", "http://{$ACCOUNTS}", "localhost:50051", "{$GRPC}", "localhost:9000", "{$FASTCGI}",
		"https://www.cloudflare.com", "http://{$ACCOUNTS}", "/etc/caddy", "{$DIR}", "sudo fail2ban-client", "{$DIR}/fail2ban-client",
	)
)

// configOf returns the one Caddyfile of a recipe, for the test's own ports and files.
func configOf(t *testing.T, recipe string) string {
	t.Helper()
	configs := recipeConfig.FindAllStringSubmatch(recipe, -1)
	if len(configs) != 1 {
		t.Fatal("a recipe needs one Caddyfile")
	}
	config := onLoopback.Replace(passwordHash.ReplaceAllLiteralString(configs[0][1], secretHash))
	if strings.Contains(config, ".com") || strings.Contains(config, "localhost") || strings.Contains(config, "sudo") {
		t.Fatalf("an address or a command is not the test's own:\n%s", config)
	}
	return config
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	sections := strings.Split(readFile(t, "../docs/recipes.md"), "\n## ")[1:]
	if checks := len(recipeChecks) + len(fleetRecipeChecks); len(sections) != checks {
		t.Errorf("the page has %d recipes, and there are %d checks", len(sections), checks)
	}
	for _, section := range sections {
		title, _, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			if recipeChecks[title] == nil && fleetRecipeChecks[title] == nil {
				t.Fatal("a recipe needs a check")
			}
			config := configOf(t, section)
			o, service := newModel(t), newAccountService(t)
			env := []string{"ORIGIN=" + o.addr, "ACCOUNTS=" + service.addr}
			if strings.Contains(config, "{$FASTCGI}") {
				env = append(env, "FASTCGI="+o.listenForFastCGI())
			}
			if strings.Contains(config, "{$GRPC}") {
				config, env = "{\n"+allowH2C+"}\n"+config, append(env, "GRPC="+newGRPCOrigin(t))
			}
			if strings.Contains(config, "{env.REDIS_URL}") {
				env = append(env, "REDIS_URL="+redistest.Start(t, redistest.Options{}).URL())
				config = strings.Replace(config, "nodes 2", "nodes 2\ntimeout 30s", 1) // a slow machine is no outage
			}
			s := start(t, config, env...)
			if check := fleetRecipeChecks[title]; check != nil {
				other := start(t, config, env...)
				check(t, fleet{[]*server{s, other}, []client{s.client(), other.client()}}, o, service)
			} else {
				recipeChecks[title](t, visitor{s.client(), s, o})
			}
			for _, line := range s.logs("") {
				if line.text("level") == "warn" && line.text("logger") == "rate_limit" {
					t.Errorf("the recipe draws a warning: %s", line.text("msg"))
				}
			}
		})
	}
}

// edit reloads the running Caddyfile with a text replaced.
func (s *server) edit(old, replacement string) {
	s.t.Helper()
	s.reload(strings.NewReplacer(old, replacement, "skip_install_trust", "").Replace(readFile(s.t, filepath.Join(s.dir, "Caddyfile"))))
}

// expectAbout is expectAdmitted for a bucket that may refill during the check.
func (c client) expectAbout(n int, refill time.Duration) (refusal response) {
	c.t.Helper()
	began, admitted := time.Now(), 0
	for refusal = c.get("/"); refusal.status == http.StatusOK && admitted < 10*n; refusal = c.get("/") {
		admitted++
	}
	if most := n + int(time.Since(began)/refill); refusal.status != http.StatusTooManyRequests || admitted < n || admitted > most {
		c.t.Fatalf("%d were admitted before a %d, want %d to %d", admitted, refusal.status, n, most)
	}
	return refusal
}

// recipeChecks holds, by title, a check of what each recipe says.
var recipeChecks = map[string]func(t *testing.T, v visitor){
	"MediaWiki": checkMediaWiki,
	"WordPress": checkWordPress,
	"Forgejo":   checkForgejo,

	"Addresses that refresh themselves": checkRefreshingAddresses,

	"A login form":         checkLoginForm,
	"Basic authentication": checkBasicAuthentication,
	"Scanners":             checkScanners,
	"A browser API":        checkBrowserAPI,
	"gRPC":                 checkGRPC,

	"Expensive pages": checkExpensivePages,
	"Large files":     checkLargeFiles,

	"A usage page": func(t *testing.T, v visitor) {
		c := v.with("X-Api-Key", "k")
		expectBody(t, c.expect("/usage", 200, 200), `{"limit": 50, "remaining": 50}`)
		c.expect("/", 200)
		expectBody(t, c.expect("/usage", 200), `{"limit": 50, "remaining": 49}`)
		c.expectAdmitted("/", 49)
		expectBody(t, c.expect("/usage", 200), `{"limit": 50, "remaining": 0}`)
	},

	"API plans from `map`": func(t *testing.T, v visitor) {
		expectStatuses(t, flood(70, 1, func(i int) response { return v.with("X-Api-Key", fmt.Sprint("made-up-", i)).get("/") }), map[int]int{200: 60, 429: 10})
		v.server.clientAt("127.0.0.2").expect("/", 200)

		expectHeaders(t, v.with("X-Api-Key", "key-of-acme").expectAbout(200, time.Hour/5000).header, "X-RateLimit-Limit", "200")
		if resp := v.with("X-Api-Key", "key-of-acme-ci").get("/"); resp.header.Get("X-RateLimit-Remaining") == "199" {
			t.Error("two keys of one account have a bucket each")
		}
		expectStatuses(t, flood(300, 4, func(int) response { return v.with("X-Api-Key", "key-of-support").get("/") }), map[int]int{200: 300})
	},

	"API plans from `forward_auth`": func(t *testing.T, v visitor) {
		v.with("X-Account", "free").expect("/", 401)
		free := v.with("Authorization", "free")
		free.expectAdmitted("/", 100)
		free.with("X-Plan", "pro").expect("/", 429)
		free.with("X-Account", "other").expect("/", 429)
		upgraded := v.with("Authorization", "free pro").expect("/", 200)
		expectHeaders(t, upgraded.header, "X-RateLimit-Limit", "10000", "X-RateLimit-Remaining", "9899")
		if shield := v.server.zone("127.0.0.1:" + v.server.port); shield.Allowed != 105 {
			t.Errorf("the first line should have counted all 105 requests: %+v", shield)
		}
	},

	"Per user after authentication": func(t *testing.T, v visitor) {
		elsewhere := v.server.clientAt("127.0.0.2")
		elsewhere.as("editor", "secret").expect("/", 200)
		expectStatuses(t, flood(15, 1, func(int) response { return v.get("/") }), map[int]int{401: 15}) // as git asks first
		v.as("editor", "secret").expectAbout(99, time.Hour/100)
		v.as("viewer", "secret").expect("/", 200)
		elsewhere.as("viewer", "guess").expect("/", 401, 401, 401, 401, 401, 401, 401, 401, 401, 401, 429)
		v.as("viewer", "secret").expect("/", 200)
	},

	"Behind a CDN": func(_ *testing.T, v visitor) {
		v.from("192.0.2.2, 192.0.2.1").expectAbout(100, time.Hour/100)
		v.from("192.0.2.2").expectAbout(100, time.Hour/100)
		if left := v.server.act("inspect", keyRequest{Zone: v.server.zones()[0].Name, Key: "192.0.2.1"}).Remaining; left > 1 {
			v.t.Errorf("the client that the CDN saw has %d left", left)
		}
	},

	"Crawlers":                    checkCrawlers,
	"A challenge only under load": checkChallengeUnderLoad,
	"A fragile upstream":          checkFragileUpstream,

	"Downloads and WebSockets": func(t *testing.T, v visitor) {
		// The file is sparse, and far larger than a connection's buffers.
		path := filepath.Join(v.server.dir, "downloads", "large.bin")
		if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<30)); err != nil {
			t.Fatal(err)
		}
		download := func() (io.Closer, int) {
			resp := v.open(v.newRequest(t.Context(), http.MethodGet, "/downloads/large.bin", nil))
			return resp.Body, resp.StatusCode
		}
		connect := func() (io.Closer, int) {
			ws, status := v.dialSocket("/ws")
			if ws == nil || !ws.echoes() {
				return http.NoBody, status
			}
			return ws, http.StatusOK
		}
		for places, open := range map[int]func() (io.Closer, int){2: download, 5: connect} {
			opens := func() (conn io.Closer, ok bool) {
				conn, status := open()
				t.Cleanup(func() { conn.Close() })
				return conn, status == http.StatusOK
			}
			var last io.Closer
			for i := range places + 1 {
				conn, ok := opens()
				if ok != (i < places) {
					t.Fatalf("with %d places, number %d opened: %v", places, i+1, ok)
				} else if ok {
					last = conn
				}
			}
			last.Close()
			eventually(t, "the place to be free", func() bool {
				_, ok := opens()
				return ok
			})
		}
		v.expect("/", 200)
	},

	"A custom 429 page": func(t *testing.T, v visitor) {
		resp := v.expectAdmitted("/", 20)
		expectHeaders(t, resp.header, "Content-Type", "text/html; charset=utf-8")
		expectBody(t, resp, "<h1>Slow down</h1>\n<p>The limit is 20 requests an hour.\nTry again in "+resp.header.Get("Retry-After")+" seconds.</p>")
		expectCountdown(t, resp.header.Get("Retry-After"), 180)
	},

	"Trying a limit": func(t *testing.T, v visitor) {
		expectStatuses(t, flood(60, 1, func(int) response { return v.get("/") }), map[int]int{200: 60})
		if table, err := v.server.caddy("rate-limit", "top", "trial"); err != nil || !strings.Contains(table, "127.0.0.1") {
			t.Errorf("top printed %q: %v", table, err)
		}
		eventually(t, "ten would-be refusals in the access log", func() bool {
			return strings.Count(v.server.output.String(), `"rate_limit_outcome":"would_refuse"`) == 10
		})
		v.server.edit(" monitor", "")
		v.server.client().expect("/", 429)
	},

	"With a cache": func(t *testing.T, v visitor) {
		v.expectAbout(100, time.Hour/100)
		v.origin.expectArrivals(1)
		other := v.server.clientAt("127.0.0.2")
		expectHeaders(t, other.expect("/", 200).header, "Cache-Status", "test; hit", "X-RateLimit-Remaining", "99")
		expectStatuses(t, flood(25, 1, func(i int) response { return other.get(fmt.Sprint("/miss/", i)) }), map[int]int{200: 19, 503: 6})
		other.expect("/", 200)
	},
}
