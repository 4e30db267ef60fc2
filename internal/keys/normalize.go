package keys

import (
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// A form is how a value is normalized, so that a client cannot get a fresh
// bucket by spelling the same host or path another way.
type form uint8

const (
	verbatim form = iota
	hostName
	wholePath
	pathPiece
	pathAndQuery
)

// Normalize returns what the request gave for the part, as Caddy's matchers see
// it.
func (p *Part) Normalize(value string) string {
	switch p.form {
	case hostName:
		return strings.TrimSuffix(strings.Trim(strings.ToLower(value), "[]"), ".")
	case wholePath:
		return cleanPath(value)
	case pathPiece:
		return p.cut(cleanPath(value))
	case pathAndQuery:
		return cleanURI(value)
	default:
		return value
	}
}

// pathCutter returns what cuts a piece out of a path, given the end of that
// piece's placeholder, or nil if Caddy has no such piece.
func pathCutter(detail string) func(string) string {
	switch detail {
	case ".dir":
		return func(p string) string { return p[:strings.LastIndexByte(p, '/')+1] }
	case ".file", ".file_escaped":
		return func(p string) string { return p[strings.LastIndexByte(p, '/')+1:] }
	case ".file.base":
		return func(p string) string { return strings.TrimSuffix(path.Base(p), path.Ext(p)) }
	case ".file.ext":
		return path.Ext
	}
	digits, dotted := strings.CutPrefix(detail, ".")
	index, err := strconv.Atoi(digits)
	if !dotted || err != nil || index < 0 {
		return nil
	}
	return func(p string) string {
		rest := strings.TrimPrefix(p, "/")
		for i := 0; i < index && rest != ""; i++ {
			_, rest, _ = strings.Cut(rest, "/")
		}
		segment, _, _ := strings.Cut(rest, "/")
		return segment
	}
}

func cleanPath(p string) string {
	if p == "" {
		return ""
	}
	return caddyhttp.CleanPath(strings.ToLower(p), true)
}

func cleanURI(uri string) string {
	p, query, _ := strings.Cut(uri, "?")
	if unescaped, err := url.PathUnescape(p); err == nil {
		p = unescaped
	}
	if p = strings.ReplaceAll(cleanPath(p), "?", "%3F"); query == "" {
		return p
	}
	return p + "?" + query
}
