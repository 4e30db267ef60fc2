package caddyratelimit

import (
	"context"
	"fmt"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/metrics"
	"github.com/caddyratelimit/caddy-ratelimit/internal/persist"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const appName = "rate_limit"

func init() {
	caddy.RegisterModule(new(App))
}

// App holds what the rate_limit handlers of a config have in common. It need
// not be configured: the first handler loads it.
type App struct {
	// Zones that handlers can name in their "use".
	Zones map[string]*Zone `json:"zones,omitempty"`

	// Where distributed zones count.
	Redis *Redis `json:"redis,omitempty"`

	// Keeps counts and bans across restarts.
	Persist *Persist `json:"persist,omitempty"`

	ctx      caddy.Context
	logger   *zap.Logger
	events   *caddyevents.App
	warnings sync.Map

	fleet        *zone.Fleet
	releaseFleet func()
	saver        *persist.Saver

	linkOnce sync.Once
	mu       sync.Mutex // guards the next two until they are linked
	handlers []*Handler
	zones    *zone.Set

	stopBackground func() // nil until the config has started
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  appName,
		New: func() caddy.Module { return new(App) },
	}
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *App) UnmarshalJSON(data []byte) error {
	type fields App
	return decodeStrictly(data, (*fields)(a))
}

// Provision checks the config. It dials nothing, and starts no goroutine.
func (a *App) Provision(ctx caddy.Context) (err error) {
	a.ctx, a.logger = ctx, ctx.Logger()
	if err := provisionZones(ctx, a.Zones); err != nil {
		return err
	}
	for name, z := range a.Zones {
		if _, err := z.compile(name); err != nil {
			return fmt.Errorf("zone %q: %w", name, err)
		}
	}
	if a.Redis != nil {
		if a.fleet, a.releaseFleet, err = a.Redis.fleet(); err != nil {
			return fmt.Errorf("redis: %w", err)
		}
	}
	if a.saver, err = a.Persist.saver(ctx); err != nil {
		return err
	}
	if err := metrics.Register(ctx.GetMetricsRegistry()); err != nil {
		return err
	}
	if a.events, err = loadApp[*caddyevents.App](ctx, "events"); err != nil {
		return err
	}
	return a.events.Subscribe(&caddyevents.Subscription{
		Events:   []string{"started", "stopping"},
		Handlers: []caddyevents.Handler{lifecycle{a}},
	})
}

func loadApp[T caddy.App](ctx caddy.Context, name string) (app T, err error) {
	loaded, err := ctx.App(name)
	if err != nil {
		return app, err
	}
	app, ok := loaded.(T)
	if !ok {
		return app, fmt.Errorf("the app %s is a %T, not a %T", name, loaded, app)
	}
	return app, nil
}

// Start implements caddy.App. Caddy can still reject the config after it.
func (a *App) Start() error {
	a.link()
	return nil
}

// exiting ends when the process begins to exit. It is process-wide because
// requests of earlier configs may still be held.
var exiting, beginExit = context.WithCancel(context.Background())

// lifecycle hears what Start and Stop cannot tell: that Caddy has accepted the
// config, and that it is about to wait for held requests.
type lifecycle struct{ app *App }

func (l lifecycle) Handle(_ context.Context, event caddy.Event) error {
	switch {
	case event.Origin() != nil: // another module's event of the same name
	case event.Name() == "started":
		l.app.commit()
	case caddy.Exiting():
		beginExit()
		l.app.save() // Stop may come too late, after a wait for open requests
	}
	return nil
}

// commit makes the config the one that operators see, and starts its upkeep.
func (a *App) commit() {
	a.link()
	a.zones.Commit()
	ctx, cancel := context.WithCancel(a.ctx)
	var background sync.WaitGroup
	background.Go(func() { a.zones.KeepHouse(ctx) })
	if a.saver != nil {
		background.Go(func() { a.saver.Run(ctx, a.zones) })
	}
	a.stopBackground = func() {
		cancel()
		background.Wait()
	}
}

// Stop implements caddy.App. What no later config takes over is written out.
func (a *App) Stop() error {
	if a.stopBackground == nil {
		return nil
	}
	a.stopBackground()
	if successor := zone.Live(); successor != a.zones {
		a.zones.Flush(successor)
		return nil
	}
	a.zones.Flush(nil)
	a.save()
	return nil
}

func (a *App) save() {
	if a.saver != nil {
		a.saver.Save(a.ctx, a.zones)
	}
}

// Cleanup implements caddy.CleanerUpper. Once it runs for a config that had
// started, Caddy has settled which config stays.
func (a *App) Cleanup() error {
	if a.stopBackground != nil {
		a.stopBackground()
		a.zones.Retire()
		zone.Live().ApplyBounds()
	} else if a.wasValidated() {
		a.linkOnce.Do(func() { a.linkTo(zone.Options{}) }) // for the warnings that need the whole config
	}
	if a.releaseFleet != nil {
		a.releaseFleet()
	}
	return nil
}

// wasValidated reports whether the config loaded whole for "caddy validate",
// which has no hook of its own.
func (a *App) wasValidated() bool {
	return a.ctx.Context != nil && fmt.Sprint(context.Cause(a.ctx)) == "validation complete"
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
