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

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// unproven is no verdict, but a word of --fail-on for any row that leaves a loss possible.
const unproven = "unproven"

// verdictFlags are those of the commands that give verdicts.
type verdictFlags struct {
	marginPct float64
	failOn    []string
	overall   bool
}

func (f *verdictFlags) register(cmd *cobra.Command) {
	f.marginPct = receipts.DefaultMarginPct
	cmd.Flags().Var((*percentage)(&f.marginPct), "margin", "the largest change that counts as none")
	cmd.Flags().BoolVar(&f.overall, "overall", false, "give JSON, CSV and --fail-on a row with each metric's geometric mean, as tables have")
	cmd.Flags().StringSliceVar(&f.failOn, "fail-on", nil, "exit with 3 if a row has one of these `verdicts`, as in slower,failed; with unproven, unless every row rules out a loss")
}

// check runs before any measuring: a slip in a gate would let everything through.
func (f *verdictFlags) check() (err error) {
	f.failOn, err = among("--fail-on", f.failOn, append(lo.Map(receipts.Verdicts(), func(v receipts.Verdict, _ int) string { return string(v) }), unproven))
	return err
}

// gate never passes a report in which nothing was compared, and counts the rows that it lets by unjudged.
func (a *app) gate(f verdictFlags, rows []receipts.Comparison) error {
	if len(f.failOn) == 0 {
		return nil
	}
	timed := slices.DeleteFunc(slices.Clone(rows), report.IsCheck)
	count := func(rows []receipts.Comparison, verdicts ...receipts.Verdict) int {
		return lo.CountBy(rows, func(row receipts.Comparison) bool { return slices.Contains(verdicts, row.Verdict) })
	}
	needsProof, name := slices.Contains(f.failOn, unproven), "--fail-on "+strings.Join(f.failOn, ",")
	tripped := lo.CountBy(slices.Concat(rows, lo.Ternary(f.overall, report.Overall(rows), nil)), func(row receipts.Comparison) bool {
		return slices.Contains(f.failOn, string(row.Verdict)) || needsProof && !abtest.RulesOutLoss(row)
	})
	switch unjudged := count(rows, receipts.Inconclusive, receipts.Unreplicated, receipts.Confounded, receipts.Unmatched, receipts.CandidateFailed); {
	case tripped > 0:
		return &exitError{exitGate, name + " is tripped by " + report.Count(tripped, "row")}
	case needsProof && (len(timed) == 0 || orchestrator.LeftOutCells(rows)):
		return &exitError{exitGate, name + " is tripped by what was not measured"}
	case count(timed, receipts.Confounded, receipts.Unmatched) == len(timed):
		return errors.New(name + " had no row to judge")
	case count(timed, receipts.Confounded, receipts.Unmatched, receipts.CandidateFailed) == len(timed):
		return errors.New(name + " had no row to judge, since the candidate failed; add failed to it")
	case unjudged > 0 && !needsProof:
		a.console.Notice(fmt.Sprintf("%d of %s had no verdict for %s to judge; --fail-on unproven does not let those pass", unjudged, report.Count(len(rows), "row"), name))
	}
	return nil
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
