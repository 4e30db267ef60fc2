package ratelimit

import (
	"slices"
	"sort"
)

// A timeline holds events in order of time. Running totals let any span be
// counted by binary search, whatever the events cost.
type timeline struct {
	marks []mark
	start int   // marks before this one are dropped
	base  int64 // the running total before marks[start]
}

// A mark stands for all the events of one instant.
type mark struct {
	at int64
	// total counts the events up to and including these. It may wrap around:
	// only differences are used.
	total int64
}

func (t *timeline) live() []mark { return t.marks[t.start:] }

// search returns the index of the first mark at or after the instant. It is
// quickest near the start, where marks expire.
func (t *timeline) search(at int64) int {
	low, step := t.start, 1
	for ; low+step <= len(t.marks) && t.marks[low+step-1].at < at; step *= 2 {
		low += step
	}
	for step /= 2; step > 0; step /= 2 {
		if low+step <= len(t.marks) && t.marks[low+step-1].at < at {
			low += step
		}
	}
	return low
}

// before returns the running total before the mark at index i.
func (t *timeline) before(i int) int64 {
	if i == t.start {
		return t.base
	}
	return t.marks[i-1].total
}

// countSince counts the events at or after the instant.
func (t *timeline) countSince(at int64) int64 { return t.countFrom(t.search(at)) }

// countFrom counts the events from the mark at index i on.
func (t *timeline) countFrom(i int) int64 { return t.before(len(t.marks)) - t.before(i) }

// lastBeyond returns the instant of the newest event that has n newer ones. The
// timeline must hold more than n events.
func (t *timeline) lastBeyond(n int64) int64 {
	live, total := t.live(), t.before(len(t.marks))
	return live[sort.Search(len(live), func(i int) bool { return total-live[i].total <= n })].at
}

// add records n events. It is cheap for instants at or near the end.
func (t *timeline) add(at, n int64) {
	if len(t.marks) == cap(t.marks) {
		t.repack()
	}
	i := len(t.marks)
	for i > t.start && t.marks[i-1].at >= at {
		i--
	}
	if i == len(t.marks) {
		t.marks = append(t.marks, mark{at, t.before(i) + n})
		return
	}
	if t.marks[i].at != at {
		t.marks = slices.Insert(t.marks, i, mark{at, t.before(i)})
	}
	t.shift(i, n)
}

// remove takes up to n events from the mark at index i.
func (t *timeline) remove(i int, n int64) {
	t.shift(i, -min(n, t.marks[i].total-t.before(i)))
	if t.marks[i].total == t.before(i) {
		t.marks = slices.Delete(t.marks, i, i+1)
	}
}

func (t *timeline) shift(from int, n int64) {
	for i := from; i < len(t.marks); i++ {
		t.marks[i].total += n
	}
}

// dropBefore forgets the events strictly older than the instant, and counts
// them.
func (t *timeline) dropBefore(at int64) int64 { return t.drop(t.search(at)) }

// dropOldest forgets the n oldest events. The timeline must hold as many.
func (t *timeline) dropOldest(n int64) {
	live := t.live()
	whole := sort.Search(len(live), func(i int) bool { return live[i].total-t.base > n })
	part := n - t.drop(t.start+whole)
	t.base += part
}

// drop forgets the marks before index i, and counts their events.
func (t *timeline) drop(i int) int64 {
	dropped := t.before(i) - t.base
	t.start, t.base = i, t.base+dropped
	if cap(t.marks) > 8*roomFor(len(t.live())) {
		t.repack()
	}
	return dropped
}

// repack moves the live marks to the front of an array with room to spare. A
// steady stream of events keeps its array.
func (t *timeline) repack() {
	live := t.live()
	if want := roomFor(len(live)); cap(t.marks) < want-len(live)/4 || cap(t.marks) > 4*want {
		t.marks = make([]mark, 0, want)
	}
	t.marks, t.start = append(t.marks[:0], live...), 0
}

func roomFor(marks int) int { return marks + marks/2 + 3 }
