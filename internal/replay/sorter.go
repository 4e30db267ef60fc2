package replay

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"slices"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/accesslog"
)

const (
	sorterMemory   = 4 << 20
	recordOverhead = 64
	sortKeySize    = 3 * 8
)

// A sorter puts any number of requests in the order in which they began, in
// bounded memory. No fixed look-ahead would do: a WebSocket is logged hours after
// it began.
//
// It is a merge sort with replacement selection, so a log that is nearly in order
// makes a single run.
type sorter struct {
	spool
	pending minHeap[pendingRecord]
	held    int // bytes in pending
	last    pendingRecord
	scratch []byte
}

type pendingRecord struct {
	run    int
	record []byte
}

func newSorter() *sorter {
	return &sorter{pending: minHeap[pendingRecord]{less: func(a, b pendingRecord) bool {
		return a.run < b.run || a.run == b.run && bytes.Compare(a.record, b.record) < 0
	}}}
}

// insert takes a request. Those that began at one instant are ordered by when
// their files begin and then by line, whatever order the files come in.
func (s *sorter) insert(e *accesslog.Entry, fileStart time.Time, line int64) error {
	s.scratch = s.scratch[:0]
	for _, n := range [...]int64{e.Start.UnixNano(), fileStart.UnixNano(), line} {
		s.scratch = binary.BigEndian.AppendUint64(s.scratch, uint64(n)^1<<63)
	}
	s.scratch = appendEntry(s.scratch, e)
	p := pendingRecord{s.last.run, slices.Clone(s.scratch)}
	if bytes.Compare(p.record, s.last.record) < 0 {
		p.run++
	}
	s.pending.push(p)
	s.held += len(p.record) + recordOverhead
	return s.shrinkTo(sorterMemory)
}

func (s *sorter) shrinkTo(size int) error {
	for s.held > size && s.err == nil {
		p := s.pending.pop()
		if p.run != s.last.run {
			_ = s.endRun() // the error is in s.err
		}
		s.add(p.record)
		s.last, s.held = p, s.held-len(p.record)-recordOverhead
	}
	return s.err
}

// each ends the input, and calls visit for the requests in order.
func (s *sorter) each(visit func(*accesslog.Entry)) error {
	_ = s.shrinkTo(0) // the error is in s.err
	if err := s.endRun(); err != nil {
		return err
	}
	heads := minHeap[*cursor]{less: func(a, b *cursor) bool { return bytes.Compare(a.record, b.record) < 0 }}
	runs := s.runs()
	for _, run := range runs {
		if run.next() {
			heads.push(run)
		}
	}
	for heads.Len() > 0 {
		run := heads.pop()
		visit(readEntry(run.record[sortKeySize:]))
		if run.next() {
			heads.push(run)
		}
	}
	for _, run := range runs {
		if run.err != nil {
			return run.err
		}
	}
	return nil
}

func textsOf(e *accesslog.Entry) [9]*string {
	return [...]*string{&e.RemoteIP, &e.RemotePort, &e.ClientIP, &e.User, &e.Proto, &e.Method, &e.Host, &e.URI, &e.Outcome}
}

func appendEntry(record []byte, e *accesslog.Entry) []byte {
	for _, n := range [...]int64{e.Start.UnixNano(), int64(e.Duration), int64(e.Status), int64(e.Traits)} {
		record = binary.AppendVarint(record, n)
	}
	for _, text := range textsOf(e) {
		record = appendText(record, *text)
	}
	for name, values := range e.Header {
		for _, value := range values {
			record = appendText(appendText(record, name), value)
		}
	}
	return record
}

func readEntry(record fields) *accesslog.Entry {
	e := &accesslog.Entry{
		Start: time.Unix(0, record.number()), Duration: time.Duration(record.number()),
		Status: int(record.number()), Traits: accesslog.Traits(record.number()), Header: http.Header{},
	}
	for _, text := range textsOf(e) {
		*text = record.text()
	}
	for len(record) > 0 {
		name := record.text()
		e.Header[name] = append(e.Header[name], record.text())
	}
	return e
}
