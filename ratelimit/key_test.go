package ratelimit

import (
	"encoding/hex"
	"math/rand/v2"
	"net/netip"
	"testing"
)

func TestNetworkKeyMasksAsNetipDoes(t *testing.T) {
	forSeeds(t, 20, func(random *rand.Rand) {
		var raw [16]byte
		for i := range raw {
			raw[i] = byte(random.Uint32())
		}
		for _, addr := range []netip.Addr{netip.AddrFrom4([4]byte(raw[:])), netip.AddrFrom16(raw)} {
			for bits := -1; bits <= addr.BitLen()+1; bits++ {
				want := must(addr.Prefix(min(max(bits, 0), addr.BitLen())))
				key := NetworkKey(addr, bits)
				network, ok := key.Network()
				equal(t, "is a network", ok, true)
				equal(t, "network", network, want)
				equal(t, "key of its first address", NetworkKey(want.Addr(), bits), key)
			}
		}
	})
}

func TestKeyEncodingIsFixed(t *testing.T) {
	ipv4 := NetworkKey(netip.MustParseAddr("192.0.2.1"), 32)
	for key, want := range map[Key]string{
		ipv4:        "000000000000000000000000c00002010120",
		ipv4.Twin(): "000000000000000000000000c00002010520",
		NetworkKey(netip.MustParseAddr("2001:db8::1"), 64): "20010db80000000000000000000000000240",
		DigestKey([]byte("abc")):                           "ba7816bf8f01cfea414140de5dae22230000",
	} {
		raw := key.Bytes()
		equal(t, "encoding", hex.EncodeToString(raw[:]), want)
		equal(t, "decoded", must(KeyFromBytes(raw[:])), key)
	}
}

func TestTwinHasItsOwnBucket(t *testing.T) {
	f := newFixture(t, inFlightOf(1), Options{})
	key := DigestKey([]byte("secret"))
	f.passes(Demand{Key: key})
	f.passes(Demand{Key: key.Twin()})
	f.refused(Demand{Key: key.Twin().Twin()}, 0)
	equal(t, "twins", [2]bool{key.IsTwin(), key.Twin().IsTwin()}, [2]bool{false, true})
	_, isNetwork := key.Network()
	equal(t, "a digest is a network", isNetwork, false)
}
