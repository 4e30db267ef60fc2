package caddyratelimit

import (
	"encoding/json"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// A Zone is one limit with its own counts. It has exactly one kind of limit: a
// rate, events in a window, a number of concurrent requests, a quota, a bandwidth
// or a capacity.
type Zone struct {
	// The requests that the zone counts. Default: all.
	MatcherSetsRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	// What picks a bucket: "ip", "global", text with placeholders, "basic_user",
	// or a field of a form or of JSON, as in "body user.email". Default: "ip",
	// but "global" in a zone with max_events.
	Key string `json:"key,omitempty"`

	// Trims the key and folds its case. The keys "body" and "basic_user" imply it.
	IgnoreCase bool `json:"ignore_case,omitempty"`

	// What a request with an empty key gets: a bucket for its address ("ip"),
	// one bucket for all such requests ("shared"), the first if the key is absent
	// and the second if it is ambiguous ("strict"), no limit ("skip"), or status
	// 400 ("reject"). Default: "ip".
	IfMissing string `json:"if_missing,omitempty"`

	// IPv4 addresses share a bucket by networks of this length. Default: 32.
	IPv4Prefix int `json:"ipv4_prefix,omitempty"`

	// IPv6 addresses share a bucket by networks of this length. Default: 64.
	IPv6Prefix int `json:"ipv6_prefix,omitempty"`

	// Clients that are never counted: addresses, networks or "private_ranges".
	Exempt []string `json:"exempt,omitempty"`

	// The rate at which a token bucket refills, such as "100r/m" or "0.7/s".
	Rate string `json:"rate,omitempty"`

	// The tokens that the bucket holds. Default: the rate's count, rounded up.
	Burst int64 `json:"burst,omitempty"`

	// The most requests in any span of the window.
	MaxEvents int64 `json:"max_events,omitempty"`

	// The length of the sliding window.
	Window caddy.Duration `json:"window,omitempty"`

	// The most requests in flight.
	Concurrent int64 `json:"concurrent,omitempty"`

	// The most in each period of the calendar, such as "10k/month". The periods
	// are hour, day, week (from Monday), month and year. A "lifetime" never renews.
	Quota string `json:"quota,omitempty"`

	// The time zone of the quota's calendar, such as "Europe/Berlin". Default: "UTC".
	Timezone string `json:"timezone,omitempty"`

	// Slows a key's bodies to this rate in all, such as "5MB/s", and refuses none.
	// Burst is then the bytes that are sent at full speed, by default one second's worth.
	Bandwidth string `json:"bandwidth,omitempty"`

	// The bodies that bandwidth slows: "download" or "upload". Default: "download".
	Direction string `json:"direction,omitempty"`

	// The requests in flight in the whole zone, shared fairly among its keys: a
	// number, or "auto" to find it from how the upstream answers.
	Capacity Text `json:"capacity,omitempty"`

	// The bounds of a capacity that is "auto". Default: 2, and none.
	MinCapacity int `json:"min_capacity,omitempty"`
	MaxCapacity int `json:"max_capacity,omitempty"`

	// When a request frees its slot of the capacity: at the response's "headers"
	// or at its "end". Default: "headers" for "auto", else "end".
	Until string `json:"until,omitempty"`

	// The requests that go first when they wait for capacity.
	PriorityRaw caddyhttp.RawMatcherSets `json:"priority,omitempty" caddy:"namespace=http.matchers"`

	// "off" keeps a capacity zone from setting the cookie that lets browsers go
	// ahead in an overload. Default: "on" if the key is "ip".
	Pass string `json:"pass,omitempty"`

	// Text with placeholders that names a request's kind of work in a capacity zone,
	// such as "{http.request.uri.query.action}". Default: learned from the method,
	// the path and the names in the query.
	Endpoint string `json:"endpoint,omitempty"`

	// Text with placeholders by whose value a capacity zone shares the upstream's
	// time, as it does by network, endpoint and User-Agent. It needs the key "ip".
	ShareBy string `json:"share_by,omitempty"`

	// A placeholder whose value picks one of the plans.
	Plan string `json:"plan,omitempty"`

	// Limits by the value of plan. Other values get the zone's own limit.
	Plans map[string]*Plan `json:"plans,omitempty"`

	// A placeholder whose value is the key's limit, written as a plan is in a Caddyfile,
	// such as "5000r/m burst 200", "250k/month", "unlimited" or "0". It goes before plans.
	LimitFrom string `json:"limit_from,omitempty"`

	// A placeholder whose value is a date, an RFC 3339 time or Unix seconds, from which
	// the key's periods of a quota run. Default: those of the calendar.
	PeriodStart string `json:"period_start,omitempty"`

	// What passes beyond a quota, and is counted: an amount, a share such as "20%", or "unlimited".
	Overage Text `json:"overage,omitempty"`

	// The shares of a quota, such as "80%", at which a key's use emits rate_limit_threshold.
	Notify []string `json:"notify,omitempty"`

	// The units that a request takes: a number or a placeholder. Or what its
	// response shows: "response_header <name>", "response_bytes", "response_time"
	// (in milliseconds), "llm_tokens" or "llm_price". Default: 1.
	Cost Text `json:"cost,omitempty"`

	// What tokens cost under "llm_price". The first that matches the answer's model holds,
	// and else the highest. Such a zone's integer fields are in millionths.
	Prices []Price `json:"prices,omitempty"`

	// What a request takes at its start, if its response shows the cost. Default: 1,
	// but for llm_tokens a tenth of the limit, up to 1000, and for llm_price a hundredth,
	// up to 0.05.
	Reserve int64 `json:"reserve,omitempty"`

	// Only answers with these statuses count, such as 401 or "4xx". Default: all.
	CountStatus []Text `json:"count_status,omitempty"`

	// Answers that match one of these count too, as with count_status.
	CountResponse []caddyhttp.ResponseMatcher `json:"count_response,omitempty"`

	// Holds a request for up to this long instead of refusing it. With
	// count_status it is also how long to wait for open requests, by default 5s. A
	// window holds requests only for that. With capacity, the default is 5s,
	// or under "auto" two usual answers if that is longer.
	Wait caddy.Duration `json:"wait,omitempty"`

	// The most requests that the zone holds at once. Default: 1000.
	MaxWaiting int `json:"max_waiting,omitempty"`

	// A key that exceeds the limit is shut out of the zone for this long.
	Ban caddy.Duration `json:"ban,omitempty"`

	// The lengths of a key's second ban, its third, and so on. The last holds for all
	// further bans, until the key has had none for twice that long.
	BanRepeat []caddy.Duration `json:"ban_repeat,omitempty"`

	// "all" makes a ban shut the address out of every rate_limit handler, on all
	// sites. It needs the key "ip". Default: "zone".
	BanScope string `json:"ban_scope,omitempty"`

	// Counts and reports, but never refuses, holds or bans.
	Monitor bool `json:"monitor,omitempty"`

	// Counts in the Redis of the rate_limit app, so that the limit holds over all nodes.
	// It does not work with bandwidth, or a capacity that is "auto".
	Distributed bool `json:"distributed,omitempty"`

	// What a distributed zone does while Redis fails: "local", "allow" or "refuse".
	// Default: the on_error of the app's Redis.
	OnError string `json:"on_error,omitempty"`

	// Declares that keys are no secret. Their text is then kept from the first
	// request, in listings, snapshots and Redis.
	ShowKeys bool `json:"show_keys,omitempty"`

	// The most keys that the zone remembers. Default: 1000000.
	MaxKeys int `json:"max_keys,omitempty"`

	// The most memory for the zone's keys, in bytes or with a unit. Default: "64MiB",
	// "256MiB" with show_keys, or "512MiB" with limit_from, period_start or notify.
	MaxMemory Text `json:"max_memory,omitempty"`

	matchers, priority caddyhttp.MatcherSets
}

// A Plan is a limit of its zone's kind. A window plan has its zone's window, and a
// quota that is only a count has its zone's period.
type Plan struct {
	Rate       string `json:"rate,omitempty"`
	Burst      int64  `json:"burst,omitempty"`
	MaxEvents  int64  `json:"max_events,omitempty"`
	Concurrent int64  `json:"concurrent,omitempty"`
	Quota      Text   `json:"quota,omitempty"`
	Bandwidth  string `json:"bandwidth,omitempty"`

	// The share of a key on this plan in a capacity zone, where others have 1.
	Weight int64 `json:"weight,omitempty"`

	// Requests on this plan are not counted.
	Unlimited bool `json:"unlimited,omitempty"`
}

// A Price is what a million tokens cost, as decimals such as "0.25".
type Price struct {
	// The name of the model, in which * stands for any text.
	Model string `json:"model"`

	Input  Text `json:"input"`
	Output Text `json:"output"`

	// Input that is read from the model's cache, or written to it. Default: as other input.
	Cached     Text `json:"cached,omitempty"`
	CacheWrite Text `json:"cache_write,omitempty"`
}

// Distributed turns on counting in Redis. In JSON it is {} or true. Its fields
// have no effect, and are accepted for configs of mholt/caddy-ratelimit.
type Distributed struct {
	ReadInterval  caddy.Duration `json:"read_interval,omitempty"`
	WriteInterval caddy.Duration `json:"write_interval,omitempty"`
	PurgeAge      caddy.Duration `json:"purge_age,omitempty"`

	off bool
}

// Redis is the Redis or Valkey that distributed zones count in.
type Redis struct {
	// A URL such as "redis://127.0.0.1:6379". It may hold global placeholders,
	// such as {env.REDIS_URL}.
	URL string `json:"url,omitempty"`

	// How long a request waits for Redis. Default: 100ms.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	// What to do while Redis fails: count on this node ("local"), admit every
	// request ("allow"), or answer 503 ("refuse"). Default: "local".
	OnError string `json:"on_error,omitempty"`

	// The number of Caddy nodes. Counting on this node divides each limit by it.
	// Default: 1.
	Nodes int64 `json:"nodes,omitempty"`

	// The start of every key in Redis. It may hold global placeholders too.
	// Default: "caddy:rl:".
	Prefix string `json:"prefix,omitempty"`
}

// Persist saves counts and bans to Caddy's storage, at an interval and at
// shutdown. In JSON it is an object, true, or just the interval.
type Persist struct {
	// How often to save, which is the most that a crash loses. Default: 30s.
	Interval caddy.Duration `json:"interval,omitempty"`

	off bool
}

// Text is a string that JSON may also give as a number.
type Text string

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	var number json.Number
	if json.Unmarshal(data, &number) == nil {
		*t = Text(number)
		return nil
	}
	return json.Unmarshal(data, (*string)(t))
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Distributed) UnmarshalJSON(data []byte) error {
	var on bool
	if json.Unmarshal(data, &on) == nil {
		d.off = !on
		return nil
	}
	type fields Distributed
	return syntax.DecodeJSON(data, (*fields)(d))
}

// UnmarshalJSON implements json.Unmarshaler.
func (z *Zone) UnmarshalJSON(data []byte) error {
	type fields Zone
	if err := syntax.DecodeJSON(data, (*fields)(z)); err != nil || z.Cost != "llm_price" {
		return err
	}
	// An integer of money is millionths, also in the fields that take text.
	var integers struct {
		Overage int64
		Plans   map[string]struct{ Quota int64 }
	}
	_ = json.Unmarshal(data, &integers) // which leaves out what is no integer
	if integers.Overage > 0 {
		z.Overage = Text(rate.FormatMoney(integers.Overage))
	}
	for name, plan := range integers.Plans {
		if plan.Quota > 0 {
			z.Plans[name].Quota = Text(rate.FormatMoney(plan.Quota))
		}
	}
	return nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Plan) UnmarshalJSON(data []byte) error {
	type fields Plan
	return syntax.DecodeJSON(data, (*fields)(p))
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Price) UnmarshalJSON(data []byte) error {
	type fields Price
	return syntax.DecodeJSON(data, (*fields)(p))
}

// UnmarshalJSON implements json.Unmarshaler.
func (h *Handler) UnmarshalJSON(data []byte) error {
	type fields Handler
	return syntax.DecodeJSON(data, (*fields)(h))
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Redis) UnmarshalJSON(data []byte) error {
	type fields Redis
	return syntax.DecodeJSON(data, (*fields)(r))
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Persist) UnmarshalJSON(data []byte) error {
	var on bool
	switch {
	case json.Unmarshal(data, &on) == nil:
		p.off = !on
		return nil
	case data[0] != '{':
		return json.Unmarshal(data, &p.Interval)
	}
	type fields Persist
	return syntax.DecodeJSON(data, (*fields)(p))
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *App) UnmarshalJSON(data []byte) error {
	type fields App
	return syntax.DecodeJSON(data, (*fields)(a))
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Dashboard) UnmarshalJSON(data []byte) error {
	type fields Dashboard
	return syntax.DecodeJSON(data, (*fields)(d))
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *MatchOverloaded) UnmarshalJSON(data []byte) error {
	type fields MatchOverloaded
	return syntax.DecodeJSON(data, (*fields)(m))
}
