package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
)

// ownTerms is a zone for /<name> whose terms are in the request's headers.
func ownTerms(name, options string) string {
	return costZone(name, "show_keys; limit_from {header.X-Limit};"+options)
}

func (c client) limited(limit string) client { return c.with("X-Limit", limit) }

func TestLimitFromInEachKindOfZone(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	s := start(t, site(ownTerms("slots", "concurrent 1")+ownTerms("bytes", "bandwidth 1KB/s")+ownTerms("gpus", "capacity 2")+"reverse_proxy "+o.addr))
	c := s.client()
	for i, limit := range []string{"3", "3", "three"} {
		c.limited(limit).begin("/slots?user=a&stall=never")
		o.awaitArrivals(i + 1)
	}
	c.limited("3").expect("/slots?user=a", 429)
	for _, path := range []string{"/slots?user=b", "/bytes?user=b", "/gpus?user=b"} {
		c.limited("unlimited").expect(path, 200)
		expectHeaders(t, c.limited("0").expect(path, 429).header, "Retry-After", "")
		c.limited("?").expect(path, 429)
		c.expect(path, 200)
	}
	c.limited("4").expect("/gpus?user=b", 200)
	s.expectPrinted(`limit_from "4"`, "inspect", "gpus", "b")
	s.expectPrinted(`(?s)^ZONE[^\n]*\ngpus[^\n]*\n\s*A capacity zone`, "top", "gpus")
}

func TestAnAccountSetsTheLimit(t *testing.T) {
	onEachQuotaStore(t, func(t *testing.T, s *server, config func(string, string) string) {
		running := config("", ownTerms("rate", "rate 1r/h; headers")+ownTerms("window", "events 1; window 1h; headers")+
			ownTerms("quota", "quota 1/year; ban 1h; headers x-ratelimit draft-10; plans {query.plan} {; pro 2;}")+"respond ok")
		s.run(running)
		c := s.client()
		limitOf := func(c client, path, want string) {
			t.Helper()
			expectHeaders(t, c.expect(path, 200).header, "X-RateLimit-Limit", want)
		}
		limits := map[string]string{"/rate": "5000r/s burst 9", "/window": "9", "/quota": "9/year"}
		for path, limit := range limits {
			limitOf(c.limited(limit), path+"?user=acme", "9")
			limitOf(c.limited("unlimited"), path+"?user=staff", "")
			refusal := c.limited("0").expect(path+"?user=late", 429)
			expectHeaders(t, refusal.header, "Retry-After", "", "X-RateLimit-Limit", "0", "X-RateLimit-Reset", "")
			limitOf(c.limited("nine"), path+"?user=new", "1")
		}
		s.stop()
		s.run(running)
		for path, limit := range limits {
			bad := c.limited("nine")
			limitOf(bad, path+"?user=acme", "9")
			bad.expect(path+"?user=staff", 200, 200, 200)
			bad.expect(path+"?user=late", 429)
			limitOf(c.limited(limit), path+"?user=late", "9")
			expectSame(t, "the limit of acme", s.act("inspect", keyRequest{Zone: path[1:], Key: "acme"}).Limit, 9)
			s.expectPrinted(`no +0 +unlimited`, "inspect", path[1:], "staff")
			expectSame(t, "the metric", s.metric(fmt.Sprintf(`caddy_rate_limit_unreadable_terms_total{zone=%q}`, path[1:])), 5)
		}
		s.awaitLog(`cannot be read, so its key keeps its last good one, if it has any: "nine"`)

		limitOf(c.limited("7"), "/quota?user=order&plan=pro", "7")
		limitOf(c, "/quota?user=order&plan=pro", "2")
		set := s.override(`{"action": "set", "zone": "quota", "key": "order", "limit": "30"}`)
		limitOf(c.limited("0"), "/quota?user=order&plan=pro", "30")
		s.expectUsage("quota", "acme|2|9|", "late|1|9|", "new|1|1|", "order|3|30|pro")
		s.lift(set.ID)
		s.expectUsage("quota", "acme|2|9|", "late|1|9|", "new|1|1|", "order|3|0|pro")
	})
}

func TestAKeyHasItsOwnBillingDay(t *testing.T) {
	onEachQuotaStore(t, func(t *testing.T, s *server, config func(string, string) string) {
		running := config("", ownTerms("api", "quota 5/day; period_start {header.X-Since}; overage 2; notify 100%")+"respond ok")
		s.run(running)
		since := func(start time.Time) client { return s.client().with("X-Since", fmt.Sprint(start.Unix())) }
		first := time.Now().Add(-3 * time.Hour)
		since(first).expect("/api?user=acme", 200, 200, 200, 200)
		since(first.AddDate(0, 0, -400)).expect("/api?user=acme", 200)
		s.client().with("X-Since", "yesterday").expect("/api?user=acme", 200)
		expectRows(t, s.export("api"), first, "acme|6|5|")
		s.expectPrinted(`acme .* 0 +- +no +6 +5 .*\n+It has an overage of up to 2 and a period that began at`, "inspect", "api", "acme")

		boundary := time.Now().Truncate(time.Second).Add(4 * time.Second)
		since(boundary).expect("/api?user=acme", 200, 429)
		time.Sleep(time.Until(boundary))
		since(first).expect("/api?user=acme", 200)
		s.stop()
		s.run(running)
		s.expectPrinted(`In the previous period, it has used 4`, "adjust", "api", "acme", "--by", "-3", "--previous")
		expectRows(t, s.export("api", "--previous"), boundary.AddDate(0, 0, -1), "acme|4|5|")
		expectRows(t, s.export("api"), first, "acme|1|5|")
		lines := s.logs("quota threshold reached")
		if len(lines) != 1 || fmt.Sprint(lines[0].text("key"), lines[0].text("threshold"), lines[0].number("used"), lines[0].number("limit")) != "acme100%5 5" ||
			lines[0].text("period_start") != first.UTC().Format(time.RFC3339) {
			t.Errorf("the thresholds: %s", lines)
		}
	})
}

func TestAResetFollowsTheKeysOwnPeriod(t *testing.T) {
	onEachQuotaStore(t, func(t *testing.T, s *server, config func(string, string) string) {
		zones := timeZones(t.TempDir())
		s.env = append(s.env, "ZONEINFO="+string(zones))
		midnight := time.Now().Truncate(time.Second).Add(4 * time.Second)
		zones.add(t, "Soon", midnight)
		s.run(config("", ownTerms("api", "quota 5/day; timezone Soon")+"respond ok"))
		for _, user := range []string{"one", "all"} {
			s.client().limited("9/lifetime").expect("/api?user="+user, 200)
		}
		time.Sleep(time.Until(midnight))
		s.act("reset", keyRequest{Zone: "api", Key: "one"})
		s.expectUsage("api", "all|1|9|")
		s.act("reset", keyRequest{Zone: "api", All: true})
		s.expectUsage("api")
		s.expectUsage("api --previous")
	})
}

func TestAccountsThroughAnOutage(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Options{})
	link := redis.Distant(0, 0)
	s := start(t, fleetConfig("timeout 30s", ownTerms("credit", "quota 1/lifetime; overage 2; notify 50%; distributed")+
		ownTerms("open", "quota 1/month; period_start {header.X-Since}; on_error allow; distributed")+"respond ok"), "REDIS_URL="+link.URL())
	c, since := s.client(), daysAgo(3)
	c.limited("10").expect("/credit?user=acme", 200, 200, 200)
	c.limited("1").expect("/credit?user=spent", 200, 200, 200)

	link.Break(redistest.LoseReplies)
	expectHeaders(t, c.limited("ten").expectAdmitted("/credit?user=acme", 9).header, "Retry-After", "")
	expectHeaders(t, c.limited("1").expect("/credit?user=spent", 429).header, "Retry-After", "")
	c.limited("0").expect("/open?user=late", 429)
	c.limited("7").with("X-Since", since.Format(time.DateOnly)).expect("/open?user=acme", 200, 200)
	link.Break(redistest.NoFault)
	s.awaitLog("redis is back")
	s.expectUsage("credit", "acme|12|10|", "spent|3|1|")
	expectRows(t, s.export("open"), since, "acme|2|7|")
	eventually(t, "both thresholds", func() bool { return len(s.logs("quota threshold reached")) == 2 })
}

func TestAdjustRebuildsAnAccount(t *testing.T) {
	onEachQuotaStore(t, func(t *testing.T, s *server, config func(string, string) string) {
		s.run(config("", costZone("api", "show_keys; quota 10/year; limit_from {query.limit}; period_start {query.since}; notify 80%")+"respond ok"))
		since := daysAgo(3)
		s.operate("adjust", "api", "acme", "--by", "500", "--limit-from", "1000", "--period-start", since.Format(time.DateOnly))
		expectRows(t, s.export("api"), since, "acme|500|1000|")
		s.operate("adjust", "api", "bare", "--by", "500")
		if _, err := s.caddy("rate-limit", "adjust", "api", "new", "--by", "1", "--period-start", "soon"); err == nil || !strings.Contains(err.Error(), "is no date") {
			t.Errorf("a bad billing day gave %v", err)
		}
		s.client().expect("/api?user=bare&limit=600", 200)
		expectSame(t, "the limit of the first warning", s.awaitLog("quota threshold reached").number("limit"), 600)
	})
}

func TestAdjust(t *testing.T) {
	onEachQuotaStore(t, func(t *testing.T, s *server, config func(string, string) string) {
		running := config("", costZone("calls", "show_keys; quota 10/year")+costZone("slots", "concurrent 1")+costZone("rate", "show_keys; rate 10r/d")+
			costZone("money", "show_keys; rate 1.250/d; cost llm_price; prices {; * 1 1;}")+costZone("bytes", "show_keys; quota 5GB/lifetime; cost response_bytes")+"respond ok")
		s.run(running)
		adjust := func(body string) response { return s.admin().do(http.MethodPost, "/rate_limit/adjust", body) }
		const list = `[{"zone": "calls", "key": "acme", "by": 12, "id": "a"}, {"zone": "calls", "key": "acme", "by": -3, "id": "b"},
			{"zone": "money", "key": "acme", "by": "+1.5", "id": "a"}, {"zone": "money", "key": "acme", "by": -250000, "id": "b"}]`
		type row struct {
			Used     int
			Repeated bool
		}
		expectSame(t, "the answer", fmt.Sprint(decode[[]row](t, adjust(list))[:2]), "[{12 false} {9 false}]")
		s.client().expect("/calls?user=acme", 200, 429)
		s.stop()
		s.run(running)
		expectSame(t, "a repeat", fmt.Sprint(decode[[]row](t, adjust(list))[:2]), "[{10 true} {10 true}]")
		s.expectPrinted(`acme .* 1\.2[45]\d* +1\.25 `, "inspect", "money", "acme")
		s.expectPrinted(`4.0 GB`, "adjust", "bytes", "acme", "--by", "4GB")
		expectSame(t, "below zero", decode[row](t, adjust(`{"zone": "rate", "key": "acme", "by": -5}`)).Used, 0)

		for body, cause := range map[string]string{
			`{"zone": "calls", "key": "acme"}`:                                                            `are all needed`,
			`{"zone": "calls", "key": "acme", "by": 0}`:                                                   "other than zero",
			`{"zone": "money", "key": "acme", "by": 1.5}`:                                                 "which for money is millionths",
			`{"zone": "calls", "key": "acme", "by": "1.5"}`:                                               "whole number",
			`{"zone": "slots", "key": "acme", "by": 1}`:                                                   "only a zone with a rate, events or a quota",
			`{"zone": "rate", "key": "acme", "by": 1, "previous": true}`:                                  "no previous period",
			`{"zone": "bytes", "key": "acme", "by": 1, "previous": true}`:                                 "no previous period",
			`[{"zone": "calls", "key": "acme", "by": -5}, {"zone": "calls", "key": "acme", "by": "--5"}]`: "adjustment 2 of 2",
		} {
			if resp := adjust(body); resp.status != http.StatusBadRequest || !strings.Contains(resp.body, cause) {
				t.Errorf("%s gets %d %s", body, resp.status, resp.body)
			}
		}
		s.expectUsage("calls", "acme|10|10|")
		expectSame(t, "the adjustments in the log", len(s.logs("use adjusted")), 6)
	})
}

func TestASlowSubscriberDelaysNoRequest(t *testing.T) {
	t.Parallel()
	o := newOrigin(t)
	s := start(t, "{\nevents {\non rate_limit_threshold exec curl -s http://"+o.addr+"/?stall=hook&id={event.data.key}-{event.data.used}\n}\n}\n"+
		site(costZone("api", "quota 2/year; notify 50% 100%; log_key")+"respond ok"))
	s.client().expect("/api?user=acme", 200, 200, 429)
	o.awaitArrivals(1)
	o.release("hook")
	o.awaitArrivals(2)
	expectSame(t, "the webhooks", o.order(), "acme-1 acme-2")
}

func TestAHeaderThatAClientCanSetGetsAWarning(t *testing.T) {
	t.Parallel()
	zone := func(name string) string {
		return fmt.Sprintf("rate_limit /%s {\nname %[1]s\nrate 1r/s\nlimit_from {header.x-%[1]s}\n}\n", name)
	}
	s := start(t, "&(auth) {\nrequest_header -X-Invoked\n}\n"+site(zone("early")+"request_header -X-Early\nroute {\n"+
		"request_header -X-Deleted\nrequest_header -X-Wild*\nrequest_header X-Set 5r/s\nrequest_header +X-Added 5r/s\n"+
		"request_header /matched -X-Matched\nrequest_header /other -X-Unmatched\ninvoke auth\n"+
		"handle /a {\nrequest_header -X-Handled\n}\nforward_auth /some 127.0.0.1:1 {\nuri /\ncopy_headers X-Copied\n}\n"+
		zone("deleted")+zone("wildcard")+zone("set")+zone("added")+zone("matched")+zone("unmatched")+zone("invoked")+zone("handled")+zone("copied")+zone("late")+
		"request_header /rewritten -X-Rewritten\nuri strip_prefix /v1\n"+zone("rewritten")+"request_header -X-Late\n"+costZone("query", "rate 1r/s; limit_from {query.limit}")+"}"))
	s.stop()
	for _, name := range []string{"deleted", "wildcard", "set", "matched", "invoked"} {
		s.expectWarning(name, "")
	}
	for _, name := range []string{"early", "added", "unmatched", "handled", "copied", "late", "rewritten"} {
		s.expectWarning(name, `put "request_header -X-`)
	}
	s.expectWarning("query", "a client can choose its own terms")
}

func TestAccountsInExplainReplayAndTheDashboard(t *testing.T) {
	t.Parallel()
	b, o, service := newBrowser(t), newModel(t), newAccountService(t)
	s := start(t, site(`
		log
		rate_limit_dashboard /limits
		handle /v1 {
			route {
				request_header -X-*
				forward_auth `+service.addr+` {
					uri /verify
					copy_headers X-Account X-Limit X-Since
				}
				rate_limit {
					name budget
					key header X-Account
					quota 50.00/month
					limit_from {header.X-Limit}
					period_start {header.X-Since}
					overage unlimited
					notify 1%
					cost llm_price
					prices {
						* 3 15
					}
					show_keys
					headers x-ratelimit draft-10
				}
				reverse_proxy `+o.addr+`
			}
		}`))
	service.set("acme", "1.20", daysAgo(3).Format(time.DateOnly))
	resp := s.client().with("Authorization", "acme").do(http.MethodPost, "/v1?tokens=100000", "{}")
	expectHeaders(t, resp.header, "X-RateLimit-Remaining", "1.188", "RateLimit-Policy", `"budget";q=1200000;w=2592000`)
	s.awaitUsed("budget", "acme", 1_500_000)
	b.open(s.client().base + "/limits")
	b.awaitText("1.50 of 1.20", "account's limit 1.20 · unlimited overage · since", "spent")

	explain := []string{"explain", "POST", s.client().base + "/v1", "-H", "X-Account: acme"}
	s.expectPrinted(`(?s)50\.00 +48\.50 +allowed.*the key's last one had "1.20"`, explain...)
	s.expectPrinted(`(?s)1\.20 +0\.00 +allowed.*unlimited overage`, append(explain, "-H", "X-Limit: much")...)
	s.expectPrinted(`0\.00 +0\.00 +refused\n`, append(explain, "-H", "X-Limit: 0")...)
	expectSame(t, "the export in JSON", strings.Contains(s.admin().get("/rate_limit/export?format=json&zone=budget").body,
		`"used":1500000,"limit":1200000,"unit":"millionths"`), true)

	s.awaitLog("handled request")
	s.expectPrinted(`(?s)lacks the tokens.*no account service is asked.*notify is left out`,
		"replay", "--rules", "Caddyfile", s.saveLog("access.log", s.output.String()))
}
