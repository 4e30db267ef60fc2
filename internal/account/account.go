// Package account turns what a customer's account service says with each request into
// the terms of its key: a limit of its own, the day from which its periods run, and what
// the zone adds to those.
package account

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// maxValue is the length of the longest value that can be read.
const maxValue = 100

// Values are what a request has in limit_from and period_start. Either may be empty.
type Values struct{ Limit, Start string }

// ValuesIn returns those that a store has kept as [ratelimit.Account.Terms].
func ValuesIn(stored string) (v Values) {
	v.Limit, v.Start, _ = strings.Cut(stored, "\n")
	return v
}

// Stored is the inverse of [ValuesIn].
func (v Values) Stored() string { return strings.TrimSuffix(v.Limit+"\n"+v.Start, "\n") }

// A Base is the limit that a key has if its account gives none.
type Base struct {
	Limit *ratelimit.Limit // nil if it is unlimited
	// IsOverride puts it before the account's.
	IsOverride bool
}

// Terms are what a request is counted under. They do not change.
type Terms struct {
	Limit   *ratelimit.Limit // nil if it is unlimited
	Account ratelimit.Account
	// IsOwn is set if limit_from has decided the limit.
	IsOwn bool

	// These say why a value cannot be read. The terms are then those of an empty one.
	BadLimit, BadStart error
}

// Options are the options of a zone that concern accounts.
type Options struct {
	// LimitFrom and PeriodStart name placeholders, or are empty.
	LimitFrom, PeriodStart string
	Overage                Overage
	Thresholds             []ratelimit.Share // in rising order

	// Own is the zone's limit, and Parse reads one of its kind, or nil for unlimited.
	Own   *ratelimit.Limit
	Parse func(text string) (*ratelimit.Limit, error)

	OnThreshold func(ratelimit.Threshold)
	// OnBadValue is told of the option whose value could not be read.
	OnBadValue func(option string, err error)
}

// Rules are the options of one zone, and the terms that they have lately given. They are
// safe for concurrent use.
type Rules struct {
	Options
	recent *cache
}

// NewRules returns rules whose cache is small beside a zone of maxMemory bytes.
func NewRules(opts Options, maxMemory int64) *Rules { return &Rules{opts, newCache(maxMemory)} }

// ReadsRequests reports whether requests bring values. The rules may be nil.
func (r *Rules) ReadsRequests() bool { return r != nil && (r.LimitFrom != "" || r.PeriodStart != "") }

// Terms is [Rules.Read] for a request. It allocates nothing for what it has lately seen.
func (r *Rules) Terms(v Values, base Base) *Terms {
	if len(v.Limit) > maxValue || len(v.Start) > maxValue {
		return r.Read(v, base)
	}
	q := question{v, base}
	if known := r.recent.find(q); known != nil {
		return known
	}
	terms := r.Read(v, base)
	r.recent.add(q, terms)
	return terms
}

// Read works out the terms. It leaves out the values of options that the zone lacks.
func (r *Rules) Read(v Values, base Base) *Terms {
	t := &Terms{Limit: base.Limit, Account: ratelimit.Account{Thresholds: r.Thresholds, OnThreshold: r.OnThreshold}}
	var good Values
	if text := tidy(v.Limit); text != "" && r.LimitFrom != "" {
		if t.BadLimit = r.readLimit(t, text, base); t.BadLimit == nil {
			good.Limit = text
		}
	}
	if text := tidy(v.Start); text != "" && r.PeriodStart != "" {
		if t.BadStart = r.readStart(t, text); t.BadStart == nil {
			good.Start = text
		}
	}
	if t.Account.Terms = strings.Clone(good.Stored()); t.Limit != nil {
		t.Account.Overage = r.Overage.Beyond(t.Limit.Size())
	}
	return t
}

func tidy(value string) string {
	if len(value) > maxValue {
		return value
	}
	return strings.Join(strings.Fields(value), " ")
}

var errTooLong = fmt.Errorf("the value is over %d bytes long", maxValue)

// zero matches a limit of nothing, in any unit and over any period.
var zero = regexp.MustCompile(`^0+(\.0+)?[a-zA-Z]*(/\w+)?$`)

func (r *Rules) readLimit(t *Terms, text string, base Base) (err error) {
	if len(text) > maxValue {
		return errTooLong
	}
	limit, suspended := cmp.Or(base.Limit, r.Own), zero.MatchString(text)
	if !suspended {
		if limit, err = r.Parse(text); err != nil {
			return fmt.Errorf("%q: %w", text, err)
		}
	}
	if !base.IsOverride {
		t.Limit, t.Account.Suspended, t.IsOwn = limit, suspended, true
	}
	return nil
}

func (r *Rules) readStart(t *Terms, text string) error {
	if len(text) > maxValue {
		return errTooLong
	}
	start, _ := r.Own.Span(time.Time{})
	shown, ok := parseStart(text, start.Location())
	if !ok {
		return fmt.Errorf("%q is no date such as 2027-01-31, RFC 3339 time or number of Unix seconds", text)
	}
	if t.Limit != nil {
		period, _ := t.Limit.Calendar()
		t.Limit = t.Limit.Shifted(period.Offset(shown))
	}
	return nil
}

// Unix seconds are taken from 1973 to 5138. A number outside that is more likely a day of
// the month, a date without dashes, or milliseconds.
const leastSeconds, mostSeconds = 1e8, 1e11

// parseStart returns a time that shows what the clocks of a place do when periods begin.
func parseStart(text string, place *time.Location) (shown time.Time, ok bool) {
	if seconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.Unix(seconds, 0).In(place), leastSeconds <= seconds && seconds < mostSeconds
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, true
	}
	// RFC 3339 also allows a space for the T, and letters in lower case.
	instant, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	return instant.In(place), err == nil
}
