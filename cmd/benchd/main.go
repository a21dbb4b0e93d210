// Command benchd measures llama.cpp and other benchmarks, keeps every launch
// as a receipt in Postgres, and says whether a change was really faster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	_ "github.com/benchd-dev/benchd/runners/all"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// Exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
	exitGate    = 3
)

// An exitError ends the program with a status of its own.
type exitError struct {
	status  int
	message string
}

func (e *exitError) Error() string { return e.message }

func usageErrorf(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Sprintf(format, args...)}
}

var errInterrupted = errors.New("interrupted")

// putOffCollecting lets a short command end before its first garbage collection,
// which would take a fifth of its time. One that measures has to stay small, or
// it hides its children's peak memory.
func putOffCollecting() {
	const roomy = 400
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(roomy)
		time.AfterFunc(100*time.Millisecond, func() { debug.SetGCPercent(usual) })
	}
}

func main() {
	ctx, interrupt := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A reader that goes away, such as head, must not end a run.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		<-signals
		interrupt(errInterrupted)
	}()

	a := &app{format: report.Text, stdout: os.Stdout, console: newConsole(os.Stderr)}
	err := a.root().ExecuteContext(ctx)
	a.close()
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = errInterrupted
	}
	if err = errors.Join(err, a.unstored); err == nil {
		return
	}
	if pipe, ok := errors.AsType[*os.PathError](err); ok && pipe.Path == os.Stdout.Name() && errors.Is(err, syscall.EPIPE) {
		os.Exit(exitFailure)
	}
	for line := range strings.SplitSeq(strings.TrimSpace("benchd: "+err.Error()), "\n") {
		a.console.say(strings.ReplaceAll(line, "\t", "  "))
	}
	os.Exit(statusOf(err, a.began))
}

func statusOf(err error, began bool) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	_, badSweep := errors.AsType[*sweep.Error](err)
	_, badQuery := errors.AsType[*store.QueryError](err)
	if badSweep || badQuery || !began {
		return exitUsage
	}
	return exitFailure
}

const asking = "Ask:"

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "benchd",
		Short: "Run benchmark sweeps, keep receipts in Postgres, and answer \"was it really faster?\"",
		Long: `benchd runs benchmark sweeps, keeps every launch as a receipt in Postgres, and
answers "was it really faster?". Start with "benchd demo".

Exit status: 0 done; 1 a failure, or a run with a failed cell; 2 bad usage or
input; 3 a --fail-on gate.

  BENCHD_DB      the database's URL
  BENCHD_HOME    the private cluster, the spool, and "cache", which may be deleted
                 when nothing runs (default ~/.local/share/benchd)
  BENCHD_HOST    the host's name in receipts and the queue, for containers
  BENCHD_PG_BIN  the folder of Postgres's server programs (default: searched for)
  BENCHD_TOOLS   where make puts conda's packages (default
                 ~/.local/share/benchd/tools, or /opt/benchd for root)`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		// Any error before this is one of usage.
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if a.began = true; cmd.GroupID == asking {
				putOffCollecting()
			}
			// An unset variable gives this, and scripts may rely on it.
			if words, _ := cmd.Flags().GetStringSlice("fail-on"); len(words) == 0 && cmd.Flags().Changed("fail-on") {
				a.console.Notice("--fail-on is empty, so everything passes")
			}
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageErrorf("%s; see \"%s --help\"", err, cmd.CommandPath())
	})
	root.PersistentFlags().StringVar(&a.url, "db", "", "the Postgres `URL` (default $BENCHD_DB, else a private cluster under $BENCHD_HOME)")
	root.PersistentFlags().VarP(&a.format, "output", "o", "table, json, csv or md")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Start here:", []*cobra.Command{
			a.demoCommand(),
			a.doctorCommand(),
			a.devicesCommand(),
		}},
		{"Measure:", []*cobra.Command{
			a.fitCommand(),
			a.planCommand(),
			a.runCommand(),
			a.abCommand(),
			a.tuneCommand(),
			a.kernelsCommand(),
		}},
		{"Measure unattended:", []*cobra.Command{
			a.serveCommand(),
			a.submitCommand(),
			a.queueCommand(),
			a.cancelCommand(),
		}},
		{"Track regressions:", []*cobra.Command{a.stepsCommand(), a.alertsCommand(), a.bisectCommand()}},
		{asking, []*cobra.Command{
			a.deltaCommand(),
			a.reportCommand(),
			a.rooflineCommand(),
			a.runsCommand(),
			a.lsCommand(),
			a.showCommand(),
			a.sqlCommand(),
		}},
		{"Look after the data:", []*cobra.Command{
			a.importCommand(),
			a.exportCommand(),
			a.retractCommand(),
			a.verifyCommand(),
			a.cacheCommand(),
			a.dbCommand(),
			a.tokenCommand(),
		}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	return root
}

// takes checks the number of arguments, and answers a wrong one with the usage.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usageErrorf("usage: %s; see \"%s --help\"", cmd.UseLine(), cmd.CommandPath())
		}
		return nil
	}
}

// release is set by "make dist", through the linker.
var release string

func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
