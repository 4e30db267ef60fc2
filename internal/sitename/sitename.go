// Package sitename finds the site that a Caddyfile directive stands in.
//
// Caddy does not tell a directive its site, and line numbers and server names
// shift with every edit. So this package reads the unexported server block of
// the adapter's helper, and makes do without if that ever changes.
package sitename

import (
	"reflect"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// Of returns the site's first address, or the name of a named route. The scheme
// is left out: its slashes would keep even the plainest zone's name out of reach
// of the admin API's paths.
func Of(h httpcaddyfile.Helper) string {
	name := "site"
	if keys := field(field(reflect.ValueOf(h), "parentBlock"), "Keys"); keys.Kind() == reflect.Slice && keys.Len() > 0 {
		if text := field(keys.Index(0), "Text"); text.Kind() == reflect.String {
			name = strings.TrimSuffix(text.String(), ",")
		}
	}
	if h.IsNamedRoute() {
		return "&(" + name + ")"
	}
	address, err := httpcaddyfile.ParseAddress(name)
	if err != nil || address.Scheme == "" {
		return name
	}
	_, name, _ = strings.Cut(name, "://")
	switch {
	case address.Port == "" && address.Scheme == "http":
		return name + ":80"
	case name == "":
		return ":443"
	}
	return name
}

func field(v reflect.Value, name string) reflect.Value {
	if v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v.FieldByName(name)
}
