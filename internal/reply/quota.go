package reply

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Formats is a set of formats of quota headers.
type Formats uint8

// The formats.
const (
	XRateLimit Formats = 1 << iota
	Draft10
	Draft12
)

// FormatNames maps each name in a config to its format.
var FormatNames = map[string]Formats{"x-ratelimit": XRateLimit, "draft-10": Draft10, "draft-12": Draft12}

// A Quota is where a request's key stands in one zone. Times are in seconds.
type Quota struct {
	Zone      string
	Monitor   bool
	Limit     *ratelimit.Limit
	Remaining int64
	Reset     int64 // until there is more

	Exceeded   bool
	RetryAfter int64 // zero if waiting is not needed, or does not help

	// Untold marks a refusal that sent no quota headers of its own.
	Untold bool
}

// Tighter reports whether q will stop the client sooner, or for longer. A monitor
// stops nobody.
func (q *Quota) Tighter(other *Quota) bool {
	if q.Monitor != other.Monitor {
		return other.Monitor
	}
	if q.Remaining != other.Remaining {
		return q.Remaining < other.Remaining
	}
	return q.Reset > other.Reset
}

// SetHeaders never loosens what an upstream has said. The drafts' fields are
// lists, so ours join theirs. X-RateLimit has one value, so the tighter stays.
func (q *Quota) SetHeaders(h http.Header, formats Formats) {
	if formats&XRateLimit != 0 && !q.looserThan(h) {
		h["X-Ratelimit-Limit"] = []string{strconv.FormatInt(q.Limit.Size(), 10)}
		h["X-Ratelimit-Remaining"] = []string{strconv.FormatInt(q.Remaining, 10)}
		h["X-Ratelimit-Reset"] = []string{strconv.FormatInt(q.Reset, 10)}
	}
	if formats&(Draft10|Draft12) == 0 {
		return
	}
	name := structuredString(q.Zone)
	policy := name + ";q=" + strconv.FormatInt(q.Limit.Size(), 10)
	if q.Limit.Kind() == ratelimit.KindInFlight {
		policy += `;qu="concurrent-requests"`
	} else {
		policy += ";w=" + strconv.FormatInt(ratelimit.RetryAfterSeconds(q.Limit.Window()), 10)
	}
	// With both drafts, one item carries both spellings: a reader skips the
	// parameters that it does not know.
	state, remaining, reset := name, strconv.FormatInt(q.Remaining, 10), strconv.FormatInt(q.Reset, 10)
	if formats&Draft10 != 0 {
		state += ";r=" + remaining + ";t=" + reset
	}
	if formats&Draft12 != 0 {
		state += ";a=" + remaining + ";w=" + reset
	}
	h.Add("Ratelimit-Policy", policy)
	h.Add("Ratelimit", state)
}

// looserThan reports whether h tells of a tighter quota already.
func (q *Quota) looserThan(h http.Header) bool {
	text := h.Get("X-Ratelimit-Remaining")
	if text == "" {
		return false
	}
	remaining, err := strconv.ParseInt(text, 10, 64)
	reset, _ := strconv.ParseInt(h.Get("X-Ratelimit-Reset"), 10, 64)
	return err == nil && (&Quota{Remaining: remaining, Reset: reset}).Tighter(q)
}

var quotaHeaders = []string{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset", "Ratelimit-Policy", "Ratelimit"}

// structuredString quotes text as RFC 9651 requires. That allows printable
// ASCII only, so other bytes are percent-encoded.
func structuredString(text string) string {
	var quoted strings.Builder
	quoted.WriteByte('"')
	for _, c := range []byte(text) {
		switch {
		case c < ' ' || c > '~':
			fmt.Fprintf(&quoted, "%%%02X", c)
		case c == '"' || c == '\\':
			quoted.WriteByte('\\')
			fallthrough
		default:
			quoted.WriteByte(c)
		}
	}
	quoted.WriteByte('"')
	return quoted.String()
}
