package caddyratelimit

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/metrics"
)

func init() {
	caddy.RegisterModule(adminAPI{})
}

// adminAPI serves /rate_limit/ on the admin endpoint. It keeps nothing of the
// config that loads it: after a rejected reload, that is not the one running.
type adminAPI struct{}

// CaddyModule returns the Caddy module information.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  "admin.api.rate_limit",
		New: func() caddy.Module { return new(adminAPI) },
	}
}

// Provision keeps /metrics live even if this config's apps never load.
func (adminAPI) Provision(ctx caddy.Context) error { return metrics.Register(ctx.GetMetricsRegistry()) }

// Routes implements caddy.AdminRouter.
func (adminAPI) Routes() []caddy.AdminRoute { return admin.Routes() }

var (
	_ caddy.AdminRouter = adminAPI{}
	_ caddy.Provisioner = adminAPI{}
)
