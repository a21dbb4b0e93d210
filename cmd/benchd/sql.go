package main

import (
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/benchd-dev/benchd/receipts/report"
)

const longestQuery = 1 << 20

func (a *app) sqlCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "sql QUERY",
		Short:   "Run one read-only SQL statement; - reads it from standard input",
		Example: `  benchd sql "select test, delta_pct, verdict from delta('quant=Q8_0', 'quant=Q4_K_M')"`,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			query := args[0]
			if query == "-" {
				content, err := io.ReadAll(io.LimitReader(transform.NewReader(os.Stdin, unicode.BOMOverride(transform.Nop)), longestQuery+1))
				if err != nil {
					return err
				}
				if query = string(content); len(query) > longestQuery {
					return usageErrorf("a query may have at most %d bytes", longestQuery)
				}
			}
			db, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			rows := report.NewRows(a.stdout, a.format)
			if err := db.Query(cmd.Context(), query, rows); err != nil {
				return err
			}
			return rows.Close()
		},
	}
}
