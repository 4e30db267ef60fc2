//go:build !unix

package redistest

// Freeze ends the test, since this system cannot stop a process.
func (s *Server) Freeze() { skipOutsideCI(s.t, "this system cannot freeze a process") }

// Thaw undoes [Server.Freeze].
func (s *Server) Thaw() {}
