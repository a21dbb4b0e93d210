package pages

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/store"
)

// A badge shows a state by its word and its sign, and only then by its colour.
type badge struct{ Text, Tone, Sign string }

// badgeOf knows the states of receipts, verdicts, runs, jobs, devices and alerts.
func badgeOf(state string) *badge {
	tone, sign := "neutral", "○"
	switch state {
	case "ok", "finished", "fixed", "unbeaten":
		tone, sign = "good", "✓"
	case "faster", "better":
		tone, sign = "good", "▲"
	case "slower", "worse":
		tone, sign = "bad", "▼"
	case "failed", "failing", "timeout", "refused", "offline", "missed":
		tone, sign = "bad", "✕"
	case "confirmed":
		tone, sign = "bad", "●"
	case "open", "invalid", "confounded", "stalled", "overdue", "interrupted", "unfinished", "retracted", "some failed", "tests missing":
		tone, sign = "warn", "!"
	case "running", "busy", "cancelling":
		tone, sign = "busy", "●"
	case "same":
		sign = "="
	case "inconclusive", "unreplicated":
		sign = "?"
	case "skipped", "cancelled", "dismissed", "unmatched":
		sign = "–"
	case "accepted":
		sign = "✓"
	}
	return &badge{state, tone, sign}
}

// A cell is a value in a table or in a list of facts.
type cell struct {
	Text, Link, Detail string
	Code               bool
	Badge              *badge
	// Spark is the path of a small chart.
	Spark string
}

// IsPlain lets a table's template skip the tests that most cells fail.
func (c cell) IsPlain() bool { return c == cell{Text: c.Text} }

// Wraps is true of a cell that is too long for one line. Nothing is ever cut, since the end may be all that differs.
func (c cell) Wraps() bool { return len(c.Text) > 24 || c.Detail != "" }

type column struct {
	Name    string
	Numeric bool
}

type table struct {
	Title   string
	Columns []column
	Rows    [][]cell
}

func columns(names []string, numeric ...string) []column {
	return mapped(names, func(name string) column { return column{name, slices.Contains(numeric, name)} })
}

func texts(values ...string) []cell {
	return mapped(values, func(value string) cell { return cell{Text: value} })
}

// mostRows bounds a report's table on a page. Its downloads have every row.
const mostRows = 300

func tableOf(title string, from report.Table) table {
	rows := mapped(from.Rows[:min(len(from.Rows), mostRows)], func(row []string) []cell { return texts(row...) })
	return table{title, columns(from.Columns, from.Numeric...), rows}
}

// beside joins tables that have the same rows.
func beside(parts ...table) table {
	whole := table{Rows: make([][]cell, len(parts[0].Rows))}
	for _, part := range parts {
		whole.Columns = append(whole.Columns, part.Columns...)
		for i, row := range part.Rows {
			whole.Rows[i] = append(whole.Rows[i], row...)
		}
	}
	return whole
}

// cutNote says how much of a long table is shown, or is empty.
func cutNote(rows int) string {
	if rows <= mostRows {
		return ""
	}
	return fmt.Sprintf("Only %d of the %d rows are shown. Markdown, CSV and JSON have them all.", mostRows, rows)
}

// withoutEmptyColumns drops the columns that no row fills.
func (t table) withoutEmptyColumns() table {
	for i := len(t.Columns) - 1; i >= 0; i-- {
		if !slices.ContainsFunc(t.Rows, func(row []cell) bool { return row[i] != cell{} }) {
			t.Columns = slices.Delete(t.Columns, i, i+1)
			for j, row := range t.Rows {
				t.Rows[j] = slices.Delete(row, i, i+1)
			}
		}
	}
	return t
}

type fact struct {
	Name  string
	Value cell
}

// known drops the facts that have no value.
func known(facts ...fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Value.Text == "" && f.Value.Badge == nil })
}

func factsOf(facts []report.Fact) []fact {
	return mapped(facts, func(f report.Fact) fact { return fact{f.Name, cell{Text: f.Value}} })
}

// A group is the conditions of one class.
type group struct {
	Name  receipts.Class
	Facts []fact
}

func groupsOf(conditions receipts.Conditions) (groups []group) {
	for _, class := range []receipts.Class{receipts.Workload, receipts.Machine, receipts.Build, receipts.Environment} {
		if own := conditions.Of(class); len(own) > 0 {
			groups = append(groups, group{class, factsOf(report.Facts(own))})
		}
	}
	return groups
}

// A tile is one figure at the head of a page.
type tile struct{ Name, Value, Detail, Tone, Link string }

// An empty stands where there is nothing to show, and says what to do next.
type empty struct{ Title, Advice, Command string }

func refuse(format string, args ...any) error {
	return &store.QueryError{Message: fmt.Sprintf(format, args...)}
}

func clock(moment *time.Time) string {
	if moment == nil {
		return ""
	}
	return moment.Local().Format("2006-01-02 15:04")
}

func day(moment time.Time) string { return moment.Local().Format("2 Jan 2006") }

func ago(moment time.Time) string {
	switch since := time.Since(moment); {
	case since < time.Minute:
		return "just now"
	case since < time.Hour:
		return report.Count(int(since.Minutes()), "minute") + " ago"
	case since < 48*time.Hour:
		return report.Count(int(since.Hours()), "hour") + " ago"
	default:
		return report.Count(int(since.Hours()/24), "day") + " ago"
	}
}

func measure(value *float64, metric string) string {
	if value == nil {
		return ""
	}
	if metric == receipts.PeakMemory {
		return report.Size(value)
	}
	return report.Number(value) + " " + report.Unit(metric)
}

func percent(change *float64) string {
	if change == nil {
		return ""
	}
	return strings.Replace(fmt.Sprintf("%+.1f%%", *change), "-", "−", 1)
}

// axisTitle names a metric, with the way in which it improves.
func axisTitle(metric string, better receipts.Direction) string {
	if metric == receipts.TokensPerSecond {
		metric = "tokens per second"
	}
	return fmt.Sprintf("%s (%s is better)", metric, better)
}

// joined leaves out the empty parts.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	return lo.Map(items, func(item From, _ int) To { return convert(item) })
}
