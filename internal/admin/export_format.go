package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/listing"
	"github.com/caddyratelimit/caddy-ratelimit/internal/meter"
	"github.com/caddyratelimit/caddy-ratelimit/internal/rate"
	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

// An exportFormat is a way to write usages.
type exportFormat struct {
	contentType string

	opening, separator, closing string
	appendUsage                 func([]byte, listing.Usage) []byte
}

// exportFormats has each format under its name.
var exportFormats = map[string]exportFormat{
	"csv":  {contentType: "text/csv; charset=utf-8", opening: "key,used,limit,plan,period_start\n", appendUsage: appendCSV},
	"json": {contentType: "application/json", opening: "[", separator: ",", closing: "\n]\n", appendUsage: appendJSON},
}

// pieceSize is how much is written at a time.
const pieceSize = 64 << 10

// write returns the first error of the usages or of w. written reports whether any
// bytes had gone to w by then.
func (f exportFormat) write(w io.Writer, usages iter.Seq2[listing.Usage, error]) (written bool, err error) {
	piece, separator := []byte(f.opening), ""
	for usage, err := range usages {
		if err != nil {
			return written, err
		}
		if piece, separator = f.appendUsage(append(piece, separator...), usage), f.separator; len(piece) >= pieceSize {
			if _, err := w.Write(piece); err != nil {
				return true, err
			}
			piece, written = piece[:0], true
		}
	}
	_, err = w.Write(append(piece, f.closing...))
	return true, err
}

func appendCSV(line []byte, u listing.Usage) []byte {
	if u.Fallback {
		u.Key += " (sent no key)"
	}
	var limit, start string
	format := func(n int64) string { return strconv.FormatInt(n, 10) }
	if u.Unit == meter.MoneyUnit {
		format = rate.FormatMoney
	}
	if !u.Unlimited {
		limit = format(u.Limit)
	}
	if !u.PeriodStart.IsZero() {
		start = u.PeriodStart.Format(time.RFC3339)
	}
	return fmt.Appendf(line, "%s,%s,%s,%s,%s\n", textCell(u.Key), format(u.Used), limit, textCell(u.Plan), start)
}

func appendJSON(line []byte, u listing.Usage) []byte {
	object, _ := json.Marshal(u) // only a year past 9999 could fail, and a quota cannot hold one
	return terminal.AppendSafeJSON(append(line, '\n'), object)
}

// notText matches what a spreadsheet would not keep as it is: a formula, a number,
// an amount, a date, a time or a truth value. A leading apostrophe is among them, so
// that a program can always take one off to get the key.
var notText = regexp.MustCompile(`(?i)^\s*(?:[=+\-@'#＝＋－＠]|(?:true|false)\s*$|` +
	`(?:[\d\s.,:/()%$€£¥+\-]|` + months + `)*\d(?:[\d\s.,:/()%$€£¥+\-etz]|[ap]m|` + months + `)*$)`)

const months = `(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?`

// textCell returns a CSV cell that a spreadsheet and a terminal both show as text.
func textCell(text string) string {
	if text = terminal.Safe(text); notText.MatchString(text) && !isAddress(text) {
		text = "'" + text
	}
	// Spreadsheets of some languages split at semicolons, and encoding/csv does not quote those.
	if strings.ContainsAny(text, `",;`) || strings.HasPrefix(text, " ") {
		return `"` + strings.ReplaceAll(text, `"`, `""`) + `"`
	}
	return text
}

func isAddress(text string) bool {
	address, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}
