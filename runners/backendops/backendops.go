// Package backendops runs ggml's test-backend-ops, which times single operations.
package backendops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

const program = "test-backend-ops"

// Kind is the runner backend-ops.
var Kind = runners.Kind{
	Name: "backend-ops", New: func() runners.Runner { return runner{} }, Program: program, Keys: []string{"params", "backend"},
	Listing: func(string) runners.Listing { return runners.Unasked },
}

const (
	// Each case takes a second or more, so that more than manyCases call for a word.
	manyCases = 30
	// mostNamed keeps a pattern within what the program's std::regex can take.
	mostNamed = 100
)

var operation = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)

type runner struct{}

func (runner) Setting(key, value string) (string, error) {
	if !slices.Contains(Kind.Keys, key) {
		return "", fmt.Errorf("unknown key %q; %s", key, suggest.Hint(key, Kind.Keys))
	}
	if _, err := regexp.Compile(value); err != nil {
		return "", fmt.Errorf(`%s is a regular expression, such as type_a=q4_0.*n=1\b, and this is none: %w`, key, err)
	}
	return value, nil
}

func (runner) Test(name string) (string, error) {
	if name = strings.ToUpper(name); !operation.MatchString(name) {
		return "", fmt.Errorf(`%q is no operation; write one such as MUL_MAT, and choose its cases with "params" in the matrix`, name)
	}
	return name, nil
}

func (runner) Check(cell runners.Cell) *runners.Fault {
	switch {
	case len(cell.Command) > 0:
		return &runners.Fault{Key: "command", Message: `only the command runner takes a command; add "runner: command"`}
	case cell.Model != "":
		return &runners.Fault{Key: "model", Message: program + " makes its own tensors; remove the model"}
	}
	return nil
}

// Plan gives each operation a launch.
func (runner) Plan(_ context.Context, cell runners.Cell) (launches []runners.Launch) {
	if len(cell.Tests) == 0 {
		return []runners.Launch{{Argv: []string{cell.Program}, Fault: `timing every operation takes hours; name some, as in "tests: [MUL_MAT, FLASH_ATTN_EXT]"`}}
	}
	for _, op := range cell.Tests {
		r := &request{cell: cell, op: op, backend: cmp.Or(cell.Settings["backend"], lo.FirstOrEmpty(cell.Devices()), "CPU")}
		launches = append(launches, r.timing(cell.Settings["params"], nil))
	}
	return launches
}

// A request is one operation on one build. Its correctness is tested before it is first timed.
type request struct {
	cell        runners.Cell
	op, backend string
	// checked counts the cases that passed. wrong says what did not.
	checked int
	wrong   error
}

func (r *request) launch(mode, params string) runners.Launch {
	launch := runners.Launch{Argv: []string{r.cell.Program, mode, "-b", r.backend, "-o", r.op}, Conditions: r.cell.Settings, Test: r.op}
	if params != "" {
		launch.Argv = append(launch.Argv, "-p", params)
	}
	return launch
}

func (r *request) timing(params string, rows []runners.Row) runners.Launch {
	launch := r.launch("perf", params)
	launch.Rows, launch.Read, launch.Narrowed = rows, r.read, r.narrowed
	timed := launch
	launch.Prepare = func(context.Context) (runners.Launch, error) {
		if r.checked == 0 && r.wrong == nil {
			return r.checking(r.cell.Settings["params"], timed), nil
		}
		return timed, r.wrong
	}
	return launch
}

func (r *request) narrowed(undecided []receipts.Receipt) runners.Launch {
	if len(undecided) > mostNamed {
		return r.timing(r.cell.Settings["params"], nil)
	}
	cases := lo.Map(undecided, func(like receipts.Receipt, _ int) string { return like.Conditions["parameters"] })
	return r.timing("^("+strings.Join(lo.Map(cases, func(c string, _ int) string { return regexp.QuoteMeta(c) }), "|")+")$", lo.Map(cases, func(c string, _ int) runners.Row {
		return runners.Row{Metric: formats.BackendOpMetric, Better: receipts.Lower, Conditions: receipts.Conditions{"test": r.op, "parameters": c}}
	}))
}

var (
	colours    = regexp.MustCompile(`\x1b\[[\d;]*m`)
	passedCase = regexp.MustCompile(`(?m)^\s*[A-Z][A-Z0-9_]*\(.*\): +OK\b`)
	failedCase = regexp.MustCompile(`(?m)^.*[A-Z][A-Z0-9_]*\(.*\):.*FAIL.*$`)
)

// checking compares the operation with the CPU's reference. That mode has other cases
// than those that are timed, so where params chooses none of them, it takes them all.
func (r *request) checking(params string, then runners.Launch) runners.Launch {
	launch := r.launch("test", params)
	launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
		output := colours.ReplaceAllString(outcome.Stdout, "")
		switch failed, passed := failedCase.FindAllString(output, -1), len(passedCase.FindAllString(output, -1)); {
		case len(failed) > 0:
			r.wrong = fmt.Errorf("%s computes wrong results in %d of its cases, such as %s", r.op, len(failed), process.LastLine(failed[0]))
		case outcome.Err != nil:
			r.wrong = fmt.Errorf("testing its correctness failed: %w", outcome.Failure())
		case passed == 0 && params != "":
			return nil, []runners.Launch{r.checking("", then)}
		case passed == 0:
			r.wrong = fmt.Errorf(`%s tested no case of %s on %s; check the names of the operation and the "backend"`, program, r.op, r.backend)
		default:
			r.checked = passed
			return nil, []runners.Launch{then}
		}
		return []runners.Result{runners.Failure(r.op, outcome, r.wrong.Error())}, nil
	}
	return launch
}

func (r *request) read(outcome process.Outcome) (results []runners.Result, _ []runners.Launch) {
	cases := lo.Filter(formats.ParseBackendOps(outcome.Stdout), func(c formats.BackendOp, _ int) bool { return c.Supported })
	cases = lo.UniqBy(cases, func(c formats.BackendOp) string { return c.Parameters })
	fault := outcome.Failure()
	if fault == nil && len(cases) == 0 {
		fault = errors.New(`it timed no case; check "params", since only some cases of an operation are timed`)
	}
	if fault != nil {
		advice := lo.Ternary(outcome.TimedOut, `; choose fewer cases with "params", or raise "timeout"`, "")
		return []runners.Result{runners.Failure(r.op, outcome, program+" failed: "+fault.Error()+advice)}, nil
	}
	for _, c := range cases {
		result := runners.Result{Receipt: c.Receipt(), FoundGPU: len(r.cell.GPUs) == 0 && c.Receipt().Conditions["gpu"] != ""}
		result.Conditions = lo.PickByKeys(result.Conditions, []string{"test", "parameters"})
		if result.FoundGPU {
			result.Conditions["gpu"], result.Conditions["gpu_count"] = c.Description, "1"
		}
		if result.Observations != nil {
			result.Observations["cases_checked"] = r.checked
		}
		if len(cases) > manyCases {
			result.Warnings = []string{`each case takes a second a launch; "params" in the matrix chooses fewer`}
		}
		results = append(results, result)
	}
	return results, nil
}
