package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

func (a *app) reportCommand() *cobra.Command {
	var axes report.Axes
	cmd := &cobra.Command{
		Use:   "report [RUN | SELECTOR]",
		Short: "Show a run as curves, as a ladder of quants, or cell by cell",
		Long: `Shows one run. RUN is its ID, or the name of a sweep for that sweep's newest run.
Without it, the newest run that is no A/B is shown. A SELECTOR gathers the newest
run of each series that it matches, such as imported files of one quant each.

A run of several quantizations is shown as a ladder, which marks those that no
other beats on speed, size and loss at once. An attention sweep is shown as
backends against length, and an A/B as its verdicts. --x draws curves along any
numeric condition, or along depth, prompt or gen, and names where they cross.

A row of a ladder's JSON has group, model, quant, size_gb, bits_per_weight,
tok_per_sec (by test), prompt_tok_per_sec, generation_tok_per_sec, peak_mem_gb,
reported_gb, tokens_per_joule, kl_divergence, perplexity, same_top_pct,
reference_perplexity, loss_meaningless, unbeaten and beaten_by. One of attention
has group, attention, kv_len, metric, better, value, mfu_percent, peak_mem_gb,
status, and relative (to the fastest). Both have failures, warnings and conditions.`,
		Example: "  benchd report quant-ladder -o md\n  benchd report model=K2\n  benchd report depths --x depth --by build -o html --public",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, reportOf := strings.Join(args, ""), a.reportOf
			if id, ok := strings.CutPrefix(name, "run="); ok && !strings.ContainsAny(id, ",*") {
				name = id
			} else if strings.Contains(name, "=") {
				reportOf = a.reportOfSelection
			}
			r, err := reportOf(cmd.Context(), name, axes)
			if err != nil {
				return err
			}
			return a.print(r)
		},
	}
	cmd.Flags().StringVar(&axes.X, "x", "", "the numeric `key` that runs along the curves")
	cmd.Flags().StringSliceVar(&axes.By, "by", nil, "the `key` that tells the curves apart")
	return a.publishing(cmd)
}

func (a *app) reportOf(ctx context.Context, name string, axes report.Axes) (r report.Report, err error) {
	db, err := a.store(ctx)
	if err != nil {
		return r, err
	}
	run, err := db.RunNamed(ctx, name)
	if err != nil {
		return r, err
	}
	stored, err := db.OfRunWithLoss(ctx, run.ID)
	if err != nil {
		return r, err
	}
	findings, err := db.Findings(ctx, run.ID)
	if err != nil {
		return r, err
	}
	a.public.HideHost(run.Host)
	stored = a.public.Receipts(stored...)
	switch run = a.public.Run(run); {
	case axes.X != "" || len(axes.By) > 0:
		r, err = curvesOf(cmp.Or(run.Sweep, "run "+run.ID), stored, axes)
		return a.withShortfalls(r, report.Shortfalls(run, stored)...), err
	case run.Kind == receipts.ABRun && len(findings) > 0:
		_, findings = a.public.Comparisons(report.Question{}, findings)
		question := report.QuestionOf(findings)
		question.Repeat = run.Command
		return report.Comparisons(question, findings), nil
	}
	return a.withShortfalls(report.OfRun(run, stored), report.Shortfalls(run, stored)...), nil
}

func (a *app) reportOfSelection(ctx context.Context, text string, axes report.Axes) (r report.Report, err error) {
	selector, err := parseSelector(text)
	if err != nil {
		return r, err
	}
	db, err := a.store(ctx)
	if err != nil {
		return r, err
	}
	found, matched, err := db.NewestWithLoss(ctx, selector, axes.Keys()...)
	if err != nil {
		return r, err
	}
	// A pool's receipts do not name their host, but their reasons may.
	for _, pooled := range lo.UniqBy(found, func(r receipts.Receipt) string { return r.Run }) {
		if a.public != nil && pooled.Conditions["pool"] != "" {
			run, err := db.Run(ctx, pooled.Run)
			if err != nil {
				return r, err
			}
			a.public.HideHost(run.Host)
		}
	}
	found = a.public.Receipts(found...)
	var ok bool
	if axes.X != "" || len(axes.By) > 0 {
		if r, err = curvesOf(selector.String(), found, axes); err != nil {
			return r, err
		}
	} else if r, ok = report.OfSelection(selector, found); !ok {
		return r, usageErrorf("%s matches neither several quants, attention backends nor three values of a numeric setting; see what it matches with: %s", selector, report.Shell("benchd", "ls", text))
	}
	if matched == store.MostSelected {
		r = a.withShortfalls(r, fmt.Sprintf("only the newest %d matching receipts were read; narrow the selector", matched))
	}
	r.Notes = append(r.Notes, "each series is shown by its newest run, without what was retracted")
	return r, nil
}

func curvesOf(title string, all []receipts.Receipt, axes report.Axes) (report.Report, error) {
	r, _, err := report.OfCurves(title, all, axes)
	if err != nil {
		return r, usageErrorf("%s", err)
	}
	return r, nil
}

// withShortfalls says them on stderr too for the formats that have no notes.
func (a *app) withShortfalls(r report.Report, shortfalls ...string) report.Report {
	for _, shortfall := range shortfalls {
		if r.Notes = append(r.Notes, shortfall); a.format == report.JSON || a.format == report.CSV {
			a.console.Notice(shortfall)
		}
	}
	return r
}
