// Package redistest runs real Redis or Valkey servers on loopback for tests.
//
// It uses redis-server from PATH, or else valkey-server. Without either it skips
// the test, or fails it when CI is set. Servers end with their test.
package redistest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const (
	host     = "127.0.0.1"
	patience = 30 * time.Second
)

// Options configure a [Server]. The zero value is a plain one.
type Options struct {
	Password string

	// TLS accepts only TLS, with a certificate of its own in [Server.CAFile].
	TLS bool

	// Config holds further lines of the configuration file.
	Config []string
}

// A Server is one process. It stores nothing on disk.
type Server struct {
	Addr string

	// CAFile and KeyFile are the certificate and key of a TLS server. The
	// certificate is its own authority, and is good for clients too.
	CAFile, KeyFile string

	t        testing.TB
	opts     Options
	dir      string
	sentinel bool
	process  *exec.Cmd
	exited   chan struct{}
}

// Start returns a server that is ready.
func Start(t testing.TB, opts Options) *Server {
	t.Helper()
	s := New(t, opts)
	s.Restart()
	return s
}

// New returns a server that has an address, but does not run until
// [Server.Restart].
func New(t testing.TB, opts Options) *Server {
	t.Helper()
	binary(t)
	s := &Server{Addr: net.JoinHostPort(host, freePort(t)), t: t, opts: opts, dir: t.TempDir()}
	if opts.TLS {
		s.CAFile, s.KeyFile = writeCertificate(t, s.dir)
	}
	t.Cleanup(s.Kill)
	return s
}

func binary(t testing.TB) string {
	t.Helper()
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	skipOutsideCI(t, "neither redis-server nor valkey-server is in PATH")
	return ""
}

// skipOutsideCI ends a test that the machine cannot run. In CI that is a failure.
func skipOutsideCI(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Ports lie below the range that systems give to outgoing connections. So do the
// ports of a Redis 6 Cluster's bus, which are always 10,000 higher.
const firstPort, portCount = 19_000, 3_700

var (
	portOffset = rand.IntN(portCount)
	portsTaken atomic.Int32
)

// freePort reserves a TCP port until the test ends, by holding the UDP port of the same
// number. So no other test process takes it before its server starts, or while that is down.
func freePort(t testing.TB) string {
	t.Helper()
	for range portCount {
		port := strconv.Itoa(firstPort + (portOffset+int(portsTaken.Add(1)))%portCount)
		address := net.JoinHostPort(host, port)
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { reservation.Close() })
		if l, err := net.Listen("tcp", address); err == nil {
			l.Close()
			return port
		}
	}
	t.Fatal("no free port")
	return ""
}

// URL returns what a store needs to reach the server.
func (s *Server) URL() string {
	u := url.URL{Scheme: "redis", Host: s.Addr}
	if s.opts.Password != "" {
		u.User = url.UserPassword("", s.opts.Password)
	}
	if s.opts.TLS {
		u.Scheme, u.RawQuery = "rediss", url.Values{"ca_file": {s.CAFile}}.Encode()
	}
	return u.String()
}

func (s *Server) port() string { return strings.TrimPrefix(s.Addr, host+":") }

func (s *Server) config() string {
	lines := []string{"bind " + host, fmt.Sprintf("dir %q", s.dir), fmt.Sprintf("logfile %q", s.logFile())}
	if !s.sentinel {
		lines = append(lines, `save ""`, "repl-diskless-sync-delay 0")
	}
	if s.opts.TLS {
		lines = append(lines, "port 0", "tls-port "+s.port(), "tls-auth-clients optional",
			fmt.Sprintf("tls-cert-file %q", s.CAFile), fmt.Sprintf("tls-ca-cert-file %q", s.CAFile),
			fmt.Sprintf("tls-key-file %q", s.KeyFile))
	} else {
		lines = append(lines, "port "+s.port())
	}
	if s.opts.Password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", s.opts.Password))
	}
	return strings.Join(append(lines, s.opts.Config...), "\n") + "\n"
}

func (s *Server) logFile() string { return filepath.Join(s.dir, "server.log") }

// Restart kills the server if it runs, and starts it empty at the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	args := []string{filepath.Join(s.dir, "server.conf")}
	if s.sentinel {
		args = append(args, "--sentinel")
	}
	if err := os.WriteFile(args[0], []byte(s.config()), 0o600); err != nil {
		s.t.Fatal(err)
	}
	process, exited := exec.Command(binary(s.t), args...), make(chan struct{})
	var output strings.Builder
	process.Stdout, process.Stderr = &output, &output
	endWithParent(process)
	if err := process.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.process, s.exited = process, exited
	go func() {
		_ = process.Wait() // it ends by being killed
		close(exited)
	}()
	Await(s.t, "the server answers", func() bool {
		select {
		case <-exited:
			log, _ := os.ReadFile(s.logFile())
			s.t.Fatalf("the server exited:\n%s%s", output.String(), log)
		default:
		}
		_, err := s.Try("PING")
		return err == nil
	})
}

// Kill ends the server at once, as a crash would.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	if err := s.process.Process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		s.t.Error(err)
	}
	<-s.exited
	s.process = nil
}

// Await polls until done reports true, and fails the test if that takes long.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
