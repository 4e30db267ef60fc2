package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// A comparison is a limited site and a plain one that gives the same reply.
type comparison struct {
	server, what   string
	plain, limited string // addresses
	refuses        bool

	plainRuns, limitedRuns []measurement
}

type measurement struct {
	perSecond float64
	p99       time.Duration
}

const plainRefusal = `header Cache-Control no-store
header Retry-After 86400
respond "Too many requests. Try again in 86400 s.
" 429`

func printThroughput(dir string, caddies []build, rounds int, duration time.Duration) error {
	var all []*comparison
	for i, caddy := range caddies {
		sites := []string{"respond ok", window("admit", "{client_ip}", 1_000_000, "1s"), plainRefusal, window("refuse", "{client_ip}", 1, "1d")}
		if i == 0 {
			sites = append(sites, "rate_limit 10000000r/s\nrespond ok")
		}
		at, stop, err := serveCaddy(dir, caddy, "off", sites...)
		if err != nil {
			return err
		}
		defer stop()
		if i == 0 {
			all = append(all, &comparison{server: caddy.name, what: "admitting, rate", plain: at[0], limited: at[4]})
		}
		all = append(all, &comparison{server: caddy.name, what: "admitting, window", plain: at[0], limited: at[1]},
			&comparison{server: caddy.name, what: "refusing", plain: at[2], limited: at[3], refuses: true})
	}
	if _, err := exec.LookPath("nginx"); err != nil {
		fmt.Fprintln(os.Stderr, "nginx is not on PATH, so it is left out")
	} else {
		at, err := freeAddresses(4)
		if err != nil {
			return err
		}
		stop, err := serve(dir, fmt.Sprintf(nginxConfig, at[0], at[1], at[2], at[3]), at, "nginx", "-p", ".", "-e", "stderr", "-c", "config")
		if err != nil {
			return err
		}
		defer stop()
		all = append(all, &comparison{server: "nginx", what: "admitting", plain: at[0], limited: at[1]},
			&comparison{server: "nginx", what: "refusing", plain: at[2], limited: at[3], refuses: true})
	}

	for round := range rounds {
		for _, c := range all {
			if err := c.measure(duration, round%2 == 1); err != nil {
				return fmt.Errorf("%s, %s: %w", c.server, c.what, err)
			}
		}
	}
	fmt.Printf("\n### Throughput\n\nMedians of %d rounds of %v. The spread is half the range of the middle half of the shares.\n\n", rounds, duration)
	fmt.Println("| server | case | plain, per second | limited, per second | share | spread | plain p99 | limited p99 |\n|---|---|--:|--:|--:|--:|--:|--:|")
	for _, c := range all {
		fmt.Println(c.row())
	}
	return nil
}

func (c *comparison) measure(duration time.Duration, limitedFirst bool) error {
	for _, limited := range []bool{limitedFirst, !limitedFirst} {
		address, runs := c.plain, &c.plainRuns
		if limited {
			address, runs = c.limited, &c.limitedRuns
		}
		m, err := wrk(address, duration, c.refuses)
		if err != nil {
			return err
		}
		*runs = append(*runs, m)
	}
	return nil
}

func (c *comparison) row() string {
	shares := make([]float64, len(c.plainRuns))
	for i := range shares {
		shares[i] = 100 * c.limitedRuns[i].perSecond / c.plainRuns[i].perSecond
	}
	slices.Sort(shares)
	n, plain, limited := len(shares), median(c.plainRuns), median(c.limitedRuns)
	return fmt.Sprintf("| %s | %s | %.0f | %.0f | %.1f%% | ±%.1f | %v | %v |", c.server, c.what, plain.perSecond, limited.perSecond,
		shares[n/2], (shares[3*n/4]-shares[n/4])/2, plain.p99, limited.p99)
}

func median(runs []measurement) measurement {
	var rates []float64
	var latencies []time.Duration
	for _, m := range runs {
		rates, latencies = append(rates, m.perSecond), append(latencies, m.p99)
	}
	slices.Sort(rates)
	slices.Sort(latencies)
	return measurement{rates[len(runs)/2], latencies[len(runs)/2]}
}

var wrkOutput = regexp.MustCompile(`(?s)99%\s+(\S+).*?(\d+) requests in.*?(?:Non-2xx or 3xx responses: (\d+)\s+)?Requests/sec:\s+(\S+)`)

func wrk(address string, duration time.Duration, refuses bool) (m measurement, err error) {
	output, err := exec.Command("wrk", "-t1", "-c32", "--latency", fmt.Sprintf("-d%.0fs", duration.Seconds()), "http://"+address).CombinedOutput()
	match := wrkOutput.FindStringSubmatch(string(output))
	if err != nil || match == nil {
		return m, fmt.Errorf("wrk failed:\n%s", output)
	}
	requests, _ := strconv.Atoi(match[2])
	refused, _ := strconv.Atoi(match[3])
	if refuses && refused < requests-1 || !refuses && refused > 0 {
		return m, fmt.Errorf("%d of %d requests were refused", refused, requests)
	}
	if m.p99, err = time.ParseDuration(match[1]); err != nil {
		return m, err
	}
	m.perSecond, err = strconv.ParseFloat(match[4], 64)
	return m, err
}
