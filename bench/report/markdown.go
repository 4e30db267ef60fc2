package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	baseline = "ours"
	timeUnit = "ns/op"
)

func (r *results) markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s, %d threads, %s. Figures are medians. The spread is half the range of the times, "+
		"and the ratio is the time over that of %q.\n", r.cpu, runtime.GOMAXPROCS(0), runtime.Version(), baseline)
	for _, t := range r.tables {
		fmt.Fprintf(&out, "\n### %s\n\n%s", t.name, t.markdown())
	}
	return out.String()
}

func (t *table) markdown() string {
	var out strings.Builder
	writeLine := func(cells []string) { fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | ")) }
	others := slices.DeleteFunc(slices.Clone(t.units), func(unit string) bool { return unit == timeUnit })
	writeLine(append([]string{"case", "contender", "time", "spread", "ratio"}, others...))
	writeLine(append([]string{"---", "---"}, slices.Repeat([]string{"--:"}, 3+len(others))...))
	for _, caseName := range t.cases {
		for _, r := range t.rows {
			if r.caseName != caseName {
				continue
			}
			cells := append([]string{caseName, r.contender}, r.timeCells(t.row(caseName, baseline))...)
			for _, unit := range others {
				cells = append(cells, medianCell(r.samples[unit]))
			}
			writeLine(cells)
		}
	}
	return out.String()
}

// timeCells returns the time, its spread, and its ratio to base, if there is one.
func (r *row) timeCells(base *row) []string {
	times := r.samples[timeUnit]
	if len(times) == 0 {
		return make([]string, 3)
	}
	middle, ratio := median(times), ""
	if base != nil && len(base.samples[timeUnit]) > 0 {
		ratio = fmt.Sprintf("%.2f", middle/median(base.samples[timeUnit]))
	}
	return []string{duration(middle), fmt.Sprintf("±%.0f%%", (slices.Max(times)-slices.Min(times))/2/middle*100), ratio}
}

func medianCell(samples []float64) string {
	if len(samples) == 0 {
		return ""
	}
	return number(median(samples))
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func duration(value float64) string {
	units := []string{"ns", "µs", "ms", "s"}
	for value >= 1000 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	return number(value) + " " + units[0]
}

// number keeps three significant digits, and every digit before the point.
func number(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
