package main

import (
	"context"
	"os/exec"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func init() { caddy.RegisterModule(new(runner)) }

// runner stands in for the plugin caddy-events-exec, and has its syntax. It runs a
// command with no shell, and waits for that, as the slowest subscriber would.
type runner struct {
	Words []string `json:"words"`
}

func (*runner) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "events.handlers.exec", New: func() caddy.Module { return new(runner) }}
}

func (r *runner) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	r.Words = d.RemainingArgs()
	return nil
}

func (r *runner) Handle(ctx context.Context, _ caddy.Event) error {
	repl, _ := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	command := exec.CommandContext(ctx, r.Words[0])
	for _, word := range r.Words[1:] {
		command.Args = append(command.Args, repl.ReplaceAll(word, ""))
	}
	return command.Run()
}

var _ caddyfile.Unmarshaler = (*runner)(nil)
