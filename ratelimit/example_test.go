package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Each client may send 2 requests at once, then 6 a minute.
func Example() {
	limit, err := ratelimit.TokenBucket(6, time.Minute, 2)
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := ratelimit.New(limit, ratelimit.Options{})
	if err != nil {
		log.Fatal(err)
	}
	stop := limiter.StartSweeper(time.Minute)
	defer stop()

	for _, client := range []string{"app", "app", "app", "bot"} {
		if decision := limiter.Allow(client); decision.OK {
			fmt.Println(client, "passes")
		} else {
			fmt.Println(client, "must wait", decision.RetryAfter.Round(10*time.Second))
		}
	}
	// Output:
	// app passes
	// app passes
	// app must wait 10s
	// bot passes
}

// An upload takes a token for each of its megabytes.
func ExampleTokenBucket() {
	limit, _ := ratelimit.TokenBucket(100, 24*time.Hour, 100)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for _, megabytes := range []int64{70, 50, 20} {
		decision := limiter.AllowN("app", megabytes)
		fmt.Printf("%d MB: %v, %.0f left\n", megabytes, decision.OK, limiter.Tokens("app"))
	}
	// Output:
	// 70 MB: true, 30 left
	// 50 MB: false, 30 left
	// 20 MB: true, 10 left
}

func ExampleSlidingWindow() {
	limit, _ := ratelimit.SlidingWindow(2, time.Hour)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for range 3 {
		decision := limiter.Allow("app")
		fmt.Println(decision.OK, decision.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 0s
	// true 0s
	// false 1h0m0s
}

func ExampleInFlight() {
	limit, _ := ratelimit.InFlight(1)
	downloads, _ := ratelimit.New(limit, ratelimit.Options{})

	fmt.Println("first:", downloads.Allow("app").OK)
	fmt.Println("during the first:", downloads.Allow("app").OK)
	downloads.Release("app", 1)
	fmt.Println("after it:", downloads.Allow("app").OK)
	// Output:
	// first: true
	// during the first: false
	// after it: true
}

func ExampleLimiter_Rule() {
	readLimit, _ := ratelimit.TokenBucket(100, time.Hour, 100)
	writeLimit, _ := ratelimit.TokenBucket(1, time.Hour, 1)
	reads, _ := ratelimit.New(readLimit, ratelimit.Options{MaxKeys: 10_000})
	writes, _ := reads.Rule(writeLimit)

	fmt.Println(writes.Allow("app").OK, writes.Allow("app").OK, reads.Allow("app").OK)
	// Output: true false true
}

func ExampleRetryAfterSeconds() {
	fmt.Println("Retry-After:", ratelimit.RetryAfterSeconds(1200*time.Millisecond))
	// Output: Retry-After: 2
}

// A client that is over its own limit uses up nothing of the site's.
func ExampleDecide() {
	siteLimit, _ := ratelimit.SlidingWindow(100, time.Hour)
	clientLimit, _ := ratelimit.SlidingWindow(5, time.Hour)
	site, _ := ratelimit.New(siteLimit, ratelimit.Options{})
	clients, _ := ratelimit.New(clientLimit, ratelimit.Options{})

	passed := 0
	for range 200 {
		if ratelimit.Decide([]ratelimit.Claim{site.Claim("all", 1), clients.Claim("app", 1)}) {
			passed++
		}
	}
	fmt.Println(passed, "passed, and the site has", site.Tokens("all"), "left")
	// Output: 5 passed, and the site has 95 left
}

// With a burst of one, waiting makes a leaky bucket: jobs start 10 ms apart.
func ExampleClaim_Await() {
	limit, _ := ratelimit.TokenBucket(100, time.Second, 1)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for job := range 3 {
		claims := []ratelimit.Claim{limiter.Claim("app", 1)}
		claims[0].MaxWait = time.Second
		if !ratelimit.Decide(claims) {
			continue // the wait would be over a second
		}
		if err := claims[0].Await(context.Background()); err != nil {
			claims[0].Return()
			return
		}
		fmt.Println("job", job)
	}
	// Output:
	// job 0
	// job 1
	// job 2
}

// Only failed logins count. Charging first keeps parallel guesses in the limit.
func ExampleClaim_Return() {
	limit, _ := ratelimit.SlidingWindow(2, time.Hour)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for _, password := range []string{"right", "right", "wrong", "wrong", "right"} {
		claim := limiter.Claim("app", 1)
		switch {
		case !ratelimit.Claims{&claim}.Decide():
			fmt.Println("too many tries")
		case password == "right":
			claim.Return()
			fmt.Println("welcome")
		default:
			fmt.Println("try again")
		}
	}
	// Output:
	// welcome
	// welcome
	// try again
	// try again
	// too many tries
}

// Each call reserves an estimate, and settles what it really cost.
func ExampleLimiter_Reserve() {
	limit, _ := ratelimit.SlidingWindow(1000, time.Hour)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for _, cost := range []int64{40, 1200, 10} {
		reservation := limiter.Reserve("app", 100)
		reservation.Settle(cost)
		remaining, _ := limiter.Remaining("app")
		fmt.Println(reservation.OK, remaining)
	}
	// Output:
	// true 960
	// true 0
	// false 0
}

// A download is charged once its size is known, even into debt.
func ExampleLimiter_Charge() {
	limit, _ := ratelimit.SlidingWindow(1000, time.Hour)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for _, bytes := range []int64{600, 600} {
		limiter.Charge("app", bytes)
		fmt.Println(limiter.Allow("app").OK)
	}
	// Output:
	// true
	// false
}

// Jobs start 10 ms apart.
func ExampleLimiter_Wait() {
	limit, _ := ratelimit.TokenBucket(100, time.Second, 1)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})

	for job := range 2 {
		if err := limiter.Wait(context.Background(), "app"); err != nil {
			log.Fatal(err)
		}
		fmt.Println("job", job)
	}
	// Output:
	// job 0
	// job 1
}

// A net/http middleware that allows each address two requests a minute.
func Example_middleware() {
	limit, _ := ratelimit.SlidingWindow(2, time.Minute)
	limiter, _ := ratelimit.New(limit, ratelimit.Options{})
	defer limiter.StartSweeper(time.Minute)()

	limited := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			address, _, _ := net.SplitHostPort(r.RemoteAddr)
			decision := limiter.Allow(address)
			remaining, _ := limiter.Remaining(address)
			w.Header().Set("X-RateLimit-Remaining", fmt.Sprint(remaining))
			if !decision.OK {
				w.Header().Set("Retry-After", fmt.Sprint(ratelimit.RetryAfterSeconds(decision.RetryAfter)))
				http.Error(w, "Too many requests.", http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, r)
		})
	}

	site := limited(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	for range 3 {
		response := httptest.NewRecorder()
		site.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(response.Code, response.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

// A network keeps what it used when its limit changes.
func ExampleTable() {
	free, _ := ratelimit.SlidingWindow(10, time.Hour)
	paid, _ := ratelimit.SlidingWindow(100, time.Hour)
	table, _ := ratelimit.NewTable(ratelimit.Options{})
	key := ratelimit.NetworkKey(netip.MustParseAddr("2001:db8::1"), 64)

	ratelimit.Decide([]ratelimit.Claim{{Table: table, Demand: ratelimit.Demand{Key: key, Limit: free, Cost: 3}}})

	for status := range table.All(func(*ratelimit.Limit) *ratelimit.Limit { return paid }) {
		network, _ := status.Key.Network()
		fmt.Println(network, "has", status.Remaining, "left")
	}
	// Output: 2001:db8::/64 has 97 left
}

func ExampleTable_Restore() {
	limit, _ := ratelimit.InFlight(10)
	key := ratelimit.DigestKey([]byte("an API key"))
	before, _ := ratelimit.NewTable(ratelimit.Options{})
	before.Ban(key, limit, time.Hour)
	snapshot := before.AppendSnapshot(nil)

	const downtime = 15 * time.Minute
	after, _ := ratelimit.NewTable(ratelimit.Options{})
	if _, err := after.Restore(snapshot, downtime, limit); err != nil {
		log.Fatal(err)
	}
	status, _ := after.Inspect(key, func(*ratelimit.Limit) *ratelimit.Limit { return limit })
	fmt.Println("banned for", status.Ban.Round(time.Minute))
	// Output: banned for 45m0s
}

func ExamplePacer() {
	pacer, _ := ratelimit.NewPacer(100, time.Second, ratelimit.PacerOptions{Slack: ratelimit.NoSlack})

	first := pacer.Take()
	var last time.Time
	for range 3 {
		last = pacer.Take()
	}
	fmt.Println("three more took 30 ms or longer:", last.Sub(first) >= 30*time.Millisecond)
	// Output: three more took 30 ms or longer: true
}

func ExampleEventLog() {
	var failures ratelimit.EventLog
	noon := time.Date(2030, time.January, 1, 12, 0, 0, 0, time.UTC)
	failures.Record("app", noon.Add(-time.Hour))
	failures.Record("app", noon.Add(time.Minute))
	failures.Record("app", noon)

	fmt.Println("since noon:", failures.Count("app", noon))
	fmt.Println("purged:", failures.Purge(noon))
	// Output:
	// since noon: 2
	// purged: 1
}

func ExampleAccount() {
	monthly, _ := ratelimit.Quota(100, ratelimit.Month, "Europe/Berlin")
	contract := monthly.Shifted(ratelimit.Month.Offset(time.Date(2027, time.January, 31, 0, 0, 0, 0, time.UTC)))
	account := &ratelimit.Account{
		Overage:     20,
		Thresholds:  []ratelimit.Share{ratelimit.Whole},
		OnThreshold: func(t ratelimit.Threshold) { fmt.Println("reached", t.Used, "of", t.Size) },
	}
	table, _ := ratelimit.NewTable(ratelimit.Options{})
	customer := ratelimit.DigestKey([]byte("acme"))
	call := func(cost int64) bool {
		return ratelimit.Decide([]ratelimit.Claim{{Table: table, Demand: ratelimit.Demand{Key: customer, Limit: contract, Cost: cost, Account: account}}})
	}

	fmt.Println(call(115), call(10))
	table.Adjust(ratelimit.Adjustment{Key: customer, Limit: contract, By: -50, ID: "refund 17"})
	fmt.Println(call(10))
	// Output:
	// reached 115 of 100
	// true false
	// true
}
