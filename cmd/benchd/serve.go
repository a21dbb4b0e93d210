package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/daemon"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

func (a *app) serveCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "serve [SWEEP or DIR]…",
		Short: "Run sweeps on their schedules and on request",
		Long: `Runs sweeps on their schedules and on request, until SIGTERM.

With no argument it serves the folder "sweeps" under $BENCHD_HOME. Files are read
again when they change, and on SIGHUP. The log goes to standard error as
key=value lines, or with -o json as JSON.`,
		RunE: func(cmd *cobra.Command, paths []string) error { return a.serve(cmd.Context(), paths, listen) },
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:7878", "the `address` for /healthz and /readyz")
	return cmd
}

func (a *app) serve(ctx context.Context, paths []string, listen string) error {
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
	d, err := daemon.New(daemon.Config{Paths: paths, Home: home, Log: log, Reload: reload, Connect: func(ctx context.Context) (*store.Store, *spool.Spool, error) {
		err := a.connect(ctx, func(error, string) {}) // the daemon logs the outage itself
		return a.db, a.spool, err
	}})
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen, or 127.0.0.1:0 for any free port", err)
	}
	server := &http.Server{Handler: d.Handler(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn)}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // it ends with Close
	log.Info("listening", "address", listener.Addr().String())
	return d.Run(ctx)
}
