package main

import (
	"context"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) retractCommand() *cobra.Command {
	var reason string
	var undo bool
	cmd := &cobra.Command{
		Use:   "retract ID…",
		Short: "Take receipts out of the statistics, with a reason; nothing is deleted",
		Long: `Takes receipts out of the statistics, with a reason. Nothing is deleted.
An ID is a receipt's or a run's, or a selector with "=" in it.`,
		Example: `  benchd retract run=20261225-k3f9x2ab,quant=Q8_0 --reason "the fan was off"`,
		Args:    takes(1, 10_000),
		RunE: func(cmd *cobra.Command, args []string) error {
			if reason = strings.TrimSpace(reason); reason == "" && !undo {
				return usageErrorf(`a retraction needs a reason; add --reason "…"`)
			}
			ctx := cmd.Context()
			db, err := a.store(ctx)
			if err != nil {
				return err
			}
			// All are looked up first, so that a slip in one changes nothing.
			selectors := make([]receipts.Selector, len(args))
			for i, arg := range args {
				if selectors[i], err = retractable(ctx, db, arg); err != nil {
					return err
				}
			}
			done, total := "retracted", int64(0)
			for _, selector := range selectors {
				var count int64
				if undo {
					done = "reinstated"
					count, err = db.Reinstate(ctx, selector)
				} else {
					count, err = db.Retract(ctx, selector, reason, accountName())
				}
				if total += count; err != nil {
					return err
				}
			}
			return a.print(report.Report{
				Headline: done + " " + report.Count(int(total), "receipt"),
				Records:  [][]string{{done}, {strconv.FormatInt(total, 10)}}, Data: map[string]int64{done: total},
			})
		},
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why the receipts cannot be trusted")
	cmd.Flags().BoolVar(&undo, "undo", false, "put them back; the retraction stays on record")
	return cmd
}

func retractable(ctx context.Context, db *store.Store, arg string) (receipts.Selector, error) {
	if strings.Contains(arg, "=") {
		selector, err := parseSelector(arg)
		// It would match nearly everything, and is what an unset variable gives.
		if slices.ContainsFunc(selector, func(term receipts.Term) bool { return term.Value() == "" }) {
			return nil, usageErrorf("%s has an empty value; name what to retract", arg)
		}
		if err == nil {
			_, err = db.List(ctx, store.Filter{Selector: selector, Limit: 1})
		}
		return selector, err
	}
	if run, err := db.Run(ctx, arg); err == nil {
		return receipts.Selector{receipts.Is("run", run.ID)}, nil
	}
	receipt, err := db.Get(ctx, arg)
	return receipts.Selector{receipts.Is("id", receipt.ID)}, err
}

func accountName() string {
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return strconv.Itoa(os.Getuid())
}
