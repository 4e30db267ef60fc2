package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/account"
	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/operate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	maxAdjustments     = 10_000
	maxAdjustmentsBody = 16 << 20
	maxAdjustmentID    = 200

	adjustShape = `{"zone": "api", "key": "acme", "by": -100, "previous": false, "id": "refund-17"}, or a list of these`
)

// An AdjustRequest changes what a key has used.
type AdjustRequest struct {
	Zone string `json:"zone"`
	Key  string `json:"key"`
	// By is a whole number of the zone's units, or a string such as "-1.50" or "+4GB".
	By       json.RawMessage `json:"by"`
	Previous bool            `json:"previous,omitempty"`
	ID       string          `json:"id,omitempty"`

	// These are the terms of a key that the zone has none of, as after a loss.
	LimitFrom   string `json:"limit_from,omitempty"`
	PeriodStart string `json:"period_start,omitempty"`
}

// An Adjusted is where a key stands after an adjustment.
type Adjusted struct {
	listing.Row
	// PreviousUsed is only in the answer to an adjustment of the previous period.
	PreviousUsed *int64 `json:"previous_used,omitempty"`
	// Repeated says that the id was known, and so nothing has changed.
	Repeated bool `json:"repeated,omitempty"`
}

// adjust answers an object with an object, and a list with a list.
func adjust(r *http.Request) (json.RawMessage, error) {
	var requests []AdjustRequest
	data, err := readJSON(r.Body, maxAdjustmentsBody)
	isList := bytes.HasPrefix(bytes.TrimSpace(data), []byte("["))
	switch {
	case err != nil:
	case !isList:
		requests = make([]AdjustRequest, 1)
		err = unmarshal(data, &requests[0])
	default:
		if err = unmarshal(data, &requests); len(requests) > maxAdjustments {
			err = fmt.Errorf("the list has over %d adjustments", maxAdjustments)
		}
	}
	if err != nil {
		return nil, failure(http.StatusBadRequest, "%w; send %s", err, adjustShape)
	}
	results, err := adjustAll(r.Context(), requests)
	switch {
	case err == nil && isList:
		return json.Marshal(results)
	case err == nil:
		return json.Marshal(results[0])
	}
	return nil, err
}

// adjustAll makes none of the adjustments unless all are valid.
func adjustAll(ctx context.Context, requests []AdjustRequest) (results []Adjusted, err error) {
	adjustments := make([]operate.Adjustment, len(requests))
	for i := range requests {
		if adjustments[i], err = requests[i].resolve(ctx); err != nil {
			return nil, inList("adjustment", i, len(requests), err)
		}
	}
	defer zone.NoteChange()
	results = make([]Adjusted, len(requests))
	for i, a := range adjustments {
		row, isNew, err := a.Make(context.WithoutCancel(ctx))
		if err != nil {
			return nil, inList("adjustment", i, len(requests), fmt.Errorf("%w; it may have been made, as were all before it, so send again only those that have an id", err))
		}
		if results[i] = (Adjusted{Row: row, Repeated: !isNew}); a.Previous {
			results[i].PreviousUsed = &row.Status.Previous
		}
	}
	return results, nil
}

// inList says which of n items an error is about, if there are several.
func inList(item string, i, n int, err error) error {
	if n == 1 {
		return err
	}
	cause, _ := errors.AsType[caddy.APIError](withStatus(err))
	return failure(cause.HTTPStatus, "%s %d of %d: %w", item, i+1, n, cause.Err)
}

func (req *AdjustRequest) resolve(ctx context.Context) (a operate.Adjustment, err error) {
	var by operate.Amount
	switch {
	case req.Zone == "" || req.Key == "" || req.By == nil:
		return a, failure(http.StatusBadRequest, `"zone", "key" and "by" are all needed; send %s`, adjustShape)
	case len(req.ID) > maxAdjustmentID:
		return a, failure(http.StatusBadRequest, `"id" is over %d bytes long`, maxAdjustmentID)
	case json.Unmarshal(req.By, &by.Units) != nil && json.Unmarshal(req.By, &by.Text) != nil:
		return a, failure(http.StatusBadRequest, `"by" must be a whole number, which for money is millionths, or a string such as "-1.50"`)
	}
	target, err := find(ctx, req.Zone, req.Key)
	if err != nil {
		return a, err
	}
	return target.Adjustment(ctx, req.Key, operate.Change{By: by, Previous: req.Previous, ID: req.ID, Terms: account.Values{Limit: req.LimitFrom, Start: req.PeriodStart}})
}
