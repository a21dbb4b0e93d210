package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/web/client"
	"github.com/benchd-dev/benchd/receipts"
)

// serverFlag is --server, for the commands that can work through a daemon's API.
type serverFlag struct{ url string }

func (f *serverFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.url, "server", "", "go through the daemon at this `URL`, with the token in $BENCHD_TOKEN, and not to Postgres (default $BENCHD_SERVER)")
}

// remote returns nil if the command is to use the database. A flag goes before
// a variable, and BENCHD_SERVER before BENCHD_DB.
func (a *app) remote(flag serverFlag) (*client.Client, error) {
	address := cmp.Or(flag.url, os.Getenv("BENCHD_SERVER"))
	if a.url != "" && flag.url != "" {
		return nil, usageErrorf("give --db or --server, and not both")
	}
	if a.url != "" || address == "" {
		return nil, nil
	}
	daemon, err := client.New(address, os.Getenv("BENCHD_TOKEN"))
	if err == nil && daemon.ExposesToken() {
		a.console.Notice("the token crosses the network unencrypted; unless you trust the network, use https")
	}
	return daemon, err
}

// A dispatcher is the queue and the results of its runs, in Postgres or behind a daemon's API.
type dispatcher struct {
	jobQueue
	runResults
	// remote is nil for Postgres.
	remote *client.Client
}

type jobQueue interface {
	Submit(context.Context, queue.Submission) (run string, err error)
	Get(ctx context.Context, run string) (queue.Job, error)
	List(ctx context.Context, ended int) ([]queue.Job, error)
	Cancel(ctx context.Context, run, by string) error
	Hosts(context.Context) ([]queue.Host, error)
}

type runResults interface {
	Run(ctx context.Context, id string) (receipts.Run, error)
	OfRun(ctx context.Context, run string) ([]receipts.Receipt, error)
	Findings(ctx context.Context, run string) ([]receipts.Comparison, error)
}

func (a *app) dispatcher(ctx context.Context, flag serverFlag) (dispatcher, error) {
	if daemon, err := a.remote(flag); daemon != nil || err != nil {
		return dispatcher{daemon, daemon, daemon}, err
	}
	q, err := a.queue(ctx)
	return dispatcher{jobQueue: q, runResults: a.db}, err
}
