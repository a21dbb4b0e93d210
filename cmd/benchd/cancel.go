package main

import (
	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/queue"
)

func (a *app) cancelCommand() *cobra.Command {
	var server serverFlag
	cmd := &cobra.Command{
		Use:   "cancel RUN",
		Short: "Stop a run in the queue; what it has measured is kept",
		Args:  takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			q, err := a.dispatcher(cmd.Context(), server)
			if err != nil {
				return err
			}
			if err := q.Cancel(cmd.Context(), args[0], accountName()); err != nil {
				return err
			}
			job, err := q.Get(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			r := queueReport([]queue.Job{job})
			r.Data = job
			return a.print(r)
		},
	}
	server.register(cmd)
	return cmd
}
