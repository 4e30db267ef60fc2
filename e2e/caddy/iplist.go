package main

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func init() {
	caddy.RegisterModule(new(ipList))
	caddy.RegisterModule(new(listedClient))
}

// ipList stands in for the plugin caddy-ip-list, and has its syntax. It reads its
// sources for each request, so a test need not wait for an interval.
type ipList struct {
	Sources map[string][]string `json:"sources"`
}

func (*ipList) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.ip_sources.list", New: func() caddy.Module { return new(ipList) }}
}

func (l *ipList) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	l.Sources = map[string][]string{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		option := d.Val()
		l.Sources[option] = append(l.Sources[option], d.RemainingArgs()...)
	}
	return nil
}

func (l *ipList) GetIPRanges(*http.Request) (networks []netip.Prefix) {
	var text []byte
	for _, path := range l.Sources["file"] {
		more, _ := os.ReadFile(path)
		text = append(text, more...)
	}
	for _, url := range l.Sources["url"] {
		if resp, err := http.Get(url); err == nil {
			more, _ := io.ReadAll(resp.Body)
			text = append(text, more...)
			resp.Body.Close()
		}
	}
	for line := range strings.FieldsSeq(string(text)) {
		networks = append(networks, netip.MustParsePrefix(line))
	}
	return networks
}

// listedClient stands in for the plugin caddy-dynamic-clientip. Like that, it has only
// the older of Caddy's two interfaces for matchers.
type listedClient struct {
	List json.RawMessage `json:"list"`

	list ipList
}

func (*listedClient) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.dynamic_client_ip", New: func() caddy.Module { return new(listedClient) }}
}

func (m *listedClient) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); !d.NextArg() {
		return errors.New("dynamic_client_ip needs a source")
	}
	list, err := caddyfile.UnmarshalModule(d, "http.ip_sources."+d.Val())
	m.List = caddyconfig.JSON(list, nil)
	return err
}

func (m *listedClient) Provision(caddy.Context) error { return json.Unmarshal(m.List, &m.list) }

func (m *listedClient) Match(r *http.Request) bool {
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	address, _ := netip.ParseAddr(text)
	return slices.ContainsFunc(m.list.GetIPRanges(r), func(network netip.Prefix) bool { return network.Contains(address) })
}

var _ caddyfile.Unmarshaler = (*ipList)(nil)
