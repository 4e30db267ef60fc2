// Command caddy is the Caddy that the tests run: the standard modules and ours,
// as xcaddy builds them, and the few that only tests need.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyratelimit/caddy-ratelimit"
)

func main() { caddycmd.Main() }
