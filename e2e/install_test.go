//go:build installs

package e2e

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// These tests build Caddy with xcaddy, so they need the module proxy. Run them
// with "make installs".

const (
	module      = "github.com/caddyratelimit/caddy-ratelimit"
	caddyModule = "github.com/caddyserver/caddy/v2"
)

func runIn(t *testing.T, dir string, env []string, command ...string) (output string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, printed)
	}
	return string(printed)
}

// launcherOf runs a binary in place of the tests' own Caddy.
func launcherOf(binary string) []string {
	return []string{"sh", "-c", `shift && exec "$0" "$@"`, binary}
}

// expectTheExampleToLimit runs Caddyfile.example on ports that are free.
func expectTheExampleToLimit(t *testing.T, binary string) {
	t.Helper()
	s := newServer(t)
	s.launcher = launcherOf(binary)
	s.run(strings.NewReplacer(":8080", ":"+s.port, ":8081", ":"+s.port2).Replace(readFile(t, "../Caddyfile.example")))
	if refusal := s.client().expectAdmitted("/", 5); refusal.header.Get("Retry-After") == "" {
		t.Errorf("the refusal has no Retry-After: %v", refusal.header)
	}
}

func TestInstallByMake(t *testing.T) {
	binary, _ := filepath.Abs("../bin/caddy")
	expectTheExampleToLimit(t, binary)
}

func TestInstallFromAnArchive(t *testing.T) {
	dir := t.TempDir()
	runIn(t, "..", nil, "tar", "-cf", filepath.Join(dir, "source.tar"), "--exclude=./.git", "--exclude=./bin", "--exclude=./dist", ".")
	runIn(t, dir, nil, "sh", "-c", "mkdir source && tar -xf source.tar -C source")
	runIn(t, dir, nil, os.Getenv("XCADDY"), "build", "--with", module+"@v0.0.0=./source")
	expectTheExampleToLimit(t, filepath.Join(dir, "caddy"))
}

// linkedByUs are the modules that the plugin may add to a user's Caddy.
var linkedByUs = []string{
	module, "github.com/gaissmai/bart", "github.com/valkey-io/valkey-go",
	"github.com/tidwall/gjson", "github.com/tidwall/match", "github.com/tidwall/pretty",
	"github.com/dunglas/httpsfv", // which Caddy 2.11.9 has itself
}

func TestInstallOnOtherCaddies(t *testing.T) {
	for version := range strings.FieldsSeq(os.Getenv("CADDY_VERSIONS")) {
		t.Run(version, func(t *testing.T) {
			binary := filepath.Join(t.TempDir(), "caddy")
			runIn(t, "..", []string{"GOWORK=off"}, os.Getenv("XCADDY"), "build", version, "--with", module+"@v0.0.0=.", "--output", binary)
			expectTheExampleToLimit(t, binary)

			info, err := buildinfo.ReadFile(binary)
			if err != nil {
				t.Fatal(err)
			}
			caddyNeeds := runIn(t, t.TempDir(), nil, "sh", "-c", `cat "$(go list -m -f '{{.GoMod}}' "$0")"`, caddyModule+"@"+version)
			for _, dep := range info.Deps {
				if dep.Path == caddyModule && dep.Version != version {
					t.Errorf("the build has Caddy %s", dep.Version)
				}
				if !strings.Contains(caddyNeeds, dep.Path) && !slices.Contains(linkedByUs, dep.Path) {
					t.Errorf("the plugin adds %s to Caddy", dep.Path)
				}
			}
		})
	}
}

func TestInstallFromDist(t *testing.T) {
	dir, target := t.TempDir(), runtime.GOOS+"_"+runtime.GOARCH
	runIn(t, "..", nil, "make", "dist", "DIST="+filepath.Join(dir, "dist"), "DIST_TARGETS="+target)
	name := "caddy-ratelimit_" + strings.TrimPrefix(os.Getenv("CADDY_VERSION"), "v") + "_" + target
	sum := fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(readFile(t, filepath.Join(dir, "dist", name+".tar.gz")))), name)
	if sums := readFile(t, filepath.Join(dir, "dist", "SHA256SUMS")); sums != sum {
		t.Errorf("SHA256SUMS holds %q, want %q", sums, sum)
	}
	runIn(t, dir, nil, "tar", "-xf", filepath.Join("dist", name+".tar.gz"))
	expectTheExampleToLimit(t, filepath.Join(dir, name, "caddy"))
}

func TestInstallFromAGitURL(t *testing.T) {
	dir := t.TempDir()
	// A repository of its own lets this run where the sources came with no history.
	checkout := t.TempDir()
	runIn(t, checkout, nil, "git", "init", "--bare")
	runIn(t, "..", []string{"GIT_WORK_TREE=.", "GIT_DIR=" + checkout}, "sh", "-c", "git add -A && git -c user.name=test -c user.email=test@example.com commit -m sources")
	runIn(t, dir, []string{
		"GOPRIVATE=" + module, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + checkout + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, os.Getenv("XCADDY"), "build", "--with", module+"@HEAD")
	expectTheExampleToLimit(t, filepath.Join(dir, "caddy"))
}

// Few packages depend on the tags, so these builds are mostly linking.
func TestInstallWithoutRedis(t *testing.T) {
	const mostAdded = 5_200_000 // bytes
	flags := regexp.MustCompile(`XCADDY_GO_BUILD_FLAGS="(.*)"`).FindStringSubmatch(readFile(t, "../docs/installing.md"))[1]
	env, sizes := []string{"GOWORK=off", "XCADDY_GO_BUILD_FLAGS=" + flags}, map[string]int{}
	dir := t.TempDir()
	for name, plugins := range map[string][]string{"bare": nil, "noredis": {"--with", module + "@v0.0.0=."}} {
		binary := filepath.Join(dir, name)
		runIn(t, "..", env, append([]string{os.Getenv("XCADDY"), "build", os.Getenv("CADDY_VERSION"), "--output", binary}, plugins...)...)
		sizes[name] = len(readFile(t, binary))
	}
	added := sizes["noredis"] - sizes["bare"]
	t.Logf("Caddy has %d bytes; the plugin adds %d, or %d with Redis", sizes["bare"], added, len(readFile(t, "../bin/caddy"))-sizes["bare"])
	if added > mostAdded {
		t.Errorf("the plugin adds over %d bytes", mostAdded)
	}
	binary := filepath.Join(dir, "noredis")
	expectTheExampleToLimit(t, binary)

	s := newServer(t, "REDIS_URL=redis://127.0.0.1:"+freePort())
	s.launcher = launcherOf(binary)
	if _, err := s.caddy("validate", "--config", s.write(fleetConfig("", threeADay))); err == nil || !strings.Contains(err.Error(), "noredis") {
		t.Errorf("a config with redis got %v", err)
	}
}
