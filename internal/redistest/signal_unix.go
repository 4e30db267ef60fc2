//go:build unix

package redistest

import (
	"syscall"
	"time"
)

// Freeze stops the server without closing its sockets, as a lost network would.
func (s *Server) Freeze() {
	s.t.Helper()
	s.signal(syscall.SIGSTOP)
	Await(s.t, "the server is frozen", func() bool {
		_, err := s.try(50*time.Millisecond, "PING")
		return err != nil
	})
}

// Thaw undoes [Server.Freeze].
func (s *Server) Thaw() {
	s.t.Helper()
	s.signal(syscall.SIGCONT)
}

func (s *Server) signal(signal syscall.Signal) {
	s.t.Helper()
	if err := s.process.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}
