// Package batchedbench runs llama.cpp's llama-batched-bench, which times several sequences at once.
package batchedbench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/llamabench"
	"github.com/benchd-dev/benchd/runners/process"
)

const program = "llama-batched-bench"

// Kind is the runner batched-bench.
var Kind = runners.Kind{
	Name: "batched-bench", New: func() runners.Runner { return &runner{usages: llama.Usages{}} }, Program: program,
	Keys: append(llamabench.SharedKeys(), "batch", "shared_prompt"), NewChecker: llamabench.Kind.NewChecker,
	Listing: func(string) runners.Listing { return runners.Steered },
}

// mostTries allows for its output being lost in a race with its exit, as it is in about one launch of five.
const mostTries = 12

type runner struct{ usages llama.Usages }

func (*runner) Setting(key, value string) (string, error) {
	switch key {
	case "batch":
		return runners.Whole(key, value, 1, 256)
	case "shared_prompt":
		return runners.Switch(key, value)
	}
	return llamabench.SharedSetting(key, value, Kind.Keys)
}

func (*runner) Test(name string) (string, error) {
	test, err := formats.ParseLlamaBenchTest(name)
	if err != nil || test.Prompt == 0 || test.Generated == 0 || test.Depth != 0 {
		return "", fmt.Errorf("%q is no test of %s; write the tokens of each sequence's prompt and reply, as in pp128+tg32", name, program)
	}
	return test.String(), nil
}

func (*runner) Check(cell runners.Cell) *runners.Fault { return llamabench.Kind.New().Check(cell) }

// Plan gives each test a launch, whose context is just large enough.
func (r *runner) Plan(ctx context.Context, cell runners.Cell) (launches []runners.Launch) {
	settings := receipts.Conditions{"batch": "1", "flash_attn": "off"}.With(cell.Placed())
	usage := r.usages.Of(ctx, cell.Program, cell.Env)
	arguments, lacking := usage.Arguments(settings)
	if settings["shared_prompt"] == "on" {
		arguments = append(arguments, "-pps")
		if usage.Has("--kv-unified") {
			arguments = append(arguments, "--kv-unified")
		}
	}
	batch, _ := strconv.Atoi(settings["batch"]) // Setting has checked it
	for _, name := range lo.CoalesceSliceOrEmpty(cell.Tests, []string{"pp128+tg32"}) {
		test, _ := formats.ParseLlamaBenchTest(name)
		launch := runners.Launch{Conditions: runners.ConditionsOf(settings), Env: llama.Variables(cell.Env, settings["n_threads"])}
		// Each sequence's share of the cache is rounded to 256 cells.
		cells := batch * ((test.Prompt+test.Generated)/256 + 1) * 256
		launch.Argv = slices.Concat([]string{
			cell.Program, "-m", cell.Model, "-c", strconv.Itoa(cells), "-npp", strconv.Itoa(test.Prompt), "-ntg", strconv.Itoa(test.Generated), "-npl", settings["batch"],
		}, arguments, usage.Pinning(cell.Devices()), []string{"--output-format", "jsonl"})
		if lacking != nil {
			launch.Skip = lacking.Error()
		}
		for _, phase := range []string{"pp_", "tg_"} {
			launch.Rows = append(launch.Rows, runners.Row{Metric: phase + receipts.TokensPerSecond, Better: receipts.Higher, Conditions: receipts.Conditions{"test": name}})
		}
		launches = append(launches, reading(launch, 1))
	}
	return launches
}

func reading(launch runners.Launch, try int) runners.Launch {
	launch.Read = func(outcome process.Outcome) (results []runners.Result, rest []runners.Launch) {
		printed, err := formats.ReadOutput(outcome.Stdout)
		if outcome.Err == nil && len(printed) == 0 && try < mostTries {
			return nil, []runners.Launch{reading(launch, try+1)}
		}
		err = cmp.Or(llamabench.Diagnose(program, outcome), err)
		for _, row := range launch.Rows {
			own, found := lo.Find(printed, func(p formats.Printed) bool { return p.Metric == row.Metric })
			result := runners.Result{Receipt: receipts.Receipt{Value: own.Value, Observations: own.Observations}}
			if err != nil || !found {
				result = runners.Failure("", outcome, cmp.Or(err, errors.New(program+" exited with 0, but printed no row for this test")).Error())
			}
			result.Metric, result.Better, result.Conditions = row.Metric, row.Better, row.Conditions.With(llama.CommitIn(outcome.Stderr))
			results = append(results, result)
		}
		return results, nil
	}
	return launch
}
