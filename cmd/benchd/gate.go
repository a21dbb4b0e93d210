package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// verdictFlags are those of the commands that give verdicts.
type verdictFlags struct {
	marginPct float64
	failOn    []string
}

func (f *verdictFlags) register(cmd *cobra.Command) {
	f.marginPct = receipts.DefaultMarginPct
	cmd.Flags().Var((*percentage)(&f.marginPct), "margin", "the largest change that counts as none")
	cmd.Flags().StringSliceVar(&f.failOn, "fail-on", nil, "exit with 3 if a row has one of these `verdicts`, as in slower,failed")
}

// check runs before any measuring: a slip in a gate would let everything through.
func (f *verdictFlags) check() (err error) {
	f.failOn, err = among("--fail-on", f.failOn, lo.Map(receipts.Verdicts(), func(v receipts.Verdict, _ int) string { return string(v) }))
	return err
}

func (f *verdictFlags) gate(rows []receipts.Comparison) error {
	tripped := slices.DeleteFunc(slices.Clone(rows), func(row receipts.Comparison) bool { return !slices.Contains(f.failOn, string(row.Verdict)) })
	if len(tripped) == 0 {
		return nil
	}
	return &exitError{exitGate, fmt.Sprintf("--fail-on %s is tripped by %s", strings.Join(f.failOn, ","), report.Count(len(tripped), "row"))}
}

// A percentage is a flag that takes 2 or 2%.
type percentage float64

func (p *percentage) String() string { return report.Exact((*float64)(p)) }
func (*percentage) Type() string     { return "percent" }

func (p *percentage) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil || math.IsNaN(value) || value < 0 || value >= 100 {
		return errors.New("write a percentage from 0 to below 100")
	}
	*p = percentage(value)
	return nil
}
