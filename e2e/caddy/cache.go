package main

import (
	"bytes"
	"maps"
	"net/http"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

func init() {
	caddy.RegisterModule(new(cache))
	httpcaddyfile.RegisterHandlerDirective("cache", func(httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		return new(cache), nil
	})
	httpcaddyfile.RegisterGlobalOption("cache", func(*caddyfile.Dispenser, any) (any, error) { return true, nil })
	httpcaddyfile.RegisterDirectiveOrder("cache", httpcaddyfile.Before, "rewrite")
}

// cache stands in for Caddy's cache plugin, with its directive and its place in
// the order. Unless told no-store, it stores an answer with all the headers that
// it can see, and replays them over those of a later request. It logs what it
// sees and stores.
type cache struct {
	logger  *zap.Logger
	answers sync.Map // from a URL to its *answer
}

type answer struct {
	status int
	header http.Header
	body   []byte
}

func (*cache) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.cache", New: func() caddy.Module { return new(cache) }}
}

func (c *cache) Provision(ctx caddy.Context) error {
	c.logger = ctx.Logger()
	return nil
}

func (c *cache) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	url := r.Host + r.URL.RequestURI()
	c.logger.Info("cache saw a request")
	stored, _ := c.answers.Load(url)
	if a, ok := stored.(*answer); ok {
		maps.Copy(w.Header(), a.header.Clone())
		w.Header().Set("Cache-Status", "test; hit")
		w.WriteHeader(a.status)
		_, err := w.Write(a.body)
		return err
	}

	var body bytes.Buffer
	recorder := caddyhttp.NewResponseRecorder(w, &body, func(int, http.Header) bool { return true })
	if err := next.ServeHTTP(recorder, r); err != nil {
		return err
	}
	a := &answer{status: recorder.Status(), header: w.Header().Clone(), body: bytes.Clone(body.Bytes())}
	if err := recorder.WriteResponse(); err != nil || a.header.Get("Cache-Control") == "no-store" {
		return err
	}
	maps.Copy(a.header, w.Header().Clone()) // other caches look only now
	c.answers.Store(url, a)
	c.logger.Info("cache stored an answer", zap.Any("header", a.header))
	return nil
}

var _ caddy.Provisioner = (*cache)(nil)
