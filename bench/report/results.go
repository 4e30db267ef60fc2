package main

import (
	"cmp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// results hold the output of any number of runs, in order of first appearance.
type results struct {
	cpu    string
	tables []*table
}

// A table is one Benchmark function.
type table struct {
	name  string
	cases []string
	units []string
	rows  []*row
}

// A row is one contender in one case.
type row struct {
	caseName, contender string
	samples             map[string][]float64 // by unit
}

// read adds the output of one run, and passes over lines that are no result.
func (r *results) read(output string) {
	for line := range strings.Lines(output) {
		if cpu, ok := strings.CutPrefix(line, "cpu:"); ok {
			r.cpu = strings.TrimSpace(cpu)
		}
		fields := strings.Fields(line)
		if len(fields) < 4 || !strings.HasPrefix(fields[0], "Benchmark") {
			continue
		}
		if _, err := strconv.Atoi(fields[1]); err != nil {
			continue
		}
		tableName, caseName, contender := splitName(fields[0])
		for i := 2; i+1 < len(fields); i += 2 {
			if value, err := strconv.ParseFloat(fields[i], 64); err == nil {
				r.table(tableName).add(caseName, contender, fields[i+1], value)
			}
		}
	}
}

// splitName takes Benchmark<Table>/<case>/<contender>-<threads> apart. The case
// may have any number of parts, or none.
func splitName(name string) (tableName, caseName, contender string) {
	name = strings.TrimSuffix(name, "-"+strconv.Itoa(runtime.GOMAXPROCS(0)))
	tableName, rest, _ := strings.Cut(strings.TrimPrefix(name, "Benchmark"), "/")
	last := strings.LastIndex(rest, "/")
	return tableName, rest[:max(last, 0)], cmp.Or(rest[last+1:], baseline)
}

func (r *results) table(name string) *table {
	if i := slices.IndexFunc(r.tables, func(t *table) bool { return t.name == name }); i >= 0 {
		return r.tables[i]
	}
	t := &table{name: name}
	r.tables = append(r.tables, t)
	return t
}

func (t *table) add(caseName, contender, unit string, value float64) {
	r := t.row(caseName, contender)
	if r == nil {
		r = &row{caseName, contender, map[string][]float64{}}
		t.rows = append(t.rows, r)
	}
	r.samples[unit] = append(r.samples[unit], value)
	t.cases, t.units = include(t.cases, caseName), include(t.units, unit)
}

// row returns nil for a contender that did not run in the case.
func (t *table) row(caseName, contender string) *row {
	for _, r := range t.rows {
		if r.caseName == caseName && r.contender == contender {
			return r
		}
	}
	return nil
}

func include(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
