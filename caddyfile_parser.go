package caddyratelimit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
)

// A parser reads options and their values. Its errors give the line, the cause
// and an example.
type parser struct{ httpcaddyfile.Helper }

// seenOptions remembers where each option was given.
type seenOptions map[string]caddyfile.Token

// locate gives an error the line of the option that it is about.
func (s seenOptions) locate(err error, otherwise caddyfile.Token) error {
	if bad, ok := errors.AsType[*optionError](err); ok {
		if token, seen := s[bad.option]; seen {
			return errorAt(token, err)
		}
	}
	return errorAt(otherwise, err)
}

func (s seenOptions) first() (name string, token caddyfile.Token, ok bool) {
	for _, n := range names(s) {
		if !ok || s[n].Line < token.Line {
			name, token, ok = n, s[n], true
		}
	}
	return name, token, ok
}

// errorAt passes nil through.
func errorAt(token caddyfile.Token, err error) error {
	if err == nil {
		return nil
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return d.WrapErr(err)
}

func names[V any](options map[string]V) []string { return slices.Sorted(maps.Keys(options)) }

// errUnknownOption lets eachOption tell a stray value from a misspelt option.
var errUnknownOption = errors.New("unknown option")

// eachOption calls parse on the name of each option in the block, if there is
// one. As in mholt/caddy-ratelimit, a line may hold several.
func (p parser) eachOption(parse func(p parser, name string) error) error {
	var previous caddyfile.Token
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		option := p.atWord()
		token := option.Token()
		err := parse(option, token.Text)
		if errors.Is(err, errUnknownOption) && token.Line == previous.Line && token.File == previous.File {
			hint := "remove it, or start a comment with #"
			switch previous.Text {
			case "key":
				hint = `write "key ip", "key global", "key header <name>", or one template, in quotes if it has spaces`
			case "match":
				hint = `for several paths, write "match path /a /b"`
			}
			return p.Errf("unexpected %q on the line of %s; %s", token.Text, previous.Text, hint)
		}
		if err != nil {
			return err
		}
		previous = token
	}
	return nil
}

// parseOptions reads a block whose options are all in one table.
func parseOptions[T any](p parser, options map[string]func(parser, *T) error, into *T, seen seenOptions) error {
	return p.eachOption(func(p parser, name string) error {
		if options[name] == nil {
			return p.unknownOption(names(options))
		}
		return p.apply(seen, name, func() error { return options[name](p, into) })
	})
}

// repeatable options add up, or mean the same each time.
var repeatable = []string{"match", "exempt", "count_status", "monitor", "distributed", "log_key", "disable_metrics"}

func (p parser) apply(seen seenOptions, name string, parse func() error) error {
	if _, again := seen[name]; again && !slices.Contains(repeatable, name) {
		return p.givenTwice(name)
	}
	seen[name] = p.Token()
	return parse()
}

func (p parser) givenTwice(what string) error { return p.Errf("%s is given twice; remove one", what) }

// otherNames are what JSON and other limiters call our options.
var otherNames = map[string]string{
	"max_events": "events", "max_requests": "events", "requests": "events", "limit": "events", "count": "events",
	"window_length": "window", "period": "window", "interval": "window", "duration": "window", "per": "window",
	"by_header": "key header", "header": "key header", "by": "key", "average": "rate", "max_concurrent": "concurrent",
	"whitelist": "exempt", "allowlist": "exempt", "allow": "exempt", "dry_run": "monitor", "delay": "wait",
	"path": "match path", "method": "match method", "status_code": "status", "plan": "plans",
}

func (p parser) unknownOption(choices []string) error {
	name := p.Val()
	hint := suggest.Hint(name, slices.Compact(slices.Sorted(slices.Values(choices))))
	if ours, _, _ := strings.Cut(otherNames[name], " "); slices.Contains(choices, ours) {
		hint = fmt.Sprintf("did you mean %q?", otherNames[name])
	} else if slices.Contains(choices, "zone") && p.opensBlock() && !strings.HasPrefix(hint, "did you mean") {
		hint = fmt.Sprintf(`to start a zone, write "zone %s {"`, name)
	} else if name == "redis" || name == "persist" {
		hint = "it belongs in the rate_limit block of the global options"
	}
	return p.Errf("%w %q; %s", errUnknownOption, name, hint)
}

func (p parser) opensBlock() bool {
	if p.CountRemainingArgs() > 0 {
		return false
	}
	line := p.Line()
	if !p.Next() {
		return false
	}
	defer p.Prev()
	return p.Val() == "{" && p.Line() == line
}

// atWord returns the parser for the value of the current word: p itself, or for
// a word such as burst=20, one over its two halves.
func (p parser) atWord() parser {
	name, value, joined := strings.Cut(p.Val(), "=")
	if !joined {
		return p
	}
	first, second := p.Token(), p.Token()
	first.Text, second.Text = name, value
	halves := parser{p.WithDispenser(caddyfile.NewDispenser([]caddyfile.Token{first, second}))}
	halves.Next()
	return halves
}

// The rest read the value of an option, whose name starts the example.

func (p parser) text(into *string, example string) error {
	if !p.NextArg() || p.Val() == "" {
		name, _, _ := strings.Cut(example, " ")
		return p.Errf("%s needs a value, as in %q; if it comes from an environment variable, that is not set", name, example)
	}
	*into = p.Val()
	return nil
}

func list[S ~string](p parser, into *[]S, example string) error {
	for first := true; first || p.CountRemainingArgs() > 0; first = false {
		var value string
		if err := p.text(&value, example); err != nil {
			return err
		}
		*into = append(*into, S(value))
	}
	return nil
}

func count[N int | int64](p parser, into *N, example string) (err error) {
	if err := p.text(new(string), example); err != nil {
		return err
	}
	name, _, _ := strings.Cut(example, " ")
	*into, err = parseCount[N](p, name, example)
	return err
}

// parseCount reads the current token.
func parseCount[N int | int64](p parser, what, example string) (N, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(p.Val(), "_", ""), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange) && n > 0, int64(N(n)) != n && n > 0:
		return 0, p.Errf("%s is too large: %s", what, p.Val())
	case err != nil || n < 1:
		return 0, p.Errf("%s must be a whole number above zero, as in %q, not %q", what, example, p.Val())
	}
	return N(n), nil
}

func (p parser) duration(into *caddy.Duration, example string) error {
	if err := p.anyDuration(into, example); err != nil || *into > 0 {
		return err
	}
	name, _, _ := strings.Cut(example, " ")
	return p.Errf("%s must be above zero, as in %q, not %q", name, example, p.Val())
}

func (p parser) anyDuration(into *caddy.Duration, example string) error {
	if err := p.text(new(string), example); err != nil {
		return err
	}
	d, err := caddy.ParseDuration(p.Val())
	if err != nil && rate.Resembles(p.Val()) {
		d, err = rate.ParsePeriod(p.Val()) // such as 1w or 15min
	}
	if err != nil {
		name, _, _ := strings.Cut(example, " ")
		return p.Errf("%s must be a duration of up to a year with a unit (ms, s, m, h or d), as in %q, not %q", name, example, p.Val())
	}
	*into = caddy.Duration(d)
	return nil
}
