package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store/backup"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup [FILE or DIR]",
		Short: "Write the whole database to a file, while runs go on",
		Long: `Writes the whole database to a file, as it is at one moment, and prints the
file's name. The default is benchd-DATE-TIME.zip, here or in DIR. An earlier
backup of that name is replaced once the new one is complete, unless it holds
more receipts. No other file is replaced.`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := append(args, ".")[0]
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				path = filepath.Join(path, time.Now().Format("benchd-20060102-150405.zip"))
			}
			return a.backup(cmd.Context(), path)
		},
	}
}

// receiptsAtStake counts those that replacing a file would destroy, and refuses one that is no backup.
func receiptsAtStake(path string) (int64, error) {
	info, err := os.Stat(path)
	switch {
	case path == "-" || err == nil && !info.Mode().IsRegular():
		return 0, usageErrorf("a backup cannot go to a stream or a device such as %s; name a file or a folder", path)
	case err != nil || info.Size() == 0:
		return 0, nil //nolint:nilerr // writing there says what is wrong, if anything is
	}
	earlier, err := backup.Open(path)
	if err != nil {
		return 0, usageErrorf("%s is not a whole backup that this benchd can read, so it is not overwritten; name a new file", path)
	}
	defer earlier.Close()
	return earlier.Receipts(), nil
}

func (a *app) backup(ctx context.Context, path string) error {
	atStake, err := receiptsAtStake(path)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".benchd-backup-")
	if err != nil {
		return usageErrorf("%s cannot be written: %s; choose another folder", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	manifest, err := backup.Write(ctx, db, file)
	if err := errors.Join(err, file.Sync()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	// Receipts are never deleted, so this is another database, as when cron lacks BENCHD_DB.
	if manifest.Receipts() < atStake {
		return usageErrorf("%s holds %s and this database only %d, so it is not overwritten; check --db, BENCHD_DB and BENCHD_HOME, or name a new file",
			path, report.Count(int(atStake), "receipt"), manifest.Receipts())
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	a.console.Notice("backed up " + report.Count(int(manifest.Receipts()), "receipt"))
	return a.printValue("file", path)
}

func (a *app) restoreCommand() *cobra.Command {
	var newCluster bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup into a database that has no runs yet",
		Args:  takes(1, 1),
		RunE:  func(cmd *cobra.Command, args []string) error { return a.restore(cmd.Context(), args[0], newCluster) },
	}
	cmd.Flags().BoolVar(&newCluster, "new-cluster", false, "set the private Postgres aside, and restore into a new one of the newest version installed")
	return cmd
}

func (a *app) restore(ctx context.Context, path string, newCluster bool) error {
	if newCluster && a.externalURL() != "" {
		return usageErrorf("--new-cluster replaces only the private Postgres, and --db or BENCHD_DB names another")
	}
	file, err := backup.Open(path)
	if err != nil {
		return usageErrorf("%s", err)
	}
	defer file.Close()
	if newCluster {
		cluster, err := privateCluster()
		if err != nil {
			return err
		}
		aside, err := cluster.SetAside(ctx)
		if err != nil {
			return err
		}
		if aside != "" {
			a.console.Notice("the old cluster is kept in " + aside + `; delete it once you have checked the new one, or to go back, run "benchd db stop" and put it in place of the folder "data" beside it`)
		}
	}
	url, err := a.databaseURL(ctx)
	if err != nil {
		return err
	}
	if err = file.Restore(ctx, url); errors.Is(err, backup.ErrNotEmpty) {
		return usageErrorf("%s; name an empty one with --db, or set the private one aside with --new-cluster", err)
	}
	if err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	db, err := a.store(ctx)
	if err != nil {
		return err
	}
	version, err := db.ServerVersion(ctx)
	if err != nil {
		return err
	}
	return a.print(report.Report{
		Headline: fmt.Sprintf("restored %s, as of %s, into Postgres %s",
			report.Count(int(file.Receipts()), "receipt"), file.MadeAt.Local().Format("2006-01-02 15:04"), version),
		Records: [][]string{{"receipts", "made_at", "postgres"}, {fmt.Sprint(file.Receipts()), file.MadeAt.Format(time.RFC3339), version}},
		Data:    map[string]any{"receipts": file.Receipts(), "made_at": file.MadeAt, "postgres": version},
	})
}
