package redisstore

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// maxThresholds fit one text of the script.
const maxThresholds = maxLabel / 8

// An account is a [ratelimit.Account] as the script takes it.
type account struct {
	ceiling    int64
	terms      string // of at most maxLabel bytes
	thresholds string // numbers
}

// setAccount adds a demand's account to an operand, if there is one.
func (o *operand) setAccount(d *ratelimit.Demand) {
	o.ceiling = d.Ceiling()
	if d.Account == nil {
		return
	}
	o.flags, o.terms = o.flags|flagHasAccount, cutLabel(d.Account.Terms)
	if shares := thresholdsOf(d); len(shares) > 0 {
		encoded := make([]byte, 0, 8*maxThresholds)
		for _, share := range shares {
			encoded = appendNumbers(encoded, int64(share))
		}
		o.flags, o.thresholds = o.flags|flagHasNotes, string(encoded) // which tell settled use from open
	}
}

// thresholdsOf returns those that a demand can reach.
func thresholdsOf(d *ratelimit.Demand) []ratelimit.Share {
	if d.Account == nil || d.Account.Suspended || d.Limit.Kind() != ratelimit.KindQuota {
		return nil
	}
	return d.Account.Thresholds[:min(len(d.Account.Thresholds), maxThresholds)]
}

func (a *account) appendTo(b []byte) []byte {
	b = append(append(appendNumbers(b, a.ceiling), byte(len(a.terms))), a.terms...)
	return append(append(b, byte(len(a.thresholds))), a.thresholds...)
}

const thresholdsSize = 5 * 8

// reportSize returns how much the script adds to its reply for the thresholds.
func (a *account) reportSize() int {
	if a.thresholds == "" {
		return 0
	}
	return thresholdsSize
}

// reportThresholds reads which of a demand's thresholds were reached, and tells its account.
func (r *reader) reportThresholds(d *ratelimit.Demand) {
	shares := thresholdsOf(d)
	if len(shares) == 0 || len(*r) < thresholdsSize {
		return
	}
	after, upTo := r.number(), r.number()
	reached := ratelimit.Threshold{Key: d.Key, Label: d.Label, Used: r.number(), Size: r.number(), PeriodStart: r.instant()}
	for _, reached.Share = range shares {
		if share := int64(reached.Share); after < share && share <= upTo && d.Account.OnThreshold != nil {
			d.Account.OnThreshold(reached)
		}
	}
}

// instant reads zero as the zero time.
func (r *reader) instant() (t time.Time) {
	if n := r.number(); n > 0 {
		t = time.UnixMicro(n).UTC()
	}
	return t
}

// Terms returns the [ratelimit.Account.Terms] that a key has, or "". It is quicker than
// [Store.Inspect].
func (s *Store) Terms(ctx context.Context, zone string, key ratelimit.Key) (string, error) {
	c := s.keys.callOn(opTerms, s.keys.name(zone, key), operand{rule: anyRule, flags: flagHasAccount})
	if err := s.run(ctx, c); err != nil {
		return "", err
	}
	return c.reply, nil
}

// Adjust is [ratelimit.Table.Adjust] on the server. After an error it may have been made,
// so send it again only if it has an ID.
func (s *Store) Adjust(ctx context.Context, zone string, a ratelimit.Adjustment) (isNew bool, err error) {
	r, err := s.scriptRule(a.Limit)
	if err != nil {
		return false, err
	}
	s.catchUp(ctx)
	defer s.recent.outdate(bucket{zone, a.Key})

	by := min(max(a.By, -ratelimit.MaxSize), ratelimit.MaxSize)
	o := operand{rule: r, flags: flagHasNotes | flagHasAccount | r.ledgerFlag(), label: cutLabel(a.Label)}
	o.more = string(appendNumbers(nil, by, int64(flagIf(a.Previous, 1)), int64(len(a.ID))))
	demand, name := ratelimit.Demand{Key: a.Key, Limit: a.Limit, Label: a.Label, Account: a.Account}, s.keys.name(zone, a.Key)
	o.setAccount(&demand)
	c := s.keys.callOn(opAdjust, name, o)
	c.keys = append(c.keys, s.keys.adjustmentName(name, a.ID))
	binary.LittleEndian.PutUint32(c.request[1:], uint32(len(c.keys)))
	if err := s.run(ctx, c); err != nil || c.reply == "" {
		return false, err
	}
	reply := reader(c.reply[1:])
	reply.reportThresholds(&demand)
	return true, nil
}
