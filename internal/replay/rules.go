package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
)

// bareSite is the site that directives are put in if they come without one. It
// starts the names of their unnamed zones.
const bareSite = "rules"

// rules are the parts of a Caddy config that a replay reads. The rest, such as
// logs, storage, TLS and Redis, is never loaded.
type rules struct {
	Apps struct {
		HTTP struct {
			HTTPPort  int                          `json:"http_port"`
			HTTPSPort int                          `json:"https_port"`
			Servers   map[string]*caddyhttp.Server `json:"servers"`
		} `json:"http"`
		RateLimit struct {
			Zones json.RawMessage `json:"zones,omitempty"`
		} `json:"rate_limit"`
	} `json:"apps"`

	source []byte // as JSON
	bare   bool   // it came as directives, which apply to every request
}

var startsAsJSON = regexp.MustCompile(`^\s*\{\s*"`)

// readRules takes a file's name, or the text itself.
func readRules(arg string) (*rules, error) {
	name := arg
	source, err := os.ReadFile(arg)
	switch {
	case err == nil:
	case strings.Contains(arg, handlerName+" "), strings.ContainsAny(arg, "{\t\n"):
		name, source = "--rules", []byte(arg)
	case rate.Resembles(arg) && arg[0] != '.' && strings.Contains(arg, "/"):
		name, source = "--rules", []byte(handlerName+" "+arg)
	default:
		return nil, fmt.Errorf(`%w; --rules takes a config file, or directives such as "rate_limit 100r/m"`, err)
	}
	r := &rules{source: bytes.TrimPrefix(source, []byte("\uFEFF"))}
	if !startsAsJSON.Match(r.source) {
		if err := r.adapt(name); err != nil {
			return nil, err
		}
	}
	r.source = caddy.RemoveMetaFields(r.source)
	if err := json.Unmarshal(r.source, r); err != nil {
		return nil, fmt.Errorf("%s is not a valid JSON config: %w", name, err)
	}
	return r, nil
}

// adapt turns a Caddyfile into JSON.
func (r *rules) adapt(filename string) error {
	tokens, err := caddyfile.Tokenize(r.source, filename)
	if err != nil {
		return err
	}
	if len(tokens) == 0 {
		return errors.New(filename + ` is empty; give directives such as "rate_limit 100r/m"`)
	}
	if line := firstBareDirective(tokens); line > 0 {
		if nesting(tokens...) > 0 { // or the site's own brace would close it
			return errors.New(filename + ` opens a block with "{" and does not close it; end it with "}" on a line of its own`)
		}
		// The site opens on that very line, so errors keep their line numbers.
		lines := strings.SplitAfter(string(r.source), "\n")
		at := min(line, len(lines)) - 1
		lines[at] = bareSite + " { " + lines[at]
		r.source, r.bare = []byte(strings.Join(lines, "")+"\n}\n"), true
	}
	adapter := caddyfile.Adapter{ServerType: httpcaddyfile.ServerType{}}
	r.source, _, err = adapter.Adapt(r.source, map[string]any{"filename": filename})
	return err
}

// nesting returns how many more blocks the tokens open than they close.
func nesting(tokens ...caddyfile.Token) (depth int) {
	for _, t := range tokens {
		if t.Text == "{" && !t.Quoted() {
			depth++
		} else if t.Text == "}" && !t.Quoted() {
			depth--
		}
	}
	return depth
}

// leadingDirectives can start rules that have no site.
var leadingDirectives = []string{
	handlerName, "map", "vars", "route", "handle", "handle_path", "rewrite", "uri", "method", "request_header", "basic_auth",
}

// firstBareDirective looks past global options, snippets and imports. It returns
// the line of what comes next if that is a directive, and zero if it is a site.
func firstBareDirective(tokens []caddyfile.Token) (line int) {
	depth, firstImport, lastLine := 0, 0, 0
	for _, t := range tokens {
		startsLine := t.Line > lastLine
		switch lastLine, depth = t.Line, depth+nesting(t); {
		case depth > 0, t.Text == "}", !startsLine, strings.HasPrefix(t.Text, "("), strings.HasPrefix(t.Text, "&("):
		case t.Text == "import":
			firstImport = cmp.Or(firstImport, t.Line)
		case strings.HasPrefix(t.Text, "@") || slices.Contains(leadingDirectives, t.Text):
			return cmp.Or(firstImport, t.Line)
		default:
			return 0
		}
	}
	return 0
}
