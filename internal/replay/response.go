package replay

import (
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/accesslog"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// A response is what a replay knows of how a request ended.
type response struct {
	meter.Record
	// unknown is set if the log has only a rate limit's refusal. Nobody knows what
	// the application would have said, so the request stays charged.
	unknown bool
}

// loggedResponse returns the response as the log has it. took is how long the request
// was served.
func (x *exchange) loggedResponse(took time.Duration) response {
	e := &x.entry
	if x.responseHeader == nil && e.RawResponseHeader != "" {
		x.responseHeader = e.ResponseHeader()
	}
	resp := response{Record: meter.Record{Status: e.Status, Header: x.responseHeader, Size: e.Size, Duration: -1}, unknown: e.WasRefused()}
	if e.Has(accesslog.Timed) {
		resp.Duration = took
	}
	if e.Method == http.MethodHead {
		resp.Size = 0
	}
	return resp
}

// refusalResponse is what earlier directives see of a later one's refusal.
func refusalResponse(status int) response {
	return response{Record: meter.Record{Status: status}}
}

// costIn returns what the request has cost in a zone. If that is not known, it is
// what the request reserved.
func (resp response) costIn(r *gate.Reservation) (cost int64, known bool) {
	switch {
	case resp.unknown:
		return 0, false
	case r.RefundedBy(resp.Status, resp.Header):
		return 0, true
	}
	return r.Zone.Cost.Of(resp.Record)
}

func readsResponseHeader(z *zone.Zone) bool {
	return z.Cost.Source == meter.Header ||
		slices.ContainsFunc(z.CountResponse, func(m caddyhttp.ResponseMatcher) bool { return len(m.Headers) > 0 })
}

// responseGap says what the logs lack of the answers that a zone counts by, if anything.
func (l *logs) responseGap(z *zone.Zone) string {
	const reserve = ", so those cost their reserve"
	switch source := z.Cost.Measured().Source; {
	case source == meter.Tokens:
		return "an access log lacks the tokens, so each request that had no error costs its reserve, and no limit is suggested; set reserve to a typical cost"
	case source == meter.Bytes && l.noSize > 0:
		return "the log lacks the size of " + quantity(l.noSize, "response") + reserve
	case source == meter.Time && l.untimed > 0:
		return "the log lacks the duration of " + quantity(l.untimed, "request") + reserve
	case source == meter.Header && l.noResponseHeader > 0:
		return "the log lacks the headers of " + quantity(l.noResponseHeader, "response") + reserve
	case readsResponseHeader(z) && l.noResponseHeader > 0:
		return "the log lacks the headers of " + quantity(l.noResponseHeader, "response") + ", so count_response takes those to have none"
	}
	return ""
}
