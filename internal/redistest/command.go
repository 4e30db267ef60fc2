package redistest

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// Do runs a command, and returns the strings and numbers of its reply as one
// flat list. An error fails the test.
func (s *Server) Do(command ...string) []string {
	s.t.Helper()
	reply, err := s.Try(command...)
	if err != nil {
		s.t.Fatalf("%s: %v", command[0], err)
	}
	return reply
}

// Try is [Server.Do] for a command that may fail.
func (s *Server) Try(command ...string) ([]string, error) { return s.try(patience, command...) }

// Info returns a field of the server's INFO, or "" if it has none.
func (s *Server) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO", "everything")[0], "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Calls returns how often a command has run, from scripts too.
func (s *Server) Calls(command string) int {
	s.t.Helper()
	calls, _, _ := strings.Cut(strings.TrimPrefix(s.Info("cmdstat_"+command), "calls="), ",")
	n, _ := strconv.Atoi(calls) // a command that never ran is not listed
	return n
}

// try speaks the protocol itself, on a new connection, so that what a test sees
// does not depend on the client under test.
func (s *Server) try(timeout time.Duration, command ...string) (reply []string, err error) {
	conn, err := net.DialTimeout("tcp", s.Addr, timeout)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	if s.opts.TLS {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, err
		}
		config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: host}
		config.RootCAs.AppendCertsFromPEM(pem)
		conn = tls.Client(conn, config)
	}
	stream := bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	if s.opts.Password != "" {
		if _, err := roundTrip(stream, "AUTH", s.opts.Password); err != nil {
			return nil, err
		}
	}
	return roundTrip(stream, command...)
}

func roundTrip(stream *bufio.ReadWriter, command ...string) ([]string, error) {
	fmt.Fprintf(stream, "*%d\r\n", len(command))
	for _, word := range command {
		fmt.Fprintf(stream, "$%d\r\n%s\r\n", len(word), word)
	}
	if err := stream.Flush(); err != nil {
		return nil, err
	}
	var reply []string
	for pending := 1; pending > 0; pending-- {
		line, err := stream.ReadString('\n')
		if err != nil {
			return nil, err
		}
		text := strings.TrimSuffix(line[1:], "\r\n")
		length, _ := strconv.Atoi(text) // only arrays and strings have one
		switch {
		case line[0] == '-':
			return nil, errors.New(text)
		case line[0] == '*':
			pending += max(length, 0)
		case line[0] != '$':
			reply = append(reply, text)
		case length >= 0:
			data := make([]byte, length+len("\r\n"))
			if _, err := io.ReadFull(stream, data); err != nil {
				return nil, err
			}
			reply = append(reply, string(data[:length]))
		}
	}
	return reply, nil
}
