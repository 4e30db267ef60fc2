package limits

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // for timezone, in an image that has no zoneinfo

	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit/capacity"
)

// A Kind is a kind of limit. Each is one bit, so that kinds joined with | make a set.
type Kind uint8

// The kinds of limit. Of two that one zone gives, the error is about the later.
const (
	Window Kind = 1 << iota
	Bucket
	Concurrent
	Quota
	Bandwidth
	Capacity
	// None is the kind of a zone that gives no limit.
	None
)

// rules say how a config gives one kind of limit.
type rules struct {
	// name is the option that selects the kind, and given reports whether a zone has it.
	name  string
	given func(Spec) bool
	// reason ends the error about an option that the kind does not take.
	reason string
	// own clears those of a size's fields that belong to other kinds.
	own func(Size) Size
	// wanted tells in an error what a plan of the kind looks like.
	wanted string
	// make returns the limit, and its text for operators.
	make func(Spec) (limit *ratelimit.Limit, text string, err error)
	// resize scales l, whose limit is given, to another size. It also returns how to
	// write the result in a Caddyfile.
	resize func(l Spec, limit *ratelimit.Limit, size int64) (Size, string)
}

var rulesOf = map[Kind]*rules{
	Window: &windowRules, Bucket: &bucketRules, Concurrent: &concurrentRules,
	Quota: &quotaRules, Bandwidth: &bandwidthRules, Capacity: &capacityRules,
}

// Name returns the option that selects a single kind, such as "quota".
func (k Kind) Name() string { return cmp.Or(rulesOf[k], new(rules)).name }

// Reason returns why a single kind does not take some options, and where they can go.
// It ends a sentence such as "ban does not work with bandwidth, …".
func (k Kind) Reason() string { return cmp.Or(rulesOf[k], new(rules)).reason }

var bucketRules = rules{
	name:   "rate",
	given:  func(l Spec) bool { return l.Rate != "" },
	own:    func(s Size) Size { return Size{Rate: s.Rate, Burst: s.Burst} },
	wanted: "a rate, such as 1000r/m",
	make: func(l Spec) (*ratelimit.Limit, string, error) {
		count, err := l.asCount("rate", l.Rate)
		if err := cmp.Or(err, syntax.CheckCount("burst", l.Burst, ratelimit.MaxSize)); err != nil {
			return nil, "", err
		}
		r, err := rate.ParseMeasured(count)
		if err != nil {
			return nil, "", syntax.BadOption("rate", "%v", err)
		}
		burst := cmp.Or(l.Burst, r.Burst)
		limit, err := ratelimit.TokenBucket(r.Count, r.Period, burst)
		return limit, l.Rate + " burst " + l.formatAmount(burst), err
	},
	// The new size is the burst. The rate grows by the same factor, and is rounded up to a
	// whole count.
	resize: func(l Spec, limit *ratelimit.Limit, size int64) (Size, string) {
		_, per, _ := strings.Cut(l.Rate, "/")
		one, _ := rate.Parse("1/" + per) // the zone's own rate has this period
		count, period := limit.Rate()
		scaled := big.NewRat(count, int64(period))
		scaled.Mul(scaled, big.NewRat(int64(one.Period), 1)).Mul(scaled, big.NewRat(size, limit.Size()))
		whole := new(big.Int).Add(scaled.Num(), scaled.Denom())
		whole.Sub(whole, big.NewInt(1)).Quo(whole, scaled.Denom())

		resized := Size{Rate: fmt.Sprintf("%vr/%s", whole, per), Burst: size}
		if whole.Cmp(big.NewInt(size)) == 0 {
			return resized, resized.Rate
		}
		return resized, fmt.Sprint(resized.Rate, " burst ", size)
	},
}

var windowRules = rules{
	name:   "events or window",
	given:  func(l Spec) bool { return l.MaxEvents != 0 || l.Window != 0 },
	own:    func(s Size) Size { return Size{MaxEvents: s.MaxEvents} },
	wanted: "a number of events (max_events in JSON)",
	make: func(l Spec) (*ratelimit.Limit, string, error) {
		switch {
		case l.Window == 0:
			return nil, "", syntax.BadOption("events", `events needs a window above zero, as in "window 1m"`)
		case l.MaxEvents == 0:
			return nil, "", syntax.BadOption("window", `window needs events above zero, as in "events 100" (max_events in JSON)`)
		}
		if err := syntax.CheckCount("events", l.MaxEvents, ratelimit.MaxSize); err != nil {
			return nil, "", err
		}
		limit, err := ratelimit.SlidingWindow(l.MaxEvents, l.Window)
		return limit, l.formatAmount(l.MaxEvents) + " per " + rate.FormatDuration(l.Window), err
	},
	resize: func(_ Spec, _ *ratelimit.Limit, size int64) (Size, string) {
		return Size{MaxEvents: size}, fmt.Sprint("events ", size)
	},
}

var concurrentRules = rules{
	name:   "concurrent",
	given:  func(l Spec) bool { return l.Concurrent != 0 },
	reason: "which hands every slot back; use it with rate or events",
	own:    func(s Size) Size { return Size{Concurrent: s.Concurrent} },
	wanted: "a number of concurrent requests",
	make: func(l Spec) (*ratelimit.Limit, string, error) {
		if err := syntax.CheckCount("concurrent", l.Concurrent, ratelimit.MaxSize); err != nil {
			return nil, "", err
		}
		limit, err := ratelimit.InFlight(l.Concurrent)
		return limit, fmt.Sprintf("%d concurrent", l.Concurrent), err
	},
	resize: func(_ Spec, _ *ratelimit.Limit, size int64) (Size, string) {
		return Size{Concurrent: size}, fmt.Sprint("concurrent ", size)
	},
}

var quotaRules = rules{
	name:   "quota",
	given:  func(l Spec) bool { return l.Quota != "" },
	own:    func(s Size) Size { return Size{Quota: s.Quota} },
	wanted: "a quota's count, such as 1_000_000",
	make: func(l Spec) (*ratelimit.Limit, string, error) {
		text, err := l.asCount("quota", l.Quota)
		if err != nil {
			return nil, "", err
		}
		count, period, err := rate.ParseQuota(text)
		if err != nil {
			return nil, "", syntax.BadOption("quota", "%v", err)
		}
		// Local would mean something else on each node.
		limit, err := ratelimit.Quota(count, period, l.TimeZone)
		if err != nil || l.TimeZone == "Local" {
			return nil, "", syntax.BadOption("timezone", "the time zone %q is unknown; write a name of the IANA database, such as Europe/Berlin or UTC", l.TimeZone)
		}
		return limit, strings.TrimSpace("quota " + l.Quota + " " + l.TimeZone), nil
	},
	resize: func(_ Spec, limit *ratelimit.Limit, size int64) (Size, string) {
		period, _ := limit.Calendar()
		quota := fmt.Sprint(size, "/", period)
		return Size{Quota: quota}, "quota " + quota
	},
}

// A bandwidth is a token bucket of bytes.
var bandwidthRules = rules{
	name:   "bandwidth",
	given:  func(l Spec) bool { return l.Bandwidth != "" },
	reason: "which counts bytes and refuses nothing; move it to a zone with a rate or a quota",
	own:    func(s Size) Size { return Size{Bandwidth: s.Bandwidth, Burst: s.Burst} },
	wanted: "a bandwidth, such as 50MB/s",
	make: func(l Spec) (*ratelimit.Limit, string, error) {
		if err := cmp.Or(l.CheckUnit("bandwidth", l.Bandwidth), syntax.CheckCount("burst", l.Burst, ratelimit.MaxSize)); err != nil {
			return nil, "", err
		}
		if rate.UnitOf(l.Bandwidth) != rate.Bytes || !strings.Contains(l.Bandwidth, "/") {
			return nil, "", syntax.BadOption("bandwidth", "bandwidth takes a size and a period, such as 5MB/s or 500KiB/s, not %q", l.Bandwidth)
		}
		r, err := rate.ParseMeasured(l.Bandwidth)
		if err != nil {
			return nil, "", syntax.BadOption("bandwidth", "%v", err)
		}
		worth := func(d time.Duration) int64 {
			return int64(min(math.Ceil(float64(r.Count)*float64(d)/float64(r.Period)), ratelimit.MaxSize))
		}
		limit, err := ratelimit.TokenBucket(r.Count, r.Period, max(cmp.Or(l.Burst, worth(time.Second)), worth(meter.MinRound)))
		text := "bandwidth " + l.Bandwidth
		if l.Burst != 0 {
			text += " burst " + l.formatAmount(l.Burst)
		}
		return limit, text, err
	},
	resize: func(_ Spec, _ *ratelimit.Limit, size int64) (Size, string) {
		bandwidth := rate.FormatAmount(size, rate.Bytes) + "/s"
		return Size{Bandwidth: bandwidth}, "bandwidth " + bandwidth
	},
}

// In a capacity zone, a key's limit is its weight: its share of the slots beside other keys.
var capacityRules = rules{
	name:   "capacity",
	given:  func(l Spec) bool { return l.Capacity != "" },
	reason: "which shares slots and keeps no count for a key; move it to a zone with a rate",
	own:    func(s Size) Size { return Size{Weight: s.Weight} },
	wanted: `a weight, as in "pro 4"`,
	make: func(l Spec) (limit *ratelimit.Limit, text string, err error) {
		if err := syntax.CheckCount("weight", l.Weight, capacity.MaxWeight); err != nil {
			return nil, "", err
		}
		slots, err := l.Slots()
		if err != nil {
			return nil, "", err
		}
		if text = "capacity " + Auto; slots > 0 {
			text = fmt.Sprint("capacity ", slots)
		}
		limit, err = ratelimit.InFlight(max(l.Weight, 1))
		return limit, text, err
	},
	resize: func(_ Spec, _ *ratelimit.Limit, size int64) (Size, string) {
		return Size{}, fmt.Sprint("capacity ", size)
	},
}

// Slots returns the number that a capacity gives, or 0 for [Auto].
func (l Spec) Slots() (int, error) {
	if l.Capacity == Auto {
		return 0, nil
	}
	slots, err := strconv.ParseInt(strings.ReplaceAll(l.Capacity, "_", ""), 10, 64)
	if err != nil || slots < 1 || slots > MaxSlots {
		return 0, syntax.BadOption("capacity", `capacity must be auto or a whole number above zero, as in "capacity 4", not %q`, l.Capacity)
	}
	return int(slots), nil
}
