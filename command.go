package caddyratelimit

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyratelimit/caddy-ratelimit/internal/cli"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "rate-limit",
		Short: "Shows who is rate limited, and frees or bans clients",
		Long:  "Shows and changes the rate limits of a running Caddy, through its admin API.",
		CobraFunc: func(cmd *cobra.Command) {
			cli.AddAdminCommands(cmd)
		},
	})
}
