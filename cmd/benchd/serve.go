package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/advice"
	"github.com/benchd-dev/benchd/orchestrator/daemon"
	"github.com/benchd-dev/benchd/orchestrator/web"
	"github.com/benchd-dev/benchd/orchestrator/web/access"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

const defaultListen = "127.0.0.1:7878"

func (a *app) serveCommand() *cobra.Command {
	site := web.Config{Policy: access.Policy{Readers: access.Local}}
	cmd := &cobra.Command{
		Use:   "serve [SWEEP or DIR]…",
		Short: "Run sweeps on their schedules and on request, and serve the pages and the API",
		Long: `Runs sweeps on their schedules and on request, until SIGTERM. It also serves the
web pages, the API under /api/v1, /metrics, /healthz and /readyz.

With no argument it serves the folder "sweeps" under $BENCHD_HOME. Files are read
again when they change, and on SIGHUP. The log goes to standard error as
key=value lines, or with -o json as JSON.

Whoever is on this machine may read. To listen elsewhere, say who may with --read.
Every write takes a token: one from "benchd token create", or $BENCHD_TOKEN.

The pages give times in the server's zone, and take these parameters:

  /             sweeps=all
  /alerts       state (or all), kind, page; one is /alerts/ID
  /series       q, model, quant, test, gpu, host, after (an ID)
  /series/ID    days (back from its newest run), page
  /runs         q, sweep, host, kind, page
  /runs/ID      group, o; it is good from the moment the run is queued
  /receipts     as /series, and status; one is /receipts/ID
  /compare      base, candidate, where, ignore, margin, until, o
  /report       q, x, by, group, o

/metrics has Go's usual ones, and these with their help texts:

  benchd_runs_total, benchd_failed_receipts_total,
  benchd_last_success_timestamp_seconds, benchd_sweeps_left_out,
  benchd_queue_runs, benchd_queue_age_seconds, benchd_open_alerts,
  benchd_daemons, benchd_database_up, benchd_build_info`,
		Example: "  benchd serve\n  benchd serve sweeps/ --listen :7878 --read token --allow-host bench.example.org",
		RunE:    func(cmd *cobra.Command, paths []string) error { return a.serve(cmd.Context(), paths, site) },
	}
	flags := cmd.Flags()
	flags.StringVar(&site.Listen, "listen", defaultListen, "the `address` of the pages and the API")
	flags.Var(&site.Policy.Readers, "read", "who may read: local (this machine), token, or public")
	flags.StringSliceVar(&site.Policy.Hosts, "allow-host", nil, "a further `name` that this server is reached by; it may hold *")
	flags.StringVar(&site.CertFile, "tls-cert", "", "serve HTTPS with the certificate in this `file`")
	flags.StringVar(&site.KeyFile, "tls-key", "", "the `file` with the certificate's key")
	flags.DurationVar(&site.QueryTimeout, "query-timeout", web.DefaultQueryTimeout, "how long a page or an API call may take")
	return cmd
}

func (a *app) serve(ctx context.Context, paths []string, site web.Config) error {
	if site.QueryTimeout <= 0 {
		return usageErrorf("--query-timeout has to be above 0, such as 30s")
	}
	reload := make(chan os.Signal, 1)
	signal.Reset(syscall.SIGHUP)
	signal.Notify(reload, syscall.SIGHUP)

	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if a.format == report.JSON {
		log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	home, err := userdirs.Home()
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		paths = []string{filepath.Join(home, "sweeps")}
		if err := os.MkdirAll(paths[0], 0o700); err != nil {
			return err
		}
	}
	var server *web.Server
	d, err := daemon.New(daemon.Config{Paths: paths, Home: home, Log: log, Reload: reload, Connect: func(ctx context.Context) (*store.Store, *spool.Spool, error) {
		err := a.connect(ctx, func(error, string) {}) // the daemon logs the outage itself
		if err == nil {
			err = server.Use(ctx, a.db)
		}
		return a.db, a.spool, err
	}})
	if err != nil {
		return err
	}

	site.Probes, site.Log, site.Version = d.Handler(), log, version()
	site.Settle = advice.Settle
	site.WriteToken, site.ReadToken = os.Getenv("BENCHD_TOKEN"), os.Getenv("BENCHD_READ_TOKEN")
	if server, err = web.New(site); err != nil {
		return usageErrorf("%s", err)
	}
	if err := server.Start(); err != nil {
		return err
	}
	defer server.Close()
	return d.Run(ctx)
}
