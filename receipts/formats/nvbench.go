package formats

import (
	"cmp"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

// nvbenchTimes are the summaries that can be a state's value, the best first.
// Before schema 1.0 a summary had a name and no tag.
var nvbenchTimes = []struct{ tag, name, metric string }{
	{"nv/cold/time/gpu/mean", "Average GPU Time (Cold)", "gpu_time_seconds"},
	{"nv/cpu_only/time/cpu/mean", "", "cpu_time_seconds"},
	{"nv/batch/time/gpu/mean", "Average GPU Time (Batch)", "batch_gpu_time_seconds"},
	{"nv/cold/time/cpu/mean", "Average CPU Time (Cold)", "cpu_time_seconds"},
}

var nvbenchObservations = []struct{ tag, name, observation string }{
	{"nv/cold/sample_size", "Number of Samples (Cold)", "sample_count"},
	{"nv/cold/time/gpu/stdev/relative", "GPU Relative Standard Deviation (Cold)", "relative_stddev"},
	{"nv/cold/bw/item_rate", "Element Throughput", "items_per_second"},
	{"nv/cold/bw/global/bytes_per_second", "Average Global Memory Throughput", "bytes_per_second"},
}

// eachNamed visits a list of named objects, or the map of them that it was before schema 1.0.
func eachNamed(list gjson.Result, nameKey string, visit func(name string, item gjson.Result)) {
	if list.Type != gjson.JSON {
		return
	}
	list.ForEach(func(key, item gjson.Result) bool {
		if item.IsObject() {
			visit(cmp.Or(key.Str, item.Get(nameKey).Str), item)
		}
		return true
	})
}

// readNVBench makes a receipt of each state: one benchmark on one device with one value of each axis.
func (s *scanner) readNVBench(file node) bool {
	if !file.has("benchmarks") || !file.Get("benchmarks.0.states").Exists() {
		return false
	}
	devices, block := map[string]string{}, ""
	alike := map[string]int{}
	eachNamed(file.Get("devices"), "name", func(name string, device gjson.Result) {
		devices[device.Get("id").Raw] = name
		alike[name]++
	})
	eachNamed(file.Get("benchmarks"), "name", func(benchmark string, item gjson.Result) {
		eachNamed(item.Get("states"), "name", func(_ string, state gjson.Result) {
			if s.err != nil {
				return
			}
			r := result{format: formatNVBench, line: file.lineOf(state)}
			r.Conditions = receipts.Conditions{}
			eachNamed(state.Get("axis_values"), "name", func(axis string, value gjson.Result) {
				key := conditionKey(cmp.Or(keyOf(axis), "axis"))
				if receipts.ClassOf(key) != receipts.Workload || key == "test" || key == "runner" || key == "device" || r.Conditions[key] != "" {
					key = "axis." + key
				}
				r.Conditions.Set(key, textOf(value.Get("value")))
			})
			r.Conditions["runner"] = "nvbench"
			r.Conditions.Set("test", benchmark)
			device := textOf(state.Get("device"))
			r.Conditions.Set("gpu", devices[device])
			// Two GPUs of one kind are two machines.
			if alike[devices[device]] > 1 {
				r.Conditions.Set("device", device)
			}
			if r.readSummaries(state); r.Value == nil && r.Status == "" {
				s.skip(r.line, "the state has no mean time")
				return
			}
			if block == "" && r.Value != nil {
				block = strconv.FormatFloat(*r.Value, 'g', -1, 64)
			}
			r.block = block
			s.emit(r)
		})
	})
	return true
}

func (r *result) readSummaries(state gjson.Result) {
	r.Metric, r.Better = nvbenchTimes[0].metric, receipts.Lower
	if state.Get("is_skipped").Bool() {
		r.Status, r.Reason = receipts.Skipped, cmp.Or(state.Get("skip_reason").Str, "nvbench skipped it")
		return
	}
	summaries := map[string]float64{}
	eachNamed(state.Get("summaries"), "tag", func(name string, summary gjson.Result) {
		text := cmp.Or(textOf(summary.Get(`data.#(name=="value").value`)), textOf(summary.Get("value.value")))
		if number, err := strconv.ParseFloat(text, 64); err == nil && name != "" && !math.IsNaN(number) && !math.IsInf(number, 0) {
			summaries[name] = number
		}
	})
	for _, t := range nvbenchTimes {
		switch seconds := cmp.Or(summaries[t.tag], summaries[t.name]); {
		case seconds == 0:
		case r.Value == nil:
			r.Metric, r.Value = t.metric, &seconds
		default:
			r.observe(t.metric, seconds)
		}
	}
	for _, o := range nvbenchObservations {
		if number := cmp.Or(summaries[o.tag], summaries[o.name]); number != 0 {
			r.observe(o.observation, number)
		}
	}
}
