package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// meaninglessLoss has to stand beside any loss of a rung with LossMeaningless.
const meaninglessLoss = receipts.MeaninglessLoss + "; neither do the marks that rest on it"

// OfRun reports a run in the form that suits it: a ladder, attention against
// length, or else a row for each cell and test.
func OfRun(run receipts.Run, all []receipts.Receipt) Report {
	about := subject{title: titleOf(run), runs: "run " + run.ID, selector: receipts.Selector{receipts.Is("run", run.ID)}}
	if points := AttentionPoints(all); len(points) > 0 {
		return attention(about, points)
	}
	if rungs := Rungs(all); len(rungs) > 0 {
		return ladder(about, rungs)
	}
	own := slices.DeleteFunc(standing(all), func(r receipts.Receipt) bool { return r.Run != run.ID })
	Sort(own)
	run.Sweep, run.Interrupted = titleOf(run), false
	summary := Summary(run, own)
	// Each imported file is a run, so a folder with a file for each quant is several.
	if shared := receipts.Shared(mapped(own, conditionsOf)...); run.Kind == receipts.ImportedRun && shared["model"] != "" && shared["quant"] != "" {
		summary.Notes = append(summary.Notes, "to see it beside the quants of other runs: "+Shell("benchd", "report", receipts.Selector{receipts.Is("model", shared["model"])}.String()))
	}
	return summary
}

// OfSelection reports what a selector found in any number of runs, as attention
// against length, as a ladder or as curves. The result is false if it is none of these.
func OfSelection(selector receipts.Selector, all []receipts.Receipt) (Report, bool) {
	about := subject{title: selector.String(), selector: selector}
	timed := slices.DeleteFunc(slices.Clone(all), isLoss)
	if runs := lo.PartitionBy(timed, func(r receipts.Receipt) string { return r.Run }); len(runs) == 1 {
		about.runs = "run " + timed[0].Run
	} else {
		about.runs = Count(len(runs), "run")
	}
	if points := AttentionPoints(all); len(points) > 0 {
		return attention(about, points), true
	}
	if rungs := Rungs(slices.DeleteFunc(slices.Clone(all), func(r receipts.Receipt) bool { return !isLoss(r) && !timesAQuant(r) })); len(rungs) > 0 {
		return ladder(about, rungs), true
	}
	curves, ok, _ := OfCurves(about.title, all, Axes{}) // only axes that are asked for can be amiss
	return curves, ok
}

// A subject is what a report is about: one run, or what a selector found.
type subject struct {
	title, runs string
	selector    receipts.Selector
}

// Shortfalls says what keeps a run's report from being that of the whole sweep.
func Shortfalls(run receipts.Run, all []receipts.Receipt) (notes []string) {
	switch {
	case run.Interrupted:
		notes = append(notes, "the run was interrupted")
	case run.FinishedAt == nil && run.Kind != receipts.ImportedRun:
		notes = append(notes, "the run has not finished")
	}
	if retracted := len(slices.DeleteFunc(slices.Clone(all), func(r receipts.Receipt) bool { return r.Retracted == "" })); retracted > 0 {
		notes = append(notes, "left out as retracted: "+Count(retracted, "receipt"))
	}
	return notes
}

func titleOf(run receipts.Run) string {
	if run.Sweep == "" {
		return "run " + run.ID
	}
	return run.Sweep
}

func ladder(about subject, rungs []Rung) Report {
	tests := RungTests(rungs)
	loss := []string{"KL divergence", "perplexity", "same top"}
	var warnings, failures remarks
	if !slices.ContainsFunc(rungs, func(r Rung) bool { return r.KLDivergence != nil && !r.LossMeaningless }) {
		loss = []string{"KL (meaningless)", "perplexity (meaningless)", "same top (meaningless)"}
	}
	figures := slices.Concat([]string{"size", "bits"}, mapped(tests, func(test string) string { return strings.TrimSpace(test + " t/s") }),
		[]string{"GPU layers", "memory", "buffers", "tokens/J"}, loss)
	table := Table{Columns: slices.Concat([]string{"ladder", "quant"}, figures, []string{"choice"}), Numeric: figures}
	unmeasured := slices.ContainsFunc(rungs, func(r Rung) bool { return r.PeakMemGB == nil && r.ReportedGB != nil })
	for _, rung := range rungs {
		var layers, buffers string
		if unmeasured {
			buffers = Size(rung.ReportedGB)
		}
		if rung.ladder["n_gpu_layers"] == "fit" && rung.Conditions["gpu_count"] != "0" {
			layers = rung.Conditions["n_gpu_layers"]
		}
		table.Rows = append(table.Rows, slices.Concat(
			[]string{rung.Group, rung.Quant, Size(rung.SizeGB), formatted("%.2f", rung.BitsPerWeight)},
			mapped(tests, func(test string) string { return Number(rung.speedOf(test)) }),
			[]string{layers, Size(rung.PeakMemGB), buffers, Number(rung.TokensPerJoule)},
			[]string{formatted("%.6f", rung.KLDivergence), formatted("%.3f", rung.Perplexity), formatted("%.1f%%", rung.SameTopPct), rung.choice()}))
		name := rowName([]string{rung.Group, rung.Quant})
		for _, warning := range rung.Warnings {
			warnings.add(name, warning)
		}
		for _, failure := range rung.Failures {
			failures.add(name, failure)
		}
	}
	shared := receipts.Shared(mapped(rungs, func(r Rung) receipts.Conditions { return r.Conditions })...)
	report := Report{
		Headline: about.title + ": " + ladderHeadline(rungs), Table: table.withoutEmptyColumns(), Context: contextOf(shared, about.runs), Details: factsOf(shared),
		Warnings: warnings.list(len(rungs)), Notes: failures.list(len(rungs)), Records: ladderRecords(rungs, tests), Data: rungs,
	}
	if slices.ContainsFunc(rungs, func(r Rung) bool { return r.LossMeaningless }) {
		report.Warnings = slices.Insert(report.Warnings, 0, meaninglessLoss)
	}
	report.Notes = append(report.Notes, ladderNotes(about, rungs)...)
	return report
}

func ladderNotes(about subject, rungs []Rung) (notes []string) {
	references := slices.DeleteFunc(mapped(rungs, func(r Rung) string { return formatted("%.3f", r.ReferencePerplexity) }), func(text string) bool { return text == "" })
	if references = slices.Compact(references); len(references) == 1 {
		notes = append(notes, "the reference's own perplexity is "+references[0])
	}
	if !slices.ContainsFunc(rungs, func(r Rung) bool { return r.KLDivergence != nil }) {
		note := "no loss is known, so the marks ignore it"
		if !slices.ContainsFunc(rungs, func(r Rung) bool { return r.lossTried }) {
			note += `; a sweep measures it with "quality: {text: FILE}"`
		}
		notes = append(notes, note)
	}
	timed := slices.DeleteFunc(slices.Clone(rungs), func(r Rung) bool { return len(r.Speeds) == 0 })
	if len(timed) > 1 && timed[0].Group == timed[1].Group {
		where := slices.DeleteFunc(slices.Clone(about.selector), func(term receipts.Term) bool { return term.Key() == "quant" || term.Key() == "metric" })
		where = append(where, receipts.Is("metric", receipts.TokensPerSecond))
		delta := []string{"benchd", "delta", "quant=" + timed[0].Quant, "quant=" + timed[1].Quant, "--where", where.String()}
		if timed[0].Conditions["n_gpu_layers"] != timed[1].Conditions["n_gpu_layers"] {
			delta = append(delta, "--ignore", "n_gpu_layers")
		}
		notes = append(notes, "speeds are medians; to see whether two differ by more than noise: "+Shell(delta...))
	}
	return notes
}

func (r Rung) choice() string {
	switch {
	case r.Unbeaten == nil:
		return ""
	case *r.Unbeaten:
		return "unbeaten"
	case len(r.BeatenBy) > 2:
		return fmt.Sprintf("beaten by %s and %d more", r.BeatenBy[0], len(r.BeatenBy)-1)
	}
	return "beaten by " + strings.Join(r.BeatenBy, ", ")
}

func ladderHeadline(rungs []Rung) string {
	criteria := "speed and size"
	if slices.ContainsFunc(rungs, func(r Rung) bool { return r.KLDivergence != nil }) {
		criteria = "speed, size and loss"
	}
	var unbeaten []string
	for _, rung := range rungs {
		if lo.FromPtr(rung.Unbeaten) {
			unbeaten = append(unbeaten, rung.Quant)
		}
	}
	switch groups := len(lo.PartitionBy(rungs, func(r Rung) string { return r.Group })); {
	case len(unbeaten) == 0:
		return "no quant can be marked, since none has its " + criteria + " known"
	case groups == len(rungs) && groups > 1:
		return "no two quants were measured under like conditions, so none is compared"
	case len(unbeaten) == len(rungs) && len(rungs) > 1:
		return "no quant beats another on " + criteria + " at once, so each is a trade"
	case groups > 1:
		return fmt.Sprintf("in %d ladders, %d of %d rungs are unbeaten on %s", groups, len(unbeaten), len(rungs), criteria)
	}
	return fmt.Sprintf("unbeaten on %s, of %s: %s", criteria, Count(len(rungs), "quant"), strings.Join(unbeaten, ", "))
}

func ladderRecords(rungs []Rung, tests []string) [][]string {
	records := [][]string{slices.Concat([]string{
		"group", "model", "quant", "size_gb", "bits_per_weight", "prompt_tok_per_sec", "generation_tok_per_sec", "peak_mem_gb", "reported_gb", "tokens_per_joule",
		"kl_divergence", "perplexity", "same_top_pct", "reference_perplexity", "loss_meaningless", "unbeaten", "beaten_by", "failures", "warnings", "n_gpu_layers",
	}, mapped(tests, func(test string) string { return "tok_per_sec." + test }))}
	for _, r := range rungs {
		var unbeaten string
		if r.Unbeaten != nil {
			unbeaten = strconv.FormatBool(*r.Unbeaten)
		}
		records = append(records, slices.Concat([]string{r.Group, r.Model, r.Quant},
			mapped([]*float64{r.SizeGB, r.BitsPerWeight, r.Prompt, r.Generation, r.PeakMemGB, r.ReportedGB, r.TokensPerJoule, r.KLDivergence, r.Perplexity, r.SameTopPct, r.ReferencePerplexity}, Exact),
			[]string{strconv.FormatBool(r.LossMeaningless), unbeaten, strings.Join(r.BeatenBy, " "), strings.Join(r.Failures, "; "), strings.Join(r.Warnings, "; "), r.Conditions["n_gpu_layers"]},
			mapped(tests, func(test string) string { return Exact(r.speedOf(test)) })))
	}
	return records
}

// Size shows gigabytes, or megabytes for less than one, and nothing if it is unknown.
func Size(gb *float64) string {
	if gb != nil && *gb < 1 {
		return fmt.Sprintf("%.1f MB", *gb*1024)
	}
	return formatted("%.2f GB", gb)
}
