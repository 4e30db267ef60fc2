package caddyratelimit

import (
	"fmt"
	"strings"
	"testing"
)

// block writes "a; b" as the lines of a block, which then start on line 3.
func block(opening, lines string) string {
	return opening + " {\n" + strings.ReplaceAll(lines, "; ", "\n") + "\n}"
}

func options(lines string) string { return block("rate_limit", lines) }

func priced(lines, prices string) string {
	return options(lines + "; cost llm_price; " + block("prices", prices))
}

var caddyfileMistakes = []struct {
	directive string
	line      int
	want      string
}{
	{"rate_limit 100", 2, `invalid rate "100": it needs a count and a period; write <count>r/<period>`},
	{"rate_limit 0r/s", 2, "the count must be above zero"},
	{"rate_limit -5r/s", 2, "the count must be above zero"},
	{"rate_limit 5r/2y", 2, "the period is over a year"},
	{"rate_limit 5/month", 2, `the period "month" is not one of s, m, h, d and w`},
	{"rate_limit 99999999999999999999r/s", 2, "the count is too large"},
	{"rate_limit 5MB/s", 2, `5MB is a size, and the zone counts requests; add "cost response_bytes", or to slow bodies write "bandwidth 5MB/s"`},
	{options("rate 1r/s; on_error refuse"), 4, "add distributed, or remove on_error"},
	{options("rate 1r/s; distributed; on_error refuze"), 5, `"refuse"`},
	{options("concurrent 1; distributed; on_error allow"), 5, "for slots, both go in a zone block"},
	{options("quota 10/minute"), 3, "write <count>/<hour|day|week|month|year>"},
	{options("quota 5m/month; cost llm_tokens"), 3, "5m is a duration, and the zone counts tokens"},
	{options("quota 10/day; timezone Europe/Berln"), 4, `the time zone "Europe/Berln" is unknown`},
	{options("quota 10/day; timezone Local"), 4, `the time zone "Local" is unknown`},
	{options("rate 1r/s; limit_from X-Limit"), 4, `limit_from takes one placeholder, as in "limit_from {header.X-Limit}"`},
	{options("rate 1r/s; period_start {header.X-Since}"), 4, "period_start needs a quota"},
	{options("quota 5/lifetime; period_start {header.X-Since}"), 4, "does not work with a lifetime"},
	{options("rate 1r/s; overage 5"), 4, "overage needs a quota"},
	{options("quota 10/day; overage 0.2"), 4, "overage takes an amount, a share such as 20%, or unlimited"},
	{options("quota 10/day; overage -5%"), 4, "is no share"},
	{options("quota 10/day; notify 80% 0.9"), 4, `"0.9" is no share; write a percentage from 0.01% to 10000% with its sign, such as 80%`},
	{options("concurrent 2; notify 80%"), 4, "notify needs a quota"},
	{options("quota 10/day; cost llm_price"), 4, "cost llm_price needs prices"},
	{options("quota 10/day; cost llm_tokens; " + block("prices", "* 1 2")), 5, `prices needs "cost llm_price"`},
	{options("quota 10/day; cost llm_price; prices * 1 2"), 5, "prices takes a block"},
	{priced("quota 10/day", "a 1 2; b 1"), 7, `"b" lacks a price; write the model, then what a million tokens`},
	{priced("quota 10/day", "a 1 2; b $1 2"), 7, `the prices of "b": "$1" is no amount of money; write a decimal with a dot`},
	{priced("quota 10/day", "a 1 2 cached 0,1"), 6, `"0,1" is no amount of money`},
	{priced("quota 10/day", "a 1 2 cache 1"), 6, `unexpected "cache" among the prices of "a"`},
	{priced("quota 10/day", "a 0.0000001 2"), 6, "is finer than a millionth; round it to six decimals"},
	{priced("quota 10/day", "large-* 1 2; large-mini-* 1 1"), 7, "the first match wins; move this line up"},
	{priced("quota €10/day", "a 1 2"), 3, `"€10" is no amount of money`},
	{priced("quota 1.00/day; reserve 1.50", "a 1 2"), 4, "reserve 1.50 is above the limit of 1.00"},
	{priced("rate 1.00/h; burst 5MB", "a 1 2"), 4, `"5MB" is no amount of money`},
	{options("rate 1r/s; burst 0.5"), 4, "burst must be a whole number above zero"},
	{options("quota 10/day; rate 1r/s"), 3, "quota cannot go with rate"},
	{options("quota 10/day; wait 1s"), 4, "wait does not work with quota"},
	{options("quota 10/day; burst 5"), 4, "burst needs a rate"},
	{options("quota 10/day; " + block("plans {vars.tier}", "pro 5GB")), 5, `plan "pro": 5GB is a size`},
	{options("rate 1r/s; timezone UTC"), 4, "timezone needs a quota"},
	{options("rate 1r/s; burst 5MB"), 4, "5MB is a size"},
	{options("rate 1r/s; reserve 1"), 4, "reserve needs a cost that comes from the response"},
	{options("rate 9r/s; cost llm_tokens; reserve 10"), 5, "reserve 10 is above the limit of 9"},
	{options("rate 1r/s; cost llm_token"), 4, `did you mean "llm_tokens"?`},
	{options("rate 1r/s; cost response_header"), 4, "takes the name of one header"},
	{options("rate 1r/s; direction upload"), 4, "direction needs a bandwidth"},
	{options("concurrent 1; cost response_bytes"), 4, "does not work with concurrent"},
	{"rate_limit atuo", 2, `did you mean "auto"?`},
	{"rate_limit auto 1r/s", 2, "capacity cannot go with rate: a zone has one kind of limit"},
	{"rate_limit auto burst 5", 2, "burst needs a rate"},
	{"rate_limit auto monitor", 2, "monitor needs a number"},
	{options("capacity auto; monitor"), 4, "monitor needs a number"},
	{"rate_limit auto distributed", 2, "capacity counts per node"},
	{options("capacity 0"), 3, "capacity must be auto or a whole number above zero"},
	{options("capacity 4; max_capacity 8"), 4, `max_capacity is a bound for "capacity auto"`},
	{options("capacity auto; min_capacity 9; max_capacity 8"), 4, "min_capacity 9 is above max_capacity 8"},
	{options("capacity 4; until body"), 4, `until cannot be "body"`},
	{options("capacity 4; key header X-Key; pass on"), 5, `it needs "key ip"`},
	{options("capacity 4; ban 1h"), 4, "ban does not work with capacity"},
	{options("capacity 4; cost 2"), 4, "cost does not work with capacity"},
	{options("capacity 1; cost llm_tokens"), 4, "cost does not work with capacity"},
	{options("capacity 4; count_status 401"), 4, "count_status does not work with capacity"},
	{options("capacity 4; count_response status 401"), 4, "count_response does not work with capacity"},
	{options("capacity 4; " + block("plans {vars.tier}", "pro 5r/s")), 5, `a weight, as in "pro 4"`},
	{options("capacity 4; " + block("plans {vars.tier}", "pro 20000")), 5, "weight must be from 1 to 10000"},
	{options("rate 1r/s; priority path /a"), 4, "priority needs a zone with a capacity"},
	{options("rate 1r/s; endpoint {path}"), 4, "endpoint needs a zone with a capacity"},
	{options("rate 1r/s; share_by {host}"), 4, "share_by needs a zone with a capacity"},
	{options("capacity auto; endpoint action"), 4, `endpoint needs a placeholder, as in "endpoint {query.action}"`},
	{options("capacity auto; share_by ip"), 4, "share_by needs a placeholder"},
	{options("capacity auto; endpoint {http.request.body}"), 4, "endpoint cannot use the body"},
	{options("capacity 4; key header X-Key; share_by {host}"), 5, `share_by tells a flood from visitors, so it needs "key ip"`},
	{options("concurrent 4; until end"), 4, "until needs a zone with a capacity"},
	{options("bandwidth 5MB"), 3, "bandwidth takes a size and a period"},
	{options("bandwidth 40Mbit/s"), 3, "reads as bits"},
	{options("bandwidth 5MB/s; direction up"), 4, `direction cannot be "up"`},
	{options("bandwidth 5MB/s; ban 1h"), 4, "ban does not work with bandwidth"},
	{options(block("zone a", "bandwidth 5MB/s; distributed")), 5, "bandwidth counts per node"},
	{"rate_limit 1r/s 2r/s", 2, "rate is given twice"},
	{"rate_limit {remote_host} 10r/m 10000 429", 2, `the number 10000 needs a word before it: "burst 10000"`},
	{"rate_limit 1r/s /api/*", 2, `a matcher stands first on the line`},
	{"rate_limit X-Api-Key 1r/s", 2, `"key header <name>"`},
	{block("rate_limit api", "rate 1r/s"), 2, `to name this directive's own zone, write "name api"`},
	{"rate_limit 1r/s brust 5", 2, `unknown word "brust"; did you mean "burst"?`},
	{"rate_limit 1r/s nodelay", 2, `unknown word "nodelay"; the line takes a rate and burst, key, name`},
	{"rate_limit 1r/s burst", 2, `burst needs a value, as in "burst 20"`},
	{"rate_limit 1r/s burst=", 2, "burst needs a value"},
	{"rate_limit 1r/s burst 0", 2, `burst must be a whole number above zero, as in "burst 20", not "0"`},
	{"rate_limit 1r/s burst 99999999999999999999", 2, "burst is too large"},
	{"rate_limit 1r/s burst 9999999999999999", 2, "burst must be from 1 to 999999999999999"},
	{"rate_limit 1r/s monitor=false", 2, "monitor takes no value"},
	{"rate_limit 1r/s {query.id}", 2, `write "key {http.request.uri.query.id}"`},
	{"rate_limit 1r/s ban 1h", 2, `ban does not go on the line`},
	{"rate_limit 1r/s key header", 2, `key header needs the name of a header, as in "key header X-Api-Key"`},
	{"rate_limit 1r/s key header X-Api-Key:", 2, `key header needs the name of a header`},
	{"rate_limit 1r/s name a name b", 2, "name is given twice"},
	{"rate_limit remote_ip 1r/s", 2, `write "key ip"`},
	{"rate_limit api", 2, `there is no global zone "api"; define it in the global options`},
	{"rate_limit zone api 1r/s", 2, "a zone does not go on the line"},
	{"rate_limit @nobody 1r/s", 2, "unrecognized matcher name: @nobody"},
	{"rate_limit burst 5", 2, "burst needs a rate"},
	{"rate_limit key ip", 2, "there is no limit; give a rate"},
	{"rate_limit {env.RATE}", 2, "to take the rate from the environment, write {$RATE}"},
	{"rate_limit monitor", 2, "there is no limit; give a rate"},

	{options("events 5; windw 1m"), 4, `unknown option "windw"; did you mean "window"?`},
	{options("max_events 5"), 3, `did you mean "events"?`},
	{options("by_header Authorization"), 3, `did you mean "key header"?`},
	{options("frobnicate"), 3, "use one of: ban, "},
	{options("redis redis://127.0.0.1"), 3, "it belongs in the rate_limit block of the global options"},
	{options("events 5 or so; window 1m"), 3, `unexpected "or" on the line of events; remove it, or start a comment with #`},
	{options("rate 1r/s; key tenant X-Org"), 4, `unexpected "X-Org" on the line of key; write "key ip"`},
	{options("rate 1r/s; headers; log_key true"), 5, `unexpected "true" on the line of log_key`},
	{options("events 5"), 3, `events needs a window`},
	{options("window 1m"), 3, `window needs events`},
	{options("events {$UNSET_IN_TESTS}; window 1m"), 3, "if it comes from an environment variable, that is not set"},
	{options("events 1.5; window 1m"), 3, "events must be a whole number above zero"},
	{options("events 5; window 60"), 4, `window must be a duration of up to a year with a unit`},
	{options("events 5; window -1s"), 4, "window must be above zero"},
	{options("events 5; window 10us"), 4, "window is 10µs, which is under 1ms"},
	{options("events 5; window 400d"), 4, "window is over a year"},
	{options("events 5; window 1m; rate 1r/s"), 5, "rate cannot go with events or window"},
	{options("events 5; window 1m; burst 2"), 5, "burst needs a rate"},
	{options("events 5; window 1m; wait 1s"), 5, "wait does not work with events"},
	{options("rate 1r/s; concurrent 2"), 4, "concurrent cannot go with rate: a zone has one kind of limit"},
	{options("concurrent 2; count_status 401"), 4, "count_status does not work with concurrent"},
	{options(block("zone a", "capacity auto; distributed")), 5, `remove it, or give a number, as in "capacity 20"`},
	{options("rate 1r/s; max_waiting 5"), 4, "max_waiting needs wait"},
	{options("rate 1r/s; ban 10m soon"), 4, `ban must be a duration of up to a year with a unit (ms, s, m, h or d), as in "ban 10m 1h 1d", not "soon"`},
	{options("rate 1r/s; ban 10m 0s"), 4, "ban must be above zero"},
	{options("rate 1r/s; ban_scope all"), 4, "ban_scope needs ban"},
	{options("rate 1r/s; ban 1h; ban_scope site"), 5, "use one of: all, zone"},
	{options("rate 1r/s; key header X-Api-Key; ban 1h; ban_scope all"), 6, `so it needs "key ip"`},
	{options("rate 1r/s; ban 2y"), 4, "ban must be a duration of up to a year"},
	{options("rate 1r/s; if_missing rejct"), 4, `if_missing cannot be "rejct"; did you mean "reject"?`},
	{options("rate 1r/s; ipv4_prefix 33"), 4, "ipv4_prefix must be from 1 to 32, not 33"},
	{options("rate 1r/s; ipv6_prefix /64"), 4, "ipv6_prefix must be a whole number"},
	{options("rate 1r/s; exempt example.com"), 4, `exempt takes addresses, networks such as 10.0.0.0/8, or private_ranges, not "example.com"`},
	{options("rate 1r/s; exempt"), 4, "exempt needs a value"},
	{options("rate 1r/s; cost 0"), 4, "cost must be a whole number above zero or one placeholder"},
	{options("rate 3r/s; cost 4"), 4, "cost 4 is above the limit of 3, so no request could pass"},
	{options("rate 1r/s; count_status 4x"), 4, "count_status takes statuses such as 401, or classes such as 4xx"},
	{options("rate 1r/s; max_memory lots"), 4, "max_memory must be a size of at least 1KiB"},
	{options("rate 1r/s; max_memory 64"), 4, "max_memory must be a size of at least 1KiB"},
	{options("rate 1r/s; match @nobody"), 4, "define it in the same site"},
	{options("rate 1r/s; match paht /a"), 4, `match takes Caddy's matchers, as in "match path /api/*"`},
	{options("rate 1r/s; status 200"), 4, "status must be an error status from 400 to 599"},
	{options("rate 1r/s; reply json"), 4, `reply cannot be "json"; use one of: body, error`},
	{options("rate 1r/s; headers draft10"), 4, `did you mean "draft-10"?`},
	{options("rate 1r/s; log on"), 4, "log cannot be"},
	{options("rate 1r/s; jitter lots"), 4, "jitter must be a share up to 100%"},
	{options("rate 1r/s; jitter 150%"), 4, "jitter must be a share up to 100%"},
	{options("rate 1r/s; jitter -1"), 4, "jitter must be a share from 0 to 1"},
	{options("rate 1r/s; jitter NaN"), 4, "jitter must be a share from 0 to 1"},
	{options("rate 1r/s; sweep_interval -1s"), 4, "sweep_interval must be above zero"},
	{options("rate 1r/s; match /a /b"), 4, `write "match path /a /b"`},
	{options(block("checkout", "rate 1r/s")), 3, `to start a zone, write "zone checkout {"`},
	{options("rate 1r/s; " + block("distributed", "read_intervall 1s")), 5, `did you mean "read_interval"?`},

	{options("rate 1r/s; " + block("plans tier", "pro 5r/s")), 4, "plans needs one placeholder"},
	{options("rate 1r/s; plans {vars.tier}"), 4, "plans lists no plan"},
	{options("rate 1r/s; " + block("plans {vars.tier}", "pro 50")), 5, `plan "pro": it must be of the zone's kind: either a rate`},
	{options("concurrent 1; " + block("plans {vars.tier}", "pro 5r/s")), 5, "either a number of concurrent requests"},
	{options("rate 1r/s; " + block("plans {vars.tier}", "pro")), 5, `plan "pro": it has no limit`},
	{options("rate 1r/s; " + block("plans {vars.tier}", "pro 5r/x")), 5, `plan "pro": invalid rate`},
	{options("rate 1r/s; " + block("plans {vars.tier}", "pro infinite")), 5, `plan "pro": unexpected "infinite"`},
	{options("rate 1r/s; " + block("plans {vars.tier}", "pro 2r/s; pro 3r/s")), 6, `plan "pro" is given twice`},

	{options(block("zone", "rate 1r/s")), 3, "zone needs a name"},
	{options("zone 1r/s"), 3, `zone needs a name before its rate, as in "zone api 1r/s"`},
	{options("zone api"), 3, `define it in the global options and write "rate_limit api"`},
	{options(block("zone api", "key ip")), 3, `zone "api": there is no limit`},
	{options("zone a 1r/s; zone a 2r/s"), 4, `zone "a" is in this block twice`},
	{options("zone a 1r/s name b"), 3, `the zone is already named "a"`},
	{options("zone a 1r/s; key ip"), 4, "key is an option of a zone, and this directive has named zones; move it into the zone"},
	{block("rate_limit 1r/s", "zone a 1r/s"), 2, "rate is an option of a zone"},
	{options(block("zone a 1r/s", "headers")), 4, "headers is an option of the directive; move it out of the zone"},
}

var globalMistakes = []struct {
	option, directive string
	line              int
	want              string
}{
	{"rate_limit 1r/s", "", 2, "in the global options, rate_limit takes only a block"},
	{options("rate 1r/s"), "", 3, `rate is an option of a zone; put it in "zone <name> { … }"`},
	{options("headers"), "", 3, "headers is an option of the directive"},
	{options("pesrist"), "", 3, `did you mean "persist"?`},
	{options("persist; persist"), "", 4, "persist is given twice"},
	{options("persist 0s"), "", 3, "persist must be above zero"},
	{options("persist 1us"), "", 3, "persist is 1µs, which is under 1ms"},
	{options("redis 127.0.0.1:6379"), "", 3, "redis needs a URL, such as redis://127.0.0.1:6379"},
	{options("redis"), "", 3, "redis needs a value"},
	{options("redis redis://a redis://b"), "", 3, "redis takes one URL"},
	{options(block("redis redis://127.0.0.1", "on_error deny")), "", 4, "use one of: allow, local, refuse"},
	{options(block("redis redis://127.0.0.1", "nodes 0")), "", 4, "nodes must be a whole number above zero"},
	{options(block("redis redis://127.0.0.1", "timout 1s")), "", 4, `did you mean "timeout"?`},
	{options("zone api 1r/s") + "\n" + options("zone api 2r/s"), "", 6, `zone "api" is in this block twice`},
	{options("zone api 1r/s"), "rate_limit apo", 7, `did you mean "api"?`},
	{options("zone api 1r/s"), "rate_limit checkout", 7, `there is no global zone "checkout" among api`},
	{options("zone api 1r/s"), "rate_limit api api", 7, `zone "api" is on this line twice`},
	{options("zone api 1r/s"), "rate_limit api burst 5", 7, "burst is an option of a zone"},
	{options("zone api 1r/s"), block("rate_limit api", "zone api 1r/s"), 8, `zone "api" is in this block twice`},
}

func TestCaddyfileErrorsGiveLineCauseAndFix(t *testing.T) {
	check := func(config string, line int, want string) {
		t.Helper()
		_, err := adapt(config)
		if at := fmt.Sprint("at Caddyfile:", line); err == nil || !strings.Contains(err.Error(), want) || !strings.HasSuffix(err.Error(), at) {
			t.Errorf("%s\ngot:  %v\nwant: %s, %s", config, err, want, at)
		}
	}
	for _, c := range caddyfileMistakes {
		check(inSite(c.directive), c.line, c.want)
	}
	for _, c := range globalMistakes {
		check("{\n"+c.option+"\n}\n"+inSite(c.directive), c.line, c.want)
	}
}

// configWith returns a whole JSON config, given the fields of a handler and of
// the app.
func configWith(handler, app string) []byte {
	return fmt.Appendf(nil, `{"apps": {"rate_limit": {%s}, "http": {"servers": {"s": {"listen": ["127.0.0.1:0"],
		"routes": [{"handle": [{%s, "handler": "rate_limit"}]}]}}}}}`, app, handler)
}

func zoneOf(fields string) string { return `"rate_limits": {"z": {` + fields + `}}` }

func TestJSONErrors(t *testing.T) {
	valid := zoneOf(`"rate": "1r/s"`)
	for _, c := range []struct{ handler, app, want string }{
		{zoneOf(`"max_events": 5, "window": 60`), "", `zone "z": window is 60ns, which is under 1ms; a number in JSON is nanoseconds`},
		{zoneOf(`"max_events": 0, "window": "1m"`), "", "window needs events above zero"},
		{zoneOf(`"max_events": -1, "window": "1m"`), "", "events must be from 1 to"},
		{zoneOf(`"max_events": 5, "window": "-1m"`), "", "window must be above zero"},
		{zoneOf(`"max_events": 1e30, "window": "1m"`), "", `rate_limits: "z": max_events: it takes a whole number that is not too large, not a JSON number`},
		{zoneOf(`"events": 5, "window": "1m"`), "", `unknown field "events"; did you mean "max_events"?`},
		{zoneOf(`"quota": "5/day", "cost": "llm_price", "prices": {"a": 1}`), "", "prices: it takes an array"},
		{zoneOf(`"quota": "5/day", "cost": "llm_price", "prices": [{"model": "a", "input": 0.5}]`), "", "it needs a model, input and output"},
		{zoneOf(`"rate": 5`), "", "rate: it takes a string, not a JSON number"},
		{zoneOf(`"max_events": 5, "window": "60"`), "", `"z": window: time: missing unit`},
		{zoneOf(`"rate": "1r/s", "wait": -1`), "", "wait must be above zero"},
		{zoneOf(`"rate": "1r/s", "max_keys": -1`), "", "max_keys must be from 1 to"},
		{zoneOf(`"rate": "1r/s", "match": [{"paht": ["/"]}]`), "", `zone "z": match: `},
		{zoneOf(`"rate": "1r/s", "plans": {"pro": {"rate": "2r/s"}}`), "", "the field plan in JSON"},
		{zoneOf(`"rate": "1r/s", "plan": "{x}", "plans": {"pro": null}`), "", "it has no limit"},
		{zoneOf(`"rate": "1r/s", "plan": "{x}", "plans": {"pro": {"rate": "2r/s", "unlimited": true}}`), "", "it must be of the zone's kind"},
		{zoneOf(`"rate": "1r/s", "plan": "{x}", "plans": {"pro": {"unlimted": true}}`), "", `did you mean "unlimited"?`},
		{`"rate_limits": {"z": null}`, "", `zone "z": there is no limit`},
		{`"zones": {}`, "", `unknown field "zones"; did you mean "rate_limits"?`},
		{valid + `, "headers": true`, "", "headers: it takes an array, not a JSON bool"},
		{valid + `, "headers": [""]`, "", "headers cannot be"},
		{valid + `, "distributed": {"redis": {}}`, "", `unknown field "redis"`},
		{`"use": ["api"]`, "", "apps.rate_limit.zones in JSON"},
		{valid + `, "use": ["z"]`, `"zones": {"z": {"rate": "1r/s"}}`, `zone "z" is in this handler twice`},
		{valid, `"zones": {"api": {"rate": "fast"}}`, `zone "api": invalid rate "fast"`},
		{valid, `"redis": {}`, "redis needs a URL"},
		{valid, `"redis": {"url": "redis://127.0.0.1:1", "prefix": "{env.UNSET_IN_TESTS}:"}`, "prefix: evaluated placeholder {env.UNSET_IN_TESTS} is empty"},
		{valid, `"redis": {"url": "{env.UNSET_IN_TESTS}"}`, "{env.UNSET_IN_TESTS} is empty"},
		{valid, `"redis": {"address": "127.0.0.1"}`, `unknown field "address"; use one of: nodes, on_error, prefix, timeout, url`},
		{valid, `"persist": 30`, "persist is 30ns"},
		{valid, `"pesrist": {}`, `did you mean "persist"?`},
	} {
		if err := validate(configWith(c.handler, c.app)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %s\ngot:  %v\nwant: %s", c.handler, c.app, err, c.want)
		}
	}
}

func TestJSONTakesValuesInTheirNaturalTypes(t *testing.T) {
	for _, c := range []struct{ handler, app string }{
		{zoneOf(`"rate": "9r/s", "cost": 2, "count_status": [401, "5xx"], "max_memory": 1048576, "ban": "1d"`), `"persist": true`},
		{zoneOf(`"rate": "9r/s", "cost": "{http.vars.cost}", "max_memory": "1 MiB", "distributed": true`), `"persist": "1m"`},
		{zoneOf(`"rate": "9r/s"`) + `, "distributed": true`, `"persist": {"interval": "1m"}`},
		{zoneOf(`"rate": "9r/s"`) + `, "distributed": null, "storage": {"module": "redis"}`, `"persist": null`},
	} {
		if err := validate(configWith(c.handler, c.app)); err != nil {
			t.Errorf("%s %s: %v", c.handler, c.app, err)
		}
	}
}
