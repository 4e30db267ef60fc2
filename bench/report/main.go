// Command report runs the benchmarks of the package in the working directory,
// and prints a Markdown table for each.
//
// Each repeat runs them all once, so a busy spell of the machine falls on every
// contender alike.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

func main() {
	repeats := flag.Int("repeats", 3, "how many times to run each benchmark")
	benchtime := flag.String("benchtime", "100ms", "how long each run lasts, as for go test")
	filter := flag.String("bench", ".", "the benchmarks to run, as for go test")
	flag.Parse()
	if err := run(*repeats, *benchtime, *filter); err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func run(repeats int, benchtime, filter string) error {
	if repeats < 1 {
		return fmt.Errorf("-repeats must be at least 1, not %d", repeats)
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "bench.exe")
	if output, err := exec.Command("go", "test", "-c", "-o", binary, ".").CombinedOutput(); err != nil {
		return fmt.Errorf("building the benchmarks: %w\n%s", err, output)
	}

	var all results
	var failure error
	for repeat := 1; repeat <= repeats && failure == nil; repeat++ {
		start := time.Now()
		command := exec.Command(binary, "-test.run=^$", "-test.benchmem", "-test.bench="+filter, "-test.benchtime="+benchtime)
		command.Stderr = os.Stderr
		output, err := command.Output()
		if err != nil {
			failure = fmt.Errorf("running the benchmarks: %w\n%s", err, output)
		}
		all.read(string(output))
		fmt.Fprintf(os.Stderr, "repeat %d of %d took %v\n", repeat, repeats, time.Since(start).Round(time.Second))
	}
	if len(all.tables) == 0 && failure == nil {
		return errors.New("no benchmark ran: check -bench, and run from the bench folder")
	}
	fmt.Print(all.markdown())
	return failure
}
