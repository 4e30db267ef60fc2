package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/operate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const (
	// maxOverridesBody has room for the most overrides that can be in force.
	maxOverridesBody = 128 << 20
	maxReason        = 500
	maxName          = 100
	maxLimitText     = 100

	overrideShape = `{"action": "block", "networks": ["192.0.2.0/24"], "for": "1d", "reason": "scraper"}, ` +
		`{"action": "set", "zone": "api", "key": "192.0.2.1", "limit": "1000r/m"}, {"action": "pause", "zone": "api"}, or a list of these`
)

// An OverrideRequest asks for one override.
type OverrideRequest struct {
	Action   override.Action `json:"action"`
	Networks []string        `json:"networks,omitempty"` // block and allow
	List     bool            `json:"list,omitempty"`     // the networks are an imported list
	Name     string          `json:"name,omitempty"`     // of the list, which replaces the last of that name
	Zone     string          `json:"zone,omitempty"`     // set and pause
	Key      string          `json:"key,omitempty"`      // set
	Limit    string          `json:"limit,omitempty"`    // set
	For      string          `json:"for,omitempty"`
	Reason   string          `json:"reason,omitempty"`

	leftOut []netip.Prefix // of a list
}

var errNoDirective = failure(http.StatusConflict, "the running config has no rate_limit directive, so it has no overrides")

// listOverrides gives all overrides, newest first. With an id it gives that one,
// with all of its networks, and with a search those that match.
func listOverrides(r *http.Request) ([]override.Listing, error) {
	live := zone.Live()
	if live == nil {
		return []override.Listing{}, nil
	}
	query := r.URL.Query()
	if text := query.Get("search"); text != "" {
		listings, _ := live.SearchOverrides(text, override.Max)
		return listings, nil
	}
	if query.Has("id") {
		o := live.Overrides.Find(query.Get("id"))
		if o == nil {
			return nil, override.ErrUnknownID
		}
		listing := live.ListOverrides(o)
		listing[0].Networks = o.Networks
		return listing, nil
	}
	return live.ListOverrides(live.Overrides.List(override.Max)...), nil
}

// addOverrides adds all that the body asks for, or none.
func addOverrides(r *http.Request) ([]override.Listing, error) {
	live := zone.Live()
	if live == nil {
		return nil, errNoDirective
	}
	requests, err := readOverrideRequests(r)
	if err != nil {
		return nil, failure(http.StatusBadRequest, "%w; send %s", err, overrideShape)
	}
	overrides := make([]*override.Override, len(requests))
	for i := range requests {
		if overrides[i], err = requests[i].resolve(r.Context()); err != nil {
			return nil, inList("override", i, len(requests), err)
		}
	}
	listings, err := changed(live, live.Overrides.Add(r.Context(), overrides...), overrides...)
	for i := range listings {
		if leftOut := requests[i].leftOut; len(leftOut) > 0 {
			listings[i].Warning = strings.TrimSuffix(leftOutNote(leftOut)+"; "+listings[i].Warning, "; ")
		}
	}
	return listings, err
}

func liftOverride(r *http.Request) ([]override.Listing, error) {
	live, id := zone.Live(), r.URL.Query().Get("id")
	switch {
	case id == "":
		return nil, failure(http.StatusBadRequest, "name the override to lift, as in DELETE %s?id=3f8a1c9e7b2d4f60", OverridesPath)
	case live == nil:
		return nil, errNoDirective
	}
	lifted, err := live.Overrides.Lift(r.Context(), id)
	return changed(live, err, lifted)
}

// changed answers for a change. One that Redis does not have yet has still been
// made, so that is a warning and no failure.
func changed(live *zone.Set, err error, overrides ...*override.Override) ([]override.Listing, error) {
	if err != nil && !errors.Is(err, override.ErrNotShared) {
		return nil, err
	}
	listings := live.ListOverrides(overrides...)
	if err != nil {
		listings[0].Warning = err.Error()
	}
	return listings, nil
}

func readOverrideRequests(r *http.Request) (requests []OverrideRequest, err error) {
	data, err := readJSON(r.Body, maxOverridesBody)
	switch {
	case err != nil:
		return nil, err
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")):
		err = unmarshal(data, &requests)
	default:
		requests = make([]OverrideRequest, 1)
		err = unmarshal(data, &requests[0])
	}
	if err == nil && len(requests) == 0 {
		err = errors.New("the list is empty")
	}
	return requests, err
}

// resolve checks the request against the running config.
func (req *OverrideRequest) resolve(ctx context.Context) (*override.Override, error) {
	o, err := req.parse()
	if err != nil {
		return nil, failure(http.StatusBadRequest, "%w", err)
	}
	if o.Zone == "" {
		return o, nil
	}
	zones, err := named(o.Zone)
	if err != nil || o.Action == override.Pause {
		return o, err
	}
	if err := zone.CheckOwnLimit(zones, o.Limit); err != nil {
		return nil, failure(http.StatusBadRequest, "%w", err)
	}
	target, err := operate.Resolve(ctx, zones, req.Key)
	if err != nil {
		return nil, err
	}
	o.Keys, o.Label = target.Keys(req.Key)
	return o, nil
}

func (req *OverrideRequest) parse() (*override.Override, error) {
	if err := req.checkFields(); err != nil {
		return nil, err
	}
	o := &override.Override{Action: req.Action, Zone: req.Zone, Limit: req.Limit, Reason: req.Reason}
	if req.For != "" {
		lasts, err := parseFor(req.For)
		if err != nil {
			return nil, fmt.Errorf("%w; leave it out for an override that lasts until it is lifted", err)
		}
		o.Expires = time.Now().Add(lasts).UTC()
	}
	if req.List || req.Name != "" {
		o.Label = override.ListLabel(req.Name)
	}
	var err error
	o.Networks, err = req.parseNetworks()
	return o, err
}

func (req *OverrideRequest) checkFields() error {
	type fields struct{ networks, zone, key, limit bool }
	var want fields
	var names string
	switch req.Action {
	case override.Block, override.Allow:
		want, names = fields{networks: true}, `"networks"`
	case override.Set:
		want, names = fields{zone: true, key: true, limit: true}, `"zone", "key" and "limit"`
	case override.Pause:
		want, names = fields{zone: true}, `"zone"`
	default:
		return errors.New(`"action" must be "block", "allow", "set" or "pause"`)
	}
	switch {
	case want != fields{len(req.Networks) > 0, req.Zone != "", req.Key != "", req.Limit != ""}:
		return fmt.Errorf(`%s needs %s, and otherwise takes only "for" and "reason"`, req.Action, names)
	case (req.List || req.Name != "") && !want.networks:
		return errors.New(`"list" and "name" are only for block and allow`)
	case len(req.Name) > maxName:
		return fmt.Errorf("the name is over %d bytes", maxName)
	case len(req.Networks) > override.Max:
		return override.ErrTooMany
	case len(req.Reason) > maxReason:
		return fmt.Errorf("the reason is over %d bytes", maxReason)
	case len(req.Limit) > maxLimitText:
		return fmt.Errorf("the limit is over %d bytes", maxLimitText)
	}
	return nil
}
