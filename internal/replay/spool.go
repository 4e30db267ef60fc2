package replay

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"
)

const (
	spoolMemory = 1 << 20
	spoolBlock  = 32 << 10
)

// A spool keeps runs of records for later passes. They are compressed, and once
// they outgrow memory they go to a private temporary file.
type spool struct {
	packer *s2.Writer // of the run being written
	err    error

	memory []byte
	file   *os.File
	size   int64
	ends   []int64 // of each finished run
}

// add appends to the current run. An error is kept for endRun.
func (s *spool) add(record []byte) {
	if s.packer == nil {
		s.packer = s2.NewWriter(s, s2.WriterConcurrency(1), s2.WriterBlockSize(spoolBlock))
	}
	var room [binary.MaxVarintLen64]byte
	_, _ = s.packer.Write(binary.AppendUvarint(room[:0], uint64(len(record))))
	_, _ = s.packer.Write(record)
}

func (s *spool) endRun() error {
	if s.packer != nil {
		_ = s.packer.Close()
		s.packer, s.ends = nil, append(s.ends, s.size)
	}
	return s.err
}

// Write is for the packer.
func (s *spool) Write(p []byte) (int, error) {
	s.memory, s.size = append(s.memory, p...), s.size+int64(len(p))
	if s.file == nil && s.size < spoolMemory {
		return len(p), nil
	}
	if err := s.spill(); err != nil && s.err == nil {
		s.err = fmt.Errorf("large logs need a temporary file: %w; set TMPDIR to a folder with room", err)
	}
	s.memory = s.memory[:0]
	return len(p), s.err
}

func (s *spool) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "caddy-replay"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // where that works, not even a crash leaves it behind
	}
	_, err = s.file.Write(s.memory)
	return err
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name())
	}
}

// runs returns a cursor before the first record of each finished run.
func (s *spool) runs() (cursors []*cursor) {
	var data io.ReaderAt = bytes.NewReader(s.memory)
	if s.file != nil {
		data = s.file
	}
	var start int64
	for _, end := range s.ends {
		unpacker := s2.NewReader(io.NewSectionReader(data, start, end-start), s2.ReaderMaxBlockSize(spoolBlock))
		cursors, start = append(cursors, &cursor{reader: bufio.NewReader(unpacker)}), end
	}
	return cursors
}

// A cursor reads one run. Its record is valid until the next call of next.
type cursor struct {
	reader *bufio.Reader
	record []byte
	err    error
}

func (c *cursor) next() bool {
	size, err := binary.ReadUvarint(c.reader)
	if err == nil {
		c.record = slices.Grow(c.record[:0], int(size))[:size]
		_, err = io.ReadFull(c.reader, c.record)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		c.err = fmt.Errorf("reading the temporary file: %w", err)
	}
	return err == nil
}

// fields reads back what binary.AppendVarint and appendText wrote.
type fields []byte

func appendText(record []byte, text string) []byte {
	return append(binary.AppendVarint(record, int64(len(text))), text...)
}

func (f *fields) number() int64 {
	n, size := binary.Varint(*f)
	*f = (*f)[size:]
	return n
}

func (f *fields) text() string {
	size := f.number()
	text := string((*f)[:size])
	*f = (*f)[size:]
	return text
}
