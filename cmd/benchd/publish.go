package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts/report"
)

// A chartFormat is -o for the commands whose reports have charts.
type chartFormat struct{ *report.Format }

func (f chartFormat) Set(name string) error {
	if format := report.Format(strings.ToLower(name)); format == report.HTML || format == report.SVG {
		*f.Format = format
	} else if err := f.Format.Set(name); err != nil {
		return fmt.Errorf("%w, or html or svg", err)
	}
	return nil
}

// publishing gives a command -o html, -o svg and --public.
func (a *app) publishing(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().VarP(chartFormat{&a.format}, "output", "o", "table, json, csv, md, html or svg")
	a.offerPublic(cmd)
	return cmd
}

func (a *app) offerPublic(cmd *cobra.Command) {
	cmd.Flags().BoolFunc("public", "leave out host names, UUIDs, paths and hints", func(text string) error {
		on, err := strconv.ParseBool(text)
		if a.public = nil; on {
			host, _ := os.Hostname() // a host without a name has none to hide
			a.public = report.NewPublic()
			a.public.HideHost(host)
		}
		return err
	})
}
