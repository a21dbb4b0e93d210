package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/advice"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/web"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/localdb"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

// An app holds what the commands share, and opens each part when it is first needed.
type app struct {
	url    string
	format report.Format
	// public is nil without --public.
	public  *report.Public
	stdout  io.Writer
	console *console
	began   bool

	db    *store.Store
	spool *spool.Spool
	// unstored fails a command whose receipts are left on disk.
	unstored error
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
		if err := a.flush(ctx); err != nil {
			a.console.Notice(fmt.Sprintf("receipts wait in %s (%s); the next benchd command will try again", a.spool.Dir, err))
		}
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
		dir, address := a.spoolIn(home)
		a.spool = &spool.Spool{Dir: dir, Address: address, Database: a.db, Waiting: func(cause error) { waiting(cause, dir) }}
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
	if r = a.public.Report(r); a.format == report.HTML || a.format == report.SVG {
		return web.Publish(a.stdout, r, a.format)
	}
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
