package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// runFlags are shared by run and plan, so that a plan can show any run.
type runFlags struct {
	sourceFlags
	rounds int
}

func (f *runFlags) register(cmd *cobra.Command) {
	f.sourceFlags.register(cmd)
	registerRounds(cmd, &f.rounds)
}

func registerRounds(cmd *cobra.Command, rounds *int) {
	cmd.Flags().IntVar(rounds, "rounds", 0, "how many times to launch each cell (default: the sweep's)")
}

func (a *app) sweepToRun(cmd *cobra.Command, args []string, f runFlags) (*sweep.Sweep, error) {
	if cmd.Flags().Changed("rounds") {
		f.sets = append(f.sets, "rounds="+strconv.Itoa(f.rounds))
	}
	return a.sweepOf(cmd, lo.FirstOrEmpty(args), f.sourceFlags)
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	var note string
	cmd := &cobra.Command{
		Use:     "run [SWEEP]",
		Short:   "Run a sweep now, and store a receipt for every launch and test",
		Example: "  benchd run -m model.gguf --set flash_attn=off,on\n  benchd run ladder.yaml --set quant=Q8_0,Q4_K_M --rounds 3 --tag cache=warm",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sweepToRun(cmd, args, flags)
			if err != nil || flags.print {
				return err
			}
			_, err = a.run(cmd.Context(), s, orchestrator.Options{Note: note, Command: typedCommand()})
			return err
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&note, "note", "", "a remark to store with the receipts")
	return cmd
}

func (a *app) run(ctx context.Context, s *sweep.Sweep, options orchestrator.Options) (orchestrator.Outcome, error) {
	executor, err := a.measuringExecutor(ctx)
	if err != nil {
		return orchestrator.Outcome{}, err
	}
	executor.Earlier, executor.LastRuns = a.db.Matching, a.db.LastRunsOfSweeps
	outcome, err := executor.Run(ctx, s, options)
	if outcome.Run.ID == "" {
		return outcome, err
	}
	a.deliverRest(ctx)
	return outcome, a.reportRun(outcome, err)
}

// reportRun returns what the run's exit status is. stopped is what ended it early, if anything.
func (a *app) reportRun(outcome orchestrator.Outcome, stopped error) error {
	return cmp.Or(errors.Join(stopped, a.print(a.summaryOf(outcome))), outcome.Failure())
}

// summaryOf gives people the ladder of a run that asked for loss, and programs its receipts.
func (a *app) summaryOf(outcome orchestrator.Outcome) report.Report {
	scored := slices.ContainsFunc(outcome.Receipts, func(r receipts.Receipt) bool { return len(r.LossReceipts()) > 0 })
	if scored && (a.format == report.Text || a.format == report.Markdown) {
		// It outlasts a Ctrl-C, and does without a database that is away.
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if ladder, err := a.reportOf(ctx, outcome.Run.ID, report.Axes{}); err == nil {
			return ladder
		}
	}
	summary := report.Summary(outcome.Run, outcome.Receipts)
	if len(report.Rungs(outcome.Receipts)) > 0 || len(report.AttentionPoints(outcome.Receipts)) > 0 {
		summary.Notes = append(summary.Notes, "to see them side by side: benchd report "+outcome.Run.ID)
	} else if summary.Drawn != nil && len(summary.Table.Rows) > 1 {
		summary.Notes = append(summary.Notes, "to see the curves: benchd report "+outcome.Run.ID+" -o html")
	}
	return summary
}
