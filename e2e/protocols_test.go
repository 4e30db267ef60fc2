package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/quic-go/quic-go/http3"
	"golang.org/x/net/http2"
)

// open returns a response whose body has not been read.
func (c client) open(req *http.Request) *http.Response {
	c.t.Helper()
	resp, err := c.http.Transport.RoundTrip(req)
	if err != nil {
		c.t.Fatal(err)
	}
	return resp
}

// A socket is an open WebSocket.
type socket struct {
	io.ReadCloser
	io.Writer
	header http.Header
}

// dialSocket opens a WebSocket over HTTP/1.1, or returns the status that it got
// instead.
func (c client) dialSocket(path string) (s *socket, status int) {
	c.t.Helper()
	upgrading := c.with("Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
	resp, err := c.http.Transport.RoundTrip(upgrading.newRequest(c.t.Context(), http.MethodGet, path, nil))
	if err != nil {
		return nil, 0
	}
	conn, upgraded := resp.Body.(io.Writer)
	if !upgraded {
		resp.Body.Close()
		return nil, resp.StatusCode
	}
	return &socket{resp.Body, conn, resp.Header}, resp.StatusCode
}

// connectSocket opens a WebSocket over HTTP/2.
func (c client) connectSocket(path string) *socket {
	c.t.Helper()
	body, writer := io.Pipe()
	req := c.with("Sec-WebSocket-Version", "13").newRequest(c.t.Context(), http.MethodConnect, path, body)
	req.Header[":protocol"] = []string{"websocket"}
	resp := c.open(req) //nolint:bodyclose // the socket's owner closes it
	if resp.StatusCode != http.StatusOK {
		c.t.Fatalf("status %d", resp.StatusCode)
	}
	return &socket{resp.Body, writer, resp.Header}
}

// echoes sends a text frame, masked with zeros, and reads it back.
func (s *socket) echoes() bool {
	echo := make([]byte, 4)
	_, _ = io.WriteString(s, "\x81\x82\x00\x00\x00\x00hi")
	_, err := io.ReadFull(s, echo)
	return err == nil && string(echo) == "\x81\x02hi"
}

// trust waits until Caddy serves the certificate of "tls internal", which is a moment
// after it logs that it has one. It returns a config that accepts the certificate.
func (s *server) trust() *tls.Config {
	s.t.Helper()
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM([]byte(readFile(s.t, filepath.Join(s.dir, "caddy/pki/authorities/local/root.crt"))))
	eventually(s.t, "a TLS handshake", func() bool {
		conn, err := tls.Dial("tcp", "127.0.0.1:"+s.port, trust)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	return trust
}

func TestProtocols(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	s := start(t, `{
		auto_https disable_redirects
	}
	https://127.0.0.1:{$PORT}, http://127.0.0.1:{$PORT2} {
		tls internal
		sendfile_probe
		rate_limit /scarce/* {path} 1r/h
		rate_limit {
			zone all 1000r/h key {path}
			zone failures 5r/h {
				count_status 401
			}
			headers
		}
		file_server /download/*
		@proxied not path /download/*
		reverse_proxy @proxied {$ORIGIN}
	}`, "ORIGIN="+o.addr, "GODEBUG=http2xconnect=1")
	download := strings.Repeat("0123456789abcdef", 1<<16)
	if err := os.CopyFS(s.dir, fstest.MapFS{"download/large.bin": {Data: []byte(download)}}); err != nil {
		t.Fatal(err)
	}
	trust := s.trust()
	h3 := &http3.Transport{TLSClientConfig: trust.Clone()}
	defer h3.Close()

	for _, protocol := range []struct {
		name, base string
		transport  http.RoundTripper
	}{
		{"HTTP1", "http://127.0.0.1:" + s.port2, s.client().http.Transport},
		{"HTTP2", "https://127.0.0.1:" + s.port, &http2.Transport{TLSClientConfig: trust.Clone()}}, //nolint:staticcheck // net/http refuses the :protocol of a WebSocket
		{"HTTP3", "https://127.0.0.1:" + s.port, h3},
	} {
		over := func(t *testing.T) client {
			return client{t: t, base: protocol.base, http: &http.Client{Transport: protocol.transport, Timeout: patience}}
		}
		check := func(name string, check func(t *testing.T, c client)) {
			t.Run(protocol.name+" "+name, func(t *testing.T) { check(t, over(t)) })
		}
		// The zone of failures is the tightest, and has been handed back its charge.
		watched := func(t *testing.T, header http.Header) {
			t.Helper()
			expectHeaders(t, header, "X-RateLimit-Remaining", "5")
		}
		check("refusal", func(t *testing.T, c client) {
			resp := c.expectAdmitted("/scarce/"+protocol.name, 1)
			expectOurBody(t, resp)
			expectCountdown(t, resp.header.Get("Retry-After"), 3600)
		})
		check("events", func(t *testing.T, c client) {
			resp, err := c.http.Do(c.newRequest(t.Context(), http.MethodGet, "/?do=events&stall="+protocol.name, nil))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			watched(t, resp.Header)
			events := bufio.NewReader(resp.Body)
			first, _ := events.ReadString('\n') // while the origin stalls
			o.release(protocol.name)
			if rest, _ := io.ReadAll(events); first != "data: first\n" || string(rest) != "\ndata: last\n\n" {
				t.Errorf("the stream was %q and then %q", first, rest)
			}
		})
		check("early hints", func(t *testing.T, c client) {
			var hints http.Header
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
				if status == http.StatusEarlyHints {
					hints = http.Header(header).Clone()
				}
				return nil
			}})
			resp := c.open(c.newRequest(ctx, http.MethodGet, "/?do=hints", nil))
			defer resp.Body.Close()
			expectHeaders(t, hints, "Link", "</app.css>; rel=preload", "X-RateLimit-Remaining", "")
			watched(t, resp.Header)
		})
		check("trailers", func(t *testing.T, c client) {
			resp := c.open(c.newRequest(t.Context(), http.MethodGet, "/?do=trailer", nil))
			defer resp.Body.Close()
			_, _ = io.Copy(io.Discard, resp.Body)
			watched(t, resp.Header)
			expectHeaders(t, resp.Trailer, "Announced", "first", "Unannounced", "second", "X-RateLimit-Remaining", "")
		})
		check("files", func(t *testing.T, c client) {
			sent := len(s.logs("body is an open file"))
			resp := c.expect("/download/large.bin", 200)
			if watched(t, resp.header); resp.body != download {
				t.Errorf("got %d bytes that are not the file", len(resp.body))
			}
			eventually(t, "the file to reach the server unread", func() bool { return len(s.logs("body is an open file")) > sent })
			expectBody(t, c.with("Range", "bytes=10-15").expect("/download/large.bin", 206), "abcdef")
		})
		if protocol.name == "HTTP3" {
			continue // Caddy has no WebSockets there
		}
		check("WebSocket", func(t *testing.T, c client) {
			var ws *socket
			if protocol.name == "HTTP2" {
				ws = c.connectSocket("/")
			} else if ws, _ = c.dialSocket("/"); ws == nil {
				t.Fatal("no upgrade")
			}
			defer ws.Close()
			if watched(t, ws.header); !ws.echoes() {
				t.Error("no echo")
			}
		})
	}
}
