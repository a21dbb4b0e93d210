package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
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
	isGiven                 func(string) bool
	budget                  time.Duration
	precisionPct            float64
	self, checked, resident bool
}

func (f *abFlags) register(cmd *cobra.Command) {
	f.verdictFlags.register(cmd)
	f.isGiven = cmd.Flags().Changed
	cmd.Flags().IntVar(&f.minRounds, "min-rounds", 0, "the fewest rounds to measure for a cell, so that rare stalls and crashes can show")
	cmd.Flags().IntVar(&f.maxRounds, "max-rounds", abtest.DefaultMaxRounds, "the most rounds to measure for a cell")
	cmd.Flags().DurationVar(&f.budget, "budget", 0, "the most time to spend measuring, as in 10m")
	cmd.Flags().Var((*percentage)(&f.precisionPct), "precision", "go on until each interval is within plus or minus this, and not until a verdict")
	cmd.Flags().BoolVar(&f.checked, "check", false, "also compare the candidate's logits with the base's")
	cmd.Flags().BoolVar(&f.resident, "resident", false, "keep both sides loaded in llama-server and alternate short requests, which is far quicker on a noisy machine")
	cmd.Flags().BoolVar(&f.self, "self", false, "compare one side with itself, to learn how small a change this machine can see")
}

func (f *abFlags) options(sides []string) (abOptions orchestrator.ABOptions, err error) {
	if err := f.check(); err != nil {
		return abOptions, err
	}
	if !f.isGiven("max-rounds") {
		f.maxRounds = max(f.maxRounds, min(f.minRounds, sweep.MostRounds))
	}
	abOptions = orchestrator.ABOptions{Self: f.self, Checked: f.checked, Resident: f.resident, Budget: f.budget, Rule: abtest.Rule{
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
	var source sourceFlags
	var note string
	var unchecked bool
	cmd := &cobra.Command{
		Use:   "ab [SWEEP] BASE CANDIDATE",
		Short: "Measure two sides in random order, until there is a verdict",
		Long: `Measures two sides in random order, until there is a verdict.

A side is key=value, for build, model, device, env.NAME or any key of the
matrix. The value need not be in the sweep, and with -m there need be no sweep.
With --repo, or a sweep that has a repository, a side may be a bare git ref.`,
		Example: `  benchd ab --repo ../llama.cpp -m hf:OWNER/REPO:Q4_K_M master my-branch -o md
  benchd ab -m model.gguf build=./old/llama-bench build=./new/llama-bench
  benchd ab ladder.yaml flash_attn=off flash_attn=on --set quant=Q4_K_M
  benchd ab review.yaml build=main build=my-branch -o md --fail-on unproven
  benchd ab -m model.gguf --self`,
		RunE: func(cmd *cobra.Command, args []string) error {
			file, sides, err := abArguments(cmd, args, source, flags.self)
			if err != nil {
				return err
			}
			if flags.resident {
				source.tools = []string{"llama-server"}
			}
			s, err := a.sweepOf(cmd, file, source, sides...)
			if err != nil || source.print {
				return err
			}
			if flags.checked && unchecked {
				return usageErrorf("give --check or --no-check, and not both")
			}
			flags.checked = flags.checked || source.repository != "" && !unchecked && s.Runner.NewChecker != nil
			abOptions, err := flags.options(sides)
			if err != nil {
				return err
			}
			outcome, err := a.ab(cmd.Context(), s, abOptions, flags.overall, orchestrator.Options{Note: note, Command: typedCommand()})
			// The gate speaks first: its status says more than a failure's.
			if outcome.Run.ID == "" {
				return err
			}
			return cmp.Or(a.gate(flags.verdictFlags, outcome.Comparisons), err)
		},
	}
	flags.register(cmd)
	source.register(cmd)
	cmd.Flags().BoolVar(&unchecked, "no-check", false, "leave out the check that --repo implies")
	cmd.Flags().StringVar(&note, "note", "", "a remark to store with the receipts")
	return a.publishing(cmd)
}

// abArguments tells the sweep, if there is one, from the sides.
func abArguments(cmd *cobra.Command, args []string, source sourceFlags, self bool) (file string, sides []string, err error) {
	most := lo.Ternary(self, 1, 2)
	if sides = args; len(args) > 0 {
		info, missing := os.Stat(args[0])
		isSide := (missing != nil || info.IsDir()) && (strings.Contains(args[0], "=") || source.repository != "" && !strings.HasSuffix(args[0], "ml"))
		if !isSide && (len(args) > most || source.models.String() == "") {
			file, sides = args[0], args[1:]
		}
	}
	switch {
	case len(sides) > most && !self:
		return "", nil, usageErrorf("ab compares two sides, and %d are given; run one ab for each candidate, or measure them all with run --set and ask delta", len(sides))
	case len(sides) > most:
		return "", nil, usageErrorf("usage: benchd ab [SWEEP] [SIDE] --self")
	case !self && len(sides) != 2:
		return "", nil, usageErrorf("usage: %s", cmd.UseLine())
	}
	return file, sides, nil
}

func (a *app) ab(ctx context.Context, s *sweep.Sweep, abOptions orchestrator.ABOptions, overall bool, options orchestrator.Options) (outcome orchestrator.ABOutcome, err error) {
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
	return outcome, a.reportAB(abOptions, overall, outcome, err)
}

// reportAB is reportRun for an A/B.
func (a *app) reportAB(abOptions orchestrator.ABOptions, overall bool, outcome orchestrator.ABOutcome, stopped error) error {
	name := func(side receipts.Selector) string { return strings.TrimPrefix(side.String(), "label=") }
	question := report.Question{Base: name(abOptions.Base), Candidate: name(abOptions.Candidate), Self: abOptions.Self, Overall: overall, Comment: a.format == report.Markdown}
	if !abOptions.Self {
		question.Settle = func(receipts.Comparison) ([]string, string) {
			if outcome.CouldBeResident {
				return advice.WithMoreRounds(outcome.Run), "--resident keeps both sides loaded and pairs short requests, which often settles it in far less time"
			}
			return advice.WithMoreRounds(outcome.Run), ""
		}
	}
	if a.format == report.Markdown {
		question.Repeat = outcome.Run.Command
	}
	r := report.Comparisons(a.public.Comparisons(question, outcome.Comparisons))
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
	if slices.ContainsFunc(rows, func(row receipts.Comparison) bool { return row.Verdict == receipts.CandidateFailed }) {
		return errors.New("a row of the A/B is failed")
	}
	if !slices.ContainsFunc(rows, func(row receipts.Comparison) bool { return row.Delta != nil && !report.IsCheck(row) }) {
		return errors.New("the two sides could not be compared")
	}
	return nil
}
