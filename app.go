package caddyratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
	"go.uber.org/zap"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/dashboard"
	"github.com/caddyratelimit/caddy-ratelimit/internal/gate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/metrics"
	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
	"github.com/caddyratelimit/caddy-ratelimit/internal/override"
	"github.com/caddyratelimit/caddy-ratelimit/internal/pass"
	"github.com/caddyratelimit/caddy-ratelimit/internal/persist"
	"github.com/caddyratelimit/caddy-ratelimit/internal/replay"
	"github.com/caddyratelimit/caddy-ratelimit/internal/store"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
	"github.com/caddyratelimit/caddy-ratelimit/internal/zone"
)

const appName = "rate_limit"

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
	events   *caddyevents.App
	warnings warn.Warnings
	used     sync.Map // the names of the global zones that handlers use

	redis *store.Connection
	saver *persist.Saver

	hasDashboard atomic.Bool
	recorder     *dashboard.Recorder // nil without one, or until the config has started

	directives gate.Config
	overloads  overload.Matchers
	linkOnce   sync.Once
	zones      *zone.Set // nil until linked

	stopBackground func() // nil until the config has started
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{
		ID:  appName,
		New: func() caddy.Module { return new(App) },
	}
}

// Provision checks the config. It dials nothing, and starts no goroutine.
func (a *App) Provision(ctx caddy.Context) (err error) {
	a.ctx, a.warnings.Logger, a.directives.DirectiveOf = ctx, ctx.Logger(), directiveOf
	if err := provisionZones(ctx, a.Zones); err != nil {
		return err
	}
	for name, z := range a.Zones {
		if _, err := z.compile(name, nil); err != nil {
			return fmt.Errorf("zone %q: %w", name, err)
		}
	}
	if a.Redis != nil {
		if a.redis, err = a.Redis.connect(); err != nil {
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

// parseRedis reads "redis <url> [{ <redis options> }]".
func parseRedis(p syntax.Parser, r *Redis) error {
	start, seen := p.Token(), syntax.Seen{}
	if err := p.Text(&r.URL, "redis redis://127.0.0.1:6379"); err != nil {
		return err
	}
	if p.NextArg() { // not quoted in the error, as it may hold a password
		return p.Err("redis takes one URL; add further servers to it as ?addr=host:port, and put options in a block")
	}
	if err := r.options().readBlock(p, seen); err != nil {
		return err
	}
	return seen.Locate(r.check(), start)
}

// parsePersist reads "persist [<interval>]".
func parsePersist(p syntax.Parser, persist *Persist) error {
	if p.CountRemainingArgs() == 0 {
		return nil
	}
	if err := p.Duration(&persist.Interval, "persist 30s"); err != nil {
		return err
	}
	return syntax.ErrorAt(p.Token(), syntax.CheckDuration("persist", persist.Interval))
}

func (p *Persist) saver(ctx caddy.Context) (*persist.Saver, error) {
	saver := &persist.Saver{Storage: ctx.Storage(), Interval: 30 * time.Second, Logger: ctx.Logger(), Instance: caddycompat.InstanceID, BacklogOnly: p == nil || p.off}
	if saver.BacklogOnly {
		return saver, nil
	}
	saver.Interval = cmp.Or(time.Duration(p.Interval), saver.Interval)
	return saver, syntax.CheckDuration("persist", p.Interval)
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

// link gives the zones their counts, which needs the whole config. Apps start in
// any order, so a request can be what calls it first.
func (a *App) link() {
	a.linkOnce.Do(func() {
		var opts zone.Options
		if a.redis != nil {
			opts.Shared = &store.Fallback{
				Store: a.redis, OnError: cmp.Or(store.OnError(a.Redis.OnError), store.CountLocally), Nodes: cmp.Or(a.Redis.Nodes, 1),
			}
		}
		previous := zone.Live()
		opts.Overrides = override.NewKeeper(previous.Book(), a.ctx.Storage(), a.redis.Overrides(), a.ctx.Logger())
		a.linkTo(previous, opts)
		a.restore(previous)
		if a.redis != nil {
			a.redis.Start() // also with no distributed zone, for the overrides
			if a.zones.SharesSlots() {
				a.redis.UseSlots()
			}
		}
	})
}

// restore reads from the storage what no previous config hands on. The two reads
// run side by side, so that a storage that hangs delays the start only once.
func (a *App) restore(previous *zone.Set) {
	if previous != nil {
		a.saver.RestoreAdded(a.zones)
		return
	}
	var reading sync.WaitGroup
	reading.Go(func() { a.zones.Overrides.Load(a.ctx) })
	a.saver.Restore(a.ctx, a.zones)
	reading.Wait()
}

func (a *App) linkTo(previous *zone.Set, opts zone.Options) {
	opts.Merge = mergeZones
	a.zones = a.directives.Link(previous, opts)
	a.overloads.Link(a.zones)
	a.warnOfZones()
}

// add registers the directive of a provisioned handler. If the config is already
// serving, the directive's zones get their saved counts here.
func (a *App) add(d *gate.Directive) {
	if late := a.directives.Add(d); !late {
		return
	}
	a.link() // has begun, and may still be reading the snapshot
	a.overloads.Link(a.zones)
	a.saver.RestoreAdded(a.zones)
}

func unknownGlobalZone(name string, zones map[string]*Zone) error {
	message := fmt.Sprintf("there is no global zone %q", name)
	if nearest, ok := suggest.Nearest(name, slices.Collect(maps.Keys(zones))); ok {
		return fmt.Errorf("%s; did you mean %q?", message, nearest)
	}
	if len(zones) > 0 {
		message += " among " + strings.Join(slices.Sorted(maps.Keys(zones)), ", ")
	}
	return errors.New(message + `; define it in the global options, as in "rate_limit { zone ` + name + ` 100r/m }", which is apps.rate_limit.zones in JSON`)
}

// warnOfZones logs the warnings that can only be found once all handlers are known.
func (a *App) warnOfZones() {
	for _, name := range a.overloads.Unknown() {
		a.warnings.Warn(name, `rate_limit_overloaded finds no such capacity zone, so it never matches; add one, as in "rate_limit auto name app", and give the matcher its name`)
	}
	a.directives.WarnOfOpenTerms(a.warnings.OfOpenTerms)
	for name := range a.Zones {
		if _, used := a.used.Load(name); !used {
			a.warnings.Warn(name, `no directive uses this global zone, so it limits nothing; add "rate_limit %s" to a site, or list it in a handler's "use"`, name)
		}
	}
	for _, z := range a.zones.Zones() {
		if len(a.zones.Named(z.Name)) > 1 {
			a.warnings.Warn(z.Name, "zones of this name have different limits, so each keeps its own counts; give them names of their own, or one limit to share counts")
		}
	}
}

// loadForReplay returns the parts of the app that a replay drives. The config is
// provisioned, but never starts.
func loadForReplay(ctx caddy.Context) (*replay.App, error) {
	a, err := loadApp[*App](ctx, appName)
	if err != nil {
		return nil, err
	}
	// A replay is one process that never restarts. These two only silence the warnings
	// that a zone needs Redis or persist.
	a.Redis, a.Persist = new(Redis), new(Persist)
	link := func(opts zone.Options) *zone.Set {
		a.linkOnce.Do(func() { a.linkTo(nil, opts) })
		for _, z := range a.directives.Zones() {
			z.Announcer.Logger = zap.NewNop() // or it would log thresholds
		}
		return a.zones
	}
	return &replay.App{Directives: &a.directives, Warnings: &a.warnings, Link: link}, nil
}

// lifecycle handles two of Caddy's events, for which Start and Stop come at the wrong time.
// "started" means that Caddy has accepted the config. "stopping" comes before Caddy waits
// for open requests, so held ones can still be let go.
type lifecycle struct{ app *App }

func (l lifecycle) Handle(_ context.Context, event caddy.Event) error {
	switch {
	case event.Origin() != nil: // another module's event of the same name
	case event.Name() == "started":
		l.app.commit()
	case caddy.Exiting():
		gate.Exit()
		l.app.save() // Stop may come too late, after a wait for open requests
	}
	return nil
}

// commit makes the config the one that operators see, and starts its upkeep.
func (a *App) commit() {
	a.link()
	previous := zone.Live()
	a.zones.Commit()
	ctx, cancel := context.WithCancel(a.ctx)
	if a.hasDashboard.Load() {
		a.recorder = dashboard.Record(ctx, a.zones, previous, dashboard.Archive{Storage: a.ctx.Storage(), Instance: caddycompat.InstanceID, Logger: a.ctx.Logger()})
	}
	go a.zones.Overrides.Run(ctx)
	go overload.Watch(ctx, a.zones)
	var background sync.WaitGroup
	background.Go(func() { a.zones.KeepHouse(ctx) })
	background.Go(func() { a.saver.Run(ctx, a.zones) })
	if slices.ContainsFunc(a.zones.Zones(), (*zone.Zone).IssuesPasses) {
		go pass.Default.KeepLoading(ctx, a.ctx.Storage(), a.ctx.Logger()) // not waited for, since a storage can hang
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
	if !caddy.Exiting() { // at an exit, the HTTP app may go on serving for long
		a.stopBackground()
	}
	if overload.End(a.zones); caddy.Exiting() { // while events can still be emitted
		a.zones.AwaitThresholds()
	}
	if successor := zone.Live(); successor != a.zones {
		a.zones.Flush(successor)
		return nil
	}
	a.zones.Flush(nil)
	a.save()
	return nil
}

func (a *App) save() {
	if a.recorder != nil {
		a.recorder.Save()
	}
	a.saver.Save(a.ctx, a.zones)
}

// Cleanup implements caddy.CleanerUpper. Once it runs for a config that had
// started, Caddy has settled which config stays.
func (a *App) Cleanup() error {
	if a.stopBackground != nil {
		a.stopBackground()
		if caddy.Exiting() && a.zones.HasQuota() { // only now are all requests over, or about to be cut off
			gate.Finish()
			a.redis.Flush()
			a.zones.AwaitThresholds()
			a.saver.Save(context.WithoutCancel(a.ctx), a.zones)
		}
		if caddy.Exiting() {
			a.redis.Leave()
		}
		a.zones.Retire()
		dashboard.Retire(a.zones)
		zone.Live().ApplyBounds()
	} else if caddycompat.WasValidated(a.ctx) {
		a.linkOnce.Do(func() { a.linkTo(nil, zone.Options{}) }) // for the warnings that need the whole config
	}
	a.zones.Close()
	if a.redis != nil {
		a.redis.Release()
	}
	return nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
