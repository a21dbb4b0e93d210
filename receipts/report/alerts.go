package report

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// AlertSummary words the verdict of an alert that has steps. reason is that of its first step's receipt.
func AlertSummary(alert receipts.Alert, reason string) string {
	step := alert.Steps[0]
	size := "from " + Number(step.Before) + " to " + Number(step.After)
	if step.DeltaPct != nil {
		size = fmt.Sprintf("by %.1f%%", math.Abs(*step.DeltaPct))
	}
	verb := map[bool]string{false: " is ", true: " has drifted "}[step.Drift]
	summary := seriesName(step)
	switch {
	case step.Missing:
		summary += " has stopped appearing"
	case alert.Kind == receipts.AlertFailed:
		summary += " began to fail"
		if step.NFailed < step.NLaunches {
			summary += fmt.Sprintf(" in %d of %d launches", step.NFailed, step.NLaunches)
		}
		if reason != "" {
			summary += " (" + cutTo(reason, 200) + ")"
		}
	case alert.Kind == receipts.AlertMemory:
		summary += fmt.Sprintf(" takes more memory %s (%s GB, from %s)", size, Number(step.After), Number(step.Before))
	default:
		summary += verb + string(alert.Kind) + " " + size
	}
	if step.Guessed {
		summary += " (" + guessOf(step) + ")"
	}
	if more := len(alert.Steps) - 1; more > 0 {
		summary += fmt.Sprintf(", along with %d more series", more)
	}
	return summary + "; " + cause(alert)
}

func seriesName(step receipts.Step) string {
	const mostSettings = 5
	c := step.Conditions
	words := []string{step.Lane, c["model"], c["quant"], c["test"], c["condition"]}
	for _, key := range c.Of(receipts.Workload).With(receipts.Conditions{"runner": c["runner"]}).Significant().Keys() {
		if !slices.Contains([]string{"model", "quant", "test", "condition", "runner", "weights", "n_gpu_layers", "n_threads", "repetitions"}, key) && len(words) < 5+mostSettings {
			words = append(words, key+"="+cutTo(c[key], 40))
		}
	}
	name := cmp.Or(rowName(words), step.Metric)
	if place := cmp.Or(c["host"], c["pool"]); place != "" {
		name += " on " + place
	}
	return name
}

func cause(alert receipts.Alert) string {
	changed, measured := Changed(alert.Changed), len(alert.Evidence) > 0
	switch blame, search := lo.FromPtr(alert.Blame), alert.Bisection; {
	case search != nil && search.Commit != nil:
		return fmt.Sprintf("the cause is commit %.12s, %q", *search.Commit, search.Candidates[0].Subject)
	case search != nil && len(search.Candidates) > 0:
		return fmt.Sprintf("the cause is one of the %s in %.12s..%.12s", Count(len(search.Candidates), "commit"), search.Good, search.Bad)
	case blame == receipts.BlameBuild:
		return "an A/B confirms that it is the build: " + changed
	case blame == receipts.BlameMachine && measured:
		return "the old build is as slow now, so it is the machine, where this changed: " + changed
	case blame == receipts.BlameModel && measured:
		return "the old build is as slow now, and this changed: " + changed
	case blame != "":
		return "no new build came with it, but this did: " + changed
	case measured:
		return "an A/B of the two builds did not bear it out; what changed: " + changed
	}
	return "what changed: " + changed
}

func isImprovement(a receipts.Alert) bool { return a.Kind == receipts.AlertFaster && !a.State.Active() }

func alertsHeadline(alerts []receipts.Alert) string {
	var parts []string
	active := 0
	for _, state := range receipts.AlertStates() {
		count := len(slices.DeleteFunc(slices.Clone(alerts), func(a receipts.Alert) bool { return a.State != state || isImprovement(a) }))
		if count > 0 {
			parts = append(parts, fmt.Sprint(count, " ", state))
		}
		if state.Active() {
			active += count
		}
	}
	if better := lo.CountBy(alerts, isImprovement); better > 0 {
		parts = append(parts, Count(better, "improvement"))
	}
	headline := cmp.Or(map[int]string{0: "no alert needs attention", 1: "1 alert needs attention"}[active], fmt.Sprint(active, " alerts need attention"))
	if len(parts) > 0 {
		headline += " (" + strings.Join(parts, ", ") + ")"
	}
	return headline
}

// Alerts lists alerts, a row each.
func Alerts(alerts []receipts.Alert) Report {
	report := Report{Headline: alertsHeadline(alerts), Data: append([]receipts.Alert{}, alerts...), Records: [][]string{{
		"id", "kind", "state", "summary", "sweep", "host", "at", "raised_at", "updated_at", "n_series", "delta_pct", "blame", "commit", "changed", "command", "note",
	}}}
	table := Table{Columns: []string{"id", "state", "kind", "since", "sweep", "summary"}, Numeric: []string{"id"}}
	for _, a := range alerts {
		id := strconv.FormatInt(a.ID, 10)
		summary := a.Summary
		if a.Note != nil {
			summary += " (note: " + cutTo(*a.Note, 80) + ")"
		}
		table.Rows = append(table.Rows, []string{id, string(a.State), string(a.Kind), minute(a.At), lo.FromPtr(a.Sweep), summary})
		report.Records = append(report.Records, []string{
			id, string(a.Kind), string(a.State), a.Summary, lo.FromPtr(a.Sweep), lo.FromPtr(a.Host), exactTime(a.At), exactTime(a.RaisedAt), exactTime(a.UpdatedAt),
			strconv.Itoa(len(a.Steps)), Exact(a.DeltaPct), string(lo.FromPtr(a.Blame)), lo.FromPtr(a.Commit), Changed(a.Changed), Shell(a.Command...), lo.FromPtr(a.Note),
		})
	}
	report.Table = table.withoutEmptyColumns()
	return report
}

// WriteDigest writes the list in Markdown, and then each alert that needs attention in full.
func WriteDigest(w io.Writer, list Report, alerts []receipts.Alert) error {
	const mostInFull, mostSeries = 20, 10
	blocks := list.markdown()
	for _, alert := range alerts[:min(len(alerts), mostInFull)] {
		if alert.State.Active() {
			blocks = slices.Concat(blocks, []string{"---"}, alertInFull(alert, mostSeries).markdown())
		}
	}
	return writeBlocks(w, blocks)
}

// Alert reports all that is known of one.
func Alert(alert receipts.Alert) Report { return alertInFull(alert, math.MaxInt) }

func alertInFull(alert receipts.Alert, mostSeries int) Report {
	report := Report{
		Headline: fmt.Sprintf("alert %d, %s: %s", alert.ID, alert.State, alert.Summary), Context: contextOf(alert.Conditions), Details: factsOf(alert.Conditions),
		Records: Alerts([]receipts.Alert{alert}).Records, Data: alert,
	}
	if len(alert.Steps) > 0 {
		report.Table = stepTable(alert.Steps[:min(len(alert.Steps), mostSeries)])
	}
	if more := len(alert.Steps) - mostSeries; more > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("%d more series: benchd alerts show %d", more, alert.ID))
	}
	for _, event := range alert.History {
		report.Notes = append(report.Notes, strings.TrimSuffix(fmt.Sprintf("%s: %s by %s: %s", minute(event.At), event.State, event.By, lo.FromPtr(event.Note)), ": "))
	}
	if len(alert.Evidence) > 0 {
		keys := columnsFor(mapped(alert.Evidence, func(row receipts.Comparison) receipts.Conditions { return row.Conditions }))
		report.Listings = append(report.Listings, Listing{"Measured again, interleaved, in run " + lo.FromPtr(alert.Confirmation) + ":", comparisonTable(alert.Evidence, keys, QuestionOf(alert.Evidence).sideNames()).text()})
	}
	if alert.Bisection != nil {
		search := Bisection(*alert.Bisection)
		report.Listings = append(report.Listings, Listing{"Bisected: " + search.Headline, search.Table.text()})
	}
	if len(alert.Command) > 0 {
		report.Listings = append(report.Listings, Listing{"To see it again:", Shell(alert.Command...)})
	}
	return report
}

// Slack reads these three as markup everywhere, and inside a code block nothing else.
var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'", "@", "@\u2060")

// AlertForSlack writes an alert as the text of a message, with a link to its page if that is known.
func AlertForSlack(alert receipts.Alert, page *string) string {
	const mostSeries, longestBlock = 5, 1500
	report := alertInFull(alert, mostSeries)
	// Backticks would end a block, and a command has to stay as it is.
	block := func(text string) string {
		escaped := slackEscapes.Replace(strings.Join(mapped(lines(text), Plain), "\n"))
		return "```\n" + strings.ReplaceAll(escaped, "@\u2060", "@") + "\n```"
	}
	parts := []string{slackEscapes.Replace(Plain(cutTo("benchd "+report.Headline, longestBlock))), slackEscapes.Replace(Plain(cutTo(report.Context, longestBlock)))}
	if len(report.Table.Rows) > 0 {
		parts = append(parts, block(report.Table.text()))
	}
	for _, listing := range report.Listings {
		parts = append(parts, slackEscapes.Replace(Plain(listing.Title)), block(listing.Text))
	}
	if page != nil {
		parts = append(parts, slackEscapes.Replace(Plain(*page)))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}
