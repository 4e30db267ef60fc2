package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/load"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

const loadHelp = `

DEMAND is the share of the upstream time that was asked for, and TIME of the
time that was used. CALM is TIME before the overload. USUAL is how long such a
request takes with no load.`

func loadCommand() *cobra.Command {
	const use = "load [<zone>]"
	return command(use, "Shows what the traffic of capacity zones asks for, who sends it, and who is served", loadHelp, func(c *client, args []string) error {
		uri := admin.LoadPath
		if len(args) > 1 {
			return usage(use + quoteHint)
		} else if len(args) == 1 {
			uri += "?" + url.Values{"zone": args}.Encode()
		}
		return show(c, get(uri), loadTable)
	})
}

func loadTable(loads []overload.Load) terminal.Table {
	var lines [][]string
	for _, l := range loads {
		lines = append(append(lines, nil), loadLines(l)...)
	}
	if len(lines) == 0 {
		return terminal.Table{Empty: `The running config has no capacity zone. Add one with "rate_limit auto".`}
	}
	return terminal.Table{Header: lines[1], Rows: lines[2:]}
}

// loadLines returns sentences and tables, with an empty line between them.
func loadLines(l overload.Load) [][]string {
	lines := [][]string{{queueText(l)}, {trafficText(l.Traffic)}}
	if l.Requests == 0 {
		return lines
	}
	lines = append(lines, nil, []string{"CLASS", "PER SECOND", "SERVED", "WAIT"})
	for _, c := range l.Classes {
		lines = append(lines, []string{c.Name, figure(c.PerSecond), percent(c.ServedShare), figure(c.WaitMS) + "ms"})
	}
	for _, list := range []struct {
		title   string
		leaders []load.Leader
	}{{"ENDPOINT", l.Endpoints}, {"AGENT", l.Agents}, {"NETWORK", l.Networks}, {"KEY", l.Keys}, {"SHARE_BY", l.Marks}} {
		if len(list.leaders) > 0 {
			// The name comes last, since it can be of any length.
			lines = append(lines, nil, []string{"PER SECOND", "DEMAND", "TIME", "CALM", "USUAL", "REFUSED", list.title})
		}
		for _, leader := range list.leaders {
			calm := "-"
			if l.CalmRequests > 0 {
				calm = percent(leader.CalmTimeShare)
			}
			lines = append(lines, []string{
				figure(leader.PerSecond), percent(leader.DemandShare), percent(leader.TimeShare), calm,
				figure(leader.UsualMS) + "ms", percent(leader.RefusedShare), leaderText(leader, len(list.leaders) == 1),
			})
		}
	}
	if m := l.Matcher; m != nil {
		about := fmt.Sprintf("This matches %s of the flood, and %s of %d calm requests. Of what it does not match, %s is served.",
			percent(m.FloodShare), percent(m.CalmShare), l.CalmRequests, percent(m.OthersServedShare))
		lines = append(lines, nil, []string{about}, nil, []string{m.Caddyfile})
	} else if l.NoMatcher != "" {
		lines = append(lines, nil, []string{"There is no matcher to suggest. " + l.NoMatcher})
	}
	return lines
}

func queueText(l overload.Load) string {
	state, slots := "is calm", fmt.Sprintf("%d of %d slots in use", l.InUse, l.Slots)
	switch {
	case l.Overloaded:
		state = "is OVERLOADED since " + time.Unix(l.OverloadedSince, 0).Format(time.DateTime+" MST")
	case l.Waiting > 0: // a burst, or an upstream that has yet to answer
		state = "is busy"
	}
	if l.Slots == 0 {
		slots = fmt.Sprintf("%d in flight with no limit", l.InUse)
	}
	return fmt.Sprintf("Zone %s %s: %s, %d waiting.", l.Zone, state, slots, l.Waiting)
}

func trafficText(t load.Traffic) string {
	if t.Requests == 0 {
		return fmt.Sprintf("No request has ended in the last %.0fs.", t.Seconds)
	}
	calm := "No calm traffic is known."
	if t.CalmRequests > 0 {
		calm = "When calm, " + figure(t.CalmPerSecond) + " a second."
	}
	return fmt.Sprintf("In the last %.0fs, %s requests a second, %s refused. %s", max(t.Seconds, 1), figure(t.PerSecond), percent(t.RefusedShare), calm)
}

func leaderText(l load.Leader, alone bool) string {
	switch {
	case l.Others && alone:
		return "(many, none of which stands out)"
	case l.Others:
		return "(all others)"
	case l.ID != "" && l.ID != l.Name:
		return l.Name + " (" + l.ID + ")"
	}
	return cmp.Or(l.Name, "(none)")
}

func figure(x float64) string {
	if x < 10 {
		return humanize.FtoaWithDigits(x, 2)
	}
	return fmt.Sprintf("%.0f", x)
}

// percent never rounds a share to none or to all.
func percent(share float64) string {
	if share > 0 && share < 0.01 || share > 0.99 && share < 1 {
		return fmt.Sprintf("%.1f%%", min(max(100*share, 0.1), 99.9))
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
