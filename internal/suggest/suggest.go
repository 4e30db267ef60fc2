// Package suggest finds the word that a near miss was meant to be.
package suggest

import (
	"fmt"
	"slices"
	"strings"
)

// Nearest returns the choice closest to word, if one is close enough to have
// been meant.
func Nearest(word string, choices []string) (nearest string, ok bool) {
	word = strings.ReplaceAll(strings.ToLower(word), "-", "_")
	best := min(1+len(word)/5, 3) + 1
	for _, choice := range slices.Sorted(slices.Values(choices)) {
		if gap := len(word) - len(choice); gap >= best || -gap >= best {
			continue
		}
		if d := distance(word, strings.ReplaceAll(strings.ToLower(choice), "-", "_")); d < best {
			nearest, best, ok = choice, d, true
		}
	}
	return nearest, ok
}

// Hint ends an error about word: with the nearest choice, or else with all of
// them.
func Hint(word string, choices []string) string {
	if nearest, ok := Nearest(word, choices); ok {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of: " + strings.Join(slices.Sorted(slices.Values(choices)), ", ")
}

// distance counts the insertions, deletions, changes and swaps of neighbours
// that turn a into b.
func distance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		row := make([]int, len(b)+1)
		rows[i] = row
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = rows[i-1][j-1]
			default:
				row[j] = 1 + min(rows[i-1][j], row[j-1], rows[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					row[j] = min(row[j], 1+rows[i-2][j-2])
				}
			}
		}
	}
	return rows[len(a)][len(b)]
}
