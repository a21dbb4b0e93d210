package formats

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// llama-benchy times a server, and prints a table of llama-bench's shape.
const formatBenchy = "llama-benchy"

var (
	benchyUsers  = pattern(`\s*\(c(\d+)\)$`)
	benchyFooter = pattern(`^\W*date: (\d[-\d :]+\d)(?: \| latency mode: (\w+))?`)
	// benchyNames are the columns of its CSV and of its table with concurrency, under the names of the plain table.
	benchyNames = map[string]string{"t_s_total": "t_s", "t_s_mean": "t_s", "t_s_std": "stddev_ts", "test_name": "test"}
	benchyTime  = pattern(`^(?:t_s_req|peak|ttfr|est_ppt|e2e_ttft)`)
)

func (s *scanner) isBenchy(t *table) bool {
	if !t.has("ttfr_ms") && !t.has("ttfr_mean") && !t.has("t_s_total", "t_s_req") {
		return false
	}
	renamed := &table{}
	for _, name := range t.names {
		renamed.names = append(renamed.names, cmp.Or(benchyNames[name], name))
	}
	if !renamed.has("t_s", "test") || t.has("label") {
		return false
	}
	t.names, t.row, t.program = renamed.names, s.readPrintedCells, benchyProgram
	s.hint, s.hintLine = "llama-benchy printed its header and no rows", t.line
	return true
}

// readBenchyFooter gives the table above it its date.
func (s *scanner) readBenchyFooter(l line) bool {
	rows := s.printed.rows
	if len(rows) == 0 || rows[0].format != formatBenchy {
		return false
	}
	parts := benchyFooter().FindStringSubmatch(l.text)
	if parts == nil {
		return strings.HasPrefix(l.text, "llama-benchy (")
	}
	for _, row := range rows {
		if _, err := parseDate(parts[1], 0); err == nil {
			row.cells["test_time"] = parts[1]
		}
		row.cells["latency_mode"] = parts[2]
	}
	s.endPrinted(false)
	return true
}

// A benchyRun has what a row's name leaves out, though it makes another test of it.
type benchyRun struct {
	// cached is set if the context was loaded beforehand.
	cached bool
	// prompt is the length in the last row of pp, after which the next row generates.
	prompt string
}

var benchyPrompt = pattern(`^pp(\d+)`)

// benchyResult reads a row under the plain table's names.
func (s *scanner) benchyResult(row llamaRow, run *benchyRun, line int) (result, bool) {
	if parts := benchyUsers().FindStringSubmatch(row["test"]); parts != nil {
		row["test"], row["users"] = strings.TrimSuffix(row["test"], parts[0]), parts[1]
	}
	if run.cached && strings.Contains(row["test"], "@") {
		row["prefix_caching"] = "on"
	}
	if parts := benchyPrompt().FindStringSubmatch(row["test"]); parts != nil {
		run.prompt = parts[1]
	} else if strings.HasPrefix(row["test"], "tg") {
		row["prompt_tokens"] = run.prompt
	}
	times := llamaRow{}
	for name := range row {
		if benchyTime().MatchString(name) {
			times[name] = row.take(name)
		}
	}
	row["runner"] = formatBenchy
	r, ok := s.llamaResult(row, llamaLog{}, formatBenchy, line)
	r.Conditions.Set("model", strings.TrimRight(r.Conditions["model"], "-.")) // before its quant
	for name, text := range times {
		if number, ok := leadingNumber(text); ok {
			r.observe(name, number)
		}
	}
	if r.Conditions["users"] != "" && strings.Contains(r.Conditions["test"], "tg") {
		r.Metric = outputRate
	}
	return r, ok
}

// readBenchyObject reads its JSON into the rows that its table has.
func (s *scanner) readBenchyObject(n node) bool {
	if !n.has("benchmarks") || !n.Get("benchmarks.0.prompt_size").Exists() || !n.Get("benchmarks.0.concurrency").Exists() {
		return false
	}
	runs := n.get("benchmarks").Array()
	concurrent := slices.ContainsFunc(runs, func(run gjson.Result) bool { return run.Get("concurrency").Int() > 1 })
	for _, run := range runs {
		for _, phase := range [][2]string{{"pp", "prompt_size"}, {"tg", "response_size"}} {
			rate := run.Get(phase[0] + "_throughput")
			if rate.Get("mean").Type != gjson.Number {
				s.passOver(n.lineOf(run), "the test has no %s_throughput", phase[0])
				continue
			}
			test := phase[0] + run.Get(phase[1]).Raw
			if run.Get("is_context_prefill_phase").Bool() {
				test = "ctx_" + phase[0]
			}
			if depth := run.Get("context_size").Int(); depth > 0 {
				test += "@d" + strconv.FormatInt(depth, 10)
			}
			row := llamaRow{
				"model_type": n.get("model").Str, "test": test, "test_time": n.get("timestamp").Str, "latency_mode": n.get("latency_mode").Str,
				"avg_ts": rate.Get("mean").Raw, "stddev_ts": rate.Get("std").Raw, "t_s_req": run.Get(phase[0] + "_req_throughput.mean").Raw,
			}
			if concurrent {
				row["users"] = run.Get("concurrency").Raw
			}
			if phase[0] == "pp" {
				row["ttfr_ms"], row["e2e_ttft_ms"] = run.Get("ttfr.mean").Raw, run.Get("e2e_ttft.mean").Raw
			}
			if r, ok := s.benchyResult(row, &benchyRun{n.get("prefix_caching_enabled").Bool(), run.Get("prompt_size").Raw}, n.lineOf(run)); ok {
				r.Samples = samplesOf(rate.Get("values"))
				r.addHarness(n.harness)
				s.emit(r)
			}
		}
	}
	return true
}
