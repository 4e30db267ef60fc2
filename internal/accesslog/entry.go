// Package accesslog reads the requests in access logs: Caddy's JSON and console
// formats, and the Common and Combined formats of nginx and Apache.
//
// Clients wrote most of a log. No text of an [Entry] is safe to print as it is.
package accesslog

import (
	"bytes"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// Redacted is the value of a header that Caddy keeps out of its log.
const Redacted = "REDACTED"

// An Entry is one logged request. A field that the log lacks is empty.
type Entry struct {
	Start    time.Time
	Duration time.Duration

	RemoteIP, RemotePort, ClientIP, User string
	Proto, Method, Host, URI             string
	Header                               http.Header

	Status int
	// Outcome is what a rate_limit directive did to the request, such as "held".
	Outcome string

	Traits Traits
}

// Traits say what a line tells of its request, and how well.
type Traits uint8

// The traits.
const (
	TLS          Traits = 1 << iota
	Timed               // it has a duration
	GuessedUnit         // which is a whole number, of a unit that nobody gave
	WholeSeconds        // its time has no fraction
	AllHeaders          // it lists every header that was sent
	Common              // it is in the Common format, which does not say whether it had TLS
	Combined            // which goes on with Referer and User-Agent
	ForwardedFor        // and then with X-Forwarded-For
)

// Has reports whether the entry has any of the traits.
func (e *Entry) Has(traits Traits) bool { return e.Traits&traits != 0 }

// WasRefused reports whether a rate limit answered in the application's place.
func (e *Entry) WasRefused() bool {
	return e.Status == http.StatusTooManyRequests || e.Outcome == "refused" || e.Outcome == "missing_key"
}

// URL parses the URI as Go's HTTP server does.
func (e *Entry) URL() (*url.URL, error) {
	if e.Method == http.MethodConnect && e.URI != "" && e.URI[0] != '/' {
		return &url.URL{Host: e.URI}, nil
	}
	return url.ParseRequestURI(e.URI)
}

// ErrNoRequest is for a sound line that holds nothing to replay: another kind of
// log line, or a request so malformed that no handler would see it.
var ErrNoRequest = errors.New("it is not the access log line of a well-formed request")

var (
	errFormat    = errors.New("it is not in Caddy's JSON format, nor in the Common or Combined format")
	errOtherJSON = errors.New("it is JSON, but not Caddy's; replay reads Caddy's JSON and console formats, and the Common and Combined formats")
	errArray     = errors.New(`it starts a JSON array; a log has one object on each line, as "jq -c '.[]'" gives`)
)

// Parse reads one line. unit is that of a duration that is a bare number, or
// zero to guess.
func Parse(line []byte, unit time.Duration) (e Entry, err error) {
	if string(line) == "[" || bytes.HasPrefix(line, []byte("[{")) {
		return e, errArray
	}
	// A Common line can hold this too, but only after its request has opened.
	start := bytes.Index(line, []byte(`{"`))
	if bytes.HasPrefix(line, []byte("{")) {
		start = 0
	}
	if request := bytes.Index(line, []byte(requestOpening)); start < 0 || request >= 0 && request < start {
		e, err = parseCommon(string(line))
	} else {
		e, err = parseCaddy(line[:start], line[start:], unit)
	}
	if err != nil {
		return Entry{}, err
	}
	if _, err := e.URL(); err != nil {
		return Entry{}, ErrNoRequest
	}
	return e, nil
}
