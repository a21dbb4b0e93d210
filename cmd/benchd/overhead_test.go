package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices/nvmltest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/stats"
)

func (r *running) statusMB(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.cmd.Process.Pid))
	match := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
	return kilobytes / 1024
}

// BenchmarkSweepAgainstShellLoop times whole runs of benchd against a shell loop
// over the very same launches, taking turns so that drift hits both alike.
func BenchmarkSweepAgainstShellLoop(b *testing.B) {
	d := newDesk(b)
	d.write("s.yaml", "rounds: 3\nmodel: {shape: tiny}\ntests: [pp128, tg32]\nmatrix: {quant: Q8_0, flash_attn: [off, on], n_threads: 1, repetitions: 12}\n")
	d.run(0, "run", "s.yaml", "--rounds", "1")
	var loop string
	for _, launch := range decode[[]plannedLaunch](d.run(0, "plan", "s.yaml", "-o", "json")) {
		loop += report.CommandLine(launch.Env, launch.Command) + " >out 2>err\n"
	}
	var ratios, gaps, walls, outside []float64
	var peakMB float64
	for turn := range 4 {
		var took [2]time.Duration
		for _, side := range []int{turn % 2, 1 - turn%2} {
			began := time.Now()
			if side == 0 {
				d.shell(strings.Repeat(loop, 3))
				took[0] = time.Since(began)
				continue
			}
			run := d.start("run", "s.yaml", "-o", "json")
			for done := false; !done; {
				select {
				case <-run.exited:
					done = true
				case <-time.After(500 * time.Millisecond):
					peakMB = max(peakMB, run.statusMB("VmHWM"))
				}
			}
			took[1] = time.Since(began)
			launches := slices.DeleteFunc(decode[[]receipts.Receipt](run.wait(0)), func(r receipts.Receipt) bool { return r.Conditions["test"] != "tg32" })
			slices.SortFunc(launches, func(a, b receipts.Receipt) int { return a.MeasuredAt.Compare(*b.MeasuredAt) })
			inLaunches := 0.0
			for i, launch := range launches {
				wall, _ := launch.Observations["wall_seconds"].(float64)
				if walls, inLaunches = append(walls, wall), inLaunches+wall; i+1 < len(launches) {
					gaps = append(gaps, 1000*(launches[i+1].MeasuredAt.Sub(*launch.MeasuredAt).Seconds()-wall))
				}
			}
			outside = append(outside, took[1].Seconds()/inLaunches)
		}
		ratios = append(ratios, took[1].Seconds()/took[0].Seconds())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(stats.Median(ratios), "×shell-loop")
	b.ReportMetric(stats.Median(outside), "×own-launches")
	b.ReportMetric(slices.Min(walls), "shortest-launch-s")
	b.ReportMetric(stats.Median(gaps), "median-gap-ms")
	b.ReportMetric(slices.Max(gaps), "longest-gap-ms")
	b.ReportMetric(peakMB, "resident-MB")
}

// BenchmarkSweepOnADesktop sets a whole run against the time inside its launches,
// on a stand-in GPU that a desktop's idle programs have open.
func BenchmarkSweepOnADesktop(b *testing.B) {
	d, _ := newDesk(b).withGPUs(false, nvmltest.Desktop("A"))
	d.write("s.yaml", fmt.Sprintf("builds: {cuda: %s}\nrounds: 10\n", d.standInGPU(""))+
		"model: {shape: tiny}\ntests: [pp128, tg32]\nmatrix: {quant: Q8_0, flash_attn: [off, on], n_threads: 1, repetitions: 3}\n")
	d.run(0, "run", "s.yaml", "--rounds", "1")
	began := time.Now()
	run := d.run(0, "run", "s.yaml", "-o", "json")
	took, inLaunches := time.Since(began), 0.0
	for _, r := range decode[[]receipts.Receipt](run) {
		wall, _ := r.Observations["wall_seconds"].(float64)
		inLaunches += wall / 2
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds()/inLaunches, "×own-launches")
	b.ReportMetric(inLaunches/20, "launch-s")
}
