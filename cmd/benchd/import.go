package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/runners/process"
)

// A destination takes one file's receipts, all or none.
type destination func(context.Context, iter.Seq2[receipts.Record, error]) (store.Imported, error)

type importFlags struct {
	tags                   []string
	sweep                  string
	decimal, dates         string
	dryRun, retractMisread bool
	server                 serverFlag
}

func (a *app) importCommand() *cobra.Command {
	var flags importFlags
	cmd := &cobra.Command{
		Use:   "import PATH…",
		Short: "Make receipts of results in files, folders or standard input (-)",
		Long: `Makes receipts of results that were measured elsewhere. The format is told from
the content: llama-bench's five, also inside logs and READMEs; a shell sweep's
folder; a table with label and tok_per_sec; comparison tables; llama-batched-bench,
llama-sweep-bench, llama-perplexity, test-backend-ops and llama-benchy; vLLM's and
SGLang's serving results; nvbench, Google Benchmark, Go benchmarks, hyperfine and
pytest-benchmark; github-action-benchmark's data.js; and benchd's own JSON.

What a file does not say stays unknown, unless --tag says it. A file goes in
whole or not at all, and importing it again adds nothing.`,
		Example: "  benchd import results/ --tag host=rig --dry-run\n  llama-bench -m model.gguf -o jsonl | benchd import -",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
				return usageErrorf("usage: %s", cmd.UseLine())
			}
			if len(paths) == 0 {
				paths = []string{"-"}
			}
			options, err := flags.options()
			if err != nil {
				return err
			}
			into, err := a.destination(cmd.Context(), flags)
			if err != nil {
				return err
			}
			return (&importer{app: a, into: into, options: options, summary: report.Import{DryRun: flags.dryRun, RetractMisread: flags.retractMisread}}).run(cmd.Context(), paths)
		},
	}
	cmd.Flags().StringArrayVar(&flags.tags, "tag", nil, "a condition that the files do not give: `key=value`")
	cmd.Flags().StringVar(&flags.sweep, "sweep", "", "the `name` of the sweep that the new runs belong to")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "show what would be read, and store nothing")
	cmd.Flags().BoolVar(&flags.retractMisread, "retract-misread", false, "replace the receipts that an earlier import made of these rows under other conditions")
	cmd.Flags().StringVar(&flags.decimal, "decimal", "", "the decimal `mark`, for a table that does not show it: point or comma")
	cmd.Flags().StringVar(&flags.dates, "dates", "", "the `order` of a date such as 01/02/2026, for a table that does not show it: dmy or mdy")
	flags.server.register(cmd)
	return cmd
}

func (a *app) destination(ctx context.Context, flags importFlags) (destination, error) {
	switch daemon, err := a.remote(flags.server); {
	case err != nil:
		return nil, err
	case daemon != nil && flags.dryRun:
		return daemon.Known, nil
	case daemon != nil:
		return daemon.Import, nil
	}
	db, err := a.store(ctx)
	if err != nil {
		return nil, err
	}
	if flags.dryRun {
		return db.Known, nil
	}
	return db.Import, nil
}

func (f importFlags) options() (formats.Options, error) {
	options := formats.Options{Sweep: f.sweep, RetractMisread: f.retractMisread, IsSecret: process.IsSecret}
	if err := formats.CheckSweep(f.sweep); err != nil {
		return options, usageErrorf("--sweep: %s", err)
	}
	var known bool
	if options.Decimal, known = map[string]byte{"": 0, "point": '.', "comma": ','}[f.decimal]; !known {
		return options, usageErrorf("--decimal cannot be %q; write point or comma", f.decimal)
	}
	if options.Dates, known = map[string]formats.DateOrder{"": 0, "dmy": formats.DayFirst, "mdy": formats.MonthFirst}[f.dates]; !known {
		return options, usageErrorf("--dates cannot be %q; write dmy or mdy", f.dates)
	}
	var err error
	if options.Tags, err = formats.ParseTags(f.tags, process.IsCredential); err != nil {
		return options, usageErrorf("%s", err)
	}
	return options, nil
}

// An importer takes files one by one, so that a bad one costs no other.
type importer struct {
	*app
	into    destination
	options formats.Options
	summary report.Import
}

func (im *importer) run(ctx context.Context, paths []string) error {
	var stopped error
	for _, path := range paths {
		if stopped = im.importPath(ctx, path); stopped != nil {
			break
		}
	}
	if err := errors.Join(im.print(im.summary.Report()), stopped); err != nil {
		return err
	}
	switch total := im.summary; {
	case total.Refused > 0:
		return usageErrorf("%s could not be imported", report.Count(total.Refused, "file"))
	case total.New+total.Known == 0:
		return usageErrorf("found no results to import")
	}
	return nil
}

func (im *importer) importPath(ctx context.Context, path string) error {
	if path == "-" {
		options := im.options
		options.Name = "stdin"
		return im.importText(ctx, options.Name, formats.NewReader(interruptible(ctx, os.Stdin), options))
	}
	for file := range formats.Files(path) {
		if file.Skip != "" {
			im.summary.Add(report.ImportedFile{File: file.Path, Outcome: report.FileSkipped, Reason: file.Skip})
			continue
		}
		reader, err := file.Open(im.options)
		if err != nil {
			im.refuse(&formats.Error{File: file.Path, Message: err.Error()})
			continue
		}
		err = im.importText(ctx, file.Path, reader)
		if reader.Close(); err != nil {
			return err
		}
	}
	return nil
}

// interruptible lets Ctrl-C end a read that waits for a silent pipe.
func interruptible(ctx context.Context, text io.Reader) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writer, text)
		writer.CloseWithError(err)
	}()
	return reader
}

// importText returns an error only if no further file could be imported either.
func (im *importer) importText(ctx context.Context, name string, reader *formats.Reader) error {
	counts, err := im.into(ctx, im.watched(name, reader.Records()))
	read := reader.Summary()
	fault, inText := errors.AsType[*formats.Error](err)
	_, inContent := errors.AsType[*store.QueryError](err)
	if ctx.Err() != nil && err != nil {
		return ctx.Err()
	}
	if counts.Misread > 0 {
		read.Remarks = append(read.Remarks, report.Misread(name, counts.Misread, counts.Difference, lo.Ternary(im.options.RetractMisread, "", "--retract-misread")))
	}
	if remark := report.AddsNothing(name, counts.New, counts.Known, counts.Retracted, counts.OtherLabel); remark != "" {
		read.Remarks = append(read.Remarks, remark)
	}
	if err == nil || errors.Is(err, formats.ErrNoResults) {
		for _, remark := range read.Remarks {
			im.console.Notice(remark)
		}
	}
	switch {
	case err == nil:
		im.summary.Add(report.ImportedFile{
			File: name, Outcome: report.FileRead, Formats: read.Formats, New: counts.New, Known: counts.Known, Misread: counts.Misread,
			Skipped: read.Skipped, Warnings: read.Remarks,
		})
	case inText && errors.Is(err, formats.ErrNoResults):
		im.summary.Add(report.ImportedFile{File: name, Outcome: report.FileSkipped, Reason: fault.Message, Skipped: read.Skipped, Warnings: read.Remarks})
	case inText:
		im.refuse(fault)
	case inContent:
		im.refuse(&formats.Error{File: name, Message: err.Error()})
	default:
		return fmt.Errorf("%s was not imported: %w", name, err)
	}
	return nil
}

func (im *importer) refuse(fault *formats.Error) {
	im.console.Notice(fault.Error())
	im.summary.Add(report.ImportedFile{File: fault.File, Outcome: report.FileRefused, Reason: (&formats.Error{Line: fault.Line, Message: fault.Message}).Error()})
}

// watched shows the progress of a long file, and keeps what a dry run shows.
func (im *importer) watched(name string, records iter.Seq2[receipts.Record, error]) iter.Seq2[receipts.Record, error] {
	const progressEvery = 100_000
	return func(yield func(receipts.Record, error) bool) {
		count := 0
		for record, err := range records {
			if count++; count%progressEvery == 0 {
				im.console.Working(fmt.Sprintf("%s: %d receipts read", name, count))
			}
			if err == nil {
				im.summary.Preview(record.Receipt)
			}
			if !yield(record, err) {
				return
			}
		}
	}
}
