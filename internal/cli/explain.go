package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/explain"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

const explainHelp = `

It spends nothing, and sends nothing upstream. Of the handlers on the way, only
those run that change the request and nothing else, and basic_auth.`

func explainCommand() *cobra.Command {
	const use = "explain <method> <url> [--client <address>] [-H <header>]..."
	var req explain.Request
	cmd := command(use, "Lists the zones that a request would meet, and where its key stands in each", explainHelp, func(c *client, args []string) error {
		if len(args) != 2 {
			return usage(use)
		}
		req.Method, req.URL = args[0], args[1]
		return show(c, post(admin.ExplainPath, req), explanationTable)
	})
	cmd.Flags().StringVar(&req.Client, "client", "", "Address that the request comes from (default: 127.0.0.1)")
	cmd.Flags().StringArrayVarP(&req.Headers, "header", "H", nil, `A header, such as "X-Api-Key: abc"; may repeat`)
	cmd.Flags().StringVarP(&req.Body, "data", "d", "", "The body, for a zone that takes its key from there")
	return cmd
}

func explanationTable(e explain.Explanation) terminal.Table {
	t := terminal.Table{
		Header: []string{"ZONE", "KEY", "PLAN", "OVERRIDE", "LIMIT", "REMAINING", "OUTCOME"},
		Empty:  "No zone counts this request.",
		Notes:  e.Notes,
	}
	for _, z := range e.Zones {
		outcome := z.Outcome
		if z.RetryAfter > 0 {
			outcome += " for " + seconds(z.RetryAfter)
		}
		if z.Endpoint != "" {
			t.Notes = append(t.Notes, fmt.Sprintf("In zone %q, its endpoint is %q.", z.Zone, z.Endpoint))
		}
		if z.ShareBy != "" {
			t.Notes = append(t.Notes, fmt.Sprintf("In zone %q, its share_by is %q.", z.Zone, z.ShareBy))
		}
		if facts := accountText(z.Row); facts != "" {
			t.Notes = append(t.Notes, fmt.Sprintf("In zone %q, it has %s.", z.Zone, facts))
		}
		limit, remaining := amount(z.Limit, z.Unit), amount(z.Remaining, z.Unit)
		if z.Limit == 0 && !z.NoRetry {
			limit, remaining = "-", "-"
		}
		t.Rows = append(t.Rows, []string{z.Zone, cmp.Or(keyText(z.Row), "-"), cmp.Or(z.Plan, "-"), cmp.Or(z.Override, "-"), limit, remaining, outcome})
	}
	return t
}
