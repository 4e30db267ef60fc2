package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// A key's name in Redis is <prefix>1:{<tag>}:<key>:<zone>, where 1 is the format.
// Cluster hashes only what is in the first braces, and all that precedes the
// zone has a fixed length, so a zone's name can hold any bytes.
//
// The key is its 18 bytes in base64url, and the tag the start of their SHA-256 in hexadecimal.
// Values are packed little-endian, as the files in lua lay them out.
const (
	beforeTag = "1:{"
	afterTag  = "}:"
	tagLength = 8
	keyLength = 24
)

// A keyspace is the prefix of every name.
type keyspace string

func (k keyspace) name(zone string, key ratelimit.Key) string {
	raw := key.Bytes()
	digest := sha256.Sum256(raw[:])
	name := append(append(make([]byte, 0, 128), k...), beforeTag...)
	name = append(hex.AppendEncode(name, digest[:tagLength/2]), afterTag...)
	name = append(base64.RawURLEncoding.AppendEncode(name, raw[:]), ':')
	return string(append(name, zone...))
}

// The formats that stand in place of the 1 in the names of a key's further values.
const (
	notesFormat   = "2"
	ledgerFormat  = "3"
	accountFormat = "4"
)

func (k keyspace) inFormat(format, name string) string { return string(k) + format + name[len(k)+1:] }

// adjustmentName is that of the value which shows that a key has had an adjustment.
func (k keyspace) adjustmentName(name, id string) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q%q", name, id))
	return string(k) + accountFormat + ":" + hashTag(name) + afterTag + "adjusted:" + hex.EncodeToString(digest[:16])
}

// key is the inverse of name, for a name that matches a pattern.
func (k keyspace) key(name string) (key ratelimit.Key, ok bool) {
	start := len(k) + len(beforeTag) + tagLength + len(afterTag)
	raw, err := base64.RawURLEncoding.DecodeString(name[start : start+keyLength])
	if err == nil {
		key, err = ratelimit.KeyFromBytes(raw)
	}
	return key, err == nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// pattern matches the names of a zone, and no others.
func (k keyspace) pattern(zone string) string {
	return globEscaper.Replace(string(k)) + beforeTag + strings.Repeat("?", tagLength) + afterTag +
		strings.Repeat("?", keyLength) + ":" + globEscaper.Replace(zone)
}

// bucket is the inverse of name, for any text.
func (k keyspace) bucket(name string) (b bucket, ok bool) {
	zoneAt := len(k) + len(beforeTag) + tagLength + len(afterTag) + keyLength + len(":")
	if len(name) < zoneAt {
		return b, false
	}
	b.key, ok = k.key(name)
	b.zone = name[zoneAt:]
	return b, ok
}

// rosterName is that of the list of the nodes whose leases hold. Its 5 is the format.
func (k keyspace) rosterName() string { return string(k) + "5:{nodes}" }

// channel is where the script names the keys whose slots a waiting node may take.
func (k keyspace) channel() string { return string(k) + "slots" }

// hashTag returns the part of a name by which a sharded server places it.
func hashTag(name string) string {
	return name[strings.IndexByte(name, '{'):strings.IndexByte(name, '}')]
}

// probeName is the name of a key that belongs to no zone.
func (k keyspace) probeName(tag string) string {
	return string(k) + beforeTag + tag + afterTag + "probe"
}
