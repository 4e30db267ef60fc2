package e2e

import (
	"cmp"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A client sends requests to one base URL, with fixed headers.
type client struct {
	t       *testing.T
	base    string
	http    *http.Client
	headers []string // names and values in turn
}

type response struct {
	status int
	header http.Header
	body   string
}

// client returns a client on 127.0.0.1.
func (s *server) client() client { return s.clientAt("127.0.0.1") }

// clientAt returns a client that connects from an address in 127.0.0.0/8.
func (s *server) clientAt(address string) client {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(address)}}
	transport := &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 128, DisableCompression: true}
	s.t.Cleanup(transport.CloseIdleConnections)
	return client{t: s.t, base: "http://127.0.0.1:" + s.port, http: &http.Client{
		Transport: transport, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// admin returns a client of the admin API. Each load replaces that server, so
// it keeps no connection.
func (s *server) admin() client {
	c := s.client().with("Content-Type", "application/json", "Connection", "close")
	c.base = "http://" + s.adminAddr
	return c
}

// with returns a client that also sends these headers, as names and values in
// turn. Host is one of them.
func (c client) with(headers ...string) client {
	c.headers = slices.Concat(c.headers, headers)
	return c
}

func (c client) try(method, path, body string) (response, error) {
	req, err := http.NewRequest(method, c.base+path, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	for i := 0; i < len(c.headers); i += 2 {
		req.Header.Add(c.headers[i], c.headers[i+1])
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	resp, err := c.http.Do(req)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return response{resp.StatusCode, resp.Header, string(data)}, err
}

// do fails the test without stopping it, so any goroutine can call it.
func (c client) do(method, path, body string) response {
	c.t.Helper()
	resp, err := c.try(method, path, body)
	if err != nil {
		c.t.Errorf("%s %s: %v", method, path, err)
	}
	return resp
}

func (c client) get(path string) response {
	c.t.Helper()
	return c.do(http.MethodGet, path, "")
}

// expect sends one GET for each status, and checks that it gets them in order.
func (c client) expect(path string, statuses ...int) (last response) {
	c.t.Helper()
	for i, want := range statuses {
		if last = c.get(path); last.status != want {
			c.t.Fatalf("request %d to %s: status %d, want %d: %s", i+1, path, last.status, want, last.body)
		}
	}
	return last
}

// expectAdmitted checks that exactly n requests get 200 before one gets 429.
func (c client) expectAdmitted(path string, n int) (refusal response) {
	c.t.Helper()
	for i := range n {
		if status := c.get(path).status; status != http.StatusOK {
			c.t.Fatalf("%s admitted %d requests and then answered %d, want %d admitted", path, i, status, n)
		}
	}
	return c.expect(path, http.StatusTooManyRequests)
}

// flood sends n requests from some workers at once, and counts each status.
func flood(n, workers int, send func(i int) response) map[int]int {
	var mu sync.Mutex
	var running sync.WaitGroup
	statuses := map[int]int{}
	for worker := range workers {
		running.Go(func() {
			for i := worker; i < n; i += workers {
				status := send(i).status
				mu.Lock()
				statuses[status]++
				mu.Unlock()
			}
		})
	}
	running.Wait()
	return statuses
}

// decode reads the JSON of a successful response.
func decode[T any](t *testing.T, resp response) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(resp.body), &value); err != nil || resp.status != http.StatusOK {
		t.Fatalf("status %d, body %q: %v", resp.status, resp.body, err)
	}
	return value
}
