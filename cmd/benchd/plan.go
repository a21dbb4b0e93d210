package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func (a *app) planCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "plan [SWEEP]",
		Short: "Show a sweep's cells, command lines, skips and expected time",
		Args:  takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sweepToRun(cmd, args, flags)
			if err != nil || flags.print {
				return err
			}
			executor, err := a.executor()
			if err != nil {
				return err
			}
			plan, err := executor.Plan(cmd.Context(), s)
			if err != nil {
				return err
			}
			return a.print(planReport(s, plan, plan.ExpectedTime(a.pastTimes(cmd.Context(), s, executor.Host.Name))))
		},
	}
	flags.register(cmd)
	return cmd
}

// pastTimes creates no database, and a plan does without one that is away.
func (a *app) pastTimes(ctx context.Context, s *sweep.Sweep, host string) map[string]time.Duration {
	if cluster, err := privateCluster(); a.externalURL() == "" && (err != nil || !cluster.Exists()) {
		return nil
	}
	var times map[string]time.Duration
	db, err := a.store(ctx)
	if err == nil {
		times, err = db.WallTimes(ctx, s.Name, host)
	}
	if err != nil {
		a.console.Notice("earlier runs cannot be read: " + err.Error())
	}
	return times
}

type plannedLaunch struct {
	Label      string              `json:"label"`
	Device     string              `json:"device"`
	Tests      []string            `json:"tests"`
	Conditions receipts.Conditions `json:"conditions"`
	Command    []string            `json:"command"`
	Env        []string            `json:"env"`
	// Status is what the launch is expected to come to.
	Status   receipts.Status `json:"status"`
	Reason   string          `json:"reason"`
	Pending  []string        `json:"pending"`
	Warnings []string        `json:"warnings"`
	// Observations are those that are known before the launch, such as its memory.
	Observations map[string]any `json:"observations"`
}

func planReport(s *sweep.Sweep, plan *orchestrator.Plan, round time.Duration) report.Report {
	table := report.Table{Columns: []string{"label", "device", "tests", "GPU layers", "memory", "outlook", "command"}, Numeric: []string{"GPU layers", "memory"}}
	var launches []plannedLaunch
	var warnings, commands []string
	warned := map[string]bool{}
	for _, l := range plan.Launches {
		p := plannedLaunch{
			Label: l.Label, Device: l.Placement.String(), Tests: append([]string{}, l.Tests()...), Conditions: l.Cell.Conditions.With(l.Conditions),
			Command: l.Argv, Env: l.Variables(), Status: receipts.OK, Reason: cmp.Or(l.Fault, l.Skip, l.Invalid),
			Pending: append([]string{}, l.Pending...), Warnings: append([]string{}, l.Warnings...), Observations: map[string]any{},
		}
		maps.Copy(p.Observations, l.Observations)
		p.Conditions.Set("build", l.Cell.Build.Name)
		outlook := "ready"
		switch {
		case l.Fault != "":
			p.Status, outlook = receipts.Failed, "will fail: "+p.Reason
		case l.Skip != "":
			p.Status, outlook = receipts.Skipped, "skipped: "+p.Reason
		case l.Invalid != "":
			p.Status, outlook = receipts.Invalid, "will be invalid: "+p.Reason
		case len(l.Pending) > 0:
			outlook = "will first " + strings.Join(l.Pending, " and ")
		}
		for _, warning := range l.Warnings {
			if !warned[warning] {
				warned[warning], warnings = true, append(warnings, warning)
			}
		}
		line := report.CommandLine(p.Env, p.Command)
		if l.Skip == "" {
			commands = append(commands, line)
		}
		launches = append(launches, p)
		table.Rows = append(table.Rows, []string{p.Label, p.Device, strings.Join(l.Tests(), " "), plannedLayers(l), plannedMemory(l), outlook, line})
	}

	r := report.OfTable(table, launches)
	r.Table.Columns = r.Table.Columns[:len(r.Table.Columns)-1] // the commands are too wide for it
	for i, row := range r.Table.Rows {
		r.Table.Rows[i] = row[:len(row)-1]
	}
	expected := "the time is known after a first run"
	if round > 0 {
		expected = "about " + report.Duration(round*time.Duration(s.Rounds)) + ", going by earlier runs"
	}
	r.Headline = fmt.Sprintf("%s: %s of %s; %s", s.Name, report.Count(s.Rounds, "round"), report.Count(len(commands), "launch"), expected)
	r.Context = fmt.Sprintf("each launch may take up to %s", s.Timeout)
	if s.Schedule != nil {
		r.Context += " · the daemon would next run it at " + s.Schedule.Next(time.Now()).Format("2006-01-02 15:04 MST")
	}
	r.Warnings, r.Notes = warnings, scoringNotes(s, plan.Scorings)
	if len(commands) > 0 {
		r.Listings = []report.Listing{{Title: "Each round launches, in a new random order:", Text: strings.Join(commands, "\n")}}
	}
	return r
}

func plannedLayers(l *orchestrator.Launch) string {
	total, known := l.Observations["total_layers"].(int)
	layers, err := strconv.Atoi(l.Conditions["n_gpu_layers"])
	if !known || err != nil || len(l.Target.GPUs) == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", min(layers, total), total)
}

func plannedMemory(l *orchestrator.Launch) string {
	if gb, known := l.Observations["estimated_gb"].(float64); known {
		return report.Size(&gb)
	}
	return ""
}

func scoringNotes(s *sweep.Sweep, scorings []*orchestrator.Launch) (notes []string) {
	if len(scorings) == 0 {
		return nil
	}
	notes = []string{fmt.Sprintf("before the first round, the loss of %s is measured on %s, unless it is stored already", report.Count(len(scorings), "file"), s.Quality.File)}
	for _, scoring := range scorings {
		if note := "measuring the loss will fail: " + scoring.Fault; scoring.Fault != "" && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}
