// Package command runs any program that prints its results.
package command

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// Kind is the runner of sweeps with "runner: command".
var Kind = runners.Kind{Name: "command", New: func() runners.Runner { return Runner{} }, AnyKey: true, Listing: listing}

// mostResults bounds the receipts of one launch.
const mostResults = 1000

// Runner implements runners.Runner.
type Runner struct{}

// Setting accepts any key and value: their meaning is the program's.
func (Runner) Setting(key, value string) (string, error) {
	return value, receipts.CheckKey(key)
}

// Test refuses, since the program names its own tests.
func (Runner) Test(string) (string, error) {
	return "", errors.New(`a command names its tests in its output; to pass it one, put "test" in the matrix and {test} in the command`)
}

// Check sees to it that there is a command, and that it runs the sweep's builds.
func (Runner) Check(cell runners.Cell) *runners.Fault {
	switch {
	case len(cell.Command) == 0:
		return &runners.Fault{Key: "runner", Message: `the command runner needs a command, such as: command: ["{build}", "--size", "{size}"]`}
	case cell.Program != "" && !strings.Contains(strings.Join(cell.Command, " "), cell.Program):
		return &runners.Fault{Key: "command", Message: "the command has no {build}, so every build would run the same thing; put it where the program goes"}
	}
	return nil
}

// listing knows llama.cpp's programs by their names. Any other might take the flag for an order to run.
func listing(program string) runners.Listing {
	if slices.Contains([]string{"llama-bench", "llama-batched-bench", "llama-perplexity", "llama-cli"}, filepath.Base(program)) {
		return runners.Unsteered
	}
	return runners.Unasked
}

// Plan returns the cell's one launch.
func (Runner) Plan(_ context.Context, cell runners.Cell) []runners.Launch {
	return []runners.Launch{{
		Argv:       cell.Command,
		Conditions: cell.Settings,
		Read: func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
			results, err := read(outcome, cell)
			if err != nil {
				return []runners.Result{runners.Failure("", outcome, err.Error())}, nil
			}
			return results, nil
		},
	}}
}

func read(outcome process.Outcome, cell runners.Cell) ([]runners.Result, error) {
	settings := cell.Settings
	if outcome.Err != nil {
		return nil, fmt.Errorf("the command failed: %w", outcome.Failure())
	}
	if outcome.StdoutCut {
		return nil, fmt.Errorf("the command printed more than %d MB; send its log to standard error", process.OutputLimit>>20)
	}
	printed, err := formats.ReadOutput(outcome.Stdout)
	if err != nil {
		return nil, fmt.Errorf("the command's output, %w", err)
	}
	results := mergeRepeats(labelled(ownWords(printed, cell)))
	switch {
	case len(results) == 0:
		return nil, errors.New(`the command printed no result; print a line such as {"value": 412.7}`)
	case len(results) > mostResults:
		return nil, fmt.Errorf("the command printed %d results, and the limit for one launch is %d", len(results), mostResults)
	}
	for i := range results {
		result := &results[i]
		for _, key := range settings.Keys() {
			if ran := result.Conditions[key]; ran != "" && ran != settings[key] && result.Value != nil {
				result.Status, result.Reason = receipts.Invalid, fmt.Sprintf("the command was given %s=%s and reported %s", key, settings[key], ran)
			}
		}
	}
	return results, nil
}

// ownWords leaves of each result's conditions those that the program is the authority on.
func ownWords(printed []formats.Printed, cell runners.Cell) []runners.Result {
	results := make([]runners.Result, len(printed))
	for i, p := range printed {
		result := &results[i]
		if result.Receipt = p.Receipt; p.Native {
			continue
		}
		checkGPUs(result, cell)
		maps.DeleteFunc(p.Conditions, func(key, value string) bool {
			given, isGiven := cell.Settings[key]
			// A sweep gives a model's path, or a switch as 1, where a row is read as its name, or as on.
			respelled := isGiven && (key == "model" || key == "quant" || formats.LlamaBenchSetting(key, given) == value)
			found := result.FoundGPU && (key == "gpu" || key == "gpu_count")
			return key == "runner" || receipts.ClassOf(key) == receipts.Machine && !found || respelled
		})
		// A table's labels are all that tells its rows apart.
		if p.Lane != "" && p.Conditions["test"] == "" {
			p.Conditions["test"] = p.Lane
		}
	}
	return results
}

// labelled names results after their labels. Two with unlike labels are not samples of one test.
func labelled(results []runners.Result) []runners.Result {
	for _, alike := range lo.GroupBy(results, identity) {
		if len(lo.UniqBy(alike, func(r runners.Result) string { return r.Label })) == 1 {
			continue
		}
		for _, r := range alike {
			r.Conditions.Set("test", strings.Trim(r.Conditions["test"]+"/"+r.Label, "/"))
		}
	}
	return results
}

func identity(r runners.Result) string { return fmt.Sprintf("%q %q", r.Metric, r.Conditions) }

// mergeRepeats makes one result of the lines about one test. They come from
// one launch, so they are its samples and no replicates.
func mergeRepeats(printed []runners.Result) []runners.Result {
	var results []runners.Result
	values := map[int][]float64{}
	positions := map[string]int{}
	for _, receipt := range printed {
		key := identity(receipt)
		position, seen := positions[key]
		if !seen {
			position, positions[key] = len(results), len(results)
			results = append(results, receipt)
		}
		if receipt.Status != "" && receipt.Status != receipts.OK {
			results[position].Status, results[position].Reason = receipt.Status, receipt.Reason
		}
		if receipt.Value != nil {
			values[position] = append(values[position], *receipt.Value)
		}
	}
	for position, samples := range values {
		if len(samples) > 1 {
			mean := 0.0
			for _, sample := range samples {
				mean += sample / float64(len(samples))
			}
			results[position].Value, results[position].Samples = &mean, slices.Clip(samples)
		}
	}
	return results
}
