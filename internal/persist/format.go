// Package persist keeps counts and bans in Caddy's storage across restarts.
package persist

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

// The layout of a snapshot is in docs/operations.md. Every release must read
// every earlier version.
const (
	magic   = "caddy-rate-limit"
	version = 1

	checksumSize = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type snapshot struct {
	taken  time.Time
	zones  []zone.Identity
	counts [][]byte // of each zone
}

func encode(zones []*zone.Zone, taken time.Time) []byte {
	size := int64(0)
	for _, z := range zones {
		size += z.Summary().MemoryBytes * 2 / 3
	}
	data := append(make([]byte, 0, size), magic...)
	data = binary.BigEndian.AppendUint32(data, version)
	data = binary.BigEndian.AppendUint64(data, uint64(taken.UnixNano()))
	for _, z := range zones {
		id, inFlight := z.Identity(), ""
		if id.InFlight {
			inFlight = "1"
		}
		for _, text := range []string{id.Name, id.Limit, inFlight} {
			data = appendField(data, func(dst []byte) []byte { return append(dst, text...) })
		}
		data = appendField(data, z.AppendSnapshot)
	}
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// appendField puts the length before whatever fill appends.
func appendField(data []byte, fill func([]byte) []byte) []byte {
	start := len(data)
	data = fill(binary.BigEndian.AppendUint64(data, 0))
	binary.BigEndian.PutUint64(data[start:], uint64(len(data)-start-8))
	return data
}

var errTruncated = errors.New("it is cut short")

func decode(data []byte) (snapshot, error) {
	const headerSize = len(magic) + 4 + 8
	if !bytes.HasPrefix([]byte(magic), data[:min(len(data), len(magic))]) {
		return snapshot{}, errors.New("it is not a snapshot of this module")
	}
	if len(data) < headerSize+checksumSize {
		return snapshot{}, errTruncated
	}
	if v := binary.BigEndian.Uint32(data[len(magic):]); v != version {
		return snapshot{}, fmt.Errorf("it has format version %d, and this release reads %d; a newer release may have written it", v, version)
	}
	data, checksum := data[:len(data)-checksumSize], data[len(data)-checksumSize:]
	if crc32.Checksum(data, castagnoli) != binary.BigEndian.Uint32(checksum) {
		return snapshot{}, errors.New("its checksum is wrong, so it is cut short or corrupt")
	}

	s := snapshot{taken: time.Unix(0, int64(binary.BigEndian.Uint64(data[len(magic)+4:])))}
	for rest := data[headerSize:]; len(rest) > 0; {
		var fields [4][]byte
		for i := range fields {
			if len(rest) < 8 || binary.BigEndian.Uint64(rest) > uint64(len(rest)-8) {
				return snapshot{}, errTruncated
			}
			end := 8 + binary.BigEndian.Uint64(rest)
			fields[i], rest = rest[8:end], rest[end:]
		}
		s.zones = append(s.zones, zone.Identity{Name: string(fields[0]), Limit: string(fields[1]), InFlight: len(fields[2]) > 0})
		s.counts = append(s.counts, fields[3])
	}
	return s, nil
}
