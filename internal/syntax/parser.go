// Package syntax reads and checks the values of options, from a Caddyfile or from
// JSON. Its errors give the place, the cause and the fix.
package syntax

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddyratelimit/caddy-ratelimit/internal/suggest"
)

// A Parser reads the tokens of a Caddyfile.
type Parser struct{ httpcaddyfile.Helper }

// An optionError names the Caddyfile option at fault, so that the same checks
// serve JSON and still give a Caddyfile's errors their line.
type optionError struct {
	option  string
	message string
}

func (e *optionError) Error() string { return e.message }

// BadOption returns an error that [Seen.Locate] puts on the line of the option.
func BadOption(option, format string, args ...any) error {
	return &optionError{option, fmt.Sprintf(format, args...)}
}

// Located is an error that has its line already.
type Located struct{ Err error }

func (l Located) Error() string { return l.Err.Error() }

// Seen remembers where each option was given.
type Seen map[string]caddyfile.Token

// Locate adds to an error the line of the option that it is about. An error about no
// option, or about one that was not seen, gets the line of otherwise.
func (s Seen) Locate(err error, otherwise caddyfile.Token) error {
	if located, ok := errors.AsType[Located](err); ok {
		return located.Err
	}
	if bad, ok := errors.AsType[*optionError](err); ok {
		if token, seen := s[bad.option]; seen {
			return ErrorAt(token, err)
		}
	}
	return ErrorAt(otherwise, err)
}

// First returns the option that was given first.
func (s Seen) First() (name string, token caddyfile.Token, ok bool) {
	for _, n := range Names(s) {
		if !ok || s[n].Line < token.Line {
			name, token, ok = n, s[n], true
		}
	}
	return name, token, ok
}

// ErrorAt gives an error the line of a token. It passes nil through.
func ErrorAt(token caddyfile.Token, err error) error {
	if err == nil {
		return nil
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return d.WrapErr(err)
}

// Names returns the names in a table of options, sorted.
func Names[V any](options map[string]V) []string { return slices.Sorted(maps.Keys(options)) }

// errUnknownOption lets EachOption tell a stray value from a misspelt option.
var errUnknownOption = errors.New("unknown option")

// EachOption calls parse on the name of each option in the block, if there is
// one. As in mholt/caddy-ratelimit, a line may hold several.
func (p Parser) EachOption(parse func(p Parser, name string) error) error {
	var previous caddyfile.Token
	for nesting := p.Nesting(); p.NextBlock(nesting); {
		option := p.AtWord()
		token := option.Token()
		err := parse(option, token.Text)
		if errors.Is(err, errUnknownOption) && token.Line == previous.Line && token.File == previous.File {
			hint := "remove it, or start a comment with #"
			switch previous.Text {
			case "key":
				hint = `write "key ip", "key global", "key header <name>", "key body <field>", or one template, in quotes if it has spaces`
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

// Read reads the value of the current option into its field, and notes in seen that
// the option was given.
func (p Parser) Read(seen Seen, name string, value Value) error {
	if err := p.Note(seen, name); err != nil && !value.repeats {
		return err
	}
	return value.read(p, name+" "+value.example)
}

// Note records the current token as the place of an option. It returns an error if
// the option was given before.
func (p Parser) Note(seen Seen, name string) error {
	_, again := seen[name]
	if seen[name] = p.Token(); again {
		return p.GivenTwice(name)
	}
	return nil
}

// GivenTwice returns the error for something that must not repeat.
func (p Parser) GivenTwice(what string) error { return p.Errf("%s is given twice; remove one", what) }

// otherNames are what JSON and other limiters call our options.
var otherNames = map[string]string{
	"max_events": "events", "max_requests": "events", "requests": "events", "limit": "events", "count": "events",
	"window_length": "window", "period": "window", "interval": "window", "duration": "window", "per": "window",
	"by_header": "key header", "header": "key header", "by": "key", "average": "rate", "max_concurrent": "concurrent",
	"whitelist": "exempt", "allowlist": "exempt", "allow": "exempt", "dry_run": "monitor", "delay": "wait",
	"path": "match path", "method": "match method", "status_code": "status", "plan": "plans",
}

// UnknownOption returns the error for the current token, with what may be meant.
func (p Parser) UnknownOption(choices []string) error {
	name := p.Val()
	hint := suggest.Hint(name, slices.Compact(slices.Sorted(slices.Values(choices))))
	if ours, _, _ := strings.Cut(otherNames[name], " "); slices.Contains(choices, ours) {
		hint = fmt.Sprintf("did you mean %q?", otherNames[name])
	} else if slices.Contains(choices, "zone") && p.OpensBlock() && !strings.HasPrefix(hint, "did you mean") {
		hint = fmt.Sprintf(`to start a zone, write "zone %s {"`, name)
	} else if name == "redis" || name == "persist" {
		hint = "it belongs in the rate_limit block of the global options"
	}
	return p.Errf("%w %q; %s", errUnknownOption, name, hint)
}

// OpensBlock reports whether a block follows the current token at once.
func (p Parser) OpensBlock() bool {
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

// AtWord returns a parser that stands on the current option's name, with its value
// next. That is p itself, unless the word joins the two, as burst=20 does.
func (p Parser) AtWord() Parser {
	name, value, joined := strings.Cut(p.Val(), "=")
	if !joined {
		return p
	}
	first, second := p.Token(), p.Token()
	first.Text, second.Text = name, value
	halves := Parser{p.WithDispenser(caddyfile.NewDispenser([]caddyfile.Token{first, second}))}
	halves.Next()
	return halves
}
