package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/receipts/stats"
)

// percentOfACore watches the process's own threads, to the nanosecond.
func (r *running) percentOfACore(during time.Duration) float64 {
	used := func() (nanoseconds float64) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.cmd.Process.Pid))
		for _, thread := range threads {
			if stat, err := os.ReadFile(thread); err == nil {
				own, _ := strconv.ParseFloat(strings.Fields(string(stat))[0], 64)
				nanoseconds += own
			}
		}
		return nanoseconds
	}
	before := used()
	time.Sleep(during)
	return 100 * (used() - before) / float64(during)
}

// BenchmarkDaemon measures benchd's own cost. The GPUs are stand-ins, so the
// time that a real driver takes to answer is not in it.
func BenchmarkDaemon(b *testing.B) {
	d, _ := newDesk(b).withGPUs(false, eightGPUs()...)
	d.write("bench", "#!/bin/sh\ndate +%s%N >started\nwhile [ -e hold ]; do sleep 1; done\necho '{\"value\": 1}'\n")
	d.write("s.yaml", `{runner: command, schedule: "@yearly", rounds: 1, command: [./bench]}`)
	daemon := d.serve("s.yaml")

	launch := func(args ...string) (milliseconds float64) {
		d.write("started", "")
		began := time.Now()
		d.submit(append([]string{"s"}, args...)...)
		d.until("it launches", func() bool { return d.read("started") != "" })
		started, _ := strconv.ParseInt(strings.TrimSpace(d.read("started")), 10, 64)
		return time.Unix(0, started).Sub(began).Seconds() * 1000
	}
	var latencies []float64
	for run := range 20 {
		latencies = append(latencies, launch("--set", "devices=0"))
		d.logged(daemon, "state=finished", run+1)
		time.Sleep(300 * time.Millisecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(latencies), "median-submit-to-launch-ms")
	b.ReportMetric(slices.Max(latencies), "longest-submit-to-launch-ms")
	b.ReportMetric(daemon.percentOfACore(30*time.Second), "idle-%core")

	d.write("hold", "")
	launch()
	time.Sleep(time.Second)
	b.ReportMetric(daemon.percentOfACore(30*time.Second), "in-all-while-sampling-8-GPUs-%core")
	b.ReportMetric(daemon.statusMB("VmHWM"), "resident-MB")

	daemon.signal(syscall.SIGKILL).wait(-1)
	d.write("started", "")
	restarted := time.Now()
	d.startDaemon("s.yaml")
	d.until("it resumes", func() bool { return d.read("started") != "" })
	b.ReportMetric(time.Since(restarted).Seconds(), "resume-s")
}
