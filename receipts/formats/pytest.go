package formats

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

const formatPytest = "pytest-benchmark"

// readPytest reads --benchmark-json, and makes a receipt of each benchmark's mean time.
func (s *scanner) readPytest(n node) bool {
	if !n.has("benchmarks") || !n.has("machine_info") && !n.Get("benchmarks.0.stats.mean").Exists() {
		return false
	}
	machine, checkout := n.get("machine_info"), n.get("commit_info")
	shared := receipts.Conditions{"runner": formatPytest}
	shared.Set("host", machine.Get("node").Str)
	shared.Set("cpu", machine.Get("cpu.brand_raw").Str+machine.Get("cpu.brand").Str)
	// A patch release of Python restarts no series.
	if version := strings.Split(machine.Get("python_version").Str, "."); len(version) > 1 {
		shared["python"] = strings.TrimSpace(machine.Get("python_implementation").Str + " " + version[0] + "." + version[1])
	}
	if commit := checkout.Get("id").Str; commitHash().MatchString(commit) {
		if shared["commit"] = commit; checkout.Get("dirty").Bool() {
			shared["build"] = commit + "-dirty"
		}
	}
	date, err := parseDate(n.get("datetime").Str, s.options.Dates)
	if err != nil {
		s.fail(n.line(), "datetime: %s", err)
	}
	s.suspect(n.line(), "pytest-benchmark's list of benchmarks is empty")
	block := textOf(n.Get("benchmarks.0.stats.mean"))
	eachNamed(n.get("benchmarks"), "fullname", func(name string, item gjson.Result) {
		r := result{format: formatPytest, line: n.lineOf(item), block: block}
		r.Metric, r.Better, r.Conditions, r.MeasuredAt = "seconds", receipts.Lower, shared.With(), date
		if name == "" {
			name = item.Get("name").Str
		}
		stats := item.Get("stats")
		if readNumber(stats.Get("mean"), &r.Value) != nil {
			s.skip(r.line, "%s has no mean time", quoted(name))
			return
		}
		r.Conditions.Set("test", name) // it ends in the parameters
		r.Samples = samplesOf(stats.Get("data"))
		r.observeNumbers(stats, "stddev", "median", "min", "max", "rounds", "iterations")
		r.addHarness(n.harness)
		s.emit(r)
	})
	return true
}
