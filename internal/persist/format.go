// Package persist keeps counts and bans in Caddy's storage across restarts.
package persist

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"math"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/identity"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// Every release must read every earlier format. Integers are big-endian. A snapshot is:
//
//	16 bytes  the magic
//	4         the format
//	8         when it was taken, in Unix nanoseconds
//	...       in format 1 the entries; in format 2 an index of the parts that hold them
//	4         the CRC-32C of all that comes before
//
// An entry is four fields, each after its length in 8 bytes: the zone's name; a text that
// tells zones of one name apart; a mark, or nothing; and the counts, as package ratelimit
// writes them.
//
// Parts are named <instance id>.parts/<a or b>/<n>. One holds up to 4 MiB on the file system,
// and 240 KiB in other storages, some of which cap a value.
const (
	magic = "caddy-rate-limit"

	wholeFormat = 1 // the value holds the entries
	splitFormat = 2 // the value is an index, and the entries are in its parts

	headerSize   = len(magic) + 4 + 8
	checksumSize = 4

	// What an entry's third field can hold, besides nothing.
	inFlightMark  = "1"
	continuedMark = "+"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// errUnreadable marks the errors that lie in a snapshot, and not in the storage.
var errUnreadable = errors.New("the snapshot is unreadable")

func unreadable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errUnreadable, fmt.Sprintf(format, args...))
}

// seal returns the value that is stored under the snapshot's key.
func seal(format uint32, taken time.Time, body []byte) []byte {
	value := append(make([]byte, 0, headerSize+len(body)+checksumSize), magic...)
	value = binary.BigEndian.AppendUint32(value, format)
	value = append(binary.BigEndian.AppendUint64(value, uint64(taken.UnixNano())), body...)
	return binary.BigEndian.AppendUint32(value, crc32.Checksum(value, castagnoli))
}

// unseal is the inverse of seal.
func unseal(value []byte) (format uint32, taken time.Time, body []byte, err error) {
	if !bytes.HasPrefix([]byte(magic), value[:min(len(value), len(magic))]) {
		return 0, taken, nil, unreadable("it is not a snapshot of this module")
	}
	if len(value) < headerSize+checksumSize {
		return 0, taken, nil, unreadable("it is cut short")
	}
	if format = binary.BigEndian.Uint32(value[len(magic):]); format != wholeFormat && format != splitFormat {
		return 0, taken, nil, unreadable("it has format version %d, and this release reads up to %d; a newer release may have written it", format, splitFormat)
	}
	value, checksum := value[:len(value)-checksumSize], value[len(value)-checksumSize:]
	if crc32.Checksum(value, castagnoli) != binary.BigEndian.Uint32(checksum) {
		return 0, taken, nil, unreadable("it has format version %d, but its checksum is wrong, so it is cut short or corrupt", format)
	}
	return format, time.Unix(0, int64(binary.BigEndian.Uint64(value[len(magic)+4:]))), value[headerSize:], nil
}

// writeEntries writes an entry for each piece of each zone's counts.
func writeEntries(w io.Writer, zones []*zone.Zone, pieces func(*zone.Zone) iter.Seq[[]byte]) error {
	var head []byte
	for _, z := range zones {
		id := z.Identity()
		fields := [3]string{id.Name, id.Limit}
		if id.InFlight {
			fields[2] = inFlightMark
		}
		for counts := range pieces(z) {
			head = head[:0]
			for _, text := range fields {
				head = append(binary.BigEndian.AppendUint64(head, uint64(len(text))), text...)
			}
			for _, data := range [][]byte{binary.BigEndian.AppendUint64(head, uint64(len(counts))), counts} {
				if _, err := w.Write(data); err != nil {
					return err
				}
			}
			fields = [3]string{2: continuedMark}
		}
	}
	return nil
}

// readEntries returns the zones of the entries in r. It calls visit with each
// piece of counts, which is valid during the call, and the index of its zone.
func readEntries(r io.Reader, visit func(zone int, counts []byte)) (zones []identity.ID, err error) {
	var fields [4]bytes.Buffer
	for {
		for i := range fields {
			var length uint64
			err := binary.Read(r, binary.BigEndian, &length)
			if i == 0 && errors.Is(err, io.EOF) {
				return zones, nil
			}
			if fields[i].Reset(); err == nil {
				_, err = io.CopyN(&fields[i], r, int64(min(length, math.MaxInt64)))
			}
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return nil, unreadable("it is cut short")
			} else if err != nil {
				return nil, err
			}
		}
		if fields[2].String() != continuedMark || len(zones) == 0 {
			zones = append(zones, identity.ID{Name: fields[0].String(), Limit: fields[1].String(), InFlight: fields[2].Len() > 0})
		}
		visit(len(zones)-1, fields[3].Bytes())
	}
}
