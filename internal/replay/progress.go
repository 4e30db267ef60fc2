package replay

import (
	"fmt"
	"io"
	"time"

	"github.com/caddyratelimit/caddy-ratelimit/internal/terminal"
)

const (
	progressStep     = 4096 // lines between calls of show
	progressInterval = 100 * time.Millisecond
	progressWidth    = 76
	eraseLine        = "\r\x1b[K"
)

// progress keeps one line of a terminal up to date.
type progress struct {
	terminal io.Writer // nil shows nothing
	shown    time.Time
}

func (p *progress) show(format string, args ...any) {
	if p.terminal != nil && time.Since(p.shown) >= progressInterval {
		p.shown = time.Now()
		text := []rune(terminal.Safe(fmt.Sprintf(format, args...)))
		if over := len(text) - progressWidth; over > 0 { // a line that wraps cannot be erased
			text = append([]rune("…"), text[over:]...)
		}
		fmt.Fprint(p.terminal, eraseLine+string(text))
	}
}

func (p *progress) clear() {
	if !p.shown.IsZero() {
		fmt.Fprint(p.terminal, eraseLine)
	}
}
