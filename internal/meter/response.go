package meter

import (
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter/llm"
	"github.com/caddyratelimit/caddy-ratelimit/internal/response"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A Response measures one cost of what is written to its Writer.
type Response struct {
	response.Writer
	request *http.Request
	cost    Cost

	status    int  // zero until the header is written
	complete  bool // the handler returned by itself
	broken    bool // a write failed
	abandoned bool // the client of a lingering request cut the body short

	sent           int64
	started, ended time.Time
	stated         int64  // by the header, or -1
	unreadable     string // a value of the header that is no cost
	lingering      *lingering
	prompt         *llm.Prompt
	answer         *llm.Answer
}

// Measure wraps w. For [Tokens] it also watches the request's body, and drops
// its Accept-Encoding so that the answer stays readable. For [Header] and [Time]
// the request is [lingering].
//
// Call [Response.Finish] when the handler returns, and then [Response.Cost].
// Without Finish, as after a panic, the response counts as cut short.
func Measure(w http.ResponseWriter, r *http.Request, cost Cost) *Response {
	m := &Response{request: r, cost: cost.Measured(), stated: -1}
	m.Wrap(w, m)
	switch m.cost.Source {
	case Header, Time:
		m.started, m.lingering = time.Now(), linger(r)
	case Tokens:
		r.Header.Del("Accept-Encoding")
		m.prompt, m.answer = llm.NewPrompt(r), llm.NewAnswer()
		if hasBody(r) {
			r.Body = m.prompt
		}
	}
	return m
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// Answered implements [response.Hook]. It notes the status and the header, before an
// outer handler can change them.
func (m *Response) Answered(_ *response.Writer, status int) {
	if m.status = status; m.lingering != nil {
		m.lingering.answer()
	}
	if response.Upgrades(m.request, status) {
		m.status, m.ended = http.StatusSwitchingProtocols, time.Now()
	}
	switch m.cost.Source {
	case Header:
		m.readHeader(m.cost.Header)
	case Tokens:
		m.answer.Begin(m.status, m.Header())
	}
}

func (m *Response) readHeader(name string) {
	lines := m.Header()[name]
	if m.stated = max(m.stated, largestNumber(lines)); m.stated < 0 && len(lines) > 0 {
		m.unreadable = lines[0]
	}
}

// largestNumber returns the largest number among the values of a field, rounded
// up, or -1.
func largestNumber(lines []string) int64 {
	largest := int64(-1)
	for _, line := range lines {
		for value := range strings.SplitSeq(line, ",") {
			value = strings.TrimSpace(value)
			n, err := strconv.ParseFloat(value, 64)
			if decimal := strings.Trim(value, "0123456789.eE+-") == ""; decimal && n >= 0 && !errors.Is(err, strconv.ErrSyntax) {
				largest = max(largest, int64(min(math.Ceil(n), ratelimit.MaxSize)))
			}
		}
	}
	return largest
}

// WriteBody implements [response.BodyHook]. Tokens count even if the write fails,
// since the model has produced them.
func (m *Response) WriteBody(p []byte) (int, error) {
	if m.answer != nil {
		m.answer.Add(p)
	}
	n, err := m.ResponseWriter.Write(p)
	m.wrote(int64(n), err)
	return n, err
}

// CopyBody keeps sendfile working, unless the body has to be read.
func (m *Response) CopyBody(r io.Reader) (int64, error) {
	if m.answer != nil {
		return io.Copy(struct{ io.Writer }{m}, r)
	}
	n, err := m.ResponseWriterWrapper.ReadFrom(r)
	m.wrote(n, err)
	return n, err
}

// Flushing implements [response.BodyHook]. A flush costs nothing.
func (*Response) Flushing() {}

func (m *Response) wrote(n int64, err error) {
	m.broken = m.broken || err != nil
	if m.request.Method != http.MethodHead && m.status != http.StatusSwitchingProtocols {
		m.sent += n
	}
}

// Finish takes the error that the handler returned.
func (m *Response) Finish(err error) {
	m.complete = err == nil
	switch {
	case m.status != 0:
	case m.request.Context().Err() != nil:
		m.Answer(response.StatusClientGone)
	case err != nil:
		m.Answer(http.StatusInternalServerError) // any error status costs the same
	default:
		m.Answer(http.StatusOK)
	}
}

// Close must be called however the handler ends.
func (m *Response) Close() {
	if m.lingering != nil {
		m.abandoned = !m.complete && m.lingering.leftMidway()
		m.lingering.end()
	}
}

// CountErrorPage makes a response that measures [Bytes] count what the error routes
// write after the handlers have returned. The result gives the bytes of both, on
// any goroutine.
func (m *Response) CountErrorPage() (sent func() int64) {
	page := &pageCounter{}
	page.sent.Store(m.sent)
	if m.request.Method != http.MethodHead {
		caddycompat.WrapServerWriter(m.ResponseWriter, func(w http.ResponseWriter) http.ResponseWriter {
			page.ResponseWriter = w
			return page
		})
	}
	return page.sent.Load
}

type pageCounter struct {
	http.ResponseWriter
	sent atomic.Int64
}

// Write counts first, as a client that has all of the page may leave at once.
func (c *pageCounter) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}

func (c *pageCounter) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// Unreadable returns the value of the cost's header, if that was no cost. Call it
// after [Response.Cost].
func (m *Response) Unreadable() (value string, is bool) {
	return m.unreadable, m.stated < 0 && m.unreadable != ""
}

// Measures reports whether m measures this cost.
func (m *Response) Measures(cost Cost) bool { return m.cost == cost.Measured() }

// Stated returns the cost that the response's header gives, unless a trailer has
// yet to. It is for the moment in which the header is sent.
func (m *Response) Stated() (cost int64, known bool) {
	if m.cost.Source != Header {
		return 0, false
	}
	m.readHeader(m.cost.Header)
	return m.stated, m.stated >= 0 && !httpguts.HeaderValuesContainsToken(m.Header()["Trailer"], m.cost.Header)
}

// Cost returns what the request cost, given what it reserved. estimated is true
// for tokens that the upstream did not report. Call it when the request is over.
func (m *Response) Cost(reserve int64) (cost int64, estimated bool) {
	switch m.cost.Source {
	case Header:
		m.readHeader(m.cost.Header) // an announced trailer
		m.readHeader(http.TrailerPrefix + m.cost.Header)
		if m.stated >= 0 {
			return m.stated, false
		}
	case Bytes:
		return m.sent, false
	case Time:
		if m.ended.IsZero() {
			m.ended = time.Now()
		}
		if cost = milliseconds(m.ended.Sub(m.started)); !m.abandoned || cost > reserve {
			return cost, false
		}
	case Tokens:
		usage, estimated := m.usage(reserve)
		return usage.Total(), estimated
	}
	return reserve, false
}

// milliseconds returns the cost of a response that took d. It rounds up, so
// that no request is free.
func milliseconds(d time.Duration) int64 {
	return int64((max(d, 1)-1)/time.Millisecond) + 1
}

// isError reports whether a status says that the model did no work.
func isError(status int) bool {
	return status >= http.StatusBadRequest && status != response.StatusClientGone
}

func (m *Response) isCut() bool {
	return !m.complete || m.broken || m.status == response.StatusClientGone
}

func (m *Response) usage(floor int64) (usage llm.Usage, estimated bool) {
	if isError(m.status) {
		return usage, false
	}
	return m.answer.Usage(m.prompt, m.isCut(), floor)
}

// Price is [Response.Cost] for a zone that counts what the tokens cost.
func (m *Response) Price(prices *Prices, reserve int64) (millionths int64, estimated bool) {
	usage, estimated := m.usage(0)
	if millionths = prices.of(usage); estimated && m.isCut() {
		millionths = max(millionths, reserve)
	}
	return millionths, estimated
}
