// Package cli holds the "caddy rate-limit" commands that call the admin API.
package cli

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
)

const keyHelp = `

<key> is the value as a client sends it, any address in a group, or an id from
top. Give - to read it from standard input, which keeps it out of the shell's
history.`

const quoteHint = " (quote a zone's name if it has spaces)"

// AddAdminCommands adds the commands to parent.
func AddAdminCommands(parent *cobra.Command) {
	// Without these, cobra answers a misspelt command with its help and success.
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.AddCommand(zonesCommand(), loadCommand(), topCommand(), inspectCommand(), resetCommand(), banCommand(), adjustCommand(), exportCommand(), explainCommand())
	parent.AddCommand(
		networksCommand(override.Block, "Has every directive refuse addresses with 403"),
		networksCommand(override.Allow, "Has no zone count addresses; the longer prefix wins over a block"),
		setCommand(), pauseCommand(), overridesCommand(), liftCommand(),
	)
}

func command(use, short, more string, run func(c *client, args []string) error) *cobra.Command {
	c := new(client)
	cmd := &cobra.Command{
		Use: use, Short: short, Long: short + "." + more,
		RunE: func(cmd *cobra.Command, args []string) error {
			c.out, c.in = cmd.OutOrStdout(), cmd.InOrStdin()
			return run(c, args)
		},
	}
	cmd.Flags().StringVar(&c.address, "address", "", "Address of the admin endpoint, if it differs from the config's")
	cmd.Flags().StringVarP(&c.config, "config", "c", "", "Config file that names the admin endpoint (default: Caddyfile, if there is one)")
	cmd.Flags().StringVarP(&c.adapter, "adapter", "a", "", "Name of the config adapter")
	cmd.Flags().BoolVar(&c.json, "json", false, "Print JSON instead of a table")
	return cmd
}

func usage(form string) error { return errors.New("usage: caddy rate-limit " + form) }

func zonesCommand() *cobra.Command {
	return command("zones", "Lists the zones and their figures", "", func(c *client, args []string) error {
		if len(args) > 0 {
			return usage("zones")
		}
		return show(c, get(admin.ZonesPath), zonesTable)
	})
}

func topCommand() *cobra.Command {
	const use = "top [<zone>] [--banned] [--watch]"
	var watch, banned bool
	var n int
	cmd := command(use, "Lists the most refused keys of a zone, or of all zones", "", func(c *client, args []string) error {
		query := url.Values{"n": {strconv.Itoa(n)}}
		if len(args) > 1 {
			return usage(use + quoteHint)
		} else if len(args) == 1 {
			query.Set("zone", args[0])
		}
		tabulate := rowsTable
		if banned {
			query.Set("banned", "true")
			tabulate = bannedTable
		}
		for {
			if file, ok := c.out.(*os.File); ok && watch && !c.json && term.IsTerminal(int(file.Fd())) {
				fmt.Fprint(c.out, "\x1b[H\x1b[2J") // clears the screen
			}
			if err := show(c, get(admin.TopPath+"?"+query.Encode()), tabulate); err != nil || !watch {
				return err
			}
			time.Sleep(2 * time.Second)
		}
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print again every two seconds, until interrupted")
	cmd.Flags().BoolVar(&banned, "banned", false, "List only the keys that are banned")
	cmd.Flags().IntVarP(&n, "number", "n", 20, "How many keys to list, up to 10000")
	return cmd
}

func inspectCommand() *cobra.Command {
	const use = "inspect <zone> <key>"
	return command(use, "Shows where a key stands, without spending anything", keyHelp, func(c *client, args []string) error {
		if len(args) != 2 {
			return usage(use)
		}
		return c.act(admin.InspectPath, admin.Request{Zone: args[0], Key: args[1]})
	})
}

func resetCommand() *cobra.Command {
	const use = "reset <zone> (<key> | --all)"
	var all bool
	cmd := command(use, "Forgets the counts and the ban of a key, or of all keys", keyHelp, func(c *client, args []string) error {
		switch {
		case all && len(args) == 1:
			return c.act(admin.ResetPath, admin.Request{Zone: args[0], All: true})
		case !all && len(args) == 2:
			return c.act(admin.ResetPath, admin.Request{Zone: args[0], Key: args[1]})
		}
		return usage(use)
	})
	cmd.Flags().BoolVar(&all, "all", false, "Reset every key of the zone")
	return cmd
}

func banCommand() *cobra.Command {
	const use = "ban <zone> <key> --for <duration>"
	var duration string
	cmd := command(use, "Shuts a key out of a zone for a time", keyHelp, func(c *client, args []string) error {
		if len(args) != 2 || duration == "" {
			return usage(use)
		}
		return c.act(admin.BanPath, admin.Request{Zone: args[0], Key: args[1], For: duration})
	})
	cmd.Flags().StringVar(&duration, "for", "", "How long, such as 30m or 7d")
	return cmd
}

// act prints where the key stands afterwards.
func (c *client) act(path string, req admin.Request) (err error) {
	if req.Key, err = c.readKey(req.Key); err != nil {
		return err
	}
	return show(c, post(path, req), keyTable)
}

// readKey takes the key from standard input if the argument is "-".
func (c *client) readKey(arg string) (string, error) {
	if arg != "-" {
		return arg, nil
	}
	key, err := io.ReadAll(io.LimitReader(c.in, 64<<10))
	return strings.TrimRight(string(key), "\r\n"), err
}
