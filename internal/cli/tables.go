package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

func zonesTable(zones []zone.Summary) terminal.Table {
	t := terminal.Table{
		Header: []string{"ZONE", "LIMIT", "KEYS", "MEMORY", "ALLOWED", "REFUSED"},
		Empty:  "The running config has no rate limit zones.",
	}
	for _, z := range zones {
		limit, refused := z.Limit, fmt.Sprint(z.Refused)
		if z.Distributed {
			limit += ", distributed"
		}
		if c := z.Capacity; c != nil && c.Slots > 0 {
			limit += fmt.Sprintf(", %d of %d in use", c.InUse, c.Slots)
		}
		if z.Paused {
			limit, refused = limit+", paused", fmt.Sprintf("%d (would be %d more)", z.Refused, z.WouldRefuse)
		} else if z.Monitor {
			limit, refused = limit+", monitor", fmt.Sprintf("0 (would be %d)", z.WouldRefuse)
		}
		t.Rows = append(t.Rows, []string{
			z.Name, limit, fmt.Sprint(z.Keys), humanize.IBytes(uint64(z.MemoryBytes)), fmt.Sprint(z.Allowed), refused,
		})
	}
	return t
}

// overruledTexts stand in for the time until a key may try again.
var overruledTexts = map[string]string{"block": "blocked", "allow": "- (allowed)", "pause": "- (paused)", "monitor": "- (monitor)"}

func rowsTable(rows []listing.Row) terminal.Table {
	t := terminal.Table{
		Header: []string{"ZONE", "KEY", "REFUSED", "REMAINING", "RETRY AFTER", "BANNED", "USED", "LIMIT", "PLAN"},
		Empty:  "No key has used any of its limit.",
	}
	for _, row := range rows {
		retryAfter, banned, limit, plan := "-", "no", amount(row.Limit, row.Unit), cmp.Or(row.Plan, "-")
		if row.RetryAfter > 0 {
			retryAfter = seconds(row.RetryAfter)
		} else if row.NoRetry {
			retryAfter = "never"
		}
		if row.Banned {
			banned = "yes, for " + seconds(row.BanLeft)
		}
		if o := row.Overruled; o != nil {
			if retryAfter = overruledTexts[o.By]; row.BanLeft > 0 {
				banned = "suspended, " + seconds(row.BanLeft) + " left"
			}
		}
		if row.Override != "" {
			plan = "override " + row.Override
		}
		remaining, used := amount(row.Remaining, row.Unit), amount(row.Used, row.Unit)
		if row.Unlimited {
			remaining, limit = "-", "unlimited"
		}
		if row.Load != nil {
			remaining, used = "-", used+" ("+percent(row.Load.TimeShare)+" of the time)"
			if !row.Unlimited {
				limit = "-"
			}
			t.Notes = []string{`A capacity zone shows the requests of its last minute, and their share of upstream time. See also "caddy rate-limit load".`}
		}
		t.Rows = append(t.Rows, []string{row.Zone, keyText(row), fmt.Sprint(row.Refused), remaining, retryAfter, banned, used, limit, plan})
	}
	return t
}

// keyTable shows one key, with what a list has no room for.
func keyTable(row listing.Row) terminal.Table {
	t := rowsTable([]listing.Row{row})
	if row.Unknown && row.Load != nil {
		t.Notes = []string{"The zone's sample of the last minute lacks this key: it sent nothing, or a very small share."}
	} else if row.Unknown {
		t.Notes = []string{"This key is unknown to the zone: it has no counts and no ban there."}
	}
	if facts := accountText(row); facts != "" {
		t.Notes = append(t.Notes, "It has "+facts+".")
	}
	return t
}

func accountText(row listing.Row) string {
	var facts []string
	if row.LimitFrom != "" {
		facts = append(facts, fmt.Sprintf("limit_from %q", row.LimitFrom))
	}
	if row.OverageUnlimited {
		facts = append(facts, "unlimited overage")
	} else if row.Overage > 0 {
		facts = append(facts, "an overage of up to "+amount(row.Overage, row.Unit))
	}
	if !row.PeriodStart.IsZero() {
		facts = append(facts, "a period that began at "+row.PeriodStart.Format(time.RFC3339))
	}
	return english.OxfordWordSeries(facts, "and")
}

func bannedTable(rows []listing.Row) terminal.Table {
	t := rowsTable(rows)
	t.Empty = "No key is banned."
	return t
}

// keyText adds the id, since the text of a key may be cut or escaped.
func keyText(row listing.Row) string {
	switch {
	case row.ID == "" && row.Fallback:
		return row.Key + " (sent no key)"
	case row.ID != "" && row.ID != row.Key:
		return row.Key + " (" + row.ID + ")"
	}
	return row.Key
}

func amount(n int64, unit string) string {
	switch unit {
	case "bytes":
		return humanize.Bytes(uint64(n))
	case meter.MoneyUnit:
		return rate.FormatMoney(n)
	case "milliseconds":
		return fmt.Sprint(n, "ms")
	}
	return fmt.Sprint(n)
}

func seconds(n int64) string { return rate.FormatDuration(time.Duration(n) * time.Second) }
