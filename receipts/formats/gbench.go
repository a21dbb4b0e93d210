package formats

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

// observedAggregate marks a row that was computed from other rows. delta leaves it out.
const observedAggregate = "aggregate"

// Old versions mark an aggregate by its name alone.
var aggregateName = pattern(`^(.+)_(mean|median|stddev|cv|BigO|RMS)$`)

var (
	googleContext = []string{
		"date", "host_name", "executable", "num_cpus", "mhz_per_cpu", "cpu_scaling_enabled", "aslr_enabled", "caches", "load_avg",
		"library_version", "library_build_type", "json_schema_version",
	}
	googleBookkeeping = []string{"real_time", "family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads"}
)

// readGoogle makes a receipt of each row's real time.
func (s *scanner) readGoogle(file node) bool {
	if !file.has("benchmarks") || !file.has("context") {
		return false
	}
	context := membersOf(file.Get("context"))
	shared := receipts.Conditions{}
	for _, m := range context {
		// These are the benchmark's own, from --benchmark_context.
		if key := keyOf(m.name); !slices.Contains(googleContext, m.name) && key != "" && m.value.Type != gjson.JSON && !mayBeSecret(key, m.value.Str) {
			shared.Set(conditionKey(key), textOf(m.value))
		}
	}
	if len(shared) > mostConditions {
		s.fail(file.line(), "the context has more than %d entries", mostConditions)
		return true
	}
	shared["runner"] = "google-benchmark"
	shared.Set("host", find(context, "host_name").Str)
	var warnings []string
	if find(context, "cpu_scaling_enabled").Bool() {
		warnings = append(warnings, "CPU frequency scaling was on")
	}
	if find(context, "library_build_type").Str == "debug" {
		warnings = append(warnings, "Google Benchmark was built for debugging")
	}
	// Some versions write the date as the locale does, and then it stays unknown.
	date, _ := parseDate(find(context, "date").Str, s.options.Dates)

	repeated, block := map[string]bool{}, textOf(file.Get("benchmarks.0.real_time"))
	s.suspect(file.line(), "Google Benchmark's list of benchmarks is empty")
	eachNamed(file.Get("benchmarks"), "name", func(name string, row gjson.Result) {
		members := membersOf(row)
		r := result{format: formatGoogle, line: file.lineOf(row), block: block}
		r.Conditions, r.MeasuredAt, r.Warnings = shared.With(), date, slices.Clone(warnings)
		r.Metric, r.Better = "real_time_"+cmp.Or(keyOf(find(members, "time_unit").Str), "ns"), receipts.Lower
		r.Note = find(members, "label").Str
		for _, m := range members {
			if key := keyOf(m.name); m.value.Type == gjson.Number && key != "" && !math.IsInf(m.value.Num, 0) && !slices.Contains(googleBookkeeping, m.name) {
				r.observe(key, m.value.Num)
			}
		}
		_ = readNumber(find(members, "real_time"), &r.Value) // a failure and a fitted curve have none

		switch of, aggregate := aggregateOf(name, members, repeated); {
		case find(members, "error_occurred").Bool():
			r.Status, r.Reason, r.Value = receipts.Failed, find(members, "error_message").Str, nil
		case find(members, "skipped").Bool():
			r.Status, r.Reason, r.Value = receipts.Skipped, find(members, "skip_message").Str, nil
		case aggregate == "mean" && !repeated[of] && r.Value != nil:
			name = of // the file holds aggregates only
		case aggregate != "":
			r.Status, r.Reason = receipts.Skipped, "it is the "+aggregate+" of other rows, and no measurement"
			r.observe(observedAggregate, aggregate)
		case r.Value == nil:
			s.skip(r.line, "%s has no real_time", quoted(name))
			return
		default:
			repeated[name] = true
		}
		r.Conditions.Set("test", name)
		s.emit(r)
	})
	return true
}

// aggregateOf returns the benchmark that a row sums up and how, or "" for a measurement.
func aggregateOf(name string, members []member, repeated map[string]bool) (of, aggregate string) {
	if kind := find(members, "run_type"); kind.Exists() {
		if kind.Str != "aggregate" {
			return "", ""
		}
		aggregate = cmp.Or(find(members, "aggregate_name").Str, name[strings.LastIndex(name, "_")+1:], "aggregate")
		return cmp.Or(find(members, "run_name").Str, strings.TrimSuffix(name, "_"+aggregate)), aggregate
	}
	if parts := aggregateName().FindStringSubmatch(name); parts != nil && (repeated[parts[1]] || parts[2] != "median" || repeated[parts[1]+"_mean"]) {
		if parts[2] == "mean" {
			repeated[name] = true
		}
		return parts[1], parts[2]
	}
	return "", ""
}
