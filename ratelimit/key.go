package ratelimit

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
)

// A Key picks a bucket in a [Table]. It is comparable, has a fixed size, and is
// the same in every process.
type Key struct {
	hi, lo uint64
	form   keyForm
}

// A keyForm says what a key's 128 bits are. Its low byte is a length: of a
// network's prefix, or of a [Limiter]'s short text plus one.
type keyForm uint16

const (
	formBits keyForm = 0xff
	formIPv4 keyForm = 1 << 8
	formIPv6 keyForm = 1 << 9
	formTwin keyForm = 1 << 10

	keySize = 18
)

// NetworkKey returns the key of the network that holds addr and has a prefix
// of the given length, which is clamped to the address's own. An IPv4-mapped
// address counts as IPv6: see [netip.Addr.Unmap].
func NetworkKey(addr netip.Addr, bits int) Key {
	if addr.Is4() {
		bits = min(max(bits, 0), 32)
		raw := addr.As4()
		return Key{lo: uint64(binary.BigEndian.Uint32(raw[:]) &^ (1<<(32-bits) - 1)), form: formIPv4 | keyForm(bits)}
	}
	bits = min(max(bits, 0), 128)
	raw := addr.As16()
	return Key{
		hi:   binary.BigEndian.Uint64(raw[:8]) &^ (1<<max(64-bits, 0) - 1),
		lo:   binary.BigEndian.Uint64(raw[8:]) &^ (1<<(128-bits) - 1),
		form: formIPv6 | keyForm(bits),
	}
}

// DigestKey returns the key of any bytes: the first half of their SHA-256. The
// bytes themselves are not kept.
func DigestKey(data []byte) Key {
	sum := sha256.Sum256(data)
	return Key{hi: binary.BigEndian.Uint64(sum[:8]), lo: binary.BigEndian.Uint64(sum[8:16])}
}

// Twin returns a key for the same network or digest that has a bucket of its
// own. The twin of a twin is the original.
func (k Key) Twin() Key {
	k.form ^= formTwin
	return k
}

// IsTwin reports whether k came from [Key.Twin].
func (k Key) IsTwin() bool { return k.form&formTwin != 0 }

// Network returns the network of a key made by [NetworkKey].
func (k Key) Network() (network netip.Prefix, ok bool) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:8], k.hi)
	binary.BigEndian.PutUint64(raw[8:], k.lo)
	switch bits := int(k.form & formBits); {
	case k.form&formIPv4 != 0:
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(raw[12:])), bits), true
	case k.form&formIPv6 != 0:
		return netip.PrefixFrom(netip.AddrFrom16(raw), bits), true
	}
	return netip.Prefix{}, false
}

// Bytes returns the key's encoding, which no release will change: the digest or
// address in 16 bytes, then two that tell which it is.
func (k Key) Bytes() [18]byte {
	var raw [keySize]byte
	binary.BigEndian.PutUint64(raw[:8], k.hi)
	binary.BigEndian.PutUint64(raw[8:16], k.lo)
	binary.BigEndian.PutUint16(raw[16:], uint16(k.form))
	return raw
}

// KeyFromBytes is the inverse of [Key.Bytes].
func KeyFromBytes(raw []byte) (Key, error) {
	if len(raw) != keySize {
		return Key{}, fmt.Errorf("ratelimit: a key has %d bytes, not %d", keySize, len(raw))
	}
	return Key{
		hi:   binary.BigEndian.Uint64(raw[:8]),
		lo:   binary.BigEndian.Uint64(raw[8:16]),
		form: keyForm(binary.BigEndian.Uint16(raw[16:])),
	}, nil
}
