package redisstore

import (
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const (
	// An outcome is repeated for at most maxAge. From refreshAge on one caller asks
	// the server again, so that a flood never arrives there all at once.
	maxAge     = 900 * time.Millisecond
	refreshAge = 500 * time.Millisecond

	// pendingAge is for a refusal that any node's next settlement may end.
	pendingAge = 50 * time.Millisecond

	// A refused key may put this many new questions to the server. Once it asks
	// more without a pause, it is a flood, and gets estimates.
	freeQuestions = 3
)

// A recollection is how well a memo answers a claim.
type recollection int

const (
	unknown   recollection = iota
	mustAsk                // this caller was chosen to ask the server for all
	estimated              // it is refused, but its wait is an estimate
	exact
)

// A memo is the last outcome of a bucket.
type memo struct {
	question operand
	binding  bool // it did not come from Check, so any ban has begun
	outcome  ratelimit.Outcome

	sent, received, refresh, expires time.Time
	due                              time.Time     // when the refusal may end
	banLeft, reset                   time.Duration // as the server gave them

	questions int   // new ones that were let through to the server
	refusals  int64 // repeated from here, and not yet counted on the server
}

// set keeps the outcome of a call that was under way between the given times.
func (m *memo) set(op operation, c *Claim, sent, received time.Time) {
	m.question, m.binding, m.outcome = c.operand(), op != opCheck, c.Outcome
	m.outcome.NewBan, m.outcome.BanLength, m.outcome.Unlabeled, m.outcome.Charged = false, 0, false, false
	m.banLeft, m.reset = c.banLeft, c.Reset

	// The server spoke between sent and received. Counting from the first never
	// refuses for too long, and from the second never promises too early.
	m.sent, m.received, m.refresh, m.expires = sent, received, sent.Add(refreshAge), sent.Add(maxAge)
	m.due = m.expires
	if c.Banned {
		m.expires = sent.Add(min(maxAge, c.banLeft))
	} else if !c.OK && c.RetryAfter != ratelimit.Never {
		m.due = sent.Add(min(maxAge, c.RetryAfter-m.question.maxWait))
	}
	if c.Pending {
		m.expires = sent.Add(pendingAge)
	}
}

// answer sets the claim's outcome, if it returns estimated or exact.
func (m *memo) answer(op operation, c *Claim, now time.Time) recollection {
	if !now.Before(m.expires) || op != opCheck && !m.binding {
		return unknown
	}
	outcome, how := m.outcome, exact
	if question := c.operand(); question != m.question {
		if outcome, how = m.estimate(&question, now); how == unknown {
			return unknown
		}
	} else if !now.Before(m.due) {
		if op == opDecide && m.question.rule.kind == ratelimit.KindTokenBucket {
			m.spend(now)
			return mustAsk
		}
		return unknown
	} else {
		age := max(now.Sub(m.received), 0)
		outcome.RetryAfter, outcome.Reset = shorten(outcome.RetryAfter, age), shorten(outcome.Reset, age)
	}
	if now.After(m.refresh) {
		if m.refresh = m.expires; outcome.OK {
			return unknown
		}
		return mustAsk
	}
	c.Outcome = outcome
	return how
}

// estimate answers another question than the memo's own, if the memo proves that
// it is refused too.
func (m *memo) estimate(q *operand, now time.Time) (ratelimit.Outcome, recollection) {
	out, age := m.outcome, now.Sub(m.sent)
	need, left := q.cost+q.ahead, out.Remaining
	if q.flags&flagOpen != 0 && q.maxWait == 0 {
		need = q.cost // those ahead are about to be refused as well
	}
	if q.flags&flagEstimate != 0 && q.rule.kind == ratelimit.KindQuota {
		need = 1 + need - q.cost // the estimate shrinks to what is left
	}
	switch {
	case out.Banned:
		if q.cost < m.question.cost || q.rule != m.question.rule {
			out.RetryAfter = m.banLeft
		}
	case out.OK, out.Pending, q.account != m.question.account, q.rule != m.question.rule, q.cost == 0, need <= left,
		q.span > 0 && q.flags&flagMonitor == 0,            // it would begin a ban
		q.flags&flagOpen != 0 && q.cost < m.question.cost: // it may only be pending
		return out, unknown
	case q.cost > q.ceiling:
		out.RetryAfter = ratelimit.Never
	case q.rule.kind == ratelimit.KindTokenBucket:
		out.RetryAfter = m.reset + min(q.rule.timeToRefill(need-min(left+1, q.rule.size)), ratelimit.Never-m.reset)
		if out.RetryAfter-age <= q.maxWait {
			return out, unknown
		}
	case m.reset <= age:
		return out, unknown
	case need == left+1, q.rule.kind == ratelimit.KindQuota:
		out.RetryAfter = m.reset
	case need > m.question.cost+m.question.ahead || out.RetryAfter == ratelimit.Never:
		out.RetryAfter = max(m.reset, time.Duration(q.rule.period)*time.Microsecond)
	}
	out.RetryAfter = shorten(out.RetryAfter, age)
	out.Reset = min(shorten(m.reset, age), out.RetryAfter)
	return out, estimated
}

// spend gives the tokens that have come due to the caller that goes to ask for
// them. The others stay refused until a bucket can have refilled again, or each
// token would send a whole flood to the server.
func (m *memo) spend(now time.Time) {
	refill := m.question.rule.timeToRefill(m.question.cost)
	m.received, m.due = now, m.due.Add(refill)
	m.outcome.RetryAfter, m.outcome.Reset = refill+m.question.maxWait, refill
}

// noteCharge takes in a later outcome that is not itself remembered.
func (m *memo) noteCharge(c *Claim) {
	switch {
	case m.question.rule != c.rule, m.question.ceiling != c.Ceiling(), m.outcome.Banned, !m.outcome.OK && c.leavesRoom():
		m.expires = time.Time{}
	case c.Deferred: // it has not taken the tokens that spend gave it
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
