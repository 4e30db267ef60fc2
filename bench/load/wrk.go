package main

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

// turn is shorter than the spells in which a shared machine runs slow.
const turn = 50 * time.Millisecond

type measurement struct {
	perSecond float64
	p99       time.Duration
}

// A load is a wrk process, and the time for which it has been let run.
type load struct {
	*exec.Cmd
	output bytes.Buffer
	ran    time.Duration
}

func newLoad(address string, atMost time.Duration) *load {
	l := &load{Cmd: exec.Command("wrk", "-t1", "-c32", "--latency", fmt.Sprintf("-d%.0fs", atMost.Seconds()), "http://"+address)}
	l.Stdout, l.Stderr = &l.output, &l.output
	return l
}

// during adds the time of some steps to the time run.
func (l *load) during(steps func() error) error {
	start := time.Now()
	err := steps()
	l.ran += time.Since(start)
	return err
}

func (l *load) takeTurn() error {
	return l.during(func() (err error) {
		if l.Process == nil {
			err = l.Start()
		} else {
			err = l.Process.Signal(syscall.SIGCONT)
		}
		if err != nil {
			return err
		}
		time.Sleep(turn)
		return l.Process.Signal(syscall.SIGSTOP)
	})
}

func (l *load) end() error {
	if l.Process == nil {
		return nil
	}
	return l.during(func() error {
		// wrk only ends early if its main thread gets the signal, as it does
		// once that sleeps again.
		err := l.Process.Signal(syscall.SIGCONT)
		time.Sleep(turn)
		return errors.Join(err, l.Process.Signal(syscall.SIGINT), l.Wait())
	})
}

var wrkOutput = regexp.MustCompile(`(?s)\s99%\s+(\S+).*?(\d+) requests in.*?(?:Non-2xx or 3xx responses: (\d+)\s+)?Requests/sec:`)

func (l *load) figures() (requests, refused int, p99 time.Duration, err error) {
	match := wrkOutput.FindStringSubmatch(l.output.String())
	if match == nil {
		return 0, 0, 0, fmt.Errorf("wrk failed:\n%s", &l.output)
	}
	requests, _ = strconv.Atoi(match[2])
	refused, _ = strconv.Atoi(match[3])
	p99, err = time.ParseDuration(match[1])
	return requests, refused, p99, err
}

func (l *load) result(refuses bool) (measurement, error) {
	requests, refused, p99, err := l.figures()
	if err == nil && (refuses && refused < requests-1 || !refuses && refused > 0) {
		err = fmt.Errorf("%d of %d requests were refused", refused, requests)
	}
	return measurement{float64(requests) / l.ran.Seconds(), p99}, err
}

// shareOf returns one site's throughput over another's. The pauses spoil the
// latencies, which is why there is also alone.
func shareOf(site, other string, duration time.Duration, refuses bool) (share float64, err error) {
	first, second := newLoad(site, duration+5*time.Second), newLoad(other, duration+5*time.Second)
	for start := time.Now(); time.Since(start) < duration && err == nil; {
		err = errors.Join(first.takeTurn(), second.takeTurn())
	}
	if err := errors.Join(err, first.end(), second.end()); err != nil {
		return 0, err
	}
	if max(first.ran, second.ran) > duration {
		return 0, errors.New("wrk did not stop when it was told to")
	}
	a, errFirst := first.result(refuses)
	b, errSecond := second.result(refuses)
	return a.perSecond / b.perSecond, errors.Join(errFirst, errSecond)
}

func alone(site string, refuses bool) (measurement, error) {
	l := newLoad(site, time.Second)
	if err := l.during(l.Run); err != nil {
		return measurement{}, fmt.Errorf("%w:\n%s", err, &l.output)
	}
	return l.result(refuses)
}
