package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify [SELECTOR]",
		Short: "Check that receipts are still what was stored",
		Long: `Hashes each receipt again, with its conditions, command line and raw output, and
lists those whose hash is not the one that was stored with them, or whose output
is gone though the retention has not reached their run.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			selector, err := parseSelector(strings.Join(args, ","))
			if err != nil {
				return err
			}
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			damaged := []store.Damage{}
			checked, err := db.Verify(cmd.Context(), selector, func(d store.Damage) { damaged = append(damaged, d) })
			if err != nil {
				return err
			}
			if err := a.print(damageReport(checked, damaged)); err != nil || len(damaged) == 0 {
				return err
			}
			return fmt.Errorf(`%s changed in storage; restore a backup, or take what changed out of the statistics with "benchd retract ID"`,
				report.Count(len(damaged), "receipt"))
		},
	}
}

func damageReport(checked int, damaged []store.Damage) report.Report {
	r := report.Report{
		Headline: "Checked " + report.Count(checked, "receipt") + ": none has changed",
		Records:  [][]string{{"id", "run", "problem"}},
		Data:     map[string]any{"checked": checked, "damaged": damaged},
	}
	for _, d := range damaged {
		r.Records = append(r.Records, []string{d.ID, d.Run, d.Problem})
	}
	if len(damaged) > 0 {
		r.Headline = fmt.Sprintf("Checked %s: %d changed", report.Count(checked, "receipt"), len(damaged))
		r.Table = report.Table{Columns: r.Records[0], Rows: r.Records[1:]}
	}
	return r
}
