package redisstore

import (
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/redistest"
	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Servers that hold these values are in use: no release may read them otherwise.
var formatOne = []struct {
	zone        string
	limit       *ratelimit.Limit
	name, value string
	status      ratelimit.Status
}{
	{
		"api", tokenBucket(7, 10*time.Second, 5),
		"1:{0c207761}:AAAAAAAAAAAAAAAAwAACAQEg:api",
		"01010000000000001440000000000058bb40000000205fa00242" + // format, limit
			"80043b515ae82a43801262585ae82a43801262585ae82a43000000000000f03f" + // stamp, bannedUntil, keptUntil, refusals
			"03474554" + // label
			"0000000000001040000000c00b5ae641", // owed, part
		ratelimit.Status{Label: "GET", RetryAfter: time.Minute, Ban: time.Minute, Refusals: 1, Used: 5},
	},
	{
		"login", window(5, time.Hour),
		"1:{0c207761}:AAAAAAAAAAAAAAAAwAACAQEg:login",
		"0102000000000000144000000000000000000000008074d2ea41" + // format, limit
			"80043b515ae82a43801262585ae82a43804c62fe5be82a43000000000000f03f" + // stamp, bannedUntil, keptUntil, refusals
			"03474554" + // label
			"000000000000000000000000000014400000000002000000" + // base, total, first, stop
			"00801c515ae82a43000000000000004080043b515ae82a430000000000001440", // two marks
		ratelimit.Status{Label: "GET", RetryAfter: time.Hour - time.Second, Ban: time.Minute, Refusals: 1, Used: 5},
	},
}

func TestFormatOne(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	key := ratelimit.NetworkKey(netip.MustParseAddr("192.0.2.1"), 32)
	for _, fixture := range formatOne {
		r := newInRedis(t, server.URL())
		name, value := string(r.store.keys)+fixture.name, string(must(hex.DecodeString(fixture.value)))
		r.decide(claim(fixture.zone, key, fixture.limit, 2))
		r.advance(time.Second)
		r.decide(claim(fixture.zone, key, fixture.limit, 3))
		r.decide(claim(fixture.zone, key, fixture.limit, 3))
		r.label(fixture.zone, key, "GET")
		r.ban(fixture.zone, key, fixture.limit, time.Minute)
		equal(t, "what is written", strings.Join(server.Do("GET", name), ""), value)

		server.Do("SET", name, value)
		fixture.status.Key = key
		status, _ := r.inspect(fixture.zone, key, always(fixture.limit))
		status.Limit = nil
		equal(t, "what is read", status, fixture.status)
	}
}

func TestAnUnknownFormatIsLeftAlone(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	s, changes := watched(t, server.URL(), ample)
	limit, ctx := tokenBucket(1, time.Hour, 100), t.Context()
	for zone, write := range map[string]string{"newer": "SET", "list": "RPUSH", "short": "SET"} {
		name, value := s.keys.name(zone, customer), "\x02 a newer format"
		if zone == "short" {
			value = "\x01 too short"
		}
		server.Do(write, name, value)
		before := server.Do("DUMP", name)[0]
		decide(t, s, claim(zone, neighbour, limit, 1))

		_, alone := s.Decide(ctx, []Claim{claim(zone, customer, limit, 1)})
		_, together := s.Decide(ctx, []Claim{claim(zone, neighbour, limit, 1), claim(zone, customer, limit, 1)})
		status, _, _ := s.Inspect(ctx, zone, neighbour, always(limit))
		equal(t, "what the other claim has left", status.Remaining, 99)
		_, _, inspected := s.Inspect(ctx, zone, customer, always(limit))
		for _, err := range []error{
			alone, together, inspected, s.Ban(ctx, zone, customer, limit, time.Hour), s.Reset(ctx, zone, customer), s.ResetAll(ctx, zone),
		} {
			if !errors.Is(err, errFormat) {
				t.Errorf("%s: got %v", zone, err)
			}
		}
		equal(t, "the value", server.Do("DUMP", name)[0], before)
		equal(t, "other keys after ResetAll", server.Do("EXISTS", s.keys.name(zone, neighbour))[0], "0")
	}
	changes.expect()
}

// Whatever is done to a key, it expires, and only once it is as good as new.
func TestKeysExpireWhenAsGoodAsNew(t *testing.T) {
	server := redistest.Start(t, redistest.Options{})
	random := rand.New(rand.NewPCG(1, 0))
	for _, limit := range []*ratelimit.Limit{tokenBucket(3, 7*time.Second, 50), window(50, 2*time.Minute)} {
		r := newInRedis(t, server.URL())
		name := r.store.keys.name("z", customer)
		for range 200 {
			r.advance(time.Duration(random.IntN(3000)) * time.Millisecond)
			switch _, handBack := r.decide(claim("z", customer, limit, pick[int64](random, 1, 1, 1, 1, 1, 2, 20))); random.IntN(20) {
			case 0:
				handBack(0)
			case 1:
				r.ban("z", customer, limit, time.Duration(random.IntN(10))*time.Second)
			case 2:
				r.label("z", customer, "label")
			case 3:
				r.reset("z", customer)
			}
			expires := must(strconv.ParseInt(server.Do("PEXPIRETIME", name)[0], 10, 64))
			if expires == -2 {
				continue // there is no key
			}
			life := time.UnixMilli(expires).Sub(r.clock.Now())
			if life <= 0 || life > 2*limit.Window()+6*time.Second {
				t.Fatalf("the key lives for %v", life)
			}
			r.advance(life)
			status, _ := r.inspect("z", customer, always(limit))
			equal(t, "what is left at expiry", status.Remaining, limit.Size())
			r.advance(-life)
		}
	}

	s := started(t, server.URL())
	decide(t, s, claim("dry", customer, tokenBucket(0, time.Second, 1), 1))
	decide(t, s, claim("slow", customer, tokenBucket(1, year, ratelimit.MaxSize), ratelimit.MaxSize))
	noError(t, s.Ban(t.Context(), "banned", customer, window(1, time.Second), ratelimit.Never))
	noError(t, s.SetLabel(t.Context(), "unknown", customer, "label"))
	for _, name := range server.Do("KEYS", "*") {
		if server.Do("PTTL", name)[0] == "-1" {
			t.Errorf("%s never expires", name)
		}
	}
}

func TestAClockThatStepsBackGrantsNothing(t *testing.T) {
	url := redistest.Start(t, redistest.Options{}).URL()
	for _, limit := range []*ratelimit.Limit{tokenBucket(2, time.Minute, 2), window(2, 30*time.Second)} {
		s := steps{t, newInRedis(t, url)}
		s.allowed(claim("z", customer, limit, 1))
		s.advance(-time.Hour)
		s.allowed(claim("z", customer, limit, 1))
		s.advance(time.Hour)
		s.denied(claim("z", customer, limit, 1), 30*time.Second)
	}
}

func TestALargeWindowTakesBoundedWorkAndRoom(t *testing.T) {
	const events, marks = 1_000_000, 10_000
	server := redistest.Start(t, redistest.Options{})
	r := newInRedis(t, server.URL())
	s, limit, name := steps{t, r}, window(events, time.Hour), r.store.keys.name("z", customer)

	// The first marks are written directly: one event each, a millisecond apart.
	s.allowed(claim("z", customer, limit, 1))
	value := []byte(server.Do("GET", name)[0])
	head, start := value[:len(value)-24-16], r.clock.Now().UnixMicro()
	value = append(appendNumbers(head, 0, marks), 0, 0, 0, 0, marks&0xff, marks>>8, 0, 0)
	for i := range int64(marks) {
		value = appendNumbers(value, start+i*1000, i+1)
	}
	server.Do("SET", name, string(value), "KEEPTTL")
	r.advance(marks * time.Millisecond)

	var handBack func(int)
	for i := range 400 { // 40 s, which is 12 slots of 3.6 s
		r.advance(100 * time.Millisecond)
		if undo := s.allowed(claim("z", customer, limit, 1)); i == 100 {
			handBack = undo
		}
	}
	handBack(0)
	s.remaining("z", customer, limit, events-marks-399)
	if grown := must(strconv.Atoi(server.Do("STRLEN", name)[0])) - len(value); grown > 12*16 {
		t.Errorf("400 events took %d bytes", grown)
	}

	r.advance(time.Hour - 44*time.Second) // most of the first marks are out
	before := server.Calls("getrange")
	if late := s.outcome(claim("z", customer, limit, events-399)).RetryAfter - 3999*time.Millisecond; late < 0 || late > time.Hour/1000 {
		t.Errorf("merging frees quota %v late", late)
	}
	s.allowed(claim("z", customer, limit, 1))
	if reads := server.Calls("getrange") - before; reads > 100 {
		t.Errorf("two decisions made %d reads", reads)
	}
	s.remaining("z", customer, limit, events-3999-400)
	if size := must(strconv.Atoi(server.Do("STRLEN", name)[0])); size > len(value)/2 {
		t.Errorf("the value still has %d bytes", size)
	}
}

func TestFormatFive(t *testing.T) {
	const (
		name  = "1:{0c207761}:AAAAAAAAAAAAAAAAwAACAQEg:streams"
		value = "050300000000000008400000000000000000000000000000000000801c515ae82a4300000000000000000000000000000000000000000000000000" + // head
			"0000000000000000000000000000000000000000" + // pool
			"d2d7974763c4294300000000000008400000000000000040000000000000f03f000000000000f03f00801c515ae82a43000000000000000000000000000000000000000000000000" + // a node that holds one slot
			"100000000000000000000040000000000000f03f00000000" // and was granted another
	)
	server, key := redistest.Start(t, redistest.Options{}), ratelimit.NetworkKey(netip.MustParseAddr("192.0.2.1"), 32)
	r := newInRedis(t, server.URL())
	c := claim("streams", key, must(ratelimit.InFlight(3)), 1)
	server.Do("SET", string(r.store.keys)+name, string(must(hex.DecodeString(value))))
	equal(t, "the third slot", decide(t, r.store, c).OK, true)
	equal(t, "a fourth", decide(t, r.store, c).OK, false)
}
