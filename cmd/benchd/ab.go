package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/advice"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// abFlags say how long an A/B goes on, and how it is judged.
type abFlags struct {
	verdictFlags
	minRounds, maxRounds int
	// isGiven reports whether a flag was typed.
	isGiven      func(string) bool
	budget       time.Duration
	precisionPct float64
	self         bool
}

func (f *abFlags) register(cmd *cobra.Command) {
	f.verdictFlags.register(cmd)
	f.isGiven = cmd.Flags().Changed
	cmd.Flags().IntVar(&f.minRounds, "min-rounds", 0, "the fewest rounds to measure for a cell, so that rare stalls and crashes can show")
	cmd.Flags().IntVar(&f.maxRounds, "max-rounds", abtest.DefaultMaxRounds, "the most rounds to measure for a cell")
	cmd.Flags().DurationVar(&f.budget, "budget", 0, "the most time to spend measuring, as in 10m")
	cmd.Flags().Var((*percentage)(&f.precisionPct), "precision", "go on until each interval is within plus or minus this, and not until a verdict")
	cmd.Flags().BoolVar(&f.self, "self", false, "compare one side with itself, to learn how small a change this machine can see")
}

func (f *abFlags) options(sides []string) (abOptions orchestrator.ABOptions, err error) {
	if err := f.check(); err != nil {
		return abOptions, err
	}
	if !f.isGiven("max-rounds") {
		f.maxRounds = max(f.maxRounds, min(f.minRounds, sweep.MostRounds))
	}
	abOptions = orchestrator.ABOptions{Self: f.self, Budget: f.budget, Rule: abtest.Rule{
		MinRounds: f.minRounds, MaxRounds: f.maxRounds, MarginPct: f.marginPct, PrecisionPct: f.precisionPct,
		Exhaustive: f.self, UntilProven: slices.Contains(f.failOn, unproven),
	}}
	for i, side := range sides {
		if *[]*receipts.Selector{&abOptions.Base, &abOptions.Candidate}[i], err = parseSelector(side); err != nil {
			return abOptions, err
		}
	}
	return abOptions, abOptions.Check()
}

func (a *app) abCommand() *cobra.Command {
	var flags abFlags
	var changes sweepFlags
	var model, note string
	cmd := &cobra.Command{
		Use:   "ab [SWEEP] BASE CANDIDATE",
		Short: "Measure two sides in random order, until there is a verdict",
		Long: `Measures two sides in random order, until there is a verdict.

A side is key=value, for build, model, device, env.NAME or any key of the
matrix. The value need not be in the sweep, and with -m there need be no sweep.`,
		Example: `  benchd ab -m model.gguf build=./old/llama-bench build=./new/llama-bench
  benchd ab ladder.yaml flash_attn=off flash_attn=on --set quant=Q4_K_M
  benchd ab review.yaml build=main build=my-branch -o md --fail-on unproven
  benchd ab -m model.gguf --self`,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, sides, err := abArguments(cmd, args, model, flags.self)
			if err != nil {
				return err
			}
			abOptions, err := flags.options(sides)
			if err != nil {
				return err
			}
			if err := changes.apply(s); err != nil {
				return err
			}
			outcome, err := a.ab(cmd.Context(), s, abOptions, orchestrator.Options{Note: note, Command: typedCommand()})
			// The gate speaks first: its status says more than a failure's.
			if outcome.Run.ID == "" {
				return err
			}
			return cmp.Or(a.gate(flags.verdictFlags, outcome.Comparisons), err)
		},
	}
	flags.register(cmd)
	changes.register(cmd)
	cmd.Flags().StringVarP(&model, "model", "m", "", "a GGUF `file`, or a shape such as tiny, in place of a sweep")
	cmd.Flags().StringVar(&note, "note", "", "a remark to store with the receipts")
	return cmd
}

// abArguments tells the sweep, if there is one, from the sides.
func abArguments(cmd *cobra.Command, args []string, model string, self bool) (s *sweep.Sweep, sides []string, err error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, nil, err
	}
	s, sides = sweep.New("ab", dir), args
	hasFile := len(args) > 0 && (len(args) == 3 || self && len(args) == 2 || !strings.Contains(args[0], "=") && model == "")
	if hasFile {
		sides = args[1:]
	}
	switch {
	case self && len(sides) > 1:
		return nil, nil, usageErrorf("usage: benchd ab [SWEEP] [SIDE] --self")
	case !self && len(sides) != 2:
		return nil, nil, usageErrorf("usage: %s", cmd.UseLine())
	case hasFile:
		s, err = sweep.Load(args[0])
	case model == "" && !strings.Contains(strings.Join(sides, " "), "model="):
		return nil, nil, usageErrorf("ab needs a sweep file, or a model with -m")
	}
	if err == nil && model != "" {
		err = s.Set("model", []string{model}, dir)
	}
	return s, sides, err
}

func (a *app) ab(ctx context.Context, s *sweep.Sweep, abOptions orchestrator.ABOptions, options orchestrator.Options) (outcome orchestrator.ABOutcome, err error) {
	if abOptions.Dir, err = os.Getwd(); err != nil {
		return outcome, err
	}
	executor, err := a.measuringExecutor(ctx)
	if err != nil {
		return outcome, err
	}
	if outcome, err = executor.AB(ctx, s, abOptions, options); outcome.Run.ID == "" {
		return outcome, err
	}
	a.deliverRest(ctx)
	return outcome, a.reportAB(abOptions, outcome, err)
}

// reportAB is reportRun for an A/B.
func (a *app) reportAB(abOptions orchestrator.ABOptions, outcome orchestrator.ABOutcome, stopped error) error {
	question := report.Question{Base: abOptions.Base.String(), Candidate: abOptions.Candidate.String(), Self: abOptions.Self}
	if !abOptions.Self {
		question.Settle = func(receipts.Comparison) ([]string, string) { return advice.WithMoreRounds(outcome.Run), "" }
	}
	if a.format == report.Markdown {
		question.Repeat = outcome.Run.Command
	}
	r := report.Comparisons(question, outcome.Comparisons)
	switch {
	case outcome.Run.Interrupted:
		r.Notes = append(r.Notes, "it was interrupted; the verdicts so far hold all the same")
	case outcome.OutOfBudget:
		r.Notes = append(r.Notes, "the budget of "+abOptions.Budget.String()+" ran out")
	}
	return cmp.Or(errors.Join(stopped, a.print(r)), outcome.Failure(), uncompared(outcome.Comparisons))
}

// uncompared keeps an A/B in which a side never ran from passing for a success.
func uncompared(rows []receipts.Comparison) error {
	if len(rows) == 0 || slices.ContainsFunc(rows, func(row receipts.Comparison) bool { return row.Verdict == receipts.CandidateFailed }) ||
		!slices.ContainsFunc(rows, func(row receipts.Comparison) bool { return row.Delta != nil }) {
		return errors.New("the two sides could not be compared")
	}
	return nil
}
