package account

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyratelimit/caddy-ratelimit/internal/limits"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

func rulesOf(t *testing.T, spec limits.Spec, overage string) *Rules {
	t.Helper()
	own, _, err := spec.Make()
	if err != nil {
		t.Fatal(err)
	}
	opts := Options{LimitFrom: "limit", Own: own, Parse: spec.Parse}
	if spec.Quota != "" {
		opts.PeriodStart = "start"
	}
	if opts.Overage, err = ParseOverage(overage, spec.ParseAmount); err != nil {
		t.Fatal(err)
	}
	return NewRules(opts, 8<<20)
}

var monthly = limits.Spec{Size: limits.Size{Quota: "100/month"}, TimeZone: "Europe/Berlin"}

func describe(terms *Terms) string {
	switch {
	case terms.BadLimit != nil:
		return "bad"
	case terms.Account.Suspended:
		return "suspended"
	case terms.Limit == nil:
		return "unlimited"
	}
	return fmt.Sprint(terms.Limit.Size(), "+", terms.Account.Overage)
}

func TestLimitsAreReadAsPlansAre(t *testing.T) {
	money := limits.Spec{Size: limits.Size{Quota: "50.00/month"}, Source: meter.Price}
	for rules, cases := range map[*Rules]map[string]string{
		rulesOf(t, monthly, "20%"): {
			"": "100+20", " 250k/month ": "250000+50000", "8": "8+1", "1_000": "1000+200", "unlimited": "unlimited", "999999999999999": "999999999999999+199999999999999",
			"0": "suspended", "0/month": "suspended", "0.00": "suspended",
			"-1": "bad", "1.000": "bad", "5,5": "bad", "null": "bad", "5GB": "bad", "1e3": "bad", "10/m": "bad", "5 burst 2": "bad",
			"{env.HOME}": "bad", "9999999999999999": "bad", strings.Repeat("1", 1<<20): "bad",
		},
		rulesOf(t, money, "0.5"): {
			"1.000": "1000000+500000", "0.000001": "1+500000", "2k/day": "2000000000+500000", "0.00": "suspended",
			"$5": "bad", "1,50": "bad", "0.0000001": "bad", "1000000000": "bad",
		},
		rulesOf(t, limits.Spec{Size: limits.Size{Rate: "1r/s"}}, ""): {"5000r/m burst 200": "200+0", "5r/s\tburst=7": "7+0", "0r/s": "suspended", "8": "bad"},
		rulesOf(t, limits.Spec{Capacity: "4"}, ""):                   {"3": "3+0", "3r/s": "bad"},
	} {
		for value, want := range cases {
			if got := describe(rules.Terms(Values{Limit: value}, Base{Limit: rules.Own})); got != want {
				t.Errorf("%.40q gives %s, want %s", value, got, want)
			}
		}
	}
}

func TestAnOverrideGoesFirstAndTheValueIsStillKept(t *testing.T) {
	rules := rulesOf(t, monthly, "")
	terms := rules.Terms(Values{"0", "2027-01-10"}, Base{Limit: rules.Own, IsOverride: true})
	if describe(terms) != "100+0" || terms.Limit.Offset() == 0 || ValuesIn(terms.Account.Terms) != (Values{"0", "2027-01-10"}) {
		t.Errorf("got %+v", terms)
	}
}

func TestStartsAreReadInTheZonesTimeZone(t *testing.T) {
	rules := rulesOf(t, monthly, "")
	for value, want := range map[string]string{
		"2027-01-02": "24h0m0s", "2026-07-01T22:00:00Z": "24h0m0s", "2027-01-01t23:00:00.5z": "24h0m0s", "2027-01-02 01:00:00+02:00": "24h0m0s",
		"1798844400": "24h0m0s", "2027-03-01": "0s",
		"15": "bad", "20270102": "bad", "1798844400000": "bad", "2027-02-30": "bad", "2027-01-02T00:00:00": "bad", "soon": "bad",
	} {
		terms := rules.Terms(Values{Start: value}, Base{Limit: rules.Own})
		got := terms.Limit.Offset().String()
		if terms.BadStart != nil {
			got = "bad"
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", value, got, want)
		}
	}
}

func TestTheCacheNeverGivesAnothersTerms(t *testing.T) {
	rules := rulesOf(t, monthly, "")
	for i := range int64(3000) {
		if size := i%1000 + 1; rules.Terms(Values{Limit: fmt.Sprint(size)}, Base{}).Limit.Size() != size {
			t.Fatalf("%d gives another limit", size)
		}
	}
}

func TestThresholdsAreSorted(t *testing.T) {
	shares, err := ParseThresholds([]string{"100%", "99.5%", "0.01%", "100.00%"})
	if got := fmt.Sprint(shares, err); got != fmt.Sprint([]ratelimit.Share{1, 9950, ratelimit.Whole}, nil) {
		t.Errorf("got %s", got)
	}
}
