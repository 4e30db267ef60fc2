//go:build !unix

package redistest

// Freeze skips the test, since this system cannot stop a process.
func (s *Server) Freeze() { s.t.Skip("this system cannot freeze a process") }

// Thaw undoes [Server.Freeze].
func (s *Server) Thaw() {}
