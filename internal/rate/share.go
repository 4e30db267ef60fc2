package rate

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

const maxShare = 100 * ratelimit.Whole

var shareSyntax = regexp.MustCompile(`^(\d{1,5})(?:\.(\d\d?))?%$`)

// ParseShare reads a percentage such as 80% or 99.5%.
func ParseShare(text string) (ratelimit.Share, error) {
	var share ratelimit.Share
	if match := shareSyntax.FindStringSubmatch(text); match != nil {
		n, _ := strconv.Atoi(match[1] + (match[2] + "00")[:2]) // these are at most seven digits
		share = ratelimit.Share(n)
	}
	if share < 1 || share > maxShare {
		return 0, fmt.Errorf("%q is no share; write a percentage from 0.01%% to %s with its sign, such as 80%%", text, FormatShare(maxShare))
	}
	return share, nil
}

// FormatShare is the inverse of [ParseShare].
func FormatShare(share ratelimit.Share) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%02d", share/100, share%100), "0"), ".") + "%"
}
