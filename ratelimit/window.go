package ratelimit

import "time"

const (
	// exactMarks is how many instants a key's window keeps apart.
	exactMarks = 10_000
	// mergeSlots is how many more it may add: one for each slot of the window.
	mergeSlots = 1_000
)

// windowStart returns the oldest instant that still counts at now.
func windowStart(now, window int64) int64 { return now - window + 1 }

// untilAtMost returns how long it takes until the window holds at most n events.
func (t *timeline) untilAtMost(n, now, window int64) time.Duration {
	if t.countSince(windowStart(now, window)) <= n {
		return 0
	}
	return time.Duration(window - (now - t.lastBeyond(n)))
}

// slotWidth is how far merging can move an event.
func slotWidth(window int64) int64 { return max(window/mergeSlots, 1) }

// record adds n events at now. Past exactMarks it moves the previous mark up to
// now if both lie in one slot. Moving events later can only delay their expiry.
func (t *timeline) record(now, n, window int64) {
	if live := t.live(); len(live) >= exactMarks {
		if last := &live[len(live)-1]; last.at >= now-now%slotWidth(window) {
			last.at = now
		}
	}
	t.add(now, n)
}

// retract takes back n events recorded at the instant, which merging may have
// moved within its slot. If they are gone, the marks that follow are left alone.
func (t *timeline) retract(at, n, window int64) {
	width := slotWidth(window)
	if i := t.search(at); i < len(t.marks) && t.marks[i].at/width == at/width {
		t.remove(i, n)
	}
}
