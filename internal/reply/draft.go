package reply

import (
	"fmt"
	"math"
	"math/big"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// This file writes the fields of the IETF's draft-ietf-httpapi-ratelimit-headers.

// joinLists adds q to the lists RateLimit-Policy and RateLimit. A name may stand
// only once in each, in any letter case, so of two with one name the tighter stays.
func (q *Quota) joinLists(h http.Header, formats Formats) {
	name := printable(q.Zone)
	states, policies := parseList(h, stateHeader), parseList(h, policyHeader)
	if i := slices.IndexFunc(states, named(name)); i >= 0 && leavesLess(states[i], q.Remaining) {
		return
	}
	remove(h, stateHeader, states, name)
	remove(h, policyHeader, policies, name)

	name = strconv.Quote(name)
	policy := name + ";q="
	if !q.renews() {
		policy += strconv.FormatInt(q.size(), 10)
	} else if quota, window := advertisedRate(q.Limit); window == 0 {
		policy += strconv.FormatInt(quota, 10) + `;qu="concurrent-requests"`
	} else {
		policy += strconv.FormatInt(quota, 10) + ";w=" + strconv.FormatInt(window, 10)
	}
	if q.Source == meter.Bytes {
		policy += `;qu="content-bytes"`
	}
	// With both drafts, one item carries both spellings: a reader skips the
	// parameters that it does not know.
	state := name
	if formats&Draft10 != 0 {
		state += q.state(";r=", ";t=")
	}
	if formats&Draft12 != 0 {
		state += q.state(";a=", ";w=")
	}
	h.Add(policyHeader, policy)
	h.Add(stateHeader, state)
}

// state returns the parameters of an item of RateLimit, given how a draft spells them.
func (q *Quota) state(remaining, window string) string {
	if !q.renews() {
		return remaining + strconv.FormatInt(q.Remaining, 10)
	}
	return remaining + strconv.FormatInt(q.Remaining, 10) + window + strconv.FormatInt(q.effectiveWindow(), 10)
}

// steadyRate returns the pace that a client can keep up for ever. It is zero for
// the kinds of limit that give nothing back bit by bit.
func steadyRate(limit *ratelimit.Limit) (count int64, period time.Duration) {
	if limit.Kind() == ratelimit.KindSlidingWindow {
		return limit.Size(), limit.Window()
	}
	return limit.Rate()
}

// advertisedRate returns a quota and a window in whole seconds whose ratio is the
// limit's steady rate. The quota is the limit's size if that gives whole seconds,
// and otherwise the next that does: 100r/s with a burst of 10 is 100 in 1 s.
func advertisedRate(limit *ratelimit.Limit) (quota, window int64) {
	if count, period := steadyRate(limit); count > 0 && limit.Window()%time.Second != 0 {
		perSecond := big.NewRat(count, int64(period))
		perSecond.Mul(perSecond, big.NewRat(int64(time.Second), 1))
		if units := perSecond.Num(); units.IsInt64() && units.Int64() <= ratelimit.MaxSize/2 {
			times := (limit.Size()-1)/units.Int64() + 1
			return min(times*units.Int64(), ratelimit.MaxSize), times * perSecond.Denom().Int64()
		}
	}
	return limit.Size(), seconds(limit.Window())
}

// effectiveWindow returns the seconds over which the client should spread what it
// has left. Clients divide the one by the other, so this is at least the time that
// the remaining units take at the steady rate. A refusal's Retry-After must not
// come before it.
func (q *Quota) effectiveWindow() int64 {
	window := seconds(q.Reset)
	if count, period := steadyRate(q.Limit); count > 0 {
		spread := math.Ceil(float64(q.Remaining) * float64(period) / (float64(count) * float64(time.Second)))
		window = max(window, int64(min(spread, ratelimit.MaxSize)))
	}
	if q.Wait > 0 {
		return min(window, seconds(q.Wait))
	}
	return window
}

// parseList returns nothing for a field that is absent or malformed.
func parseList(h http.Header, field string) httpsfv.List {
	if h[field] == nil {
		return nil
	}
	list, _ := httpsfv.UnmarshalList(h[field])
	return list
}

// named matches an item whose string or token is the name.
func named(name string) func(httpsfv.Member) bool {
	return func(member httpsfv.Member) bool {
		item, ok := member.(httpsfv.Item)
		return ok && strings.EqualFold(fmt.Sprint(item.Value), name)
	}
}

// leavesLess reports whether an item of RateLimit has less remaining, in the
// spelling of either draft.
func leavesLess(state httpsfv.Member, remaining int64) bool {
	item, _ := state.(httpsfv.Item)
	return slices.ContainsFunc([]string{"r", "a"}, func(parameter string) bool {
		value, _ := item.Params.Get(parameter)
		left, ok := value.(int64)
		return ok && left < remaining
	})
}

// remove takes the items of a name out of a field, given the field's list.
func remove(h http.Header, field string, list httpsfv.List, name string) {
	if others := slices.DeleteFunc(list, named(name)); len(others) < len(list) {
		delete(h, field)
		if text, err := httpsfv.Marshal(others); err == nil && text != "" {
			h.Set(field, text)
		}
	}
}

// printable percent-encodes what a string of RFC 9651 cannot hold: all but
// printable ASCII.
func printable(text string) string {
	var encoded strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' {
			fmt.Fprintf(&encoded, "%%%02X", c)
		} else {
			encoded.WriteByte(c)
		}
	}
	return encoded.String()
}
