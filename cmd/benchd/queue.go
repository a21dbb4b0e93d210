package main

import (
	"cmp"
	"context"
	"time"

	"github.com/samber/lo"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts/report"
)

func (a *app) queue(ctx context.Context) (*queue.Queue, error) {
	db, err := a.store(ctx)
	if err != nil {
		return nil, err
	}
	return queue.Open(db)
}

func (a *app) queueCommand() *cobra.Command {
	var ended uint16
	var server serverFlag
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "List the daemons' work: running, waiting, and the latest that has ended",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			q, err := a.dispatcher(cmd.Context(), server)
			if err != nil {
				return err
			}
			jobs, err := q.List(cmd.Context(), int(ended))
			if err != nil {
				return err
			}
			hosts, err := q.Hosts(cmd.Context())
			if err != nil {
				return err
			}
			for _, host := range hosts {
				for _, fault := range host.Broken {
					a.console.Notice("a sweep file on " + host.Name + " is broken: " + fault)
				}
			}
			if len(jobs) == 0 {
				a.console.Notice(`the queue is empty; "benchd submit NAME" adds to it, as do the schedules of "benchd serve"`)
			}
			return a.print(queueReport(jobs))
		},
	}
	cmd.Flags().Uint16Var(&ended, "ended", 10, "how many runs that have ended to list")
	server.register(cmd)
	return cmd
}

func queueReport(jobs []queue.Job) report.Report {
	table := report.Table{Columns: []string{"run", "sweep", "kind", "host", "submitted", "by", "state", "detail"}}
	for _, job := range jobs {
		table.Rows = append(table.Rows, []string{
			job.Run, job.Sweep, job.Kind, job.Host, job.SubmittedAt.Local().Format(time.DateTime), job.SubmittedBy, string(job.State),
			cmp.Or(lo.FromPtr(job.Error), lo.FromPtr(job.Progress)),
		})
	}
	return report.OfTable(table, append([]queue.Job{}, jobs...))
}
