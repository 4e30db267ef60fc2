package main

import (
	"io"
	"net/http"
	"syscall"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

func init() {
	caddy.RegisterModule(new(sendfileProbe))
	httpcaddyfile.RegisterHandlerDirective("sendfile_probe", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		return new(sendfileProbe), nil
	})
	httpcaddyfile.RegisterDirectiveOrder("sendfile_probe", httpcaddyfile.Before, "header")
}

// sendfileProbe logs each body that reaches it as an open file, which is what
// the server needs to use sendfile.
type sendfileProbe struct{ logger *zap.Logger }

func (*sendfileProbe) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.sendfile_probe", New: func() caddy.Module { return new(sendfileProbe) }}
}

func (p *sendfileProbe) Provision(ctx caddy.Context) error {
	p.logger = ctx.Logger()
	return nil
}

func (p *sendfileProbe) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	return next.ServeHTTP(probeWriter{&caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, p.logger}, r)
}

type probeWriter struct {
	*caddyhttp.ResponseWriterWrapper
	logger *zap.Logger
}

func (w probeWriter) ReadFrom(body io.Reader) (int64, error) {
	if limited, ok := body.(*io.LimitedReader); ok {
		if _, isFile := limited.R.(syscall.Conn); isFile {
			w.logger.Info("body is an open file", zap.Int64("size", limited.N))
		}
	}
	return w.ResponseWriterWrapper.ReadFrom(body)
}

var _ caddy.Provisioner = (*sendfileProbe)(nil)
