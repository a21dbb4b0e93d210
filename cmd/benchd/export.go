package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

var exportFormats = []string{"jsonl", "json", "csv", "llama-bench", "gobench"}

func (a *app) exportCommand() *cobra.Command {
	var format, since string
	cmd := &cobra.Command{
		Use:   "export [SELECTOR]",
		Short: "Write receipts for another database, a spreadsheet, benchstat or llama.cpp's compare script",
		Long: `Writes the matching receipts, or all of them, to standard output.

  jsonl        one object a line, which "benchd import" reads back identical
  json         the same objects as one array
  csv          a row each, safe to open in a spreadsheet
  llama-bench  its JSONL, for llama.cpp's compare-llama-bench.py
  gobench      the Go benchmark format, for benchstat

The last two have no status, so they leave out what is not ok or is retracted.
In JSON a receipt also has run_details, and its retractions. A run's first holds
the sweep's text and the findings of ab.`,
		Example: "  benchd export > receipts.jsonl\n  benchd export quant=Q8_0 -o gobench > q8.txt",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if format = strings.ToLower(format); !slices.Contains(exportFormats, format) {
				return usageErrorf(`export cannot write %q; choose from %s, or for a table run "benchd ls"`, format, strings.Join(exportFormats, ", "))
			}
			filter := store.Filter{Output: strings.HasPrefix(format, "json")}
			if filter.Selector, err = parseSelector(strings.Join(args, ",")); err != nil {
				return err
			}
			if filter.Since, err = parseMoment("--since", since, time.Now()); err != nil {
				return err
			}
			return a.export(cmd.Context(), filter, format)
		},
	}
	cmd.Flags().StringVarP(&format, "output", "o", exportFormats[0], "the `format`: "+strings.Join(exportFormats, ", "))
	cmd.Flags().StringVar(&since, "since", "", "leave out what is older than this `time`: 12h, 7d, 2026-12-01 or an RFC 3339 time")
	a.offerPublic(cmd)
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.Replace(name, "format", "output", 1))
	})
	return cmd
}

func (a *app) export(ctx context.Context, filter store.Filter, format string) error {
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	export, err := db.Export(ctx, filter)
	if err != nil {
		return err
	}
	defer export.Close(ctx)
	writer, err := a.exportWriter(ctx, export, filter.Selector, format)
	if err != nil {
		return err
	}
	written, leftOut := 0, 0
	err = export.Each(ctx, func(r receipts.Record) error {
		err := writer.Write(a.public.Record(r))
		if errors.Is(err, formats.ErrLeftOut) {
			leftOut++
			return nil
		}
		written++
		return err
	})
	if err != nil {
		return err
	}
	switch {
	case leftOut > 0 && format == "gobench":
		a.console.Notice(fmt.Sprintf("left out %s: not ok, or retracted", report.Count(leftOut, "receipt")))
	case leftOut > 0:
		a.console.Notice(fmt.Sprintf("left out %s: not ok, retracted, or not a test of llama-bench", report.Count(leftOut, "receipt")))
	case written == 0:
		a.console.Notice("there are no receipts to export")
	}
	return writer.Close()
}

func (a *app) exportWriter(ctx context.Context, export *store.Export, selector receipts.Selector, format string) (formats.Writer, error) {
	switch format {
	case "jsonl":
		return formats.NewJSONLinesWriter(a.stdout), nil
	case "json":
		return formats.NewJSONArrayWriter(a.stdout), nil
	case "llama-bench":
		return formats.NewLlamaBenchWriter(a.stdout), nil
	}
	keys, err := export.Keys(ctx)
	if err != nil {
		return nil, err
	}
	if format == "csv" {
		return formats.NewCSVWriter(a.stdout, keys)
	}
	return formats.NewGoWriter(a.stdout, keys, selector), nil
}
