package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// A Tuning is what a search of settings found.
type Tuning struct {
	Run    receipts.Run
	Metric string
	// Tried has the cell to recommend first, and then the best first.
	Tried []TunedCell
	// Settings are nil if no cell worked.
	Settings []TunedSetting
	// Rows are those of the fresh A/B, of the search's winner against the defaults. Refuted is set if it lost.
	Rows    []receipts.Comparison
	Refuted bool
	// Cells could be launched, and LeftOut more could not.
	Cells, LeftOut, Launches int
	// CutShort names the flag whose limit ended the search or its A/B, if one did.
	CutShort string
	// Command runs the best cell. Serves is set if it starts a server.
	Command  string
	Serves   bool
	Warnings []string
}

// A TunedCell is an element of tune's JSON.
type TunedCell struct {
	Conditions receipts.Conditions `json:"conditions"`
	// Settings are the keys that were searched, as the matrix spells them.
	Settings receipts.Conditions `json:"settings"`
	Metric   string              `json:"metric"`
	// Value is the search's estimate, and nil for a cell that failed.
	Value    *float64 `json:"value"`
	Launches int      `json:"launches"`
	// Status is ok, missed_slo or failed.
	Status        string   `json:"status"`
	Reason        string   `json:"reason"`
	Default       bool     `json:"default"`
	Ties          bool     `json:"ties"`
	ChangesOutput bool     `json:"changes_output"`
	Warnings      []string `json:"warnings"`
}

// A TunedSetting says what comes of changing one key of the best cell.
type TunedSetting struct {
	Key, Default, Best string
	// Ties cannot be told from Best, Behind are worse, by at most WorstPct, and Broken fail or miss the slo.
	Ties, Behind, Broken []string
	WorstPct             float64
}

// IsLoss reports whether the rows of an A/B show a loss, which the gains of other rows do not make up for.
func IsLoss(rows []receipts.Comparison) bool {
	gain := lo.SumBy(rows, func(row receipts.Comparison) float64 {
		return lo.Ternary(row.Better == receipts.Lower, -1.0, 1) * lo.FromPtr(row.DeltaPct)
	})
	return gain <= 0 && hasVerdict(rows, receipts.Slower) > 0
}

func hasVerdict(rows []receipts.Comparison, verdict receipts.Verdict) int {
	return lo.CountBy(rows, func(row receipts.Comparison) bool { return row.Verdict == verdict })
}

// Report leads with the verdict, and ends with the command.
func (t Tuning) Report() Report {
	t = t.withProvenGain()
	shared := receipts.Shared(mapped(t.Tried, func(c TunedCell) receipts.Conditions { return c.Conditions })...)
	r := Report{
		Headline: t.headline(), Table: t.settingsTable(), Warnings: t.Warnings, Notes: t.notes(), Data: append([]TunedCell{}, t.Tried...), Records: t.records(),
		Context: contextOf(shared, shared["test"], fmt.Sprintf("%d of %d cells in %s", len(t.Tried), t.Cells, Count(t.Launches, "launch")), "run "+t.Run.ID),
		Details: factsOf(shared),
	}
	if len(t.Tried) > 0 {
		r.More = []Table{t.cellsTable()}
	}
	if t.Settings == nil {
		return r
	}
	r.Warnings = slices.Concat(r.Warnings, t.Tried[0].Warnings)
	if len(t.Rows) > 0 {
		keys := columnsFor(mapped(t.Rows, func(row receipts.Comparison) receipts.Conditions { return row.Conditions }))
		r.More = append(r.More, comparisonTable(t.Rows, keys, [2]string{"defaults", "winner"}))
		for _, row := range t.Rows {
			r.Warnings = append(r.Warnings, row.Warnings...)
		}
	}
	if t.Tried[0].ChangesOutput {
		r.Warnings = append(r.Warnings, "the best cell changes the model's output; measure by how much with ab --check")
	}
	r.Warnings = lo.Uniq(r.Warnings)
	if t.Command != "" {
		r.Listings = []Listing{{lo.Ternary(t.Serves, "To serve it:", "Its command:"), t.Command}}
	}
	return r
}

// withProvenGain lets the last A/B overrule the search, which may have had too few launches to tell the defaults from the winner.
func (t Tuning) withProvenGain() Tuning {
	if t.Refuted || hasVerdict(t.Rows, receipts.Faster) == 0 {
		return t
	}
	t.Tried = mapped(t.Tried, func(c TunedCell) TunedCell { c.Ties = c.Ties && !c.Default; return c })
	isChanged := func(s TunedSetting) bool { return s.Best != s.Default }
	if at := slices.IndexFunc(t.Settings, isChanged); lo.CountBy(t.Settings, isChanged) == 1 && slices.Contains(t.Settings[at].Ties, t.Settings[at].Default) {
		t.Settings = slices.Clone(t.Settings)
		s := &t.Settings[at]
		if len(s.Behind) == 0 {
			s.WorstPct = 100 * (100/(100+lo.FromPtr(t.Rows[0].DeltaPct)) - 1)
		}
		s.Ties, s.Behind = lo.Without(s.Ties, s.Default), append(slices.Clip(s.Behind), s.Default)
	}
	return t
}

func (t Tuning) headline() string {
	if t.Settings == nil {
		if lo.SomeBy(t.Tried, func(c TunedCell) bool { return c.Value != nil }) {
			return "No cell that was tried meets the slo"
		}
		return "No cell has worked"
	}
	var changes []string
	for _, s := range t.Settings {
		if s.Best != s.Default {
			changes = append(changes, s.Key+"="+s.Best)
		}
	}
	name, faster := strings.Join(changes, " "), hasVerdict(t.Rows, receipts.Faster)
	defaults, _ := lo.Find(t.Tried, func(c TunedCell) bool { return c.Default })
	switch {
	case t.Refuted:
		return "Keep the defaults: the search's winner lost to them when it was measured again"
	case t.Tried[0].Default && len(t.Tried) == 1 && t.Cells > 1:
		return "Only the defaults were measured"
	case t.Tried[0].Default:
		return "Keep the defaults: no cell that was tried is better"
	case defaults.Status == "failed":
		return name + " is the best found; the defaults fail"
	case defaults.Status != "ok":
		return name + " is the best found that meets the slo; the defaults miss it"
	case faster+hasVerdict(t.Rows, receipts.Same) == 0 && !lo.SomeBy(t.Rows, func(row receipts.Comparison) bool { return row.CILowPct != nil }):
		return name + " is the best so far, and is not confirmed"
	case faster == 0:
		return "No gain is shown: " + name + " led the search, but cannot be told from the defaults"
	case len(t.Rows) > 1:
		return fmt.Sprintf("%s is better than the defaults in %d of %d tests, and worse in %d", name, faster, len(t.Rows), hasVerdict(t.Rows, receipts.Slower))
	}
	row := t.Rows[0]
	if row.CILowPct == nil {
		return fmt.Sprintf("%s is better than the defaults: %s against %s %s", name, Number(row.Candidate), Number(row.Base), unit(t.Metric))
	}
	return fmt.Sprintf("%s is better than the defaults: %s%% %s (%s … %s)", name, signed(*row.DeltaPct), unit(t.Metric), signed(*row.CILowPct), signed(*row.CIHighPct))
}

func (t Tuning) settingsTable() Table {
	table := Table{Columns: []string{"setting", "default", "best", "ties", "worse", "by up to", "fails"}, Numeric: []string{"by up to"}}
	for _, s := range t.Settings {
		worst := lo.Ternary(len(s.Behind) > 0, signed(s.WorstPct)+"%", "")
		table.Rows = append(table.Rows, []string{s.Key, s.Default, s.Best, strings.Join(s.Ties, " "), strings.Join(s.Behind, " "), worst, strings.Join(s.Broken, " ")})
	}
	return table.withoutEmptyColumns()
}

// cellsTable has the leaders and the defaults.
func (t Tuning) cellsTable() Table {
	const leaders = 5
	keys, figure := inReadingOrder(t.Tried[0].Settings.Keys()), lo.CoalesceOrEmpty(unit(t.Metric), "value")
	table := Table{Columns: slices.Concat(keys, []string{figure, "launches", "note"}), Numeric: []string{figure, "launches"}}
	for i, c := range t.Tried {
		if i >= leaders && !c.Default {
			continue
		}
		best := i == 0 && t.Settings != nil
		notes := lo.Compact([]string{
			lo.Ternary(best, "best", ""), lo.Ternary(c.Ties && !best, "ties", ""), lo.Ternary(c.Default, "defaults", ""), lo.Ternary(c.ChangesOutput, "changes the output", ""),
			lo.Ternary(c.Status == "failed", c.Status, c.Reason),
		})
		table.Rows = append(table.Rows, append(valuesOf(c.Settings, keys), Number(c.Value), strconv.Itoa(c.Launches), strings.Join(notes, ", ")))
	}
	return table.withoutEmptyColumns()
}

func (t Tuning) notes() (notes []string) {
	mattered, rest := lo.FilterReject(t.Settings, func(s TunedSetting, _ int) bool { return len(s.Behind)+len(s.Broken) > 0 })
	untried, rest := lo.FilterReject(rest, func(s TunedSetting, _ int) bool {
		return lo.EveryBy(t.Tried, func(c TunedCell) bool { return c.Settings[s.Key] == t.Tried[0].Settings[s.Key] })
	})
	for i, settings := range [][]TunedSetting{mattered, rest, untried} {
		if keys := mapped(settings, func(s TunedSetting) string { return s.Key }); len(keys) > 0 {
			notes = append(notes, []string{"what mattered: ", "no difference was seen from: ", "tried at one value alone: "}[i]+strings.Join(keys, "; "))
		}
	}
	if failed := lo.CountBy(t.Tried, func(c TunedCell) bool { return c.Status == "failed" }); failed > 0 {
		notes = append(notes, fmt.Sprintf("%s failed; see: benchd ls run=%s", Count(failed, "cell"), t.Run.ID))
	}
	if t.LeftOut > 0 {
		notes = append(notes, "left out, as unable to fit or to run as asked: "+Count(t.LeftOut, "cell"))
	}
	if t.Run.Interrupted {
		return append(notes, "it was interrupted")
	}
	if t.CutShort != "" {
		notes = append(notes, t.CutShort+" cut it short; with more, the answer may be better or surer")
	}
	return notes
}

func (t Tuning) records() [][]string {
	header, keys := []string{"metric", "value", "launches", "status", "reason", "default", "ties", "changes_output"}, inReadingOrder(lo.FirstOrEmpty(t.Tried).Settings.Keys())
	records := [][]string{withConditionColumns(header, keys)}
	for _, c := range t.Tried {
		record := []string{
			c.Metric, Exact(c.Value), strconv.Itoa(c.Launches), c.Status, c.Reason, strconv.FormatBool(c.Default), strconv.FormatBool(c.Ties), strconv.FormatBool(c.ChangesOutput),
		}
		records = append(records, append(record, mapped(keys, func(key string) string { return c.Settings[key] })...))
	}
	return records
}
