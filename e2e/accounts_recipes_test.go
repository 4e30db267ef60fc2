package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// An accountService authenticates for forward_auth. A token is an account and its plan.
// Its front page is an origin for a browser to call from, it takes webhooks, and it
// lists the ranges of a CDN.
type accountService struct {
	addr string

	mu       sync.Mutex
	terms    map[string]http.Header // by account
	webhooks []string
}

func newAccountService(t *testing.T) *accountService {
	a := &accountService{terms: map[string]http.Header{}}
	listening := httptest.NewServer(a)
	t.Cleanup(listening.Close)
	a.addr = listening.Listener.Addr().String()
	return a
}

// set gives an account a limit and a billing day, either of which may be empty.
func (a *accountService) set(account, limit, since string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.terms[account] = http.Header{"X-Limit": {limit}, "X-Since": {since}}
	maps.DeleteFunc(a.terms[account], func(_ string, values []string) bool { return values[0] == "" })
}

func (a *accountService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	account, plan, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")+r.Header.Get("X-Api-Key"), " ")
	// If forward_auth gets a reused connection while it dials, the dial goes on, and
	// reads Caddy's request variables as reverse_proxy writes them: a data race.
	w.Header().Set("Connection", "close")
	switch {
	case r.URL.Path == "/":
		fmt.Fprint(w, "<!doctype html>Accounts")
	case r.URL.Path == "/warn":
		a.webhooks = append(a.webhooks, r.FormValue("account")+" "+r.FormValue("threshold"))
	case r.URL.Path == "/overload":
		a.webhooks = append(a.webhooks, r.FormValue("zone")+" "+r.FormValue("endpoint"))
	case r.URL.Path == "/ips-v4":
		fmt.Fprintln(w, "127.0.0.1/32")
	case r.URL.Path == "/ips-v6":
	case account == "" || r.URL.Path != "/verify":
		w.WriteHeader(http.StatusUnauthorized)
	default:
		maps.Copy(w.Header(), a.terms[account])
		if w.Header().Set("X-Account", account); plan != "" {
			w.Header().Set("X-Plan", plan)
		}
	}
}

// awaitWebhooks takes those that it wants in sorted order.
func (a *accountService) awaitWebhooks(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprintf("the webhooks %q", want), func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return slices.Equal(slices.Sorted(slices.Values(a.webhooks)), want)
	})
}

// daysAgo returns a midnight in UTC that all months have the day of.
func daysAgo(n int) time.Time {
	date := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, -n)
	return date.AddDate(0, 0, -max(date.Day()-28, 0))
}

// fleetRecipeChecks holds, by title, the checks of the recipes that are for two nodes, or
// need the account service.
var fleetRecipeChecks = map[string]func(*testing.T, fleet, *origin, *accountService){
	"A paid API": checkPaidAPI, "Prepaid credit": checkPrepaidCredit, "An LLM gateway": checkLLMGateway, "Shared GPUs": checkSharedGPUs,
	"A webhook or a firewall": checkWebhookAndFirewall,
}

func checkPaidAPI(t *testing.T, f fleet, _ *origin, service *accountService) {
	since := daysAgo(10)
	service.set("acme", "50", since.AddDate(-1, 0, 0).Format(time.DateOnly))
	f.expect("/", 401)
	acme := f.with("Authorization", "acme", "X-Limit", "unlimited")
	acme.expect("/?status=500", 500)
	acme.expectFlood("/", map[int]int{200: 60, 429: 10})
	monthEnds := int(time.Until(since.AddDate(0, 1, 0)).Seconds()) + 1
	refusal := acme.expect("/", 429, 429)
	expectHeaders(t, refusal.header, "X-RateLimit-Limit", "50", "X-RateLimit-Remaining", "0")
	expectCountdown(t, refusal.header.Get("Retry-After"), monthEnds)
	if page := acme.expect("/usage", 200).body; !strings.HasPrefix(page, "0 of 50 calls are left") {
		t.Errorf("the usage page says %q", page)
	}
	service.awaitWebhooks(t, "acme 100%", "acme 80%")

	expectHeaders(t, f.with("Authorization", "free", "X-Limit", "unlimited").expect("/", 200).header, "X-RateLimit-Limit", "100")
	f.nodes[1].expectPrinted(`acme .* 45 +50`, "adjust", "calls", "acme", "--by", "-15", "--id", "ticket-7")
	f.nodes[0].expectPrinted(`(?s)acme .* 45 +50.*Nothing has changed`, "adjust", "calls", "acme", "--by", "-15", "--id", "ticket-7")
	f.nodes[0].expectUsage("calls", "acme|45|50|", "free|1|100|")
	expectRows(t, f.nodes[1].export("calls")[:1], since, "acme|45|50|")
}

func checkPrepaidCredit(t *testing.T, f fleet, _ *origin, service *accountService) {
	service.set("acme", "20", "")
	acme := f.with("Authorization", "acme")
	acme.expectFlood("/", map[int]int{200: 20, 402: 5})
	expectHeaders(t, acme.expect("/", 402, 402).header, "Retry-After", "", "X-RateLimit-Reset", "", "X-RateLimit-Remaining", "0")
	service.awaitWebhooks(t, "acme 90%")

	service.set("acme", "50", "")
	expectHeaders(t, acme.expect("/", 200).header, "X-RateLimit-Remaining", "29")
	acme.expectFlood("/", map[int]int{200: 29, 402: 1})
	service.awaitWebhooks(t, "acme 90%", "acme 90%")
	if rows := f.nodes[0].export("credit"); !slices.Equal(rows, []string{"acme|50|50||"}) {
		t.Errorf("rows %q", rows)
	}
	f.with("Authorization", "new").expectFlood("/", map[int]int{200: 10, 402: 1})
}

func checkLLMGateway(t *testing.T, f fleet, _ *origin, service *accountService) {
	call := func(node int, team, query string) response {
		return f.clients[node].with("Authorization", "Bearer "+team, "Accept", "application/json").do(http.MethodPost, "/v1/chat/completions?"+query, "{}")
	}
	service.set("search", "12.50", "")
	f.expect("/v1/models", 401)
	anthropic := f.clients[0].with("X-Api-Key", "support")
	anthropic.do(http.MethodPost, "/v1/messages?answer=anthropic.370.json", "{}")
	anthropic.expect("/v1/responses/stored?answer=openai-responses.123.json", 200)
	anthropic.with("Connection", "Upgrade", "Upgrade", "WebSocket").expect("/v1/responses", 403)
	expectSame(t, "a batch", anthropic.do(http.MethodPost, "/v1/batches", "{}").status, 403)
	f.nodes[1].awaitUsed("budget", "support", 25*3+45*15+30+750) // its model is unknown

	expectHeaders(t, call(0, "search", "model=small-1&tokens=1001").header, "X-RateLimit-Limit", "12.50", "X-RateLimit-Remaining", "12.45")
	f.nodes[1].awaitUsed("budget", "search", 2002)
	call(1, "search", "model=large-1&tokens=900000")
	f.nodes[0].awaitUsed("budget", "search", 13_502_002)
	refusal := call(0, "search", "tokens=1")
	if expectHeaders(t, refusal.header, "X-Should-Retry", "false"); !strings.Contains(refusal.body, `"code":"insufficient_quota"`) {
		t.Errorf("an SDK reads %s", refusal.body)
	}
	expectSame(t, "another team", call(0, "support", "tokens=0").status, 200)
	f.with("Authorization", "Bearer search").expect("/v1/models", 200)
	f.nodes[0].awaitUsed("budget", "support", 1530)
	f.nodes[1].expectUsage("budget", "search|13.502002|12.50|", "support|0.00153|50.00|")
	service.awaitWebhooks(t, "search 80%")
}
