package syntax

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
)

// This file reads values from a Caddyfile's tokens. Each function starts on the
// option's name. Its example, such as "burst 20", is for errors to show.

// Text reads one word.
func (p Parser) Text(into *string, example string) error {
	if !p.NextArg() || p.Val() == "" {
		name, _, _ := strings.Cut(example, " ")
		return p.Errf("%s needs a value, as in %q; if it comes from an environment variable, that is not set", name, example)
	}
	*into = p.Val()
	return nil
}

// readList adds the rest of the line, which is at least one word.
func readList[S ~string](p Parser, into *[]S, example string) error {
	for first := true; first || p.CountRemainingArgs() > 0; first = false {
		var value string
		if err := p.Text(&value, example); err != nil {
			return err
		}
		*into = append(*into, S(value))
	}
	return nil
}

// readCount reads a whole number above zero.
func readCount[N int | int64](p Parser, into *N, example string) (err error) {
	if err := p.Text(new(string), example); err != nil {
		return err
	}
	name, _, _ := strings.Cut(example, " ")
	*into, err = parseCount[N](p, name, example)
	return err
}

// parseCount reads the current token.
func parseCount[N int | int64](p Parser, what, example string) (N, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(p.Val(), "_", ""), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange) && n > 0, int64(N(n)) != n && n > 0:
		return 0, p.Errf("%s is too large: %s", what, p.Val())
	case err != nil || n < 1:
		return 0, p.Errf("%s must be a whole number above zero, as in %q, not %q", what, example, p.Val())
	}
	return N(n), nil
}

// Amount is readCount that also takes 10k, a size or a duration.
func (p Parser) Amount(into *int64, example string) (err error) {
	var text string
	if err := p.Text(&text, example); err != nil {
		return err
	}
	name, _, _ := strings.Cut(example, " ")
	if strings.Trim(text, "+-._0123456789") == "" || !rate.Resembles(text) {
		*into, err = parseCount[int64](p, name, example)
	} else if *into, err = rate.ParseAmount(text); err != nil {
		err = p.Errf("%s: %v", name, err)
	}
	return err
}

// Duration reads a duration above zero.
func (p Parser) Duration(into *caddy.Duration, example string) error {
	if err := p.anyDuration(into, example); err != nil || *into > 0 {
		return err
	}
	name, _, _ := strings.Cut(example, " ")
	return p.Errf("%s must be above zero, as in %q, not %q", name, example, p.Val())
}

// anyDuration reads a duration of any sign.
func (p Parser) anyDuration(into *caddy.Duration, example string) error {
	if err := p.Text(new(string), example); err != nil {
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

// Rate reads a rate such as 100r/m.
func (p Parser) Rate(into *string, example string) error {
	if err := p.Text(into, example); err != nil {
		return err
	}
	_, err := rate.ParseMeasured(*into)
	if count, notMoney := rate.InMillionths(*into); err != nil && notMoney == nil {
		if _, invalid := rate.Parse(count); invalid == nil {
			return nil // whether the zone counts money is known only at its end
		}
	}
	return ErrorAt(p.Token(), err)
}

// skipDefault passes over a value that mholt/caddy-ratelimit takes for the
// default, and reports whether there was one.
func (p Parser) skipDefault(value string) bool {
	if !p.NextArg() {
		return false
	}
	if p.Val() != value {
		p.Prev()
		return false
	}
	return true
}

// Key reads "header <name>", "body <field>", or one word such as "ip" or a template.
func (p Parser) Key(into *string, example string) error {
	if p.skipDefault("") {
		return nil
	}
	if err := p.Text(into, example); err != nil {
		return err
	}
	switch *into {
	case "header":
		if !p.NextArg() || !httpguts.ValidHeaderFieldName(p.Val()) {
			return p.Err(`key header needs the name of a header, as in "key header X-Api-Key"`)
		}
		*into = "{http.request.header." + p.Val() + "}"
	case "body":
		if !p.NextArg() {
			return p.Err(`key body needs the name of a field, as in "key body email"`)
		}
		*into += " " + p.Val()
	}
	return nil
}

// responseMatcher adds one of Caddy's response matchers, on the line or in a block.
func (p Parser) responseMatcher(into *[]caddyhttp.ResponseMatcher) error {
	name, parsed := p.Val(), map[string]caddyhttp.ResponseMatcher{}
	if err := caddyhttp.ParseNamedResponseMatcher(p.NewFromNextSegment(), parsed); err != nil {
		return fmt.Errorf(`%s takes status and header, as in "%[1]s header Location /login*": %w`, name, err)
	}
	*into = append(*into, parsed[name])
	return nil
}

// matchers adds a set of matchers: a path, a named one, or any on the line or in a block.
func (p Parser) matchers(into *caddyhttp.RawMatcherSets) error {
	option := p.Val()
	if p.NextArg() {
		word := p.Val()
		p.Prev()
		if word == "*" || strings.HasPrefix(word, "/") || strings.HasPrefix(word, "@") {
			matchers, _, err := p.MatcherToken()
			if err != nil {
				return p.Errf(`%s: %w; define it in the same site, or write the matcher out, as in "%[1]s path /api/*"`, option, err)
			}
			if matchers == nil {
				matchers = caddy.ModuleMap{}
			}
			*into = append(*into, matchers)
			return nil
		}
	}
	start := p.Token()
	matchers, err := caddyhttp.ParseCaddyfileNestedMatcherSet(p.Dispenser)
	if err != nil {
		return ErrorAt(start, fmt.Errorf(`%s takes Caddy's matchers, as in "%[1]s path /api/*": %w`, option, err))
	}
	*into = append(*into, matchers)
	return nil
}

// Jitter reads a share or a percentage.
func (p Parser) Jitter(into *float64, example string) error {
	var text string
	if err := p.Text(&text, example); err != nil {
		return err
	}
	number, isPercent := strings.CutSuffix(text, "%")
	jitter, err := strconv.ParseFloat(number, 64)
	if err != nil || isPercent && jitter > 100 {
		return p.Errf("jitter must be a share up to 100%%, such as 0.2 or 20%%, not %q", text)
	}
	if *into = jitter; isPercent {
		*into /= 100
	}
	return nil
}

// Cost reads one word, or "response_header <name>".
func (p Parser) Cost(into *string, example string) error {
	err := p.Text(into, example)
	if *into == "response_header" && p.NextArg() {
		*into += " " + p.Val()
	}
	return err
}
