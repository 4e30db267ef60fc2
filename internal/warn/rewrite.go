package warn

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/syntax"
)

// AsZoneBlock writes a zone with slots, given as JSON, as a Caddyfile that distributes it.
// Caddy keeps no text of matchers, so only their places are shown.
func AsZoneBlock(name string, zone []byte, hasMatch, hasPriority bool) string {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(zone, &fields) // it was marshaled from a zone
	var lines []string
	for _, option := range syntax.Names(fields) {
		lines = append(lines, linesOf(option, fields)...)
	}
	if hasMatch {
		lines = append(lines, "# its match goes here")
	}
	if hasPriority {
		lines = append(lines, "# its priority goes here")
	}
	return fmt.Sprintf("rate_limit {\n\tzone %s {\n\t\t%s\n\t\tdistributed\n\t}\n}", word(name), strings.Join(lines, "\n\t\t"))
}

func linesOf(option string, fields map[string]json.RawMessage) []string {
	switch value := fields[option]; option {
	case "plan", "ban_repeat": // part of other lines
		return nil
	case "wait":
		return []string{option + durations(value)}
	case "ban":
		return []string{option + durations(value) + durations(fields["ban_repeat"])}
	case "plans":
		var plans map[string]struct{ Concurrent, Weight int64 }
		_ = json.Unmarshal(value, &plans)
		lines := []string{"plans " + words(fields["plan"]) + " {"}
		for _, name := range syntax.Names(plans) {
			size := strings.TrimPrefix(strconv.FormatInt(plans[name].Concurrent+plans[name].Weight, 10), "0")
			lines = append(lines, "\t"+word(name)+" "+cmp.Or(size, "unlimited"))
		}
		return append(lines, "}")
	default:
		return []string{strings.TrimSuffix(option+" "+words(value), " true")}
	}
}

// listOf reads a JSON array, or one value as a list of one.
func listOf[T any](value json.RawMessage) (list []T) {
	if !bytes.HasPrefix(value, []byte("[")) {
		value = []byte("[" + string(value) + "]")
	}
	_ = json.Unmarshal(value, &list)
	return list
}

func durations(value json.RawMessage) (text string) {
	for _, d := range listOf[time.Duration](value) {
		text += " " + rate.FormatDuration(d)
	}
	return text
}

func words(value json.RawMessage) string {
	var all []string
	for _, raw := range listOf[json.RawMessage](value) {
		text := string(raw)
		_ = json.Unmarshal(raw, &text) // a number stays as it is
		all = append(all, word(text))
	}
	return strings.Join(all, " ")
}

func word(text string) string {
	if text == "" || strings.ContainsAny(text, " \t\"#") {
		return strconv.Quote(text)
	}
	return text
}
