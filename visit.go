package caddyratelimit

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// A visit is one request's way through a directive and those adjacent to it.
type visit struct {
	r        *http.Request
	hits     []hit // in the order of the decision's claims
	decision zone.Decision

	// keyless is a rule that rejects the request for lack of a key.
	keyless *rule

	values      []string // of the key templates of all hits
	client      netip.Addr
	clientKnown bool
}

// A hit is a rule that counts the request.
type hit struct {
	*rule
	firstValue int // in visit.values
}

// Visits are reused, so that admitting a request allocates nothing.
var visits = sync.Pool{New: func() any { return new(visit) }}

func beginVisit(r *http.Request) *visit {
	v, _ := visits.Get().(*visit)
	v.r = r
	return v
}

func (v *visit) end() {
	v.decision.Reset()
	clear(v.values)
	v.r, v.hits, v.keyless, v.values, v.clientKnown = nil, v.hits[:0], nil, v.values[:0], false
	visits.Put(v)
}

// gather collects the hits of h and of the directives that follow it with no
// handler in between. Those then let the request pass, as it has been decided.
func (v *visit) gather(h *Handler) error {
	if h.place.TakeDecided(v.r) {
		return nil
	}
	if err := v.match(h); err != nil || h.place.Next == nil {
		return err
	}
	for follower := range h.place.Next.Directives(v.r) {
		follower.place.MarkDecided(v.r)
		if err := v.match(follower); err != nil {
			return err
		}
	}
	return nil
}

func (v *visit) match(h *Handler) error {
	for _, rule := range h.rules {
		if len(rule.matchers) > 0 {
			matches, err := rule.matchers.AnyMatchWithError(v.r)
			if err != nil && !rule.Monitor {
				return err
			}
			if err != nil || !matches {
				continue
			}
		}
		if len(rule.exempt) > 0 && v.isExempt(rule) {
			continue
		}
		firstValue := len(v.values)
		key, counted := v.key(rule)
		if !counted || rule.repeated && !firstCount(rule.Bucket(key), v.r) {
			continue
		}
		limit, cost := v.demand(rule)
		v.hits = append(v.hits, hit{rule, firstValue})
		v.decision.Add(rule.Zone, key, limit, cost, h.formats != 0 && cost > 0)
	}
	return nil
}

// hold waits for the request's turn, unless its client or Caddy goes first.
func (v *visit) hold() zone.Verdict {
	for i, hit := range v.hits {
		if v.decision.Claim(i).Queued {
			v.noteInAccessLog(hit.rule, "held")
		}
	}
	ctx, cancel := context.WithCancel(v.r.Context())
	defer cancel()
	defer context.AfterFunc(exiting, cancel)()
	return v.decision.Wait(ctx)
}

// A ledger lists the buckets that have counted a request. Only requests that
// can meet a zone twice have one.
type ledger struct {
	counted []zone.Bucket
	room    [2]zone.Bucket
}

const ledgerVar = "rate_limit.ledger"

// firstCount reports whether the bucket has yet to count the request, and notes
// that it now does.
func firstCount(bucket zone.Bucket, r *http.Request) bool {
	l, ok := caddyhttp.GetVar(r.Context(), ledgerVar).(*ledger)
	if !ok {
		l = new(ledger)
		l.counted = l.room[:0]
		caddyhttp.SetVar(r.Context(), ledgerVar, l)
	}
	if slices.Contains(l.counted, bucket) {
		return false
	}
	l.counted = append(l.counted, bucket)
	return true
}
