package caddyratelimit

import (
	"encoding/json"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// parseGlobalOptions reads the global option, which may be given more than once:
//
//	rate_limit {
//		zone <name> ...
//		redis <url> [{ <redis options> }]
//		persist [<interval>]
//	}
func parseGlobalOptions(d *caddyfile.Dispenser, earlier any) (any, error) {
	var tokens caddyfile.Segment
	for d.Next() {
		tokens = append(tokens, d.Token())
	}
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&tokens) // Caddy does so only in sites
	p := parser{httpcaddyfile.Helper{Dispenser: caddyfile.NewDispenser(tokens)}}
	p.Next()
	if p.NextArg() {
		return nil, p.Errf(`in the global options, rate_limit takes only a block, not %q; define "zone <name> <rate>" in it, or move this line into a site`, p.Val())
	}

	app := appIn(earlier)
	err := p.eachOption(func(p parser, name string) error {
		switch {
		case name == "zone":
			return p.parseZone(&app.Zones, nil)
		case name == "redis" && app.Redis == nil:
			app.Redis = new(Redis)
			return p.parseRedis(app.Redis)
		case name == "persist" && app.Persist == nil:
			app.Persist = new(Persist)
			return p.parsePersist(app.Persist)
		case name == "redis" || name == "persist":
			return p.givenTwice(name)
		case zoneOptions[name] != nil:
			return p.Errf(`%s is an option of a zone; put it in "zone <name> { … }"`, name)
		case directiveOptions[name] != nil:
			return p.Errf("%s is an option of the directive; move it into the rate_limit block of a site", name)
		}
		return p.unknownOption([]string{"zone", "redis", "persist"})
	})
	if err != nil {
		return nil, err
	}
	return httpcaddyfile.App{Name: appName, Value: p.JSON(app)}, nil
}

// appIn returns what parseGlobalOptions has made of the option so far.
func appIn(option any) *App {
	app := new(App)
	if adapted, ok := option.(httpcaddyfile.App); ok {
		_ = json.Unmarshal(adapted.Value, app) // it was marshaled from an App
	}
	return app
}

var redisOptions = map[string]func(parser, *Redis) error{
	"timeout":  func(p parser, r *Redis) error { return p.duration(&r.Timeout, "timeout 100ms") },
	"on_error": func(p parser, r *Redis) error { return p.text(&r.OnError, "on_error local") },
	"nodes":    func(p parser, r *Redis) error { return count(p, &r.Nodes, "nodes 3") },
	"prefix":   func(p parser, r *Redis) error { return p.text(&r.Prefix, "prefix caddy:rl:") },
}

func (p parser) parseRedis(r *Redis) error {
	start, seen := p.Token(), seenOptions{}
	if err := p.text(&r.URL, "redis redis://127.0.0.1:6379"); err != nil {
		return err
	}
	if p.NextArg() { // not quoted in the error, as it may hold a password
		return p.Err("redis takes one URL; add further servers to it as ?addr=host:port, and put options in a block")
	}
	if err := parseOptions(p, redisOptions, r, seen); err != nil {
		return err
	}
	return seen.locate(r.check(), start)
}

func (p parser) parsePersist(persist *Persist) error {
	if p.CountRemainingArgs() == 0 {
		return nil
	}
	if err := p.duration(&persist.Interval, "persist 30s"); err != nil {
		return err
	}
	return errorAt(p.Token(), checkDuration("persist", persist.Interval))
}
