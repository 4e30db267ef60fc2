package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"

	"github.com/caddyratelimit/caddy-ratelimit/internal/admin"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

// A client calls the admin API for one command.
type client struct {
	address, config, adapter string
	json                     bool

	in  io.Reader
	out io.Writer
}

// show calls a route, with POST if there is a body, and prints its answer.
func show[Answer any](c *client, uri string, body *admin.Request, tabulate func(Answer) terminal.Table) error {
	data, err := c.call(uri, body)
	if err != nil {
		return errors.New(terminal.Safe(err.Error()))
	}
	var answer Answer
	if err := json.Unmarshal(data, &answer); err != nil {
		return fmt.Errorf("reading the answer of the admin endpoint at %s: %w", c.address, err)
	}
	if c.json {
		return terminal.WriteJSON(c.out, answer)
	}
	return tabulate(answer).Write(c.out)
}

func (c *client) call(uri string, body *admin.Request) ([]byte, error) {
	if err := c.findAddress(); err != nil {
		return nil, err
	}
	method, payload := http.MethodGet, io.Reader(nil)
	if body != nil {
		data, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		method, payload = http.MethodPost, bytes.NewReader(data)
	}
	resp, err := caddycmd.AdminAPIRequest(c.address, method, uri, http.Header{"Connection": {"close"}}, payload)
	if err != nil {
		return nil, c.explain(err)
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}

// findAddress looks where "caddy reload" does, but also works with no config.
func (c *client) findAddress() (err error) {
	if _, statErr := os.Stat("Caddyfile"); c.config == "" && statErr == nil {
		c.config = "Caddyfile"
	}
	if c.address, err = caddycmd.DetermineAdminAPIAddress(c.address, nil, c.config, c.adapter); err != nil {
		return fmt.Errorf("finding the admin address in %s: %w; give it with --address", c.config, err)
	}
	return nil
}

// explain digs the cause out of the text that Caddy's client gives.
func (c *client) explain(err error) error {
	var answer struct{ Error string }
	text := err.Error()
	if start := strings.IndexByte(text, '{'); start >= 0 && json.Unmarshal([]byte(text[start:]), &answer) == nil && answer.Error != "" {
		return errors.New(answer.Error)
	}
	if strings.Contains(text, "HTTP 404") {
		return fmt.Errorf("the Caddy at %s has no rate_limit routes; it was built without this module", c.address)
	}
	return fmt.Errorf("cannot reach Caddy's admin endpoint at %s; check that Caddy runs with it on, or give --address or --config: %w", c.address, err)
}
