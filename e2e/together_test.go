package e2e

import (
	"fmt"
	"testing"
)

const (
	forTheSite = "rate_limit 100r/d key global\n"
	perClient  = "rate_limit 5r/d\n"
)

// refusalsAreFree sends more than the site's 100 from a client that may have 5.
func refusalsAreFree(t *testing.T, v visitor) {
	greedy := v.from("192.0.2.1")
	expectStatuses(t, flood(200, 4, func(int) response { return greedy.get("/a/b") }), map[int]int{200: 5, 429: 195})
	v.from("192.0.2.2").expectAdmitted("/a/b", 5)

	// The site has exactly the rest, and its refusals are free too.
	expectStatuses(t, flood(95, 4, func(i int) response { return v.from(fmt.Sprint("198.51.100.", i)).get("/a/b") }), map[int]int{200: 90, 429: 5})
	v.origin.expectArrivals(100)
}

func TestAllOrNothing(t *testing.T) {
	t.Parallel()
	named := func(name, directives string) string { return "&(" + name + ") {\n" + directives + "}\n" }
	inHandle := "handle /a/* {\n" + perClient + "}"
	play(t, named("client", perClient)+named("middle", "rate_limit 1000r/d key global\n")+named("lone", forTheSite)+
		named("first", forTheSite)+named("second", perClient)+named("twice", forTheSite)+named("reused", "rate_limit {host} 100r/d\n"), []scenario{
		{"one block", "rate_limit {\nzone block_all 100r/d key global\nzone block_each 5r/d\n}", refusalsAreFree},
		{"one block, the other way", "rate_limit {\nzone a_each 5r/d\nzone z_all {\nkey global\nevents 100\nwindow 1h\n}\n}", refusalsAreFree},
		{"two lines", forTheSite + perClient, refusalsAreFree},
		{"two lines, the other way", perClient + forTheSite, refusalsAreFree},
		{"lines with matchers", "rate_limit /a/b 100r/d key global\nrate_limit /a/c 1r/d\nrate_limit /a/* 5r/d", refusalsAreFree},
		{"into handle", forTheSite + "handle /a/other/* {\nrate_limit 1r/d\n}\n" + inHandle + "\nhandle {\nrate_limit 1r/d\n}", refusalsAreFree},
		{"out of handle", "handle /a/* {\n" + forTheSite + "}\nhandle {\nrate_limit 1r/d\n}\nroute {\n" + perClient + "}", refusalsAreFree},
		{"in a route", "route {\n" + forTheSite + "route /a/* {\n" + perClient + "}\n}", refusalsAreFree},
		{"past a handler that does not match", forTheSite + "redir /old /new\n" + inHandle, refusalsAreFree},
		{"into a named route", forTheSite + "invoke client", refusalsAreFree},
		{"through a named route", forTheSite + "invoke middle\n" + inHandle, refusalsAreFree},
		{"out of a named route", "invoke lone\n" + inHandle, refusalsAreFree},
		{"between named routes", "route {\ninvoke first\ninvoke second\n}", refusalsAreFree},
		{"out of a named route of two sites", "invoke reused\n" + inHandle, refusalsAreFree},
		{"and in its other site", "invoke reused\n" + inHandle, refusalsAreFree},

		{"authentication in between", "route {\nrate_limit 8r/d key global\n" + requireUser + "rate_limit {http.auth.user.id} 2r/d\n}", func(_ *testing.T, v visitor) {
			v.as("editor", "secret").expect("/", 200, 200, 429, 429)
			v.as("viewer", "wrong").expect("/", 401, 401, 401)
			v.as("viewer", "secret").expectAdmitted("/", 1)
		}},
		{"a directive that is never reached", forTheSite + "redir /old /new\nroute {\nrate_limit 1r/d\n}", func(_ *testing.T, v visitor) {
			v.expect("/old", 302, 302)
			v.expectAdmitted("/new", 1)
		}},
		{"a named route with two ways on", "handle /a {\ninvoke twice\nroute {\nrate_limit 1r/d\n}\n}\nhandle /b {\ninvoke twice\nroute {\nrate_limit 2r/d\n}\n}", func(_ *testing.T, v visitor) {
			v.expectAdmitted("/a", 1)
			v.expectAdmitted("/b", 2)
		}},
		{"a rewrite in between", forTheSite + "rewrite /old /new\nhandle /old {\nrate_limit 1r/d\n}\nhandle /new {\nrate_limit 2r/d\n}", func(_ *testing.T, v visitor) {
			v.expectAdmitted("/old", 2)
		}},
		{"each line keeps its own capture", `
			@first path_regexp ^/(\w+)
			@second path_regexp (\w+)$
			route {
				rate_limit 100r/d
				rate_limit @first {re.1} 1r/d
				rate_limit @second {re.1} 9r/d
			}`, func(_ *testing.T, v visitor) {
			onePathBucket(v.client, "/a/x", "/a/y")
			onePathBucket(v.client, "/b/x")
		}},
		{"the longest wait answers", "rate_limit 1r/h\nrate_limit 1r/d {\nstatus 503\n}\nrate_limit 1r/m", func(t *testing.T, v visitor) {
			expectCountdown(t, v.expect("/", 200, 503).header.Get("Retry-After"), 86400)
		}},
	})
}

func TestRoutingByAMonitorChargesOnlyTheWayTaken(t *testing.T) {
	t.Parallel()
	var scenarios []scenario
	for _, matcher := range []string{
		"vars {http.rate_limit.limit} 2",
		"vars_regexp {http.rate_limit.exceeded.name} site",
		"expression `{http.rate_limit.limit} == 2`",
		`not vars {http.rate_limit.exceeded.name} ""`,
	} {
		directives := "rate_limit 2r/d monitor\n@over " + matcher + "\nhandle @over {\nrespond 203\n}\nhandle {\nrate_limit 3r/d\n}"
		scenarios = append(scenarios, scenario{matcher, directives, func(_ *testing.T, v visitor) {
			v.expect("/", 200, 200, 203, 203, 203)
		}})
	}
	play(t, "", scenarios)
}

func TestAZoneCountsARequestOnce(t *testing.T) {
	t.Parallel()
	three := func(_ *testing.T, v visitor) { v.expectAdmitted("/", 3) }
	line := func(name string) string { return "rate_limit 3r/d name " + name + "\n" }
	play(t, "&(limit) {\nrate_limit 3r/d\n}", []scenario{
		{"on adjacent lines", line("a") + line("a"), three},
		{"with a handler in between", line("b") + "request_header Seen yes\nhandle {\n" + line("b") + "}", three},
		{"in a named route that runs twice", "route {\ninvoke limit\nrequest_header Seen yes\ninvoke limit\n}", three},
		{"in an error route", line("c") + "error 404\nhandle_errors 404 {\n" + line("c") + "respond 200\n}", three},
		{"in a proxy's response route", line("d") + "reverse_proxy {$ORIGIN} {\nhandle_response {\n" + line("d") + "respond 200\n}\n}", three},
		{"in flight", "rate_limit {\nconcurrent 1\nname e\n}\nrequest_header Seen yes\nroute {\nrate_limit {\nconcurrent 1\nname e\n}\n}", func(_ *testing.T, v visitor) {
			v.expect("/", 200, 200, 200)
		}},
		{"but once in each bucket", "rate_limit {query.a} 2r/d name f\nrate_limit {query.b} 2r/d name f", func(_ *testing.T, v visitor) {
			v.expectAdmitted("/?a=x&b=x", 2)
			v.expect("/?a=y&b=z", 200)
			v.expectAdmitted("/?a=z&b=w", 1)
		}},
	})
}
