// Package meter measures what a response cost, and slows bodies to a bandwidth.
// It passes every byte on as it comes, and keeps a fixed amount of state for
// each response.
package meter

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
)

// A Source says what is measured. The zero Source measures nothing: the cost
// is known before the request starts.
type Source uint8

// The sources of a cost.
const (
	Header Source = iota + 1
	Bytes
	Time
	Tokens
	Price
)

// MoneyUnit is the unit of a [Price]: millionths of a currency.
const MoneyUnit = "millionths"

// Names are the words that select a source in the cost option.
var Names = []string{
	Header - 1: "response_header", Bytes - 1: "response_bytes", Time - 1: "response_time", Tokens - 1: "llm_tokens", Price - 1: "llm_price",
}

// A Cost is a way to tell from a response what its request cost.
type Cost struct {
	Source Source
	Header string  // in canonical form, for the source of that name
	Prices *Prices // for Price
}

// Measured returns what has to be read of a response for the cost. Zones that count tokens
// and zones that count their price read the same.
func (c Cost) Measured() Cost {
	if c.Source == Price {
		return Cost{Source: Tokens}
	}
	return c
}

// ParseCost reads the value of the cost option. It returns the zero Cost if
// the first word names no source.
func ParseCost(text string) (Cost, error) {
	words := strings.Fields(text)
	var cost Cost
	for i, name := range Names {
		if len(words) > 0 && words[0] == name {
			cost.Source = Source(i + 1)
		}
	}
	switch {
	case cost.Source == Header && (len(words) != 2 || !httpguts.ValidHeaderFieldName(words[1])):
		return Cost{}, errors.New("cost response_header takes the name of one header, such as X-Cost")
	case cost.Source == Header:
		cost.Header = http.CanonicalHeaderKey(words[1])
	case cost.Source != 0 && len(words) > 1:
		return Cost{}, fmt.Errorf("cost %s takes no argument; remove %q", words[0], words[1])
	}
	return cost, nil
}

// DefaultReserve returns what a request takes at its start under a limit of
// this size, unless the zone sets a reserve.
func (c Cost) DefaultReserve(size int64) int64 {
	switch c.Source {
	case Tokens:
		return min(max(size/10, 1), 1000)
	case Price:
		return min(max(size/100, 1), 50_000)
	}
	return 1
}

// Unit names what the cost counts.
func (c Cost) Unit() string {
	switch c.Source {
	case Bytes:
		return "bytes"
	case Time:
		return "milliseconds"
	case Tokens:
		return "tokens"
	case Price:
		return MoneyUnit
	default:
		return "requests"
	}
}

// Format writes an amount of the cost as a plain number, so money as a decimal.
func (c Cost) Format(n int64) string {
	if c.Source == Price {
		return rate.FormatMoney(n)
	}
	return strconv.FormatInt(n, 10)
}

// A Record is what a log says of a response. A negative Size or Duration is unknown.
type Record struct {
	Status   int
	Header   http.Header
	Size     int64
	Duration time.Duration
}

// Of returns what a logged response cost, if the record shows that. A log does not
// say when a connection was upgraded, so that is taken to be at once.
func (c Cost) Of(r Record) (cost int64, known bool) {
	if r.Status == http.StatusSwitchingProtocols {
		r.Size, r.Duration = 0, 0
	}
	switch c.Source {
	case Header:
		cost = max(largestNumber(r.Header[c.Header]), largestNumber(r.Header[http.TrailerPrefix+c.Header]))
		return cost, cost >= 0
	case Bytes:
		return r.Size, r.Size >= 0
	case Time:
		return milliseconds(r.Duration), r.Duration >= 0
	case Tokens, Price:
		return 0, isError(r.Status)
	}
	return 0, false
}
