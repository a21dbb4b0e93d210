package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/receipts/suggest"
)

func (a *app) dbCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "db COMMAND",
		Short: "Let psql in, back up and restore, deliver waiting receipts, and control the private Postgres",
		RunE: func(cmd *cobra.Command, args []string) error {
			var names []string
			for _, command := range cmd.Commands() {
				names = append(names, command.Name())
			}
			if len(args) == 0 {
				return usageErrorf("db needs a command; %s", suggest.Hint("", names))
			}
			return usageErrorf("db has no command %q; %s", args[0], suggest.Hint(args[0], names))
		},
	}
	private := func(cmd *cobra.Command, _ []string) error {
		if a.externalURL() != "" {
			return usageErrorf("%s controls only the private Postgres, and --db or BENCHD_DB names another", cmd.CommandPath())
		}
		return nil
	}
	cmd.AddCommand(a.readerCommand())
	cmd.AddCommand(&cobra.Command{
		Use:     "url",
		Short:   "Print the database's address, without any password, starting it if need be",
		Example: `  psql "$(benchd db url)"`,
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Opening it makes the views exist before psql looks for them.
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			url, err := a.databaseURL(cmd.Context())
			if err != nil {
				return err
			}
			if a.externalURL() != "" {
				url = store.ForPsql(url, db.Pooled())
			}
			return a.printValue("url", url)
		},
	}, &cobra.Command{
		Use:     "start",
		Short:   "Start the private Postgres; any command that needs it does so too",
		Args:    takes(0, 0),
		PreRunE: private,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := a.store(cmd.Context()); err != nil {
				return err
			}
			a.console.Notice("the private Postgres is running")
			return nil
		},
	}, &cobra.Command{
		Use:     "stop",
		Short:   "Stop the private Postgres",
		Args:    takes(0, 0),
		PreRunE: private,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := privateCluster()
			if err != nil {
				return err
			}
			wasRunning, err := cluster.Stop(cmd.Context())
			switch {
			case err != nil:
			case wasRunning:
				a.console.Notice("the private Postgres has stopped")
			default:
				a.console.Notice("the private Postgres was not running")
			}
			return err
		},
	}, a.backupCommand(), a.restoreCommand(), a.deliverCommand(), a.retentionCommand())
	return cmd
}

// printValue prints an answer bare, for a shell to use, or under its name in JSON and CSV.
func (a *app) printValue(name, value string) error {
	if a.format == report.JSON || a.format == report.CSV {
		return a.print(report.Report{Records: [][]string{{name}, {value}}, Data: map[string]string{name: value}})
	}
	_, err := fmt.Fprintln(a.stdout, value)
	return err
}
