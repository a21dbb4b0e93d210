package main

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) runsCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:     "runs [NAME]",
		Short:   "List runs, A/Bs and imports, newest first, or those of the sweep with this name",
		Example: "  benchd runs nightly --limit 7",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 0 {
				return usageErrorf("--limit cannot be negative; 0 lists all")
			}
			// These matter most when the database cannot be opened, or has no run.
			defer func() {
				for _, line := range a.waitingAtHome() {
					a.console.Notice(line)
				}
			}()
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			name := receipts.Storable(strings.Join(args, ""))
			runs, more, err := db.RunPage(cmd.Context(), name, min(cmp.Or(limit, math.MaxInt32), math.MaxInt32), store.Position{})
			switch {
			case err != nil:
				return err
			case len(runs) == 0 && name != "":
				return usageErrorf(`no sweep named %q has run; "benchd runs" lists those that have`, name)
			case len(runs) == 0:
				a.console.Notice(`there is no run yet; make one with "benchd run SWEEP" or "benchd demo"`)
			case more != nil:
				defer a.console.Notice(fmt.Sprintf("these are the newest %d; --limit 0 lists all", limit))
			}
			return a.print(runsReport(runs))
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "the most runs to list; 0 for all")
	return cmd
}

func runsReport(runs []store.RunSummary) report.Report {
	table := report.Table{
		Columns: []string{"run", "kind", "sweep", "host", "started", "state", "receipts", "ok", "note"},
		Numeric: []string{"receipts", "ok"},
	}
	for _, run := range runs {
		state := "finished"
		if run.Interrupted {
			state = "interrupted"
		} else if run.FinishedAt == nil {
			state = "unfinished"
		}
		table.Rows = append(table.Rows, []string{
			run.ID, string(run.Kind), run.Sweep, run.Host, run.StartedAt.Local().Format(time.DateTime), state,
			strconv.Itoa(run.NReceipts), strconv.Itoa(run.NOK), run.Note,
		})
	}
	return report.OfTable(table, append([]store.RunSummary{}, runs...))
}
