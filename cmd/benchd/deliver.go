package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// graceAfterInterrupt is how long a Ctrl-C waits for Postgres.
const graceAfterInterrupt = 2 * time.Second

func spoolsIn(home string) string { return filepath.Join(home, "spool") }

// spoolIn returns the folder in which receipts wait for this command's database.
func (a *app) spoolIn(home string) (dir, address string) {
	if url := a.externalURL(); url != "" {
		address = store.Address(url)
		return filepath.Join(spoolsIn(home), filehash.Text(address)[:16]), address
	}
	return filepath.Join(spoolsIn(home), "private"), "the private Postgres"
}

func (a *app) flush(ctx context.Context) error {
	landed, err := a.spool.Flush(ctx)
	if landed > 0 {
		a.console.Notice(fmt.Sprintf("stored %s that had waited on disk", report.Count(landed, "receipt")))
	}
	return err
}

// deliverRest ends a command's measuring, and has it fail if its receipts are not stored.
func (a *app) deliverRest(ctx context.Context) {
	if !a.spool.HoldsOwn() {
		return
	}
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(graceAfterInterrupt, cancel) })()
	a.console.Working("storing the receipts that wait on disk")
	cause := a.flush(graced)
	if !a.spool.HoldsOwn() {
		return
	}
	if cause == nil || graced.Err() != nil {
		cause = errors.New("the database does not answer")
	}
	// The next command starts a private Postgres that has stopped, and hands it the receipts before it reads any.
	if cluster, err := privateCluster(); err == nil && a.externalURL() == "" && !cluster.MayBeRunning() {
		a.console.Notice("the private Postgres has stopped; the next benchd command stores the receipts, which wait in " + a.spool.Dir)
		return
	}
	a.unstored = fmt.Errorf("the receipts are not stored yet (%w); they wait in %s for the next command on this database, or for: %s",
		cause, a.spool.Dir, deliverLine(a.spool.Dir))
}

func deliverLine(dir string) string { return report.Shell("benchd", "db", "deliver", dir) }

// waitingAtHome describes each spool that holds anything, whichever database it is for.
func (a *app) waitingAtHome() (lines []string) {
	home, err := userdirs.Home()
	if err != nil {
		return nil
	}
	backlogs, err := spool.Backlogs(spoolsIn(home))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		lines = append(lines, "receipts may wait in a spool that cannot be read: "+err.Error())
	}
	own, _ := a.spoolIn(home)
	for _, b := range backlogs {
		database, advice := "another database address", "to store them in this one"
		if b.Dir == own {
			database, advice = "this database", "to try again"
		} else if b.Address != "" {
			database = b.Address
		}
		if b.Batches > 0 {
			lines = append(lines, fmt.Sprintf("waiting on disk for %s: %s in %s; %s: %s",
				database, report.Count(b.Receipts, "receipt"), report.Count(b.Batches, "file"), advice, deliverLine(b.Dir)))
		}
		if b.Broken > 0 {
			lines = append(lines, brokenIn(b).Error())
		}
	}
	return lines
}

func brokenIn(b spool.Backlog) error {
	return fmt.Errorf("the spool %s has %s that cannot be read; delete each, or mend it and take .broken off its name", b.Dir, report.Count(b.Broken, "file"))
}

func (a *app) deliverCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "deliver [FOLDER]",
		Short: "Store the receipts that wait on disk in this database, whichever they were meant for",
		Long: `Stores the receipts that wait on disk in this database, whichever they were
meant for, and then removes their files.

FOLDER is a spool that "benchd runs" names, or a copy of one from another machine.
The default is all of $BENCHD_HOME/spool.`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				backlogs, err := spool.Backlogs(args[0])
				if err != nil && len(backlogs) == 0 {
					return usageErrorf(`%s; "benchd runs" names the folders in which receipts wait`, err)
				}
				return errors.Join(err, a.deliver(cmd.Context(), args[0], backlogs))
			}
			home, err := userdirs.Home()
			if err != nil {
				return err
			}
			backlogs, err := spool.Backlogs(spoolsIn(home))
			if errors.Is(err, fs.ErrNotExist) {
				err = nil
			}
			return errors.Join(err, a.deliver(cmd.Context(), spoolsIn(home), backlogs))
		},
	}
}

// A delivery is one line of what "db deliver" prints.
type delivery struct {
	Folder   string `json:"folder"`
	MeantFor string `json:"meant_for"`
	Stored   int    `json:"stored"`
}

func (a *app) deliver(ctx context.Context, dir string, backlogs []spool.Backlog) error {
	if len(backlogs) == 0 {
		a.console.Notice("no receipts wait in " + dir)
	} else if err := a.connect(ctx, func(error, string) {}); err != nil {
		return err
	}
	table, deliveries := report.Table{Columns: []string{"folder", "meant_for", "stored"}, Numeric: []string{"stored"}}, []delivery{}
	var faults []error
	for _, b := range backlogs {
		landed, err := (&spool.Spool{Dir: b.Dir, Database: a.db}).Flush(ctx)
		if err != nil {
			faults = append(faults, fmt.Errorf("receipts still wait in %s: %w", b.Dir, err))
		}
		if b.Broken > 0 {
			faults = append(faults, brokenIn(b))
		}
		deliveries = append(deliveries, delivery{b.Dir, b.Address, landed})
		table.Rows = append(table.Rows, []string{b.Dir, b.Address, strconv.Itoa(landed)})
	}
	return errors.Join(append(faults, ctx.Err(), a.print(report.OfTable(table, deliveries)))...)
}
