package main

import (
	"context"
	"errors"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/tracking/bisect"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func (a *app) bisectCommand() *cobra.Command {
	var changes sweepFlags
	var sought string
	var resident bool
	task := bisect.Task{MarginPct: receipts.DefaultMarginPct}
	cmd := &cobra.Command{
		Use:   "bisect SWEEP GOOD BAD",
		Short: "Find the commit that made a sweep slower, or fail",
		Long: `Finds the commit that made a sweep slower, with the build command of the
sweep's "repository". GOOD and BAD are git refs.

Each step is an A/B, a commit that does not build is skipped, and the answer is
checked against its parent. If noise or broken commits hide it, you get the range.
After an interruption, the same command goes on where it was.`,
		Example: "  benchd bisect nightly.yaml v1.4 main --set tests=tg64",
		Args:    takes(3, 3),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			words, err := among("--for", []string{sought}, []string{"slower", "failed"})
			if err != nil {
				return err
			}
			task.Failed = words[0] == "failed"
			if task.Sweep, err = changes.load(args[0]); err != nil {
				return err
			}
			if err := (orchestrator.ABOptions{Rule: abtest.Rule{MaxRounds: task.MaxRounds}}).Check(); err != nil {
				return err
			}
			if !cmd.Flags().Changed("margin") {
				task.MarginPct = task.Sweep.Alerts.MarginPct
			}
			task.Sweep.Alerts.Resident = task.Sweep.Alerts.Resident || resident
			task.Good, task.Bad, task.Options.Command = args[1], args[2], typedCommand()
			return a.bisect(cmd.Context(), task)
		},
	}
	changes.register(cmd)
	cmd.Flags().Var((*percentage)(&task.MarginPct), "margin", "the largest change that counts as none, unless the sweep's alerts have their own")
	cmd.Flags().IntVar(&task.MaxRounds, "max-rounds", abtest.DefaultMaxRounds, "the most rounds to measure in each step")
	cmd.Flags().StringVar(&sought, "for", "slower", "what to look for: slower, or failed for a crash or a wrong output")
	cmd.Flags().BoolVar(&resident, "resident", false, "measure each step as ab --resident does")
	cmd.Flags().BoolVar(&task.Restart, "restart", false, "begin anew, and do not take up an interrupted search")
	cmd.Flags().StringVar(&task.Options.Note, "note", "", "a remark to store with the receipts")
	return cmd
}

func (a *app) bisect(ctx context.Context, task bisect.Task) (err error) {
	if task.Executor, err = a.measuringExecutor(ctx); err != nil {
		return err
	}
	task.DB = a.db
	// An interruption leaves the A/B open, so that it can go on.
	search, suspend := context.WithCancelCause(context.WithoutCancel(ctx))
	defer suspend(nil)
	defer context.AfterFunc(ctx, func() { suspend(orchestrator.ErrSuspended) })()
	outcome, err := task.Run(search)
	a.deliverRest(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted; the same command goes on from here")
	case err != nil:
		return err
	}
	if err := a.print(report.Bisection(outcome)); err != nil || len(outcome.Candidates) > 0 {
		return err
	}
	return errors.New("there is no " + lo.Ternary(task.Failed, "failure", "slowdown") + " to search for")
}
