// Package e2e drives real Caddy processes on loopback.
package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// patience is how long anything may take on a loaded machine.
const patience = 60 * time.Second

// lastPort stays below the range that the system hands out. Caddy listens with
// SO_REUSEPORT, so two processes on one port would not fail but share traffic.
var lastPort = func() *atomic.Int32 {
	port := new(atomic.Int32)
	port.Store(10_000 + rand.Int32N(6_000))
	return port
}()

func freePort() string {
	for {
		port := strconv.Itoa(int(lastPort.Add(1)))
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			listener.Close()
			return port
		}
	}
}

// A server is a Caddy process, with a folder and ports of its own. Its config
// finds them in the variables DIR, PORT and PORT2.
type server struct {
	t           *testing.T
	binary      string
	dir         string
	port, port2 string
	adminAddr   string
	env         []string
	launcher    []string // a command that runs Caddy, if any

	process *exec.Cmd
	exited  chan struct{}
	output  syncBuffer // of all its runs
}

var raceOrPanic = regexp.MustCompile(`DATA RACE|panic`)

// newServer starts nothing yet. env holds further NAME=value pairs.
func newServer(t *testing.T, env ...string) *server {
	t.Helper()
	s := &server{t: t, binary: caddyFor(t), dir: t.TempDir(), port: freePort(), port2: freePort(), adminAddr: "127.0.0.1:" + freePort()}
	s.env = slices.Concat(os.Environ(), []string{
		"DIR=" + s.dir, "PORT=" + s.port, "PORT2=" + s.port2, "CADDY_ADMIN=" + s.adminAddr,
		"XDG_DATA_HOME=" + s.dir, "XDG_CONFIG_HOME=" + s.dir, "GORACE=atexit_sleep_ms=0",
	}, env)
	t.Cleanup(func() {
		s.kill()
		log := s.output.String()
		if at := raceOrPanic.FindStringIndex(log); at != nil {
			t.Errorf("Caddy raced or panicked:\n%s", log[at[0]:])
		}
		if t.Failed() {
			t.Logf("the end of Caddy's output:\n%s", log[max(len(log)-8000, 0):])
		}
	})
	return s
}

// start runs Caddy with a Caddyfile or with JSON, until the test ends.
func start(t *testing.T, config string, env ...string) *server {
	t.Helper()
	s := newServer(t, env...)
	s.run(config)
	return s
}

// site returns a Caddyfile with one site that has these directives.
func site(directives string) string { return "http://127.0.0.1:{$PORT} {\n" + directives + "\n}\n" }

// run returns once Caddy serves.
func (s *server) run(config string) {
	s.t.Helper()
	const ready = "serving initial configuration"
	runs := strings.Count(s.output.String(), ready)
	process, exited := s.command(context.Background(), "run", "--config", s.write(config)), make(chan struct{})
	process.Stdout, process.Stderr = &s.output, &s.output
	if err := process.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait()
		close(exited)
	}()
	eventually(s.t, "Caddy to start", func() bool {
		select {
		case <-exited:
			s.t.Fatal("Caddy exited")
		default:
		}
		return strings.Count(s.output.String(), ready) > runs
	})
}

var (
	globalOptions = regexp.MustCompile(`^\x{FEFF}?(\s*#.*\n)*\s*\{[ \t]*\r?\n`)
	jsonObject    = regexp.MustCompile(`^\s*\{\s*"`)
)

// write saves a config and returns its path. A Caddyfile is bound to loopback,
// and installs no root certificate. JSON gets {$PORT} and {$PORT2} replaced.
func (s *server) write(config string) string {
	s.t.Helper()
	path, options := filepath.Join(s.dir, "Caddyfile"), "\tskip_install_trust\n"
	if !strings.Contains(config, "default_bind") {
		options += "\tdefault_bind 127.0.0.1\n"
	}
	switch opening := globalOptions.FindString(config); {
	case jsonObject.MatchString(config):
		path, config = filepath.Join(s.dir, "caddy.json"), strings.NewReplacer("{$PORT}", s.port, "{$PORT2}", s.port2).Replace(config)
	case opening != "":
		config = opening + options + config[len(opening):]
	default:
		rest := strings.TrimPrefix(config, "\uFEFF")
		config = config[:len(config)-len(rest)] + "{\n" + options + "}\n" + rest
	}
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		s.t.Fatal(err)
	}
	return path
}

func (s *server) command(ctx context.Context, args ...string) *exec.Cmd {
	args = slices.Concat(s.launcher, []string{s.binary}, args)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// caddy runs a command to its end. The error holds its standard error.
func (s *server) caddy(args ...string) (stdout string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	output, err := s.command(ctx, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return string(output), err
}

func (s *server) tryReload(config string) error {
	_, err := s.caddy("reload", "--force", "--config", s.write(config))
	s.awaitOldListeners()
	return err
}

// awaitOldListeners returns once a new connection is sure to reach the running config. Caddy
// closes the listeners of the one before only after it has answered a load, and the
// connections that wait at them are reset. Only Linux lists its sockets in this file.
func (s *server) awaitOldListeners() {
	s.t.Helper()
	eventually(s.t, "the old listeners to close", func() bool {
		sockets, _ := os.ReadFile("/proc/net/tcp")
		return !slices.ContainsFunc([]string{s.port, s.port2, strings.TrimPrefix(s.adminAddr, "127.0.0.1:")}, func(port string) bool {
			number, _ := strconv.Atoi(port)
			return bytes.Count(sockets, fmt.Appendf(nil, "0100007F:%04X 00000000:0000 0A", number)) > 1
		})
	})
}

func (s *server) reload(config string) {
	s.t.Helper()
	if err := s.tryReload(config); err != nil {
		s.t.Fatalf("caddy reload: %v", err)
	}
}

// stop shuts Caddy down cleanly, and waits for it.
func (s *server) stop() {
	s.t.Helper()
	if err := s.process.Process.Signal(os.Interrupt); err != nil {
		s.t.Fatal(err)
	}
	select {
	case <-s.exited:
	case <-time.After(patience):
		s.t.Fatal("Caddy did not stop")
	}
}

// kill ends Caddy as kill -9 does.
func (s *server) kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		<-s.exited
	}
}

// A logLine is one JSON line of Caddy's output.
type logLine map[string]json.RawMessage

func (l logLine) text(field string) (text string) {
	_ = json.Unmarshal(l[field], &text)
	return text
}

func (l logLine) number(field string) (number float64) {
	_ = json.Unmarshal(l[field], &number)
	return number
}

// logs returns the lines so far whose message contains the text.
func (s *server) logs(message string) (lines []logLine) {
	for raw := range strings.Lines(s.output.String()) {
		var line logLine
		if json.Unmarshal([]byte(raw), &line) == nil && strings.Contains(line.text("msg"), message) {
			lines = append(lines, line)
		}
	}
	return lines
}

// awaitLog returns the first line whose message contains the text.
func (s *server) awaitLog(message string) logLine {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("a log line with %q", message), func() bool { return len(s.logs(message)) > 0 })
	return s.logs(message)[0]
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
