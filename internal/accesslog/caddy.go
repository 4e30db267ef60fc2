package accesslog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const accessLogger = "http.log.access"

// A caddyLine has the fields that matter of any line in Caddy's log.
type caddyLine struct {
	Logger    string `json:"logger"`
	Message   string `json:"msg"`
	TS        scalar `json:"ts"`
	Time      scalar `json:"time"` // this and the next are common values of time_key
	Timestamp scalar `json:"timestamp"`

	Request *struct {
		RemoteIP   string             `json:"remote_ip"`
		RemotePort scalar             `json:"remote_port"`
		RemoteAddr string             `json:"remote_addr"` // before Caddy 2.5
		ClientIP   string             `json:"client_ip"`
		Proto      string             `json:"proto"`
		Method     string             `json:"method"`
		Host       string             `json:"host"`
		URI        string             `json:"uri"`
		Headers    map[string]headers `json:"headers"`
		TLS        *struct{}          `json:"tls"`
	} `json:"request"`

	User     string `json:"user_id"`
	Duration scalar `json:"duration"`
	Status   scalar `json:"status"`
	Outcome  string `json:"rate_limit_outcome"`
	ErrorID  string `json:"err_id"`

	// These hold the line itself, from Docker's json-file driver and from
	// "journalctl -o json".
	Docker  wrapped `json:"log"`
	Journal wrapped `json:"MESSAGE"`
}

// wrapped is a line inside a collector's JSON. The journal gives one that has
// colors as an array of bytes.
type wrapped string

func (w *wrapped) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(w))
	}
	var line []byte
	if json.Unmarshal(data, &line) == nil { // or it is some other field of that name
		*w = wrapped(line)
	}
	return nil
}

// A scalar is a JSON string or number, as text.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

// headers are the lines of one header. A log filter can make them one string.
type headers []string

func (h *headers) UnmarshalJSON(data []byte) error {
	if n := len(data); n >= 4 && data[0] == '[' && data[1] == '"' && data[n-2] == '"' && !bytes.ContainsAny(data[2:n-2], `"\`) {
		*h = headers{string(data[2 : n-2])} // nearly all are so, and this is much faster
		return nil
	}
	if data[0] == '"' {
		*h = headers{""}
		return json.Unmarshal(data, &(*h)[0])
	}
	return json.Unmarshal(data, (*[]string)(h))
}

// parseCaddy reads a JSON object. The prefix is the columns of the console
// format, or whatever a collector such as journald put in front.
func parseCaddy(prefix, object []byte, unit time.Duration) (Entry, error) {
	var line caddyLine
	err := json.Unmarshal(object, &line)
	mismatch, isMismatch := errors.AsType[*json.UnmarshalTypeError](err)
	if err != nil && !isMismatch {
		return Entry{}, fmt.Errorf("its JSON is cut off or damaged: %w", err)
	}
	logged, logger := consoleColumns(string(prefix))
	line.TS, line.Logger = cmp.Or(line.TS, scalar(logged)), cmp.Or(line.Logger, logger)
	if isMismatch && mismatch.Field == "request" && line.Logger == "" {
		return Entry{}, errOtherJSON
	}
	switch inner := cmp.Or(line.Docker, line.Journal); {
	case !line.isCaddys() && inner != "":
		return Parse([]byte(strings.TrimSpace(string(inner))), unit)
	case !line.isCaddys():
		return Entry{}, errOtherJSON
	case !line.isAccess():
		return Entry{}, ErrNoRequest
	case isMismatch:
		return Entry{}, fmt.Errorf("its field %.40q cannot be a JSON %.20s", mismatch.Field, mismatch.Value)
	}
	return line.entry(unit)
}

// isCaddys reports whether the line has a field that marks Caddy's logs.
func (l *caddyLine) isCaddys() bool {
	return l.Request != nil || l.Logger != "" || l.Message != "" || l.TS != ""
}

// isAccess tells the access log from the error and proxy logs, whose lines
// describe the same requests again.
func (l *caddyLine) isAccess() bool {
	if l.Logger != "" {
		return l.Request != nil && strings.HasPrefix(l.Logger, accessLogger)
	}
	return l.Request != nil && l.ErrorID == "" && (l.Message == "" || l.Message == "handled request" || l.Message == "NOP")
}

func (l *caddyLine) entry(unit time.Duration) (Entry, error) {
	r := l.Request
	if r.URI == "" {
		return Entry{}, errors.New("it has no request.uri; replay needs Caddy's own field names")
	}
	end, traits, err := parseTime(string(cmp.Or(l.TS, l.Time, l.Timestamp)))
	if err != nil {
		return Entry{}, err
	}
	duration, timing, err := parseDuration(string(l.Duration), unit)
	if err != nil {
		return Entry{}, err
	}
	status, err := strconv.ParseFloat(string(cmp.Or(l.Status, "0")), 64) // tools can make it 200.0
	if err != nil || !(status >= 0 && status < 1000) {
		return Entry{}, fmt.Errorf("its status %.40q is no HTTP status", l.Status)
	}
	e := Entry{
		Start: end.Add(-duration), Duration: duration, Traits: traits | timing,
		RemoteIP: r.RemoteIP, RemotePort: string(r.RemotePort), User: l.User,
		Proto: r.Proto, Method: cmp.Or(r.Method, http.MethodGet), Host: r.Host, URI: r.URI,
		Status: cmp.Or(int(status), http.StatusOK), Outcome: l.Outcome,
	}
	if e.RemoteIP == "" && r.RemoteAddr != "" {
		e.RemoteIP, e.RemotePort, _ = net.SplitHostPort(r.RemoteAddr)
	}
	e.ClientIP = cmp.Or(r.ClientIP, e.RemoteIP)
	if r.TLS != nil {
		e.Traits |= TLS
	}
	if r.Headers != nil {
		e.Header, e.Traits = make(http.Header, len(r.Headers)), e.Traits|AllHeaders
	}
	for name, values := range r.Headers {
		if len(values) == 0 { // how Caddy redacted before 2.8
			values = headers{Redacted}
		}
		e.Header[http.CanonicalHeaderKey(name)] = values
	}
	return e, nil
}
