package report

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

func conditionsOf(r receipts.Receipt) receipts.Conditions { return r.Conditions }

// List reports receipts, a row each.
func List(all []receipts.Receipt) Report {
	sets := mapped(all, conditionsOf)
	keys := columnsFor(sets)
	table := Table{Columns: slices.Concat([]string{"id", "measured", "label"}, keys, []string{"value", "metric", "status"}), Numeric: []string{"value"}}
	for _, r := range all {
		status := string(r.Status)
		if r.Reason != "" {
			status += ": " + cutTo(r.Reason, 70)
		}
		if r.Retracted != "" {
			status = "retracted: " + cutTo(r.Retracted, 70)
		}
		var measured string
		if r.MeasuredAt != nil {
			measured = r.MeasuredAt.Local().Format(time.DateTime)
		}
		table.Rows = append(table.Rows, slices.Concat([]string{r.ID, measured, r.Label}, valuesOf(r.Conditions, keys), []string{Number(r.Value), unit(r.Metric), status}))
	}
	return Report{Table: table.withoutEmptyColumns(), Context: contextOf(receipts.Shared(sets...)), Records: receiptRecords(all), Data: append([]receipts.Receipt{}, all...)}
}

func cutTo(text string, length int) string {
	if runes := []rune(text); len(runes) > length {
		return string(runes[:length-1]) + "…"
	}
	return text
}

var receiptColumns = []string{
	"id", "run", "round", "measured_at", "label", "status", "reason", "retracted", "metric", "better", "value", "samples", "peak_mem_gb", "mfu_percent", "note", "warnings",
}

func receiptFields(r receipts.Receipt, number func(*float64) string) []string {
	var round, measured string
	if r.Round != nil {
		round = strconv.Itoa(*r.Round)
	}
	if r.MeasuredAt != nil {
		measured = r.MeasuredAt.Format(time.RFC3339Nano)
	}
	return []string{
		r.ID, r.Run, round, measured, r.Label, string(r.Status), r.Reason, r.Retracted, r.Metric, string(r.Better), Exact(r.Value),
		strings.Join(mapped(r.Samples, func(sample float64) string { return Exact(&sample) }), " "), number(r.PeakMemGB), number(r.MFUPercent),
		r.Note, strings.Join(r.Warnings, "; "),
	}
}

func receiptRecords(all []receipts.Receipt) [][]string {
	keys := inReadingOrder(receipts.Conditions{}.With(mapped(all, conditionsOf)...).Keys())
	records := [][]string{withConditionColumns(receiptColumns, keys)}
	for _, r := range all {
		records = append(records, append(receiptFields(r, Exact), mapped(keys, func(key string) string { return r.Conditions[key] })...))
	}
	return records
}

// Show reports one receipt in full. Its raw output is in the JSON, and with raw
// in the other formats too.
func Show(r receipts.Receipt, raw bool) Report {
	table := Table{Columns: []string{"", "key", "value"}}
	section := func(name string, facts []Fact) {
		for _, fact := range facts {
			if fact.Value != "" {
				table.Rows, name = append(table.Rows, []string{name, fact.Name, fact.Value}), ""
			}
		}
	}
	var fields []Fact
	for i, value := range receiptFields(r, Number) {
		fields = append(fields, Fact{receiptColumns[i], value})
	}
	section("receipt", fields)
	for _, class := range []receipts.Class{receipts.Workload, receipts.Machine, receipts.Build, receipts.Environment} {
		section(string(class), factsOf(r.Conditions.Of(class)))
	}
	section("observed", mapped(slices.Sorted(maps.Keys(r.Observations)), func(name string) Fact {
		encoded, _ := json.Marshal(r.Observations[name]) // it came from JSON
		return Fact{name, strings.Trim(string(encoded), `"`)}
	}))
	result := strings.TrimSpace(Number(r.Value) + " " + unit(r.Metric))
	if r.Status != receipts.OK {
		result = string(r.Status) + ": " + r.Reason
	}
	report := Report{
		Headline: strings.TrimPrefix(rowName([]string{r.Label, r.Conditions["test"]})+": "+result, ": "),
		Table:    table, Records: receiptRecords([]receipts.Receipt{r}), Data: r,
	}
	if len(r.Command) > 0 {
		report.Listings = append(report.Listings, Listing{"Command:", CommandLine(r.Env, r.Command)})
	}
	for _, stream := range []Listing{{"Standard output", r.Stdout}, {"Standard error", r.Stderr}} {
		const shown = 8
		switch all := lines(stream.Text); {
		case stream.Text == "":
		case raw || len(all) <= shown:
			report.Listings = append(report.Listings, Listing{stream.Title + ":", stream.Text})
		default:
			title := fmt.Sprintf("%s, the last %d of %d lines (--raw shows all):", stream.Title, shown, len(all))
			report.Listings = append(report.Listings, Listing{title, strings.Join(all[len(all)-shown:], "\n")})
		}
	}
	return report
}

// Summary reports a run, a row for each cell and test. Its JSON and CSV are the receipts.
func Summary(run receipts.Run, all []receipts.Receipt) Report {
	var cells [][]receipts.Receipt
	positions, settings := map[string]int{}, settingsOf(all)
	for _, r := range all {
		key := fingerprint(settings(r), r.Metric, r.Lane)
		if _, seen := positions[key]; !seen {
			positions[key], cells = len(cells), append(cells, nil)
		}
		cells[positions[key]] = append(cells[positions[key]], r)
	}
	// A receipt that worked knows the most about its cell.
	sets := mapped(cells, func(cell []receipts.Receipt) receipts.Conditions {
		return cell[max(0, slices.IndexFunc(cell, func(r receipts.Receipt) bool { return r.Value != nil }))].Conditions
	})
	keys := columnsFor(sets)
	numeric := []string{"median", "min … max", "peak memory"}
	table := Table{Columns: slices.Concat(keys, []string{"median", "metric", "min … max", "peak memory", "launches"}), Numeric: numeric}
	var warnings, failures remarks
	names := map[string]bool{}
	for i, cell := range cells {
		name := rowName(valuesOf(sets[i], keys))
		names[name] = true
		for _, r := range cell {
			for _, warning := range r.Warnings {
				warnings.add(name, warning)
			}
			if r.Status != receipts.OK {
				failures.add(name, string(r.Status)+": "+r.Reason)
			} else if r.Value != nil && *r.Value <= 0 && receipts.IsTimeOrRate(r.Metric) {
				failures.add(name, "it measured "+Number(r.Value)+", which no time or rate can be")
			}
		}
		table.Rows = append(table.Rows, append(valuesOf(sets[i], keys), summarize(cell)...))
	}
	title := fmt.Sprintf("%s: %s (%s)", run.Sweep, Count(len(all), "receipt"), statuses(all))
	if len(all) == 0 {
		title = run.Sweep + ": nothing was measured"
	}
	if run.Interrupted {
		title += ", interrupted"
	}
	// Hundreds of rows that say "skipped" would bury the one reason for them all.
	if len(cells) > 1 && !slices.ContainsFunc(all, func(r receipts.Receipt) bool { return r.Status != receipts.Skipped || r.Reason != all[0].Reason }) {
		table = Table{}
	}
	shared := receipts.Shared(sets...)
	summary := Report{
		Headline: title, Table: table.withoutEmptyColumns(), Context: contextOf(shared, "run "+run.ID), Details: factsOf(shared),
		Warnings: warnings.list(len(names)), Notes: failures.list(len(names)), Records: receiptRecords(all), Data: append([]receipts.Receipt{}, all...),
	}
	if loads := Loads(all); len(loads) > 0 {
		return summary.withLoads(loads)
	}
	if run.Kind != receipts.ABRun {
		summary.Notes = append(summary.Notes, fastest(cells, sets, keys)...)
		if points, _ := CurvePoints(all, Axes{}); len(points) > 0 { // only axes that are asked for can be amiss
			summary.Drawn, summary.Notes = points, append(summary.Notes, allCrossovers(points)...)
		}
	}
	return summary
}

func summarize(cell []receipts.Receipt) []string {
	var values, peaks []float64
	for _, r := range cell {
		if r.Status == receipts.OK {
			values = append(values, *r.Value)
		}
		if r.Status == receipts.OK && r.PeakMemGB != nil {
			peaks = append(peaks, *r.PeakMemGB)
		}
	}
	var median, metric, spread, memory string
	if len(values) > 0 {
		median, metric = Number(new(stats.Median(values))), unit(cell[0].Metric)
	}
	if len(values) > 1 {
		spread = Number(new(slices.Min(values))) + " … " + Number(new(slices.Max(values)))
	}
	if len(peaks) > 0 {
		memory = strings.TrimPrefix(memoryChange(new(slices.Max(peaks))), "+")
	}
	return []string{median, metric, spread, memory, statuses(cell)}
}

func statuses(all []receipts.Receipt) string {
	counts := map[receipts.Status]int{}
	for _, r := range all {
		counts[r.Status]++
	}
	var parts []string
	for _, status := range []receipts.Status{receipts.OK, receipts.Invalid, receipts.Failed, receipts.Timeout, receipts.Skipped} {
		if counts[status] > 0 {
			parts = append(parts, fmt.Sprint(counts[status], " ", status))
		}
	}
	return strings.Join(parts, ", ")
}
