package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/tracking"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

func (a *app) stepsCommand() *cobra.Command {
	marginPct := receipts.DefaultMarginPct
	var since string
	cmd := &cobra.Command{
		Use:   "steps [SELECTOR]",
		Short: "Find where series moved to another level, and what changed there",
		Long: `Finds where series moved to another level, and says what changed there.

A run is one point, and a level takes three. The selector picks series, and each
is searched from its start, across builds and drivers.`,
		Example: "  benchd steps\n  benchd steps sweep=nightly,test=tg64 --margin 0",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			selector, err := parseSelector(strings.Join(args, ""))
			if err != nil {
				return err
			}
			earliest, err := parseMoment("--since", since, time.Now())
			if err != nil {
				return err
			}
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			steps, err := tracking.Steps(cmd.Context(), db, selector, marginPct)
			if err != nil {
				return err
			}
			steps = slices.DeleteFunc(steps, func(step receipts.Step) bool { return step.At.Before(earliest) })
			return a.print(report.Steps(steps, marginPct, earliest))
		},
	}
	cmd.Flags().Var((*percentage)(&marginPct), "margin", "the largest change that counts as none")
	cmd.Flags().StringVar(&since, "since", "", "list only the steps since this `time`: 12h, 7d, 2026-12-01 or an RFC 3339 time")
	return cmd
}
