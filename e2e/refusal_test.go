package e2e

import (
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func expectOurBody(t *testing.T, resp response) {
	t.Helper()
	expectBody(t, resp, "Too many requests. Try again in "+resp.header.Get("Retry-After")+" s.\n")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	play(t, "", []scenario{
		{"reach no later handler", "header Cache-Control max-age=60\nrate_limit 3r/h\nredir /old /new\nhandle {\nheader Later yes\n}", func(t *testing.T, v visitor) {
			resp := v.expectAdmitted("/", 3)
			expectOurBody(t, resp)
			expectCountdown(t, resp.header.Get("Retry-After"), 1200)
			expectHeaders(t, resp.header, "Cache-Control", "no-store", "Content-Type", "text/plain; charset=utf-8", "Later", "", "X-RateLimit-Limit", "")
			v.expect("/old", 429)
			for _, method := range []string{http.MethodPost, http.MethodHead, http.MethodOptions} {
				if status := v.do(method, "/", "a body").status; status != 429 {
					t.Errorf("%s got %d", method, status)
				}
			}
			v.origin.expectArrivals(3)
		}},
		{"ask for at least a second", "rate_limit 3r/s burst 1", func(t *testing.T, v visitor) {
			var resp response
			eventually(t, "a refusal", func() bool {
				resp = v.get("/")
				return resp.status == 429
			})
			expectHeaders(t, resp.header, "Retry-After", "1")
		}},
		{"speak JSON if asked", `rate_limit 1r/h name "<a \"b\">"`, func(t *testing.T, v visitor) {
			resp := v.with("Accept", "application/json").expectAdmitted("/", 1)
			type problem struct {
				Type, Title, Detail string
				Status              int
				Violated            []string `json:"violated-policies"`
			}
			got, want := problem{}, problem{
				"https://iana.org/assignments/http-problem-types#quota-exceeded", "Quota Exceeded",
				"Too many requests. Try again in " + resp.header.Get("Retry-After") + " s.", 429,
				[]string{`<a "b">`},
			}
			if err := json.Unmarshal([]byte(resp.body), &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %v", resp.body, err)
			}
			for accept, isJSON := range map[string]bool{
				"application/problem+json": true, "text/html, Application/JSON;q=0.1": true, "application/vnd.api+json": true,
				"*/*": false, "text/html,application/xml;q=0.9": false, "application/json;q=0": false, "application/json; Q=0.0": false,
			} {
				if got := v.with("Accept", accept).expect("/", 429).header.Get("Content-Type"); (got == "application/problem+json") != isJSON {
					t.Errorf("Accept: %s got %s", accept, got)
				}
			}
		}},
		{"name each zone that refuses, under one title", "rate_limit {\nzone hour 1r/h\nzone day 1r/d\nzone roomy 9r/h\nzone watched 1r/h monitor\nstatus 503\n}", func(t *testing.T, v visitor) {
			body := v.with("Accept", "application/json").expect("/", 200, 503).body
			for _, want := range []string{`"title":"Quota Exceeded"`, `"status":503`, `"violated-policies":["day","hour"]`} {
				if !strings.Contains(body, want) {
					t.Errorf("%s lacks %s", body, want)
				}
			}
		}},
		{"status", "rate_limit 1r/h {\nstatus 403\n}", func(t *testing.T, v visitor) {
			expectOurBody(t, v.expect("/", 200, 403))
		}},
		{"jitter", "rate_limit 1r/d {\njitter 50%\n}", func(t *testing.T, v visitor) {
			v.expect("/", 200)
			const day = 86400
			least, most := 2*day, 0
			for range 60 {
				seconds, _ := strconv.Atoi(v.expect("/", 429).header.Get("Retry-After"))
				least, most = min(least, seconds), max(most, seconds)
			}
			if least < day-int(patience.Seconds()) || most > day*3/2 || most-least < day/4 {
				t.Errorf("Retry-After went from %d to %d, want it spread from %d to %d", least, most, day, day*3/2)
			}
		}},
	})
}

func TestRefusalsAndErrorRoutes(t *testing.T) {
	t.Parallel()
	const limit = "rate_limit 1r/h\n"
	errorRoute := func(statuses string) string { return "handle_errors " + statuses + " {\nrespond shaped\n}\n" }
	shaped := func(t *testing.T, v visitor) {
		resp := v.expectAdmitted("/", 1)
		expectBody(t, resp, "shaped")
		expectHeaders(t, resp.header, "Cache-Control", "no-store")
		expectCountdown(t, resp.header.Get("Retry-After"), 3600)
	}
	ours := func(t *testing.T, v visitor) { expectOurBody(t, v.expectAdmitted("/", 1)) }
	const placeholders = `"{http.rate_limit.exceeded.name} {http.rate_limit.limit} {http.rate_limit.remaining} {http.rate_limit.reset} {http.rate_limit.retry_after}"`
	play(t, "&(limit) {\n"+limit+"}", []scenario{
		{"for any error", limit + errorRoute(""), shaped},
		{"for the status", limit + errorRoute("404 429"), shaped},
		{"for the class", limit + errorRoute("5xx 4xx"), shaped},
		{"around a named route", "invoke limit\n" + errorRoute("429"), shaped},
		{"with an expression", limit + "handle_errors {\n@limited expression {err.status_code} > 428\nrespond @limited shaped\n}", shaped},
		{"only in other sites", limit, ours},
		{"for other statuses", limit + errorRoute("404 5xx") + errorRoute("401"), ours},
		{"with an expression for another status", limit + "handle_errors {\n@missing expression {err.status_code} == 404\nrespond @missing shaped\n}", ours},
		{"for a chosen status", "rate_limit 1r/h {\nstatus 503\n}\n" + errorRoute("5xx"), func(t *testing.T, v visitor) {
			expectBody(t, v.expect("/", 200, 503), "shaped")
		}},
		{"for a missing key", "rate_limit {query.k} 1r/h {\nif_missing reject\n}\n" + errorRoute("400"), func(t *testing.T, v visitor) {
			expectBody(t, v.expect("/", 400), "shaped")
		}},
		{"reply body", "rate_limit 1r/h {\nreply body\n}\n" + errorRoute(""), ours},
		{"reply error", "rate_limit 1r/h {\nreply error\n}", func(t *testing.T, v visitor) {
			resp := v.expectAdmitted("/", 1)
			expectBody(t, resp, "")
			expectCountdown(t, resp.header.Get("Retry-After"), 3600)
		}},
		{"inside an error route", "error 404\nhandle_errors {\n" + limit + "respond shaped\n}", func(t *testing.T, v visitor) {
			expectOurBody(t, v.expect("/", 404, 429))
			if len(v.server.logs("error handling handler error")) > 0 {
				t.Error("the refusal was logged as a failure")
			}
		}},
		{"placeholders", "rate_limit 2r/h name hourly\nrate_limit 9r/h\nhandle_errors {\nrespond " + placeholders + "\n}", func(t *testing.T, v visitor) {
			resp := v.expectAdmitted("/", 2)
			wait := resp.header.Get("Retry-After")
			expectBody(t, resp, "hourly 2 0 "+wait+" "+wait)
		}},
		{"placeholders of a monitor", "rate_limit 1r/h name watched monitor\nrespond " + placeholders, func(t *testing.T, v visitor) {
			fields := strings.Fields(v.expect("/", 200, 200).body)
			if len(fields) != 5 || strings.Join(fields[:3], " ") != "watched 1 0" {
				t.Fatalf("the placeholders are %q", fields)
			}
			expectCountdown(t, fields[3], 3600)
			expectCountdown(t, fields[4], 3600)
		}},
		{"in place of an intercepted answer", "intercept {\n@denied status 401\nhandle_response @denied {\n" + limit + "}\n}", func(t *testing.T, v visitor) {
			expectOurBody(t, v.expect("/?status=401", 401, 429))
		}},
		{"placeholders of a monitor with headers", "rate_limit 4r/h monitor {\nheaders\n}\nrespond " + placeholders, func(t *testing.T, v visitor) {
			resp := v.expect("/", 200)
			expectBody(t, resp, " 4 3 900 0")
			expectHeaders(t, resp.header, "X-RateLimit-Limit", "")
		}},
		{"placeholders with headers", "rate_limit 4r/h {\nheaders\n}\nrespond " + placeholders, func(t *testing.T, v visitor) {
			expectBody(t, v.expect("/", 200), " 4 3 900 0")
		}},
	})
}

func TestErrorRoutesOfACatchAllSite(t *testing.T) {
	t.Parallel()
	c := start(t, namedSite("own", "rate_limit 1r/h\nhandle_errors 404 {\nrespond missing\n}")+namedSite("none", "rate_limit 1r/h")+
		"http://:{$PORT} {\nhandle_errors {\nrespond shaped\n}\n}").client()
	expectOurBody(t, c.on("own").expectAdmitted("/", 1))
	expectBody(t, c.on("none").expectAdmitted("/", 1), "shaped") // as Caddy does with any error
}

func TestErrorRoutesOfASubroute(t *testing.T) {
	t.Parallel()
	c := start(t, jsonSite(`
		{"handle": [{"handler": "rate_limit", "rate_limits": {"outside": {"rate": "2r/h"}}}]},
		{"handle": [{"handler": "subroute",
			"routes": [{"handle": [{"handler": "rate_limit", "rate_limits": {"inside": {"rate": "1r/h"}}}]}],
			"errors": {"routes": [{"handle": [{"handler": "static_response", "body": "shaped"}]}]}
		}]}`)).client()
	expectBody(t, c.expectAdmitted("/", 1), "shaped")
	expectOurBody(t, c.expect("/", 429))
}
