package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/advice"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/localdb"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
)

// An app holds what the commands share, and opens each part when it is first needed.
type app struct {
	url     string
	format  report.Format
	stdout  io.Writer
	console *console
	began   bool

	db    *store.Store
	spool *spool.Spool
}

func (a *app) close() {
	a.console.clear()
	if a.db != nil {
		a.db.Close()
	}
}

// externalURL is "" if the database is the private cluster.
func (a *app) externalURL() string { return cmp.Or(a.url, os.Getenv("BENCHD_DB")) }

func privateCluster() (localdb.Cluster, error) {
	home, err := userdirs.Home()
	return localdb.In(home), err
}

// databaseURL starts the private cluster if that is the database.
func (a *app) databaseURL(ctx context.Context) (string, error) {
	if url := a.externalURL(); url != "" {
		return url, nil
	}
	cluster, err := privateCluster()
	if err != nil {
		return "", err
	}
	if err := cluster.Start(ctx); err != nil {
		return "", err
	}
	return cluster.URL(), nil
}

// store opens the database, and hands it the receipts that waited for it.
func (a *app) store(ctx context.Context) (*store.Store, error) {
	if a.db != nil {
		return a.db, nil
	}
	err := a.connect(ctx, func(cause error, dir string) {
		a.console.noticeOnce("spool", fmt.Sprintf("Postgres is not taking receipts (%s); they wait in %s until it does", cause, dir))
	})
	if err == nil && a.spool != nil {
		a.flush(ctx)
	}
	return a.db, err
}

// connect opens the database once. Called again, it restarts a private one that has died.
func (a *app) connect(ctx context.Context, waiting func(cause error, dir string)) (err error) {
	if a.db != nil {
		_, err := a.databaseURL(ctx)
		return err
	}
	if a.db, err = a.open(ctx); err != nil {
		return err
	}
	// Without a home there is no spool, and no measuring either.
	if home, err := userdirs.Home(); err == nil {
		name := "private"
		if url := a.externalURL(); url != "" {
			name = filehash.Text(store.Address(url))[:16]
		}
		dir := filepath.Join(home, "spool", name)
		a.spool = &spool.Spool{Dir: dir, Database: a.db, Waiting: func(cause error) { waiting(cause, dir) }}
	}
	return nil
}

func (a *app) open(ctx context.Context) (*store.Store, error) {
	// The private cluster usually runs, and making sure first would cost a second connection.
	if cluster, err := privateCluster(); err == nil && a.externalURL() == "" && cluster.MayBeRunning() {
		if db, err := store.Open(ctx, cluster.URL()); err == nil {
			return db, nil
		}
	}
	url, err := a.databaseURL(ctx)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, url)
}

func (a *app) flush(ctx context.Context) {
	landed, err := a.spool.Flush(ctx)
	if landed > 0 {
		a.console.Notice(fmt.Sprintf("stored %s that had waited on disk", report.Count(landed, "receipt")))
	}
	if err != nil {
		a.console.Notice(err.Error() + "; the next benchd command will try again")
	}
}

func (a *app) host() *devices.Host {
	home, _ := userdirs.Home() // it only remembers what builds have listed
	host := orchestrator.Discover(home)
	for _, warning := range host.Warnings {
		a.console.noticeOnce(warning, warning)
	}
	return host
}

// executor returns one that can plan, and once it is given a store, measure.
func (a *app) executor() (*orchestrator.Executor, error) {
	home, err := userdirs.Home()
	return &orchestrator.Executor{Home: home, Host: a.host(), Observer: a.console}, err
}

func (a *app) measuringExecutor(ctx context.Context) (*orchestrator.Executor, error) {
	executor, err := a.executor()
	if err == nil {
		_, err = a.store(ctx)
	}
	executor.Store = a.spool
	return executor, err
}

func (a *app) print(r report.Report) error {
	a.console.clear()
	return r.Write(a.stdout, a.format)
}

func parseSelector(text string) (receipts.Selector, error) {
	selector, err := receipts.ParseSelector(text)
	if err != nil {
		return nil, usageErrorf("%s", err)
	}
	return selector, nil
}

// typedCommand returns the command line without --db, which may hold a password.
func typedCommand() []string {
	return advice.WithoutFlags(append([]string{"benchd"}, os.Args[1:]...), "--db")
}
