package caddyratelimit

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddyratelimit/caddy-ratelimit/internal/caddycompat"
	"github.com/caddyratelimit/caddy-ratelimit/internal/identity"
	"github.com/caddyratelimit/caddy-ratelimit/internal/limits"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
	"github.com/caddyratelimit/caddy-ratelimit/internal/warn"
)

const (
	directiveName      = "rate_limit"
	dashboardDirective = "rate_limit_dashboard"
)

func init() {
	httpcaddyfile.RegisterDirective(directiveName, parseDirective)
	httpcaddyfile.RegisterDirectiveOrder(directiveName, httpcaddyfile.Before, "redir")
	httpcaddyfile.RegisterGlobalOption(directiveName, parseGlobalOptions)
	httpcaddyfile.RegisterHandlerDirective(dashboardDirective, parseDashboard)
	httpcaddyfile.RegisterDirectiveOrder(dashboardDirective, httpcaddyfile.Before, "respond")
}

// parseDirective reads the directive, in any of its forms:
//
//	rate_limit [<matcher>] [<key>] <rate>|auto [<word>...] [{ <zone or directive options> }]
//	rate_limit [<matcher>] { <zone or directive options> }
//	rate_limit [<matcher>] { zone <name> ...; <directive options> }
//	rate_limit [<matcher>] <global zone>... [{ <directive options> }]
func parseDirective(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	h.Next()
	d := &directive{Parser: syntax.Parser{Helper: h}, start: h.Token(), where: []string{caddycompat.SiteName(h)}, own: newDraft(h.Token()), seen: syntax.Seen{}}
	matcher, hasMatcher, err := h.MatcherToken()
	switch {
	case err != nil:
		return nil, h.WrapErr(err)
	case matcher != nil:
		d.where = append(d.where, h.Val())
	case !hasMatcher:
		h.Reset()
		h.Next()
	}
	for _, step := range []func() error{d.parseLine, d.parseBlock, d.addOwnZone} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if _, err := d.handler.compile(); err != nil {
		return nil, d.seen.Locate(err, d.start)
	}
	return h.NewRoute(matcher, &d.handler), nil
}

// A directive is a rate_limit directive as it is being read.
type directive struct {
	syntax.Parser
	start   caddyfile.Token
	where   []string // its site and matcher
	handler Handler
	seen    syntax.Seen
	own     *draft // the zone of its line, or of a block with zone options
}

func (d *directive) parseLine() error {
	for d.NextArg() {
		word := d.Val()
		switch globals := d.globalZones(); {
		case globals[word] != nil && slices.Contains(d.handler.Use, word):
			return d.Errf("zone %q is on this line twice; remove one", word)
		case globals[word] != nil && !slices.Contains(lineWords, word):
			d.handler.Use = append(d.handler.Use, word)
		case word == "zone":
			return d.Err(`a zone does not go on the line; write "rate_limit 100r/m name <name>", or open a block and put "zone <name> { … }" in it`)
		default:
			if err := parseWord(d.Parser, d.own, globals); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *directive) parseBlock() error {
	return d.EachOption(func(p syntax.Parser, name string) error {
		switch {
		case name == "zone":
			return parseZone(p, &d.handler.RateLimits, d.handler.Use)
		case directiveOptions.has(name):
			return d.handler.options().read(p, d.seen, name)
		case zoneOptions.has(name):
			return d.own.read(p, name)
		}
		return p.UnknownOption(slices.Concat(zoneOptions.names(), directiveOptions.names(), []string{"zone"}))
	})
}

// addOwnZone completes the zone of the line or block, if there is one.
func (d *directive) addOwnZone() error {
	own := d.own
	if len(d.handler.RateLimits)+len(d.handler.Use) > 0 || len(own.seen) == 0 {
		// The directive has no zone of its own, so these two apply to all its named zones.
		d.handler.Monitor = d.handler.Monitor || own.Monitor
		if own.Distributed {
			d.handler.Distributed = cmp.Or(d.handler.Distributed, new(Distributed))
		}
		delete(own.seen, "monitor")
		delete(own.seen, "distributed")
		if name, token, ok := own.seen.First(); ok {
			return syntax.ErrorAt(token, fmt.Errorf("%s is an option of a zone, and this directive has named zones; move it into the zone that it is for", name))
		}
		return nil
	}
	if own.Key == "" && own.MaxEvents != 0 {
		own.Key = keyIP // in JSON, a window with no key is one bucket for everyone
	}
	name := own.name
	if name == "" {
		if name = d.nameOwnZone(); d.handler.distributes(&own.Zone) {
			warn.OfUnnamed(name, d.start)
		}
	}
	maps.Copy(d.seen, own.seen) // for the errors that need the whole directive
	d.handler.RateLimits = map[string]*Zone{name: &own.Zone}
	return own.finish(name)
}

// nameOwnZone names an unnamed zone after its site, matchers and key. Counts are
// kept under the name, so it must not change when the limit changes or the line moves.
func (d *directive) nameOwnZone() string {
	words := d.where
	if len(d.own.MatcherSetsRaw) > 0 {
		matchers, _ := json.Marshal(d.own.MatcherSetsRaw) // they came from JSON
		words = append(words, fmt.Sprintf("match:%.3x", sha256.Sum256(matchers)))
	}
	if key := cmp.Or(d.own.Key, keyIP); key != keyIP {
		words = append(words, strings.NewReplacer("{http.request.uri.query.", "{query.", "{http.request.", "{", "{http.", "{").Replace(key))
	}
	name := strings.Join(words, " ")
	counter := directiveName + " zone " + name
	earlier, _ := d.State[counter].(int)
	d.State[counter] = earlier + 1
	return identity.Numbered(name, earlier+1)
}

// globalZones returns the zones of the global options.
func (d *directive) globalZones() map[string]*Zone {
	const cache = directiveName + " global zones"
	zones, ok := d.State[cache].(map[string]*Zone)
	if !ok {
		zones = appIn(d.Option(directiveName)).Zones
		d.State[cache] = zones
	}
	return zones
}

// lineWords are the zone options that can stand on a line.
var lineWords = []string{"burst", "key", "name", "wait", "monitor", "distributed"}

// parseWord reads the current word of a directive's or a zone's line.
func parseWord(p syntax.Parser, z *draft, globals map[string]*Zone) error {
	word := p.Val()
	option, _, _ := strings.Cut(word, "=")
	switch {
	case word != option && (option == "monitor" || option == "distributed"):
		return p.Errf("%s takes no value; write it alone to turn it on, or leave it out", option)
	case slices.Contains(lineWords, option):
		return z.read(p.AtWord(), option)
	case word == limits.Auto:
		z.Capacity = limits.Auto
		return p.Note(z.seen, "capacity")
	case strings.Contains(word, "{") && len(z.seen) == 0:
		z.seen["key"], z.Key = p.Token(), word
		return nil
	case strings.Contains(word, "{"):
		return p.Errf(`a key stands first on the line or after the word key; write "key %s"`, word)
	case rate.Resembles(word) && z.Rate != "" && !strings.Contains(word, "/"):
		return p.Errf(`the number %s needs a word before it: "burst %[1]s" on the line, or max_keys or status in a block`, word)
	case strings.HasPrefix(word, "/") || strings.HasPrefix(word, "@"):
		return p.Errf(`a matcher stands first on the line, and there is only one; write "rate_limit %s 100r/m", or use "match" in a block`, word)
	case rate.Resembles(word):
		p.Prev()
		return z.read(p, "rate")
	case zoneOptions.has(option) || directiveOptions.has(option):
		return p.Errf(`%s does not go on the line, which takes a rate and %s; open a block with "{" and put it there`, option, strings.Join(lineWords, ", "))
	case warn.MeantToVary.MatchString(word) || word == keyGlobal:
		return p.Errf(`%q is not a rate or a global zone; to choose what to count by, write "key ip", "key global", "key header <name>" or "key {placeholder}"`, word)
	}
	if nearest, ok := suggest.Nearest(option, slices.AppendSeq(append(slices.Clone(lineWords), limits.Auto), maps.Keys(globals))); ok {
		return p.Errf("unknown word %q; did you mean %q?", word, nearest)
	}
	if len(z.seen) == 0 && z.name == "" {
		return p.Errf(`%q is not a rate such as 100r/m, and %w; to name this directive's own zone, write "name %[1]s"`, word, unknownGlobalZone(word, globals))
	}
	return p.Errf("unknown word %q; the line takes a rate and %s", word, strings.Join(lineWords, ", "))
}

// parseZone reads "zone <name> [<rate> <word>...] [{ <zone options> }]".
func parseZone(p syntax.Parser, into *map[string]*Zone, used []string) error {
	z := newDraft(p.Token())
	if !p.NextArg() || p.Val() == "" {
		return p.Err(`zone needs a name, as in "zone api { … }"; for one zone with no name, put its options straight in the rate_limit block`)
	}
	z.name = p.Val()
	if _, err := rate.Parse(z.name); err == nil && !p.OpensBlock() {
		return p.Errf(`zone needs a name before its rate, as in "zone api %s"`, z.name)
	}
	if (*into)[z.name] != nil || slices.Contains(used, z.name) {
		return p.Errf("zone %q is in this block twice; give each zone a name of its own", z.name)
	}
	for p.NextArg() {
		if err := parseWord(p, z, nil); err != nil {
			return err
		}
	}
	if len(z.seen) == 0 && !p.OpensBlock() {
		return p.Errf(`zone %q has no limit; give it one, or to share a zone, define it in the global options and write "rate_limit %[1]s"`, z.name)
	}
	if err := p.EachOption(func(p syntax.Parser, name string) error {
		switch {
		case zoneOptions.has(name):
			return z.read(p, name)
		case directiveOptions.has(name):
			return p.Errf("%s is an option of the directive; move it out of the zone, into the rate_limit block of a site", name)
		}
		return p.UnknownOption(zoneOptions.names())
	}); err != nil {
		return err
	}
	if *into == nil {
		*into = map[string]*Zone{}
	}
	(*into)[z.name] = &z.Zone
	return z.finish(z.name)
}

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
	p := syntax.Parser{Helper: httpcaddyfile.Helper{Dispenser: caddyfile.NewDispenser(tokens)}}
	p.Next()
	if p.NextArg() {
		return nil, p.Errf(`in the global options, rate_limit takes only a block, not %q; define "zone <name> <rate>" in it, or move this line into a site`, p.Val())
	}

	app := appIn(earlier)
	err := p.EachOption(func(p syntax.Parser, name string) error {
		switch {
		case name == "zone":
			return parseZone(p, &app.Zones, nil)
		case name == "redis" && app.Redis == nil:
			app.Redis = new(Redis)
			return parseRedis(p, app.Redis)
		case name == "persist" && app.Persist == nil:
			app.Persist = new(Persist)
			return parsePersist(p, app.Persist)
		case name == "redis" || name == "persist":
			return p.GivenTwice(name)
		case zoneOptions.has(name):
			return p.Errf(`%s is an option of a zone; put it in "zone <name> { … }"`, name)
		case directiveOptions.has(name):
			return p.Errf("%s is an option of the directive; move it into the rate_limit block of a site", name)
		}
		return p.UnknownOption([]string{"zone", "redis", "persist"})
	})
	if err != nil {
		return nil, err
	}
	return httpcaddyfile.App{Name: appName, Value: p.JSON(app)}, nil
}

// appIn decodes the value that parseGlobalOptions last returned. It returns an empty
// App if there is none yet.
func appIn(option any) *App {
	app := new(App)
	if adapted, ok := option.(httpcaddyfile.App); ok {
		_ = json.Unmarshal(adapted.Value, app) // it was marshaled from an App
	}
	return app
}

// A draft is a zone as it is being read from a Caddyfile.
type draft struct {
	Zone
	name  string
	start caddyfile.Token
	seen  syntax.Seen

	// Like amounts, plans are kept as they were written until the zone is complete.
	amounts   limits.Amounts
	planWords map[string][]string // by plan
}

func newDraft(start caddyfile.Token) *draft {
	return &draft{start: start, seen: syntax.Seen{}, amounts: limits.Amounts{}, planWords: map[string][]string{}}
}

func (z *draft) read(p syntax.Parser, option string) error {
	return z.options(z).read(p, z.seen, option)
}

func (z *draft) readName(p syntax.Parser, _ *string, example string) error {
	if z.name != "" {
		return p.Errf("the zone is already named %q; remove name", z.name)
	}
	return p.Text(&z.name, example)
}

func (z *draft) readAmount(p syntax.Parser, into *int64, example string) error {
	return z.amounts.Read(p, into, example)
}

// readPlans reads "plans <placeholder> { <value> <limit> ... }".
func (z *draft) readPlans(p syntax.Parser, placeholder *string, example string) error {
	if err := p.Text(placeholder, example); err != nil {
		return err
	}
	z.Plans = map[string]*Plan{}
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		name := p.Val()
		if _, again := z.planWords[name]; again {
			return p.GivenTwice(fmt.Sprintf("plan %q", name))
		}
		z.seen[planOption(name)] = p.Token()
		z.planWords[name] = p.RemainingArgs()
	}
	return nil
}

// finish checks the zone as a whole.
func (z *draft) finish(name string) error {
	err := z.finishAmounts()
	if err == nil {
		_, err = z.compile(name, nil)
	}
	if variable, ok := strings.CutPrefix(z.Key, "{env."); ok && errors.Is(err, limits.ErrNoLimit) {
		err = fmt.Errorf("there is no limit, as %s is read as the key; to take the rate from the environment, write {$%s", z.Key, variable)
	}
	if err != nil && z.name != "" {
		err = fmt.Errorf("zone %q: %w", name, err)
	}
	return z.seen.Locate(err, z.start)
}

// finishAmounts checks the units of the amounts, and parses the plans.
func (z *draft) finishAmounts() error {
	limit := z.limit()
	if err := z.amounts.Finish(limit); err != nil {
		return err
	}
	for _, name := range syntax.Names(z.planWords) {
		s, err := limit.ParseSize(z.planWords[name])
		if err != nil {
			return syntax.BadOption(planOption(name), "plan %q: %v", name, err)
		}
		z.Plans[name] = &Plan{
			Rate: s.Rate, Burst: s.Burst, MaxEvents: s.MaxEvents, Concurrent: s.Concurrent,
			Quota: Text(s.Quota), Bandwidth: s.Bandwidth, Weight: s.Weight, Unlimited: s.Unlimited,
		}
	}
	return nil
}
