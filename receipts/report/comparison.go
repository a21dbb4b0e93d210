package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// A Question is what delta or ab was asked.
type Question struct {
	Base, Candidate string
	// Self is set if a side was compared with itself.
	Self bool
	// CanIgnore is set if the command that asked has --ignore.
	CanIgnore bool
	// Settle, if set, returns the command that would decide a row, or else advice.
	Settle func(receipts.Comparison) (command []string, advice string)
	// Repeat is the command that gives the report again.
	Repeat []string
	// Comment is set if the report is to be one, and Overall if programs get the overall rows too.
	Comment, Overall bool
	// Unshown are further rows, which need no conditions. They count in the headline and the overall figures.
	Unshown []receipts.Comparison
}

// QuestionOf names the sides of an A/B of which only the rows were kept.
func QuestionOf(rows []receipts.Comparison) Question {
	shared := receipts.Shared(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.Conditions })...)
	base := receipts.Shared(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.BaseOnly })...)
	candidate := receipts.Shared(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.CandidateOnly })...)
	// The runner, which is shared, says which settings are at their default and so tell nothing apart.
	keys := columnsFor([]receipts.Conditions{shared.With(base), shared.With(candidate)})
	name := func(side receipts.Conditions) string {
		named := receipts.Conditions{}
		for _, key := range keys {
			if base[key] != candidate[key] {
				named[key] = side[key]
			}
		}
		return selectorOf(named)
	}
	return Question{Base: cmp.Or(name(base), "the base"), Candidate: cmp.Or(name(candidate), "the candidate")}
}

// Comparisons reports the rows of delta or ab.
func Comparisons(question Question, all []receipts.Comparison) Report {
	data := append([]receipts.Comparison{}, all...)
	if question.Overall {
		data = append(data, Overall(all)...)
	}
	all = inOrderOfSettings(all)
	if question.Comment {
		all = movedFirst(all)
	}
	checks, rows := lo.FilterReject(all, func(row receipts.Comparison, _ int) bool { return IsCheck(row) })
	sets := mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.Conditions })
	counted := slices.Concat(rows, question.Unshown)
	keys, shared, means, sides := columnsFor(sets), receipts.Shared(sets...), shownOverall(counted), question.sideNames()
	figures := lo.Filter(means, func(mean receipts.Comparison, _ int) bool { return mean.Base != nil })
	report := Report{
		Headline: headline(question, counted) + overallClause(means) + checkClause(checks), Table: comparisonTable(rows, keys, sides, figures...),
		Context: contextOf(shared, evidence(rows)...), Details: comparisonFacts(shared, rows), Records: comparisonRecords(data), Data: data, Drawn: all,
	}
	if len(checks) > 0 {
		report.More = []Table{checkTable(checks, sides)}
	}
	var warnings, notes remarks
	var settling []string
	names := map[string]bool{}
	for _, row := range all {
		name := rowName(valuesOf(row.Conditions, keys))
		names[name] = true
		for _, warning := range row.Warnings {
			warnings.add(name, warning)
		}
		if note := explanation(row, question.CanIgnore); note != "" && !question.Self {
			notes.add(name, note)
		}
		if question.Settle != nil && hasRatio(row) && (row.Verdict == receipts.Inconclusive || row.Verdict == receipts.Unreplicated) {
			command, advice := question.Settle(row)
			if advice != "" {
				notes.add(name, advice)
			}
			if line := Shell(command...); line != "" && !slices.Contains(settling, line) {
				settling = append(settling, line)
			}
		}
	}
	report.Warnings, report.Notes = append(warnings.list(len(names)), unshownWarnings(question.Unshown)...), notes.list(len(names))
	if !question.Self {
		report.Notes = slices.Concat(report.Notes, lo.FlatMap(means, func(mean receipts.Comparison, _ int) []string { return mean.Warnings }), coverage(rows))
	}
	if len(settling) > 0 {
		report.Listings = append(report.Listings, Listing{"To settle it:", strings.Join(settling, "\n")})
	}
	if len(question.Repeat) > 0 {
		report.Listings = append(report.Listings, Listing{"To repeat it:", Shell(question.Repeat...)})
	}
	if question.Comment {
		return report.asComment(len(figures))
	}
	return report
}

// unshownWarnings gives each once, the commonest first.
func unshownWarnings(rows []receipts.Comparison) []string {
	all := lo.FlatMap(rows, func(row receipts.Comparison, _ int) []string { return row.Warnings })
	counts, warnings := lo.CountValues(all), lo.Uniq(all)
	slices.SortStableFunc(warnings, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	return mapped(warnings, func(warning string) string { return Count(counts[warning], "row") + " not shown: " + warning })
}

func headline(question Question, rows []receipts.Comparison) string {
	subject := question.Candidate + " against " + question.Base
	if question.Self {
		subject = cmp.Or(question.Base, "The sweep") + " against itself"
		if worst := slices.Max(append(mapped(rows, reach), 0)); worst > 0 && !math.IsInf(worst, 0) {
			subject += fmt.Sprintf(": this machine can see a change of about %.2g%%", worst)
			if !slices.ContainsFunc(rows, func(row receipts.Comparison) bool {
				return row.Verdict == receipts.Faster || row.Verdict == receipts.Slower
			}) {
				return subject
			}
		}
	}
	var parts []string
	for _, verdict := range receipts.Verdicts() {
		count := lo.CountBy(rows, func(row receipts.Comparison) bool { return row.Verdict == verdict })
		switch {
		case count == 0:
		case len(rows) == 1 && rows[0].DeltaPct != nil && (verdict == receipts.Faster || verdict == receipts.Slower):
			parts = append(parts, fmt.Sprintf("%s (%+.1f%%)", verdict, *rows[0].DeltaPct))
		case len(rows) == 1:
			parts = append(parts, string(verdict))
		case count == len(rows) && count == 2:
			parts = append(parts, string(verdict)+" in both tests")
		case count == len(rows):
			parts = append(parts, fmt.Sprintf("%s in all %d tests", verdict, count))
		case len(parts) == 0:
			parts = append(parts, fmt.Sprintf("%s in %d of %d tests", verdict, count, len(rows)))
		default:
			parts = append(parts, fmt.Sprintf("%s in %d", verdict, count))
		}
	}
	// A row that is not failed may still rest on only some of its launches.
	if slices.ContainsFunc(rows, func(row receipts.Comparison) bool { return row.Verdict != receipts.CandidateFailed && hasFailures(row) }) {
		parts = append(parts, "but some launches failed")
	}
	return subject + ": " + cmp.Or(strings.Join(parts, ", "), "nothing was measured")
}

var failureWarning = regexp.MustCompile(`^\d+ of the (base|candidate)'s .*launches did not (count|print)`)

func hasFailures(row receipts.Comparison) bool {
	return row.Base != nil && row.Candidate != nil && slices.ContainsFunc(row.Warnings, failureWarning.MatchString)
}

// coverage says how rare a stall or a crash could have gone unseen by the rows that ab let pass.
func coverage(rows []receipts.Comparison) []string {
	same := lo.Filter(rows, func(row receipts.Comparison, _ int) bool {
		return (row.Verdict == receipts.Same || row.Verdict == receipts.Faster) && lo.FromPtr(row.Method) == receipts.Sequential
	})
	if len(same) == 0 {
		return nil
	}
	rounds := slices.Min(mapped(same, func(row receipts.Comparison) int { return row.NCandidate }))
	return []string{fmt.Sprintf("%s is about the typical launch: %d rounds could miss a stall or a crash in up to %.2g%% of launches; --min-rounds looks longer",
		same[0].Verdict, rounds, math.Ceil(100*(1-math.Pow(0.05, 1/float64(rounds)))))}
}

// reach is the smallest change, in percent, that a row's interval would have set apart from none.
func reach(row receipts.Comparison) float64 {
	if row.CILowPct == nil || row.CIHighPct == nil {
		return math.Inf(1)
	}
	return 100 * (math.Sqrt((100+*row.CIHighPct)/(100+*row.CILowPct)) - 1)
}

func explanation(row receipts.Comparison, canIgnore bool) string {
	switch row.Verdict {
	case receipts.Inconclusive:
		if !hasRatio(row) {
			return ""
		}
		if smallest := reach(row); smallest < 1000 {
			return fmt.Sprintf("only a change of about %s%% or more could have been seen", Number(new(roundUp(max(smallest, row.MarginPct)))))
		}
		return "there are too few measurements to see a change of any size"
	case receipts.Unreplicated:
		return "each side was measured in one run, so the noise is unknown"
	case receipts.Confounded:
		differences := mapped(row.Differs, func(key string) string {
			if row.BaseOnly[key] == row.CandidateOnly[key] {
				return key + " was not the same in all launches"
			}
			return fmt.Sprintf("%s is %s against %s", key, cmp.Or(shortened(key, row.CandidateOnly[key]), "unset"), cmp.Or(shortened(key, row.BaseOnly[key]), "unset"))
		})
		if !canIgnore || row.BaseOnly[row.Differs[0]] == row.CandidateOnly[row.Differs[0]] {
			return strings.Join(differences, ", ")
		}
		return strings.Join(differences, ", ") + "; to accept that, add --ignore " + strings.Join(row.Differs, ",")
	default:
		return ""
	}
}

// hasRatio is false for a row that no number of launches would give an interval.
func hasRatio(row receipts.Comparison) bool {
	return lo.FromPtr(row.Base) > 0 && lo.FromPtr(row.Candidate) > 0
}

// roundUp keeps two digits at most, and never understates.
func roundUp(value float64) float64 {
	if value >= 10 {
		return math.Ceil(value)
	}
	return math.Ceil(value*10) / 10
}

// comparisonTable ends with the means.
func comparisonTable(rows []receipts.Comparison, keys []string, sides [2]string, means ...receipts.Comparison) Table {
	metrics := slices.Compact(slices.Sorted(slices.Values(mapped(rows, func(row receipts.Comparison) string { return unit(row.Metric) }))))
	heading := lo.Ternary(len(metrics) == 1, lo.FirstOrEmpty(metrics), "value")
	base, candidate := heading+" "+sides[0], heading+" "+sides[1]
	if rows = slices.Concat(rows, means); len(means) > 0 && !slices.Contains(keys, "test") {
		keys = append(slices.Clip(keys), "test")
	}
	numeric := []string{base, candidate, "difference", "change", "95% interval", "n", "memory"}
	table := Table{Columns: slices.Concat(keys, []string{"base is", "candidate is", "metric"}, numeric, []string{"verdict"}), Numeric: numeric}
	baseIs := sidesOfRows(rows, keys, func(row receipts.Comparison) receipts.Conditions { return row.BaseOnly })
	candidateIs := sidesOfRows(rows, keys, func(row receipts.Comparison) receipts.Conditions { return row.CandidateOnly })
	for i, row := range rows {
		var metric, difference, interval string
		if len(metrics) > 1 {
			metric = unit(row.Metric)
		}
		// Without an interval the change is plain arithmetic, and is shown as people work it out.
		change := formatted("%+.2f%%", row.DeltaPct)
		if row.CILowPct != nil && row.CIHighPct != nil {
			change, interval = formatted("%+.1f%%", row.DeltaPct), signed(*row.CILowPct)+" … "+signed(*row.CIHighPct)
		} else if difference = Number(row.Delta); lo.FromPtr(row.Delta) > 0 {
			difference = "+" + difference
		}
		n, verdict := strconv.Itoa(row.NBase), string(row.Verdict)
		if row.NBase != row.NCandidate {
			n += "/" + strconv.Itoa(row.NCandidate)
		}
		if row.Verdict == receipts.Confounded {
			verdict += " by " + strings.Join(row.Differs, ", ")
		}
		table.Rows = append(table.Rows, append(valuesOf(row.Conditions, keys), baseIs[i], candidateIs[i], metric, Number(row.Base), Number(row.Candidate),
			difference, change, interval, n, memoryChange(row.PeakMemDeltaGB), verdict))
	}
	return table.withoutEmptyColumns()
}

func signed(pct float64) string {
	if pct >= 1e4 {
		return "+∞"
	}
	return fmt.Sprintf("%+.1f", pct)
}

func memoryChange(gb *float64) string {
	if gb != nil && math.Abs(*gb) < 1 {
		return fmt.Sprintf("%+d MB", int(math.Round(*gb*1024)))
	}
	return formatted("%+.1f GB", gb)
}

// sidesOfRows says what each row's side is, where the shared conditions leave
// that open: under a wildcard, or when the row is confounded.
func sidesOfRows(rows []receipts.Comparison, shown []string, side func(receipts.Comparison) receipts.Conditions) []string {
	var sets []receipts.Conditions
	for _, row := range rows {
		if own := side(row); len(own) > 0 {
			sets = append(sets, row.Conditions.With(own))
		}
	}
	keys := columnsFor(sets)
	// Hand-kept labels that differ may name different things, and the headline does not give them.
	if !slices.Contains(keys, "label") {
		keys = append(keys, "label")
	}
	return mapped(rows, func(row receipts.Comparison) string {
		var terms []string
		for _, key := range keys {
			if value := side(row)[key]; value != "" && (receipts.ClassOf(key) != receipts.Build || !slices.Contains(shown, key)) {
				terms = append(terms, key+"="+shortened(key, value))
			}
		}
		return strings.Join(terms, ",")
	})
}

// evidence says where the rows come from.
func evidence(rows []receipts.Comparison) (parts []string) {
	var methods, runs []string
	leftOut := 0
	for _, row := range rows {
		methods = append(methods, map[receipts.Method]string{
			receipts.Sequential: "interleaved launches", receipts.PairedRounds: "interleaved rounds",
			receipts.RunsOfSides: "noise from repeated runs", receipts.History: "noise from the series' history",
		}[lo.FromPtr(row.Method)])
		runs = append(runs, lo.FromPtr(row.BaseRun), lo.FromPtr(row.CandidateRun))
		leftOut = max(leftOut, row.RunsLeftOut)
	}
	parts = slices.Compact(slices.Sorted(slices.Values(methods)))
	switch runs = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(runs))), func(run string) bool { return run == "" }); len(runs) {
	case 0:
	case 1:
		parts = append(parts, "run "+runs[0])
	case 2:
		parts = append(parts, "runs "+runs[0]+" and "+runs[1])
	default:
		parts = append(parts, Count(len(runs), "run"))
	}
	if leftOut > 0 {
		parts = append(parts, Count(leftOut, "other run")+" left out")
	}
	return parts
}

func comparisonFacts(shared receipts.Conditions, rows []receipts.Comparison) []Fact {
	bases := receipts.Shared(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.BaseOnly })...)
	candidates := receipts.Shared(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.CandidateOnly })...)
	facts := mapped(inReadingOrder(receipts.Varying(shared.With(bases).Significant(), shared.With(candidates).Significant())), func(key string) Fact {
		return Fact{key, cmp.Or(shortened(key, bases[key]), "unset") + " → " + cmp.Or(shortened(key, candidates[key]), "unset")}
	})
	return append(facts, factsOf(shared)...)
}

func comparisonRecords(rows []receipts.Comparison) [][]string {
	keys := inReadingOrder(receipts.Conditions{}.With(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.Conditions })...).Keys())
	header := []string{
		"metric", "base", "candidate", "delta", "delta_pct", "ci_low_pct", "ci_high_pct", "n_base", "n_candidate", "peak_mem_delta_gb",
		"verdict", "differs", "warnings", "method", "base_only", "candidate_only", "base_run", "candidate_run", "runs_left_out",
	}
	records := [][]string{withConditionColumns(header, keys)}
	for _, row := range rows {
		record := []string{
			row.Metric, Exact(row.Base), Exact(row.Candidate), Exact(row.Delta), Exact(row.DeltaPct), Exact(row.CILowPct), Exact(row.CIHighPct),
			strconv.Itoa(row.NBase), strconv.Itoa(row.NCandidate), Exact(row.PeakMemDeltaGB), string(row.Verdict),
			strings.Join(row.Differs, " "), strings.Join(row.Warnings, "; "), string(lo.FromPtr(row.Method)),
			selectorOf(row.BaseOnly), selectorOf(row.CandidateOnly), lo.FromPtr(row.BaseRun), lo.FromPtr(row.CandidateRun), strconv.Itoa(row.RunsLeftOut),
		}
		records = append(records, append(record, mapped(keys, func(key string) string { return row.Conditions[key] })...))
	}
	return records
}

// withConditionColumns keeps a condition from taking the name of another column.
func withConditionColumns(header, keys []string) []string {
	return slices.Concat(header, mapped(keys, func(key string) string {
		if slices.Contains(header, key) {
			return "conditions." + key
		}
		return key
	}))
}

func selectorOf(conditions receipts.Conditions) string {
	return receipts.Selector(mapped(inReadingOrder(conditions.Keys()), func(key string) receipts.Term { return receipts.Is(key, conditions[key]) })).String()
}
