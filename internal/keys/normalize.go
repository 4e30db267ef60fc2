package keys

import (
	"net/url"
	"path"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// A form is how a value is normalized, so that a client cannot get a fresh
// bucket by spelling the same host or path another way.
type form uint8

const (
	verbatim form = iota
	lowerCase
	hostName
	wholePath
	pathDirectory
	pathSegment
	pathAndQuery
)

// Normalize returns what the request gave for the part, as Caddy's matchers see
// it.
func (p *Part) Normalize(value string) string {
	switch p.form {
	case lowerCase:
		return strings.ToLower(value)
	case hostName:
		return strings.TrimSuffix(strings.ToLower(value), ".")
	case wholePath:
		return cleanPath(value)
	case pathDirectory:
		directory, _ := path.Split(cleanPath(value))
		return directory
	case pathSegment:
		rest := strings.TrimPrefix(cleanPath(value), "/")
		for i := 0; i < p.segment && rest != ""; i++ {
			_, rest, _ = strings.Cut(rest, "/")
		}
		segment, _, _ := strings.Cut(rest, "/")
		return segment
	case pathAndQuery:
		return cleanURI(value)
	default:
		return value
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
