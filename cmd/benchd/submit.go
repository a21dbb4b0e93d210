package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/samber/lo"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/web/client"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) submitCommand() *cobra.Command {
	var run sweepFlags
	var rounds int
	var ab abFlags
	var submission queue.Submission
	var server serverFlag
	var wait, cancelOnInterrupt bool
	cmd := &cobra.Command{
		Use:   "submit NAME [BASE CANDIDATE]",
		Short: "Have a daemon run one of its sweeps, or an A/B on it",
		Long: `Has a daemon run one of its sweeps, or an A/B on it, ahead of scheduled work.

--set and the sides of an A/B choose among the values in the daemon's own file
and the refs of its repository.

With --server it needs no database password, only a token in $BENCHD_TOKEN.`,
		Example: "  benchd submit nightly --set quant=Q4_K_M\n  benchd submit review build=main build=my-branch --wait -o md --fail-on unproven",
		Args:    takes(1, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			submission.Sweep, submission.By = args[0], accountName()
			request := &submission.Request
			request.Sets, request.Tags, request.Command = run.sets, run.tags, typedCommand()
			if cmd.Flags().Changed("rounds") {
				request.Sets = append(request.Sets, "rounds="+strconv.Itoa(rounds))
			}
			abOptions, err := ab.options(args[1:])
			isAB := ab.self || len(args) > 1
			switch {
			case err != nil:
				return err
			case ab.self && len(args) == 3, !ab.self && len(args) == 2:
				return usageErrorf("usage: %s", cmd.UseLine())
			case isAB && cmd.Flags().Changed("rounds"):
				return usageErrorf("an A/B has no fixed rounds; use --max-rounds")
			case len(ab.failOn) > 0 && (!isAB || !wait):
				return usageErrorf("--fail-on needs verdicts to look at: give two sides, and --wait")
			case cancelOnInterrupt && !wait:
				return usageErrorf("--cancel-on-interrupt goes with --wait")
			case isAB:
				request.AB = queue.ABOf(abOptions)
			}
			q, err := a.dispatcher(cmd.Context(), server)
			if err != nil {
				return err
			}
			job, err := a.submit(cmd.Context(), q, submission, wait)
			if errors.Is(err, errInterrupted) {
				return abandon(cmd.Context(), q, job.Run, cancelOnInterrupt)
			}
			if err != nil || !wait {
				return err
			}
			return a.reportJob(cmd.Context(), q, job, abOptions, ab.verdictFlags)
		},
	}
	run.register(cmd)
	registerRounds(cmd, &rounds)
	ab.register(cmd)
	cmd.Flags().StringVar(&submission.Host, "host", "", "the host to run on (default: one that is free)")
	cmd.Flags().StringVar(&submission.Request.Note, "note", "", "a remark to store with the receipts")
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the end, and report and exit as run or ab would")
	cmd.Flags().BoolVar(&cancelOnInterrupt, "cancel-on-interrupt", false, "cancel the run if the wait is interrupted, as when a CI job is stopped")
	server.register(cmd)
	return cmd
}

func (a *app) submit(ctx context.Context, q dispatcher, submission queue.Submission, wait bool) (job queue.Job, err error) {
	run, err := q.Submit(ctx, submission)
	if err == nil {
		job, err = q.Get(ctx, run)
	}
	if err != nil {
		return job, err
	}
	if job.State == queue.Stalled {
		a.console.Notice("no daemon with this sweep is running now; the run waits for one")
	}
	if !wait {
		r := queueReport([]queue.Job{job})
		return job, a.print(report.Report{Headline: run, Records: r.Records, Data: job})
	}
	a.console.Notice("queued as run " + run + " on " + job.Host)
	if q.remote != nil {
		a.console.Notice("its page will be " + q.remote.RunPage(run))
	}
	return a.await(ctx, q, job)
}

// await rides out a restart of Postgres or of the daemon, as the run itself does.
func (a *app) await(ctx context.Context, q dispatcher, job queue.Job) (queue.Job, error) {
	away := "waiting for Postgres"
	if q.remote != nil {
		away = "waiting for the daemon to answer"
	}
	for shown := ""; job.FinishedAt == nil; {
		select {
		case <-ctx.Done():
			return job, errInterrupted
		case <-time.After(200 * time.Millisecond):
		}
		current, err := q.Get(ctx, job.Run)
		if _, refused := errors.AsType[*store.QueryError](err); refused || errors.Is(err, client.ErrDenied) {
			return job, fmt.Errorf("run %s can no longer be followed: %w", job.Run, err)
		}
		status := away
		if err == nil {
			job, status = current, string(current.State)+" "+lo.FromPtr(current.Progress)
		}
		if status != shown && ctx.Err() == nil {
			shown = status
			a.console.Working(status)
		}
	}
	return job, nil
}

// abandon says what becomes of a run that is no longer waited for.
func abandon(ctx context.Context, q dispatcher, run string, cancel bool) error {
	if !cancel {
		return fmt.Errorf("no longer waiting, but the run goes on; to stop it: benchd cancel %s", run)
	}
	// A CI runner waits only a few seconds before it kills.
	ctx, giveUp := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer giveUp()
	if err := q.Cancel(ctx, run, accountName()); err != nil {
		return fmt.Errorf("interrupted, and run %s was not cancelled: %w", run, err)
	}
	return fmt.Errorf("interrupted; run %s is cancelled", run)
}

func (a *app) reportJob(ctx context.Context, q dispatcher, job queue.Job, abOptions orchestrator.ABOptions, verdicts verdictFlags) error {
	if job.State == queue.Refused {
		return usageErrorf("%s refused the run: %s", job.Host, lo.FromPtr(job.Error))
	}
	var stopped error
	if job.State != queue.Finished {
		stopped = errors.New(cmp.Or(lo.FromPtr(job.Error), "the run was cancelled"))
	}
	run, err := q.Run(ctx, job.Run)
	if err != nil {
		return cmp.Or(stopped, err)
	}
	stored, err := q.OfRun(ctx, job.Run)
	if err != nil {
		return err
	}
	outcome := orchestrator.ABOutcome{Outcome: orchestrator.OutcomeOf(run, stored)}
	if job.Kind != "ab" {
		return a.reportRun(outcome.Outcome, stopped)
	}
	if outcome.Comparisons, err = q.Findings(ctx, job.Run); err != nil {
		return err
	}
	err = a.reportAB(abOptions, verdicts.overall, outcome, stopped)
	return cmp.Or(a.gate(verdicts, outcome.Comparisons), err)
}
