package redisstore

import (
	"embed"
	"encoding/binary"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

//go:embed lua
var luaFiles embed.FS

// scriptSource joins the parts of the one script. Each uses those before it. It relies on these:
//
//   - Lua's numbers are exact up to 2^53, and the script stays below.
//   - A script may write after it has read TIME, and replicas receive its writes.
//   - Lack of memory or of replicas stops a script only at its first write, never halfway
//     (scriptVerifyOOM in Redis's script.c).
//   - valkey-go sends a script again only after NOSCRIPT, MOVED or ASK, none of which ran it.
//     It dials in its constructor, and ignores a deadline while its queue is full. So the
//     store dials in the background, and times its calls itself.
func scriptSource() string {
	var source []byte
	for _, part := range []string{"format", "plain", "number", "kind", "notes", "terms", "ledger", "bucket", "window", "quota", "slots", "pool", "record", "decide", "main"} {
		source = append(source, luaFile(part)...)
	}
	return string(source)
}

func luaFile(name string) string {
	text, _ := luaFiles.ReadFile("lua/" + name + ".lua") // embedded, so it is there
	return string(text)
}

// An operation is what a call asks of the script, as the script numbers it. A saved
// [Backlog] holds these numbers too.
type operation byte

const (
	opPlain operation = iota // opDecide, of one claim for which operand.isPlain holds
	opDecide
	opJudge
	opCheck
	opSettle
	opTally
	opLabel
	opBan
	opReset
	opInspect
	opCancel
	opAdd
	opTerms
	opAdjust
	opReport
)

// The flags of a claim, and of its outcome, as the script numbers them.
const (
	flagMonitor = 1 << iota
	flagOpen
	flagDefer
	flagHasNotes
	flagQuota
	flagEstimate
	flagHasLedger
	flagHasAccount
)

const (
	flagOK = 1 << iota
	flagCharged
	flagBanned
	flagNewBan
	flagUnlabeled
	flagPending
	flagDeferred
)

const (
	// maxExact is the largest number that the script takes. As a wait, it is
	// [ratelimit.Never].
	maxExact = 1 << 52

	maxLabel    = math.MaxUint8
	callSize    = 1 + 4
	claimSize   = 1 + ruleSize + 1 + 5*8 + 1 + 4
	outcomeSize = 1 + 8*8
)

// An operand is a claim as the script takes it.
type operand struct {
	rule             rule
	flags            byte
	cost, ahead      int64
	maxWait, overdue time.Duration
	span             time.Duration // of a ban
	label            string        // of at most maxLabel bytes
	more             string        // numbers: the lengths of later bans, or a receipt

	// These are sent only with flagHasLedger.
	plan string // of at most maxLabel bytes
	serial

	account // sent only with flagHasAccount

	// These are sent only for slots.
	report
	roster *roster
}

// isPlain reports whether a charge that fits needs nothing but the key's counts.
func (o *operand) isPlain() bool {
	steady := o.rule.kind == ratelimit.KindSlidingWindow || o.rule.kind == ratelimit.KindTokenBucket && o.rule.count > 0
	return steady && o.cost > 0 && o.flags&(flagOpen|flagHasAccount) == 0 && o.ahead == 0 && o.overdue == 0 && o.label == ""
}

// A call is one atomic step of the script. On a sharded server its keys share a
// hash tag.
type call struct {
	keys      []string
	request   []byte
	claims    int
	replySize int // if it is a decision

	deadline time.Time
	done     chan struct{}

	// Set before done is closed.
	reply string
	err   error

	// Room for the keys and the request of one claim, to save allocations.
	keyRoom     [4]string
	requestRoom [callSize + claimSize]byte
}

// spareCalls have been answered and read.
var spareCalls = sync.Pool{New: func() any { return new(call) }}

func newCall(op operation) *call {
	c, _ := spareCalls.Get().(*call)
	*c = call{}
	c.keys, c.request = c.keyRoom[:0], append(c.requestRoom[:0], byte(op), 0, 0, 0, 0)
	return c
}

// servesRequest tells decisions and settlements from probes and an operator's calls.
func (c *call) servesRequest() bool { return operation(c.request[0]) <= opSettle }

func (k keyspace) callOn(op operation, name string, o operand) *call {
	c := newCall(op)
	k.add(c, name, o)
	return c
}

// add puts a claim on the named key into a call.
func (k keyspace) add(c *call, name string, o operand) {
	if c.keys = append(c.keys, name); o.flags&flagHasNotes != 0 {
		c.keys = append(c.keys, k.inFormat(notesFormat, name))
	}
	if o.flags&flagHasLedger != 0 {
		c.keys = append(c.keys, k.inFormat(ledgerFormat, name))
	}
	if o.flags&flagHasAccount != 0 {
		c.keys = append(c.keys, k.inFormat(accountFormat, name))
	}
	c.claims, c.replySize = c.claims+1, c.replySize+outcomeSize+o.reportSize()
	binary.LittleEndian.PutUint32(c.request[1:], uint32(len(c.keys)))
	c.request = append(o.rule.appendTo(append(c.request, byte(ruleSize+len(o.rule.bounds)))), o.flags)
	c.request = appendNumbers(c.request, o.cost, int64(o.maxWait/time.Microsecond), microseconds(o.span), o.ahead, int64(o.overdue/time.Microsecond))
	c.request = append(append(c.request, byte(len(o.label))), o.label...)
	c.request = append(binary.LittleEndian.AppendUint32(c.request, uint32(len(o.more))), o.more...)
	if o.flags&flagHasLedger != 0 {
		c.request = appendNumbers(append(append(c.request, byte(len(o.plan))), o.plan...), o.Writer, o.Number, o.floor)
	}
	if o.flags&flagHasAccount != 0 {
		c.request = o.appendTo(c.request)
	}
	if o.rule.kind == ratelimit.KindInFlight {
		c.request = o.roster.appendTo(appendNumbers(c.request, o.node, o.call, o.lowest, o.held))
	}
}

// cutLabel shortens a label to what the script takes, at a character.
func cutLabel(label string) string {
	if len(label) > maxLabel {
		return strings.ToValidUTF8(label[:maxLabel], "")
	}
	return label
}

// appendNumbers encodes doubles, which are what Lua has.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

// microseconds rounds up, within the range of the script.
func microseconds(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return min(int64((d-1)/time.Microsecond)+1, maxExact)
}

// A reader consumes a reply whose length has been checked.
type reader string

func (r *reader) byte() byte {
	b := (*r)[0]
	*r = (*r)[1:]
	return b
}

func (r *reader) number() int64 {
	bits := binary.LittleEndian.Uint64([]byte((*r)[:8]))
	*r = (*r)[8:]
	return int64(math.Float64frombits(bits))
}

// text reads a length byte and that much text, or what there is of it.
func (r *reader) text() string {
	if len(*r) == 0 {
		return ""
	}
	n := min(int(r.byte()), len(*r))
	text := string((*r)[:n])
	*r = (*r)[n:]
	return text
}

func (r *reader) duration() time.Duration {
	if n := r.number(); n < maxExact {
		return time.Duration(n) * time.Microsecond
	}
	return ratelimit.Never
}
