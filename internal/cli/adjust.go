package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

func adjustCommand() *cobra.Command {
	const use = "adjust <zone> <key> --by <±n> [--previous] [--id <text>]"
	var req admin.AdjustRequest
	var by string
	cmd := command(use, "Changes what a key has used, not below zero", keyHelp, func(c *client, args []string) (err error) {
		if len(args) != 2 || by == "" {
			return usage(use)
		}
		if req.Key, err = c.readKey(args[1]); err != nil {
			return err
		}
		req.Zone = args[0]
		req.By, _ = json.Marshal(by) // any string can be
		return show(c, post(admin.AdjustPath, req), adjustedTable)
	})
	cmd.Flags().StringVar(&by, "by", "", "The change, written as the zone's limit is: +100, -1.50 or -4GB")
	cmd.Flags().BoolVar(&req.Previous, "previous", false, "Change the period before the current one; only for a quota")
	cmd.Flags().StringVar(&req.ID, "id", "", "Name of this change; another with that name changes nothing for a day")
	cmd.Flags().StringVar(&req.LimitFrom, "limit-from", "", "The key's own limit, if the zone has lost it")
	cmd.Flags().StringVar(&req.PeriodStart, "period-start", "", "The key's billing day, if the zone has lost it")
	return cmd
}

func adjustedTable(a admin.Adjusted) terminal.Table {
	t := keyTable(a.Row)
	if a.PreviousUsed != nil {
		t.Notes = append(t.Notes, "In the previous period, it has used "+amount(*a.PreviousUsed, a.Unit)+".")
	}
	if a.Repeated {
		t.Notes = append(t.Notes, "Nothing has changed, because the key has had an adjustment with this id within a day.")
	}
	return t
}
