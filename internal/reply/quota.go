package reply

import (
	"net/http"
	"strconv"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Formats is a set of formats of quota headers.
type Formats uint8

// The formats. AllZones is none itself: it has the drafts list every zone.
const (
	XRateLimit Formats = 1 << iota
	XRateLimitEpoch
	Draft10
	Draft12
	AllZones

	Drafts = Draft10 | Draft12
)

// FormatNames maps each word in a config to its format.
var FormatNames = map[string]Formats{
	"x-ratelimit": XRateLimit, "x-ratelimit-epoch": XRateLimitEpoch, "draft-10": Draft10, "draft-12": Draft12, "all": AllZones,
}

// The names of the quota headers, as net/http spells them.
const (
	limitHeader     = "X-Ratelimit-Limit"
	remainingHeader = "X-Ratelimit-Remaining"
	resetHeader     = "X-Ratelimit-Reset"
	policyHeader    = "Ratelimit-Policy"
	stateHeader     = "Ratelimit"
)

// QuotaHeaders names all that [Quota.SetHeaders] may set.
var QuotaHeaders = []string{limitHeader, remainingHeader, resetHeader, policyHeader, stateHeader}

// A Quota is where a request's key stands in one zone.
type Quota struct {
	Zone      string
	Monitor   bool
	Limit     *ratelimit.Limit
	Suspended bool         // the limit is zero, whatever size it has
	Source    meter.Source // of the cost, and so the unit of the limit
	Remaining int64
	Reset     time.Duration // until there is more, or Never

	Exceeded bool
	Wait     time.Duration // zero if waiting is not needed, or does not help

	// Untold marks a refusal that sent no quota headers of its own.
	Untold bool
}

// Tighter reports whether q will stop the client sooner, or for longer. A monitor
// stops nobody. Amounts in different units compare as shares of their limits, and
// slots, which are back in a moment, say less than a budget of tokens or bytes.
func (q *Quota) Tighter(other *Quota) bool {
	if q.Monitor != other.Monitor {
		return other.Monitor
	}
	switch {
	case q.Limit == nil || other.Limit == nil || q.Source == other.Source:
		if q.Remaining != other.Remaining {
			return q.Remaining < other.Remaining
		}
	case q.countsSlots() || other.countsSlots():
		return other.countsSlots()
	case q.shareLeft() != other.shareLeft():
		return q.shareLeft() < other.shareLeft()
	}
	return q.Reset > other.Reset
}

func (q *Quota) countsSlots() bool { return q.Limit.Kind() == ratelimit.KindInFlight }

func (q *Quota) size() int64 {
	if q.Suspended {
		return 0
	}
	return q.Limit.Size()
}

// renews reports whether time gives the key more, and so whether there is a reset to tell of.
func (q *Quota) renews() bool { return !q.Suspended && q.Limit.Window() != ratelimit.Never }

func (q *Quota) format(n int64) string { return meter.Cost{Source: q.Source}.Format(n) }

func (q *Quota) shareLeft() float64 { return float64(q.Remaining) / float64(q.Limit.Size()) }

// SetHeaders describes q in each of the formats. It never loosens what an
// upstream or another directive has said there: the tighter quota stays.
func (q *Quota) SetHeaders(h http.Header, formats Formats) {
	if formats&(XRateLimit|XRateLimitEpoch) != 0 && !q.looserThan(h) {
		reset := seconds(q.Reset)
		if formats&XRateLimitEpoch != 0 {
			reset = time.Now().Add(q.Reset + time.Second - 1).Unix()
		}
		h[limitHeader], h[remainingHeader] = []string{q.format(q.size())}, []string{q.format(q.Remaining)}
		if delete(h, resetHeader); q.renews() {
			h[resetHeader] = []string{strconv.FormatInt(reset, 10)}
		}
	}
	if formats&Drafts != 0 {
		q.joinLists(h, formats)
	}
}

// looserThan reports whether the X-RateLimit headers tell of a tighter quota.
func (q *Quota) looserThan(h http.Header) bool {
	text := h.Get(remainingHeader)
	if text == "" {
		return false
	}
	remaining, err := strconv.ParseInt(text, 10, 64)
	if q.Source == meter.Price {
		remaining, err = rate.ParseMoney(text)
	} else if money, notMoney := rate.ParseMoney(text); err != nil && notMoney == nil { // an inner directive's
		remaining, err = (money+rate.Million-1)/rate.Million, nil
	}
	reset, _ := strconv.ParseInt(h.Get(resetHeader), 10, 64)
	if reset > 1e9 { // a Unix time, since no quota lasts thirty years
		reset -= time.Now().Unix()
	}
	return err == nil && (remaining < q.Remaining || remaining == q.Remaining && reset > seconds(q.Reset))
}

// seconds rounds up, and keeps zero.
func seconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return ratelimit.RetryAfterSeconds(d)
}
