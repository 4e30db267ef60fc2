package rate

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"github.com/caddyratelimit/caddy-ratelimit/ratelimit"
)

// Million is how many units of a count of money make one of its currency.
const Million = 1_000_000

var moneySyntax = regexp.MustCompile(`^((?:\d+(?:_\d+)*)?\.?\d+)([kK]?)$`)

// ParseMoney reads a decimal such as 0.25, 50 or 1.5k, and returns it in millionths. It
// may be zero.
func ParseMoney(text string) (int64, error) {
	match := moneySyntax.FindStringSubmatch(text)
	if match == nil || len(text) > 100 {
		return 0, fmt.Errorf("%.100q is no amount of money; write a decimal with a dot and no sign, symbol or comma, such as 0.25 or 1_000", text)
	}
	amount, _ := new(big.Rat).SetString(strings.ReplaceAll(match[1], "_", ""))
	if amount.Mul(amount, big.NewRat(Million, 1)); match[2] != "" {
		amount.Mul(amount, big.NewRat(1000, 1))
	}
	switch {
	case !amount.IsInt():
		return 0, fmt.Errorf("%q is finer than a millionth; round it to six decimals", text)
	case amount.Num().Cmp(big.NewInt(ratelimit.MaxSize)) > 0:
		return 0, fmt.Errorf("%q is too large; an amount of money must be under 1_000_000_000", text)
	}
	return amount.Num().Int64(), nil
}

// FormatMoney writes millionths as a decimal with two to six places. It never rounds.
func FormatMoney(millionths int64) string {
	text := fmt.Sprintf("%d.%06d", millionths/Million, millionths%Million)
	return text[:max(len(strings.TrimRight(text, "0")), len(text)-len("0000"))]
}

// InMillionths rewrites an amount of money above zero as a count. So it does with the
// amount that a rate or a quota begins with.
func InMillionths(text string) (string, error) {
	amount, _, _ := strings.Cut(text, "/")
	n, err := ParseMoney(amount)
	if err == nil && n == 0 {
		err = fmt.Errorf("%q must be above zero", amount)
	}
	return fmt.Sprint(n, text[len(amount):]), err
}
