package caddyratelimit

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/cli"
	"github.com/caddyratelimit/caddy-ratelimit/internal/replay"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "rate-limit",
		Short: "Shows who is rate limited, frees or bans clients, and replays logs",
		Long:  "Shows and changes the rate limits of a running Caddy, through its admin API,\nand tries rate limits on access logs.",
		CobraFunc: func(cmd *cobra.Command) {
			cli.AddAdminCommands(cmd)
			cmd.AddCommand(replay.Command(loadReplayedApp))
		},
	})
}
