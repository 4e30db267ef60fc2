package cli

import (
	"strings"
	"testing"

	"github.com/caddyratelimit/caddy-ratelimit/internal/overload"
)

func TestAZoneThatHoldsRequestsIsNotCalledCalm(t *testing.T) {
	for want, l := range map[string]overload.Load{
		"is calm":       {InUse: 10},
		"is busy":       {InUse: 10, Waiting: 332},
		"is OVERLOADED": {InUse: 10, Waiting: 332, Overloaded: true},
	} {
		if text := queueText(l); !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}
