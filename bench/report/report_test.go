package main

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func TestRepeatsBecomeTables(t *testing.T) {
	var all results
	for _, ours := range []string{"40", "60", "50"} {
		all.read(strings.NewReplacer("-N", "-"+strconv.Itoa(runtime.GOMAXPROCS(0)), "OURS", ours).Replace(`cpu: Some CPU
BenchmarkBucket/keys=1/ours-N   100   OURS ns/op   0 allocs/op
BenchmarkBucket/keys=9/x-time-N 100   2500 ns/op   2 allocs/op
BenchmarkBucket/keys=1/x-time-N 100   125 ns/op    1 allocs/op  61.25 B/key
BenchmarkBucket/keys=1/lost-N   --- FAIL: 12 things
BenchmarkAlone-N 1 3000000000 ns/op
PASS
`))
	}
	want := `
### Bucket

| case | contender | time | spread | ratio | allocs/op | B/key |
| --- | --- | --: | --: | --: | --: | --: |
| keys=1 | ours | 50 ns | ±20% | 1.00 | 0 |  |
| keys=1 | x-time | 125 ns | ±0% | 2.50 | 1 | 61.2 |
| keys=9 | x-time | 2.5 µs | ±0% |  | 2 |  |

### Alone

| case | contender | time | spread | ratio |
| --- | --- | --: | --: | --: |
|  | ours | 3 s | ±0% | 1.00 |
`
	if got := all.markdown(); !strings.HasPrefix(got, "Some CPU, ") || !strings.HasSuffix(got, want) {
		t.Errorf("got:\n%s\nwant it to end with:\n%s", got, want)
	}
}
