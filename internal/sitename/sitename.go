// Package sitename finds where in a Caddyfile a directive stands.
//
// Caddy does not tell a directive its site, and line numbers and server names
// shift with every edit. So this package reads the unexported server block of
// the adapter's helper, and makes do without if that ever changes.
package sitename

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

type position struct {
	file string
	line int
}

type token struct {
	position
	text string
}

// A site holds, for each position of the directive, the blocks around each of
// its occurrences there that are yet to be parsed. Every import of a snippet is
// an occurrence at the same position.
type site map[position][][]string

// Of returns the first address of the directive's site, then the matchers of
// the blocks around it. Call it once for each directive, with the helper on the
// directive's first token.
func Of(h httpcaddyfile.Helper) []string {
	block := reflect.ValueOf(h).FieldByName("parentBlock")
	keys := tokens(field(block, "Keys"))
	if len(keys) == 0 {
		return []string{"site"}
	}
	address := strings.TrimSuffix(keys[0].text, ",")
	if h.IsNamedRoute() {
		address = "&(" + address + ")"
	}

	stateKey := fmt.Sprint(h.Val(), " site ", keys[0])
	s, ok := h.State[stateKey].(site)
	if !ok {
		s = scan(field(block, "Segments"), h.Val())
		h.State[stateKey] = s
	}
	at := position{h.File(), h.Line()}
	if len(s[at]) == 0 {
		return []string{address}
	}
	around := s[at][0]
	s[at] = s[at][1:]
	return append([]string{address}, around...)
}

func scan(segments reflect.Value, directive string) site {
	s := site{}
	if segments.Kind() != reflect.Slice {
		return s
	}
	for i := range segments.Len() {
		var open [][]string // the matchers of each block that is open
		var line []token
		for _, t := range tokens(segments.Index(i)) {
			if len(line) > 0 && t.position != line[0].position {
				line = nil
			}
			switch {
			case t.text == "{":
				open, line = append(open, matchers(line)), nil
			case t.text == "}" && len(open) > 0:
				open, line = open[:len(open)-1], nil
			case t.text == directive && (len(line) == 0 || line[0].text == directive):
				var around []string
				for _, words := range open {
					around = append(around, words...)
				}
				s[t.position], line = append(s[t.position], around), []token{t}
			default:
				line = append(line, t)
			}
		}
	}
	return s
}

// matchers returns what tells a block from its siblings, given its first line.
func matchers(line []token) (words []string) {
	for _, t := range line {
		if t.text == "handle_errors" || strings.HasPrefix(t.text, "/") || strings.HasPrefix(t.text, "@") {
			words = append(words, t.text)
		}
	}
	return words
}

func field(v reflect.Value, name string) reflect.Value {
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}

func tokens(list reflect.Value) []token {
	if list.Kind() != reflect.Slice {
		return nil
	}
	read := make([]token, list.Len())
	for i := range read {
		file, line, text := field(list.Index(i), "File"), field(list.Index(i), "Line"), field(list.Index(i), "Text")
		if file.Kind() != reflect.String || line.Kind() != reflect.Int || text.Kind() != reflect.String {
			return nil
		}
		read[i] = token{position{file.String(), int(line.Int())}, text.String()}
	}
	return read
}
