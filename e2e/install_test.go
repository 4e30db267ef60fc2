//go:build installs

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// These tests build Caddy with xcaddy, so they need the module proxy. Run them
// with "make installs". They take the committed sources.

const module = "github.com/caddyratelimit/caddy-ratelimit"

func runIn(t *testing.T, dir string, env []string, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", command, err, output)
	}
}

// expectTheExampleToLimit runs Caddyfile.example on ports that are free.
func expectTheExampleToLimit(t *testing.T, binary string) {
	t.Helper()
	s := newServer(t)
	s.launcher = []string{"sh", "-c", `shift && exec "$0" "$@"`, binary}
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
	runIn(t, "..", nil, "git", "archive", "--prefix=source/", "--output", filepath.Join(dir, "source.tar.gz"), "HEAD")
	runIn(t, dir, nil, "tar", "-xf", "source.tar.gz")
	runIn(t, dir, nil, os.Getenv("XCADDY"), "build", "--with", module+"@v0.0.0=./source")
	expectTheExampleToLimit(t, filepath.Join(dir, "caddy"))
}

func TestInstallFromAGitURL(t *testing.T) {
	dir := t.TempDir()
	checkout, _ := filepath.Abs("..")
	runIn(t, dir, []string{
		"GOPRIVATE=" + module, "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + checkout + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}, os.Getenv("XCADDY"), "build", "--with", module+"@HEAD")
	expectTheExampleToLimit(t, filepath.Join(dir, "caddy"))
}
