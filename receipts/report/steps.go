package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

const nothingChanged = "nothing that was recorded"

// Changed says in words what changed at a step.
func Changed(changes receipts.Changes) string {
	var parts []string
	has := func(key string) bool { _, ok := changes[key]; return ok }
	keys := make([]string, 0, len(changes))
	for key := range changes {
		keys = append(keys, key)
	}
	for _, key := range inReadingOrder(keys) {
		before, after := cmp.Or(shortened(key, lo.FromPtr(changes[key][0])), "unset"), cmp.Or(shortened(key, lo.FromPtr(changes[key][1])), "unset")
		switch {
		// These go without saying.
		case key == "build" && has("commit") && after == lo.FromPtr(changes["commit"][1]),
			key == "build_hash" && (has("commit") || has("build")), key == "model_size" && has("model_hash"):
		case key == "commit" && changes[key][0] != nil && changes[key][1] != nil:
			parts = append(parts, "commits "+before+".."+after)
		default:
			name := cmp.Or(map[string]string{"build_hash": "build", "model_hash": "model file", "power_limit_w": "power limit (W)"}[key], key)
			parts = append(parts, name+" "+before+" → "+after)
		}
	}
	return cmp.Or(strings.Join(parts, ", "), nothingChanged)
}

// Steps reports steps, which are newest first.
func Steps(steps []receipts.Step, marginPct float64, since time.Time) Report {
	worse := len(slices.DeleteFunc(slices.Clone(steps), func(step receipts.Step) bool { return !step.Worse }))
	margin := "of more than " + Exact(&marginPct) + "%"
	if marginPct == 0 {
		margin = "of any size"
	}
	if !since.IsZero() {
		margin += since.Format(" since 2006-01-02 15:04")
	}
	report := Report{Headline: "no series has a step " + margin, Records: stepRecords(steps), Data: append([]receipts.Step{}, steps...)}
	if len(steps) > 0 {
		report.Headline = fmt.Sprintf("%s %s: %d for the worse, %d for the better", Count(len(steps), "step"), margin, worse, len(steps)-worse)
		report.Table, report.Context = stepTable(steps), contextOf(receipts.Shared(mapped(steps, seriesOf)...))
	}
	report.Warnings = lo.Uniq(lo.FilterMap(steps, func(step receipts.Step, _ int) (string, bool) { return guessOf(step), step.Guessed }))
	return report
}

func guessOf(step receipts.Step) string {
	return "a higher " + step.Metric + " is taken to be better, though nobody has said so"
}

func seriesOf(step receipts.Step) receipts.Conditions {
	return step.Conditions.Of(receipts.Workload, receipts.Machine)
}

func stepTable(steps []receipts.Step) Table {
	keys := columnsFor(mapped(steps, seriesOf))
	numeric := []string{"before", "after", "change"}
	table := Table{Columns: slices.Concat([]string{"at", "series"}, keys, []string{"build", "metric"}, numeric, []string{"is", "what changed"}), Numeric: numeric}
	// Builds that run side by side are series with the same conditions.
	seriesNamed := map[string]string{}
	twins := slices.ContainsFunc(steps, func(step receipts.Step) bool {
		name := fmt.Sprintf("%q %q %s", seriesOf(step), step.Lane, step.Metric)
		seriesNamed[name] = cmp.Or(seriesNamed[name], step.Series)
		return seriesNamed[name] != step.Series
	})
	for _, step := range steps {
		var build string
		if twins {
			build = step.Conditions["build"]
		}
		table.Rows = append(table.Rows, slices.Concat([]string{minute(step.At), step.Lane}, valuesOf(step.Conditions, keys), []string{
			build, unit(step.Metric), Number(step.Before), Number(step.After), formatted("%+.1f%%", step.DeltaPct), direction(step), Changed(step.Changed),
		}))
	}
	return table.withoutEmptyColumns()
}

func minute(at time.Time) string { return at.Local().Format("2006-01-02 15:04") }

func direction(step receipts.Step) string {
	words := map[bool]string{true: "slower", false: "faster"}
	if step.Metric == receipts.PeakMemory {
		words = map[bool]string{true: "more memory", false: "less memory"}
	}
	switch {
	case step.Missing:
		return "missing"
	case step.After == nil:
		return "failing"
	case step.Drift:
		return words[step.Worse] + ", drifting since " + step.BeforeAt.Local().Format(time.DateOnly)
	}
	return words[step.Worse]
}

func stepRecords(steps []receipts.Step) [][]string {
	keys := receipts.Conditions{}.With(mapped(steps, func(step receipts.Step) receipts.Conditions { return step.Conditions })...).Keys()
	records := [][]string{withConditionColumns([]string{
		"series", "metric", "better", "at", "before_at", "before", "after", "delta_pct", "worse", "drift", "changed", "run", "receipt", "before_run",
	}, keys)}
	for _, step := range steps {
		records = append(records, append([]string{
			step.Series, step.Metric, string(step.Better), exactTime(step.At), exactTime(step.BeforeAt), Exact(step.Before), Exact(step.After), Exact(step.DeltaPct),
			strconv.FormatBool(step.Worse), strconv.FormatBool(step.Drift), Changed(step.Changed), step.Run, step.Receipt, step.BeforeRun,
		}, mapped(keys, func(key string) string { return step.Conditions[key] })...))
	}
	return records
}

func exactTime(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }
