package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/advice"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) deltaCommand() *cobra.Command {
	var flags verdictFlags
	var query store.DeltaQuery
	var where []string
	var until string
	cmd := &cobra.Command{
		Use:   "delta BASE CANDIDATE",
		Short: "Give a verdict from stored receipts",
		Long: `Gives a verdict from stored receipts, a row for each pair of series.

BASE and CANDIDATE are selectors: key=value[,key=value…], where a value may hold
* and a bare word is a label. Receipts pair when all their other conditions match.`,
		Example: `  benchd delta quant=Q8_0 quant=Q4_K_M
  benchd delta flash_attn=off flash_attn=on --where 'test=tg*' -o md`,
		Args: takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var faults [4]error
			query.Base, faults[0] = parseSelector(args[0])
			query.Candidate, faults[1] = parseSelector(args[1])
			query.Where, faults[2] = parseSelector(strings.Join(where, ","))
			query.Until, faults[3] = parseMoment("--until", until, time.Now())
			if err := errors.Join(append(faults[:], flags.check())...); err != nil {
				return err
			}
			if cmd.Flags().Changed("margin") {
				query.MarginPct = &flags.marginPct
			}
			question := report.Question{Base: args[0], Candidate: args[1], Overall: flags.overall, Comment: a.format == report.Markdown}
			if a.format == report.Markdown {
				question.Repeat = typedCommand()
			}
			rows, err := a.delta(cmd.Context(), query, question)
			if err != nil {
				return err
			}
			return a.gate(flags, rows)
		},
	}
	flags.register(cmd)
	cmd.Flags().StringArrayVar(&where, "where", nil, "narrow both sides by a `selector`")
	cmd.Flags().StringVar(&until, "until", "", "leave out what was measured after this `time`, so that the answer stays the same")
	cmd.Flags().StringSliceVar(&query.Ignore, "ignore", nil, "accept a difference in this `key`")
	return a.publishing(cmd)
}

func (a *app) delta(ctx context.Context, query store.DeltaQuery, question report.Question) ([]receipts.Comparison, error) {
	db, err := a.store(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := db.Delta(ctx, query)
	if err != nil {
		return nil, err
	}
	if a.format == report.Text || a.format == report.Markdown {
		question.Settle, question.CanIgnore = advice.Settle(ctx, db), true
	}
	return rows, a.print(report.Comparisons(a.public.Comparisons(question, rows)))
}
