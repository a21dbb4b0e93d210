package formats

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/benchd-dev/benchd/receipts"
)

// A LlamaBenchTest is what one row of llama-bench measures: Prompt tokens and
// then Generated ones, after Depth tokens of context.
type LlamaBenchTest struct{ Prompt, Generated, Depth int }

var testName = pattern(`^(?:pp(\d{1,9})|tg(\d{1,9})|pp(\d{1,9})\+tg(\d{1,9}))(?:@d(\d{1,9}))?$`)

// ParseLlamaBenchTest reads a name such as pp512, tg64@d4096 or pp512+tg128.
func ParseLlamaBenchTest(name string) (LlamaBenchTest, error) {
	parts := testName().FindStringSubmatch(strings.ToLower(strings.ReplaceAll(name, " ", "")))
	if parts == nil {
		return LlamaBenchTest{}, fmt.Errorf("%q is not a test; write ppN, tgN or ppN+tgN, with @dN for a depth, as in tg64@d4096", name)
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // what is absent is 0
		return n
	}
	test := LlamaBenchTest{number(parts[1] + parts[3]), number(parts[2] + parts[4]), number(parts[5])}
	if test.Prompt+test.Generated == 0 {
		return test, fmt.Errorf("the test %q has no tokens to time; give it at least 1", name)
	}
	return test, nil
}

func (t LlamaBenchTest) String() string {
	var name string
	switch {
	case t.Generated == 0:
		name = fmt.Sprintf("pp%d", t.Prompt)
	case t.Prompt == 0:
		name = fmt.Sprintf("tg%d", t.Generated)
	default:
		name = fmt.Sprintf("pp%d+tg%d", t.Prompt, t.Generated)
	}
	if t.Depth > 0 {
		name += fmt.Sprintf("@d%d", t.Depth)
	}
	return name
}

// A LlamaBenchRow is one result of llama-bench.
type LlamaBenchRow struct {
	Test             LlamaBenchTest
	TokensPerSecond  float64
	Samples          []float64
	SampleNanos      []float64
	Commit, Backends string
	// GPUs are those that the build saw, whether or not it used them. Builds before
	// 4080 named only CUDA's, and HasGPUBackend is all that they tell of others.
	GPUs          []string
	HasGPUBackend bool
	// Settings holds every other column that is no measurement, spelled as a condition.
	Settings receipts.Conditions
}

// These columns are results, or describe the model or machine in ways that
// benchd records better.
var notSettings = []string{
	"build_commit", "build_number", "cpu_info", "model_filename", "model_type", "model_size", "model_n_params",
	"n_prompt", "n_gen", "n_depth", "test", "test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts",
}

// ErrNotLlamaBench is returned for a line that is no row of llama-bench.
var ErrNotLlamaBench = errors.New("not a row of llama-bench")

// ParseLlamaBenchRow reads one object of llama-bench's JSON or JSONL.
func ParseLlamaBenchRow(line string) (LlamaBenchRow, error) {
	var known struct {
		Commit string    `json:"build_commit"`
		Prompt int       `json:"n_prompt"`
		Gen    int       `json:"n_gen"`
		Depth  int       `json:"n_depth"`
		Rate   float64   `json:"avg_ts"`
		Rates  []float64 `json:"samples_ts"`
		Nanos  []float64 `json:"samples_ns"`
	}
	var columns map[string]json.RawMessage
	if !strings.HasPrefix(strings.TrimSpace(line), "{") || !strings.Contains(line, `"avg_ts"`) {
		return LlamaBenchRow{}, ErrNotLlamaBench
	}
	if err := errors.Join(json.Unmarshal([]byte(line), &columns), json.Unmarshal([]byte(line), &known)); err != nil {
		return LlamaBenchRow{}, fmt.Errorf("a row of llama-bench is not valid JSON: %w", err)
	}
	row := LlamaBenchRow{
		Test: LlamaBenchTest{known.Prompt, known.Gen, known.Depth}, TokensPerSecond: known.Rate, Samples: known.Rates, SampleNanos: known.Nanos,
		Commit: known.Commit, Settings: receipts.Conditions{},
	}
	if row.Commit == "unknown" { // built outside a git checkout
		row.Commit = ""
	}
	texts := llamaRow{}
	for name, raw := range columns {
		texts[strings.ToLower(name)] = scalarText(raw)
	}
	row.Backends, row.GPUs, _ = texts.takeBackends()
	row.HasGPUBackend = gpuBackend().MatchString(row.Backends)
	for key, text := range texts {
		if !slices.Contains(notSettings, key) && receipts.CheckKey(receipts.DefaultPrefix+key) == nil {
			row.Settings.Set(key, LlamaBenchSetting(key, text))
		}
	}
	return row, nil
}

// scalarText returns a JSON string's text, "" for null, and anything else as it was written.
func scalarText(raw json.RawMessage) string { return textOf(gjson.ParseBytes(raw)) }

// LlamaBenchSetting returns a setting's value as its condition spells it,
// however a build or a user wrote it.
func LlamaBenchSetting(key, value string) string {
	lower := strings.ToLower(value)
	switch usual := receipts.LlamaBenchDefault(key); {
	case usual == "on" || usual == "off" || lower == "true" || lower == "false":
		switch lower {
		case "1", "true", "yes", "on", "enabled":
			return "on"
		case "0", "false", "no", "off", "disabled":
			return "off"
		case "-1", "auto":
			return "auto"
		}
	case key == "tensor_split" || key == "defrag_thold":
		// Rows give two decimals of a split, and drop the GPUs at its end that get nothing.
		shares := strings.Split(value, "/")
		for i, share := range shares {
			if number, err := strconv.ParseFloat(share, 64); err == nil {
				shares[i] = strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(number, 'f', 2, 64), "0"), ".")
			}
		}
		for len(shares) > 1 && shares[len(shares)-1] == "0" {
			shares = shares[:len(shares)-1]
		}
		return strings.Join(shares, "/")
	}
	return value
}
