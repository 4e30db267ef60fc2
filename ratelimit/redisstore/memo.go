package redisstore

import (
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// An outcome is repeated for at most maxAge. From refreshAge on one caller asks
// the server again, so that a flood never arrives there all at once.
const (
	maxAge     = 900 * time.Millisecond
	refreshAge = 500 * time.Millisecond
)

// A memo is the last outcome of a bucket. It answers only the same question.
type memo struct {
	question operand
	binding  bool // it came from Decide, so any ban has begun
	outcome  ratelimit.Outcome

	received, refresh, expires time.Time
	due                        time.Time // when the refusal may end

	refusals int64 // repeated from here, and not yet counted on the server
}

// set keeps the outcome of a call that was sent at the given time.
func (m *memo) set(op operation, c *Claim, sent time.Time) {
	m.question, m.binding, m.outcome = c.operand(), op == opDecide, c.Outcome
	m.outcome.NewBan, m.outcome.Unlabeled = false, false

	// The server spoke between sent and received. Counting from the first never
	// refuses for too long, and from the second never promises too early.
	m.received, m.refresh, m.expires = time.Now(), sent.Add(refreshAge), sent.Add(maxAge)
	m.due = m.expires
	if c.Banned {
		m.expires = sent.Add(min(maxAge, c.banLeft))
	} else if !c.OK && c.RetryAfter != ratelimit.Never {
		m.due = sent.Add(min(maxAge, c.RetryAfter-m.question.maxWait))
	}
}

// answer sets the claim's outcome, or reports that the server must be asked.
func (m *memo) answer(op operation, c *Claim, now time.Time) bool {
	switch {
	case !now.Before(m.expires) || m.question != c.operand() || op == opDecide && !m.binding:
		return false
	case !now.Before(m.due):
		if op == opDecide {
			m.spend(now)
		}
		return false
	case now.After(m.refresh):
		m.refresh = m.expires
		return false
	}
	age := max(now.Sub(m.received), 0)
	c.Outcome = m.outcome
	c.RetryAfter, c.Reset = shorten(c.RetryAfter, age), shorten(c.Reset, age)
	return true
}

// spend gives the tokens that have come due to the caller that goes to ask for
// them. The others stay refused until a bucket can have refilled again, or each
// token would send a whole flood to the server.
func (m *memo) spend(now time.Time) {
	if q := &m.question; q.rule.kind == ratelimit.KindTokenBucket {
		refill := q.rule.timeToRefill(q.cost)
		m.received, m.due = now, m.due.Add(refill)
		m.outcome.RetryAfter, m.outcome.Reset = refill+q.maxWait, refill
	}
}

// noteCharge takes in a later outcome that is not itself remembered.
func (m *memo) noteCharge(c *Claim) {
	switch {
	case m.question != c.operand(), !m.outcome.OK && c.leavesRoom():
		m.expires = time.Time{}
	case m.outcome.OK:
		m.refresh = time.Time{} // the charge may have begun a refusal
	}
}

func shorten(wait, by time.Duration) time.Duration {
	if wait == ratelimit.Never {
		return wait
	}
	return max(wait-by, 0)
}
