package gate

import (
	"context"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// metered reports whether the zone has to measure the response.
func (r *Reservation) metered() bool { return r.Zone.Cost.Source != 0 && r.Charged }

// slowed reports whether the zone holds one of the request's bodies to a bandwidth.
func (r *Reservation) slowed() bool { return r.Zone.Slows != 0 && !r.Monitor && !r.unlimited }

// metering returns next, with the bodies slowed and the response measured for the
// zones that ask for it. [Decision.End] settles the costs.
func (req *Request) metering(next caddyhttp.Handler) caddyhttp.Handler {
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, httpReq *http.Request) error {
		var pacers []*meter.Pacer
		var responses []*meter.Response
		for i := range req.Reservations {
			switch r := &req.Reservations[i]; {
			case r.slowed():
				pacer := meter.Pace(w, httpReq, req.bandwidth(r), r.Zone.Slows)
				w, pacers = &pacer.Writer, append(pacers, pacer)
			case r.metered():
				// Zones that count the same thing read the response only once.
				at := slices.IndexFunc(responses, func(m *meter.Response) bool { return m.Measures(r.Zone.Cost) })
				if at < 0 {
					at, responses = len(responses), append(responses, meter.Measure(w, httpReq, r.Zone.Cost))
					w = &responses[at].Writer
				}
				r.response = responses[at]
			}
		}
		defer func() {
			for _, pacer := range pacers {
				pacer.Close()
			}
			for _, measured := range responses {
				measured.Close()
			}
		}()
		err := next.ServeHTTP(w, httpReq)
		for _, measured := range responses {
			measured.Finish(err)
		}
		return err
	})
}

// awaitErrorPage puts off the settlement in zones that count bytes until the request
// is over, since error routes write their page after the handlers have returned.
func (req *Request) awaitErrorPage() {
	for i := range req.Reservations {
		if r := &req.Reservations[i]; r.metered() && r.Zone.Cost.Source == meter.Bytes && len(r.directive.place.Errors) > 0 {
			own, sent := *r, r.response.CountErrorPage()
			r.Charged = false
			req.logCost(r, sent)
			context.AfterFunc(req.HTTP.Context(), func() { own.Settle(sent()) })
		}
	}
}

// bandwidth returns the bucket that the request's body draws on. A body can take
// hours, so its limit follows reloads and overrides.
func (req *Request) bandwidth(r *Reservation) meter.Bucket {
	own, set, client := *r, req.screening.set, req.Client() // an upload is read on another goroutine
	return meter.Bucket{Table: r.Counts.Table, Key: r.Key, Moved: &r.Zone.Totals.Used, Limit: func() *ratelimit.Limit {
		own.counted = own.Zone.Latest()
		own.Monitor = own.counted.Monitor
		if own.prepare(true); own.unlimited || own.Monitor || set.Allows(client) {
			return nil
		}
		return own.Limit
	}}
}

// realCost returns what the request has cost in the zone, once it is over.
func (r *Reservation) realCost() int64 {
	if r.response == nil || !r.Charged {
		return r.Cost
	}
	measure := r.response.Cost
	if prices := r.Zone.Cost.Prices; prices != nil {
		measure = func(reserve int64) (int64, bool) { return r.response.Price(prices, reserve) }
	}
	cost, estimated := measure(r.Cost)
	if estimated {
		r.Zone.Totals.Estimates.Add(1)
	}
	if value, is := r.response.Unreadable(); is {
		r.Zone.OnBadCost(r.Zone.Cost.Header, value)
	}
	return cost
}

// settleAtHeader settles before the response's header is sent, so that quota
// headers tell what is really left.
func (r *Reservation) settleAtHeader(cost int64) {
	r.Settle(cost)
	if r.Remaining = max(r.Remaining+r.Cost-cost, 0); r.Remaining >= r.Ceiling() {
		r.Remaining, r.Reset = r.Ceiling(), 0
	}
}

// costAtHeader returns what a response that counts has cost, if its header says all.
func (r *Reservation) costAtHeader() (cost int64, known bool) {
	if r.response != nil {
		return r.response.Stated()
	}
	return r.Cost, len(r.Zone.CountResponse) > 0
}
