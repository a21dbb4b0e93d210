package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/runners/cuda"
)

// A survey is all that one visit to a GPU host should bring back. It needs no database.
type survey struct {
	*app
	device, out, where string
	budget             time.Duration
	changes            sweepFlags

	// shortfalls keep the exit status from being 0, but stop nothing.
	shortfalls []error
}

var errSurveyBudget = errors.New("the time was up")

func (a *app) surveyCommand() *cobra.Command {
	s := &survey{app: a}
	cmd := &cobra.Command{
		Use:   "survey SWEEP...",
		Short: "List the devices, check the kernels and run cuda sweeps into a file, with no database",
		Long: `Lists the devices, checks the kernels, runs cuda sweeps on one GPU, and says how
near the kernels came to their goals. The receipts go to a file for "benchd import".
A build that cannot use the GPU, such as torch without PyTorch, is left out.
This is what the archive of "make gpu-bundle" runs.`,
		Args: takes(1, 100),
		RunE: func(cmd *cobra.Command, args []string) error { return s.run(cmd.Context(), args) },
	}
	registerDevice(cmd, &s.device)
	s.changes.register(cmd)
	cmd.Flags().StringVar(&s.out, "out", "receipts.jsonl", "the `file` to which the receipts are added")
	cmd.Flags().StringVar(&s.where, "check", "", "a `selector` for the cases to check (default: all)")
	cmd.Flags().DurationVar(&s.budget, "budget", 7*time.Minute+30*time.Second, "the most time that it all may take")
	return cmd
}

func (s *survey) run(ctx context.Context, paths []string) error {
	if s.budget <= 0 {
		return usageErrorf("--budget has to be a time such as 10m")
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.budget, errSurveyBudget)
	defer cancel()
	sweeps, err := s.load(paths)
	if err != nil {
		return err
	}
	check, err := newCheck(cuda.Builtin, s.where)
	if err != nil {
		return err
	}
	executor, err := s.executor()
	if err != nil {
		return err
	}
	s.section(devicesReport(localRows(ctx, executor.Host)))
	target, err := oneGPU(ctx, executor.Host, s.device)
	if err != nil {
		return err
	}
	file, err := newRecordFile(s.out)
	if err != nil {
		return usageErrorf("the receipts cannot be written (%s); name another file with --out", err)
	}
	defer file.close()
	executor.Store = file
	if err := s.check(ctx, check, target, sweeps); err != nil {
		return err
	}
	all := s.measure(ctx, executor, sweeps, target)
	r := goalsReport(cuda.Goals(all), target.GPUs[0].Name)
	r.Notes = append(r.Notes, fmt.Sprintf("%s in %s; store them with: %s", report.Count(len(all), "receipt"), s.out, report.Shell("benchd", "import", s.out)))
	return errors.Join(append(s.shortfalls, s.print(r))...)
}

func (s *survey) load(paths []string) (sweeps []*sweep.Sweep, _ error) {
	for _, path := range paths {
		loaded, err := s.changes.load(path)
		if err != nil {
			return nil, err
		}
		if loaded.Runner.Name != cuda.Name {
			return nil, loaded.ErrorAt("runner", errors.New(`a survey runs sweeps with "runner: cuda"; give this one to "benchd run"`))
		}
		sweeps = append(sweeps, loaded)
	}
	return sweeps, nil
}

// section prints a part of the survey. JSON and CSV are one list, that of the goals.
func (s *survey) section(r report.Report) {
	if s.format == report.Text || s.format == report.Markdown {
		_ = s.print(r) // the last section reports a broken output
		fmt.Fprintln(s.stdout)
	}
}

// check leaves more than half of the time for measuring.
func (s *survey) check(ctx context.Context, check cuda.Check, target devices.Placement, sweeps []*sweep.Sweep) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.budget*2/5, errSurveyBudget)
	defer cancel()
	cases, err := s.checkKernels(ctx, check, target)
	if err != nil && (len(cases) == 0 || !errors.Is(err, errSurveyBudget)) {
		return err
	}
	s.section(checkReport(cases, target.GPUs[0].Name))
	s.shortfalls = append(s.shortfalls, checkFailure(cases))
	// A kernel that traps or is wrong fails its cells at once. One that hangs would take a timeout for each.
	if slices.ContainsFunc(cases, func(c cuda.Case) bool {
		return c.Conditions["attention"] == string(kernels.FlashHopper) && (c.Status == receipts.Timeout || strings.Contains(c.Reason, errSurveyBudget.Error()))
	}) {
		s.console.Notice("flash_hopper is left out: its check did not end in time")
		for _, next := range sweeps {
			next.Exclude("attention", string(kernels.FlashHopper))
		}
	}
	return nil
}

func (s *survey) measure(ctx context.Context, executor *orchestrator.Executor, sweeps []*sweep.Sweep, target devices.Placement) (all []receipts.Receipt) {
	unusable := map[string]error{}
	for _, next := range sweeps {
		next.Devices = [][]string{target.Entry()}
		next.Builds = slices.DeleteFunc(next.Builds, func(build sweep.Build) bool {
			if _, asked := unusable[build.Path]; !asked && build.Path != "" {
				unusable[build.Path] = cuda.Usable(ctx, target.Env, build.Path)
			}
			if err := unusable[build.Path]; err != nil && ctx.Err() == nil {
				s.console.Notice(fmt.Sprintf("the build %s is left out: %s", build.Name, err))
			}
			return unusable[build.Path] != nil
		})
		if ctx.Err() != nil || len(next.Builds) == 0 {
			s.shortfalls = append(s.shortfalls, fmt.Errorf("%s was not run", next.Name))
			continue
		}
		outcome, err := executor.Run(ctx, next, orchestrator.Options{Command: typedCommand()})
		if outcome.Run.ID != "" {
			s.section(report.OfRun(outcome.Run, outcome.Receipts))
		}
		// A whole sweep may be for another GPU than this.
		if err == nil && outcome.Failure() != nil && !allSkipped(outcome.Receipts) {
			err = errors.New("not every cell ran as asked")
		}
		if err != nil {
			s.shortfalls = append(s.shortfalls, fmt.Errorf("%s: %w", next.Name, err))
		}
		all = append(all, outcome.Receipts...)
	}
	if allSkipped(all) {
		s.shortfalls = append(s.shortfalls, errors.New("nothing was measured"))
	}
	return all
}

func allSkipped(all []receipts.Receipt) bool {
	return len(all) > 0 && !slices.ContainsFunc(all, func(r receipts.Receipt) bool { return r.Status != receipts.Skipped })
}

func goalsReport(goals []cuda.Goal, gpu string) report.Report {
	r := report.Report{
		Table:   report.Table{Columns: []string{"goal", "ratio", "target", "outcome", "cells", "worst cell"}, Numeric: []string{"ratio", "target", "cells"}},
		Records: [][]string{{"goal", "description", "ratio", "target", "met", "cells", "cell", "missing"}}, Data: goals,
	}
	var outcomes []string
	for _, goal := range goals {
		ratio, met, outcome, cells := "", "", "unknown", strconv.Itoa(goal.Cells)
		if goal.Ratio != nil {
			ratio = fmt.Sprintf("%.3f×", *goal.Ratio)
		}
		if goal.Met != nil {
			met, outcome = strconv.FormatBool(*goal.Met), map[bool]string{true: "met", false: "missed"}[*goal.Met]
		}
		if goal.Missing != "" {
			r.Notes = append(r.Notes, goal.Name+": "+goal.Missing)
		}
		outcomes = append(outcomes, goal.Name+" "+outcome)
		r.Table.Rows = append(r.Table.Rows, []string{goal.Description, ratio, fmt.Sprintf("%.2f×", goal.Target), outcome, cells, goal.Cell})
		r.Records = append(r.Records, []string{goal.Name, goal.Description, report.Exact(goal.Ratio), report.Exact(&goal.Target), met, cells, goal.Cell, goal.Missing})
	}
	r.Headline = fmt.Sprintf("The goals on %s: %s", gpu, strings.Join(outcomes, ", "))
	r.Context = `each ratio is from one launch a side, and has no interval; "benchd ab" gives one`
	return r
}
