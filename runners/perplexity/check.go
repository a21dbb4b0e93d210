package perplexity

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/process"
)

// checkText is read over and over, since recalling it takes working attention.
//
//go:embed check.txt
var checkText string

const checkContext = 512

// A candidate's KL divergence may be leastTolerance, and timesOwn times that between the
// base's own two paths, which is what rounding alone does to this model on this device.
const leastTolerance, timesOwn, mostTolerance = 0.02, 4, 0.1

// A base whose own paths differ by more than brokenBase is wrong itself, and excuses nothing.
const brokenBase = 1

// Checker implements runners.Checker. Each side saves its logits, through the kernels for
// prompts and through those for single tokens, and all are set against the base's for prompts.
// benchd compares them itself, so that no build's word is taken for its own output.
type Checker struct{ usages llama.Usages }

// Plan returns the four launches, the reference first.
func (c *Checker) Plan(_ context.Context, base, candidate runners.Cell, dir string) (checks []runners.Check) {
	if c.usages == nil {
		c.usages = llama.Usages{}
	}
	for i, cell := range []runners.Cell{base, candidate} {
		for _, test := range []string{"check:prompt", "check:token"} {
			logits := filepath.Join(dir, strconv.Itoa(len(checks))+".logits")
			checks = append(checks, runners.Check{Launch: c.launch(cell, test, logits, filepath.Join(dir, "0.logits")), OfCandidate: i == 1})
		}
	}
	return checks
}

func (c *Checker) launch(cell runners.Cell, test, logits, reference string) runners.Launch {
	row := runners.Row{Metric: receipts.KLDivergence, Better: receipts.Lower, Conditions: receipts.Conditions{"test": test}}
	launch := runners.Launch{Once: "checking the output", Rows: []runners.Row{row}, Conditions: runners.ConditionsOf(cell.Settings)}
	launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
		var result runners.Result
		err := cmp.Or(failureOf(outcome), checkLogits(logits, models.Text{File: "benchd's text", Context: checkContext}))
		if err == nil {
			result.Value, result.Observations, err = divergence(reference, logits)
		}
		if err != nil {
			_ = os.Remove(logits) // nothing is to be set against it
			result = runners.Failure("", outcome, err.Error())
		}
		result.Metric, result.Better, result.Conditions = row.Metric, row.Better, row.Conditions
		return []runners.Result{result}, nil
	}
	launch.Prepare = func(ctx context.Context) (runners.Launch, error) {
		program, err := llama.Beside(cell.Program, Name)
		if err != nil {
			return launch, fmt.Errorf("%w, or leave the check out with --no-check", err)
		}
		if _, err := os.Stat(reference); err != nil && logits != reference {
			return launch, errors.New("the base gave nothing to compare with")
		}
		usage, settings, text := c.usages.Of(ctx, program, cell.Env), cell.Placed(), logits+".txt"
		ubatch, _ := strconv.Atoi(cmp.Or(settings["n_ubatch"], receipts.LlamaBenchDefault("n_ubatch")))
		if settings["n_ubatch"], settings["n_batch"] = strconv.Itoa(min(ubatch, checkContext)), strconv.Itoa(checkContext); test == "check:token" {
			settings["n_ubatch"] = "1"
		}
		arguments, lacking := usage.Arguments(settings)
		model, err := cell.Library.Sensitive(ctx, cell.Model)
		if err = cmp.Or(lacking, err, os.MkdirAll(filepath.Dir(text), 0o700), os.WriteFile(text, []byte(strings.Repeat(checkText, 8)), 0o600)); err != nil {
			return launch, err
		}
		launch.Prepare, launch.Env = nil, llama.Variables(cell.Env, settings["n_threads"])
		launch.Argv = slices.Concat([]string{program, "-m", model, "-f", text, "-c", strconv.Itoa(checkContext), "--chunks", "1", "--kl-divergence-base", logits},
			arguments, usage.Pinning(cell.Devices()))
		return launch, nil
	}
	return launch
}

// Judge holds the candidate to the base's own divergence in that test, and the tolerance.
func (*Checker) Judge(base, candidate float64, ofBase []float64) string {
	tolerance := base + min(leastTolerance+timesOwn*slices.Max(ofBase), mostTolerance)
	if base > brokenBase && candidate > mostTolerance {
		return fmt.Sprintf("the output differs from the base's prompt by a KL divergence of %.3g, and the base's own by %.3g; choose a base that works", candidate, base)
	}
	if candidate <= tolerance {
		return ""
	}
	return fmt.Sprintf("the output differs from the base's: its KL divergence is %.3g, and rounding explains at most %.3g", candidate, tolerance)
}
