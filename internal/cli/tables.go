package cli

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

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
		if z.Monitor {
			limit, refused = limit+", monitor", fmt.Sprintf("0 (would be %d)", z.WouldRefuse)
		}
		t.Rows = append(t.Rows, []string{
			z.Name, limit, fmt.Sprint(z.Keys), humanize.IBytes(uint64(z.MemoryBytes)), fmt.Sprint(z.Allowed), refused,
		})
	}
	return t
}

func rowsTable(rows []zone.Row) terminal.Table {
	t := terminal.Table{
		Header: []string{"ZONE", "KEY", "REFUSED", "REMAINING", "RETRY AFTER", "BANNED"},
		Empty:  "No key has used any of its limit.",
	}
	for _, row := range rows {
		key, retryAfter, banned := row.Key, "-", "no"
		switch {
		case row.ID == "" && row.Fallback:
			key += " (sent no key)"
		case row.ID != "" && row.ID != key:
			key += " (" + row.ID + ")"
		}
		if row.RetryAfter > 0 {
			retryAfter = (time.Duration(row.RetryAfter) * time.Second).String()
		}
		if row.Banned {
			banned = "yes"
		}
		t.Rows = append(t.Rows, []string{row.Zone, key, fmt.Sprint(row.Refused), fmt.Sprint(row.Remaining), retryAfter, banned})
	}
	return t
}
