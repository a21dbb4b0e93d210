package formats

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

const (
	formatVLLM   = "vLLM serving"
	formatSGLang = "SGLang serving"
	// outputRate is the tokens a second that a server generates for all its users together.
	outputRate = "output_tok_per_sec"
)

// servingMetrics are those of the server runner, with vLLM's and SGLang's keys for each.
var servingMetrics = []struct {
	name   string
	better receipts.Direction
	keys   []string
}{
	{outputRate, receipts.Higher, []string{"output_throughput"}},
	{"ttft_p50_ms", receipts.Lower, []string{"median_ttft_ms", "p50_ttft_ms"}},
	{"ttft_p99_ms", receipts.Lower, []string{"p99_ttft_ms"}},
	{"tpot_p50_ms", receipts.Lower, []string{"median_tpot_ms", "p50_tpot_ms"}},
	{"tpot_p99_ms", receipts.Lower, []string{"p99_tpot_ms"}},
}

var (
	// servingLoad gives the server runner's names for the load. The tools' own stay as observations.
	servingLoad = map[string]string{"max_concurrency": "users", "request_rate": "rate", "num_prompts": "requests"}
	// servingDefaults say nothing, and some versions leave them out.
	servingDefaults = map[string]string{"burstiness": "1", "best_of": "1", "use_beam_search": "false"}
	servingFigure   = pattern(`^(?:mean|median|std|min|total|p[\d.]+|spec_decode)_|throughput|goodput|_ms$|_per_s$|^accept_|` +
		`^(?:duration|completed|failed|concurrency|max_concurrent_requests|rtfx)$`)
	// serverSettings are what counts of the hundreds in SGLang's server_info.
	serverSettings = []string{"tp_size", "dp_size", "pp_size", "ep_size", "quantization", "kv_cache_dtype", "attention_backend", "speculative_algorithm"}
)

// A servingRun is one result of vLLM's or SGLang's load generator, under the keys of its JSON.
type servingRun map[string]string

func (s *scanner) readServingObject(n node) bool {
	if n.get("output_throughput").Type != gjson.Number || !n.has("completed") && !n.has("total_output_tokens") && !n.has("mean_ttft_ms") && !n.has("median_ttft_ms") {
		return false
	}
	run := servingRun{}
	for _, m := range n.members[:min(len(n.members), mostColumns)] {
		if m.value.Type != gjson.JSON {
			run[keyOf(m.name)] = textOf(m.value)
		}
	}
	server := n.get("server_info")
	for _, key := range serverSettings {
		run[key] = cmp.Or(run[key], textOf(server.Get(key)))
	}
	run["model_id"], run["build"] = cmp.Or(run["model_id"], run["model"], server.Get("model_path").Str), cmp.Or(run["build"], server.Get("version").Str)
	if failures := slices.DeleteFunc(n.get("errors").Array(), func(e gjson.Result) bool { return e.Str == "" }); len(failures) > 0 && run["failed"] == "" {
		run["failed"] = strconv.Itoa(len(failures))
	}
	s.readServingRun(run, result{line: n.line()}, n.harness)
	return true
}

func (run servingRun) number(key string) float64 {
	number, ok := leadingNumber(run[key])
	if !ok {
		return 0
	}
	return number
}

// readServingRun makes a receipt of each metric that the run gives.
func (s *scanner) readServingRun(run servingRun, shared result, harness []field) {
	shared.format, shared.block = formatVLLM, run["duration"]+" "+run["output_throughput"]
	shared.Conditions = receipts.Conditions{"runner": "vllm-bench-serve"}
	if _, retokenized := run["total_output_tokens_retokenized"]; retokenized {
		shared.format, shared.Conditions["runner"] = formatSGLang, "sglang-bench-serving"
	}
	shared.MeasuredAt, _ = parseDate(run["date"], s.options.Dates) // else it stays unknown
	shared.Label = run["label"]
	shared.Conditions.Set("model", run["model_id"])
	shared.readLengths(run)
	shared.readLoad(run)
	shared.addHarness(harness)

	completed := run.number("completed")
	switch failed := max(run.number("failed"), run.number("num_prompts")-completed); {
	case run["completed"] == "":
	case completed == 0:
		shared.Status, shared.Reason = receipts.Failed, "no request succeeded"
	case failed > 0:
		shared.Status, shared.Reason = receipts.Invalid, fmt.Sprintf("%.0f of %.0f requests failed", failed, failed+completed)
	}
	before := s.emitted
	for _, metric := range servingMetrics {
		r := shared
		r.Metric, r.Better, r.Conditions, r.Warnings = metric.name, metric.better, shared.Conditions.With(), slices.Clone(shared.Warnings)
		value := cmp.Or(run.number(metric.keys[0]), run.number(metric.keys[len(metric.keys)-1]))
		if value > 0 {
			r.Value = &value
		}
		if metric.name != outputRate {
			r.Observations = nil // the first receipt has them
		} else if rate := run.number("request_rate"); rate > 0 && run.number("request_throughput") > 0.9*rate {
			r.Warnings = append(r.Warnings, "the server kept up with the rate, so its throughput only mirrors the load; compare the latencies")
		}
		// A time of 0 was not measured, as between the tokens of one-token answers.
		if value > 0 || r.Status == receipts.Failed && metric.name == outputRate {
			s.emit(r)
		}
	}
	if s.emitted == before {
		s.passOver(shared.line, "the serving result has no figure for output throughput, TTFT or TPOT")
	}
}

// readLengths names the test after the lengths that were asked for, or else those that were seen.
func (r *result) readLengths(run servingRun) {
	// SGLang writes the lengths of every data set, whichever it used.
	for key := range run {
		if set, _, _ := strings.Cut(key, "_"); (set == "random" || set == "sharegpt") && !strings.HasPrefix(cmp.Or(run["dataset_name"], set), set) {
			delete(run, key)
		}
	}
	test := LlamaBenchTest{Prompt: int(run.number("random_input_len")), Generated: int(run.number("random_output_len"))}
	if completed := run.number("completed"); completed > 0 && (test.Prompt <= 0 || test.Generated <= 0) {
		rounded := false
		length := func(total string) int {
			mean := run.number(total) / completed
			if mean != math.Trunc(mean) {
				// Answers end where the model ends them, and two launches should still be one test.
				mean, _ = strconv.ParseFloat(strconv.FormatFloat(mean, 'g', 2, 64), 64)
				rounded = true
			}
			return int(min(max(math.Round(mean), 0), 1e9))
		}
		if test = (LlamaBenchTest{Prompt: length("total_input_tokens"), Generated: length("total_output_tokens")}); rounded {
			r.Warnings = append(r.Warnings, "the source gives no lengths, so the test is named after the mean ones, to two digits")
		}
	}
	if test.Prompt > 0 && test.Generated > 0 {
		r.Conditions["test"] = test.String()
	}
}

// readLoad sorts the other keys into conditions and observations. Users add their own.
func (r *result) readLoad(run servingRun) {
	for key, text := range run {
		number, isNumber := leadingNumber(text)
		if plain := strconv.FormatFloat(number, 'f', -1, 64); isNumber && (servingLoad[key] != "" || servingDefaults[key] != "") {
			text = plain
		}
		switch {
		case text == "" || text == servingDefaults[key] || slices.Contains([]string{"date", "label", "model", "model_id"}, key):
		case key == "tokenizer_id" && text == run["model_id"], key == "endpoint_type" && text == run["backend"]:
		case servingLoad[key] != "" && isNumber && number > 0:
			r.Conditions[servingLoad[key]] = text
			r.observe(key, number)
		case servingLoad[key] != "":
			r.observe(key, text)
		case servingFigure().MatchString(key) || !isHarnessCondition(key) && !strings.HasPrefix(key, "max_"):
			if isNumber {
				r.observe(key, number)
			}
		default:
			r.setUsersOwn(field{name: key, text: text})
		}
	}
}
