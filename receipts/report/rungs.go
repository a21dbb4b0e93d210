package report

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/stats"
)

// A Rung is one quantization under one set of conditions. A nil pointer is a
// value that is not known.
type Rung struct {
	// Group names what sets this rung's ladder apart from the run's others, as
	// in "flash_attn=on". It is empty if the run has one ladder.
	Group         string   `json:"group"`
	Model         string   `json:"model"`
	Quant         string   `json:"quant"`
	SizeGB        *float64 `json:"size_gb"`
	BitsPerWeight *float64 `json:"bits_per_weight"`
	// Speeds holds each test's median over the rounds. Prompt and Generation
	// repeat those of the first test of each kind, in the order of RungTests.
	Speeds     map[string]float64 `json:"tok_per_sec"`
	Prompt     *float64           `json:"prompt_tok_per_sec"`
	Generation *float64           `json:"generation_tok_per_sec"`
	PeakMemGB  *float64           `json:"peak_mem_gb"`
	// ReportedGB is the sum of the buffers that llama.cpp logged.
	ReportedGB *float64 `json:"reported_gb"`
	// TokensPerJoule is that of Generation's test, or without one of Prompt's.
	TokensPerJoule *float64 `json:"tokens_per_joule"`
	KLDivergence   *float64 `json:"kl_divergence"`
	Perplexity     *float64 `json:"perplexity"`
	// SameTopPct is how often the likeliest token is the reference's, and
	// ReferencePerplexity the reference's own on the same text.
	SameTopPct          *float64 `json:"same_top_pct"`
	ReferencePerplexity *float64 `json:"reference_perplexity"`
	// LossMeaningless is set if the loss was measured on random weights.
	LossMeaningless bool `json:"loss_meaningless"`
	// Unbeaten says that no rung of the group is as good in size, in loss and in
	// every test, and better in one. It is nil if the rung lacks one of the three.
	Unbeaten *bool    `json:"unbeaten"`
	BeatenBy []string `json:"beaten_by"`
	// Failures say why receipts of the rung hold no result.
	Failures []string `json:"failures"`
	Warnings []string `json:"warnings"`
	// Conditions are those that the rung's receipts of speed share.
	Conditions receipts.Conditions `json:"conditions"`

	// ladder is what the rungs of one group have in common.
	ladder      receipts.Conditions
	environment receipts.Conditions
	lossTried   bool
	perJoule    map[string]*float64
}

func isLoss(r receipts.Receipt) bool {
	return r.Metric == receipts.KLDivergence || r.Metric == receipts.Perplexity
}

func timesAQuant(r receipts.Receipt) bool {
	return r.Metric == receipts.TokensPerSecond && r.Conditions["quant"] != ""
}

// environmentOf returns what receipts share of their environment, apart from their file.
func environmentOf(worked []receipts.Receipt) receipts.Conditions {
	environment := receipts.Shared(mapped(worked, conditionsOf)...).Of(receipts.Environment)
	delete(environment, "model_hash")
	delete(environment, "model_size")
	return environment
}

// unlikeEnvironments returns a warning if rivals, which may come from several
// runs, are known to differ in their environment.
func unlikeEnvironments(rivals []receipts.Conditions) string {
	all := receipts.Conditions{}.With(rivals...)
	keys := slices.DeleteFunc(all.Keys(), func(key string) bool {
		return !slices.ContainsFunc(rivals, func(c receipts.Conditions) bool { return c[key] != "" && c[key] != all[key] })
	})
	if len(keys) == 0 {
		return ""
	}
	return "what is compared here differs in " + strings.Join(keys, ", ") + ", which may explain a difference in speed"
}

// standing leaves out what was retracted, and tries that were made again.
func standing(all []receipts.Receipt) []receipts.Receipt {
	return slices.DeleteFunc(slices.Clone(all), func(r receipts.Receipt) bool { return r.Retracted != "" || r.Observations["retried"] == true })
}

// settingsOf returns a function that gives the conditions under which receipts
// of this run may be set side by side, apart from the given keys.
func settingsOf(all []receipts.Receipt, apart ...string) func(receipts.Receipt) receipts.Conditions {
	// A failure may not have learned the commit that names an unnamed build.
	builds := map[string]bool{"": true}
	for _, r := range all {
		builds[r.Conditions["build"]] = true
	}
	// One imported file may hold a commit built for two backends, or two models of one name.
	telling := slices.DeleteFunc([]string{"backends", "model_size"}, func(key string) bool {
		return key == "model_size" && slices.Contains(apart, "quant") || !aloneTellsApart(all, key)
	})
	return func(r receipts.Receipt) receipts.Conditions {
		settings := r.Conditions.Of(receipts.Workload, receipts.Machine).Significant()
		for _, key := range telling {
			settings.Set(key, r.Conditions[key])
		}
		if settings.Set("build", r.Lane); len(builds) > 2 {
			settings.Set("build", cmp.Or(r.Conditions["build"], r.Lane))
		}
		for _, key := range apart {
			delete(settings, key)
		}
		return settings
	}
}

// aloneTellsApart reports whether a key has two values in one run for one build, model and device.
func aloneTellsApart(all []receipts.Receipt, key string) bool {
	seen := map[[7]string]string{}
	return slices.ContainsFunc(all, func(r receipts.Receipt) bool {
		c := r.Conditions
		if r.Status != receipts.OK || c[key] == "" {
			return false
		}
		name := [7]string{r.Run, r.Lane, c["build"], c["model"], c["quant"], c["gpu"], c["gpu_count"]}
		seen[name] = cmp.Or(seen[name], c[key])
		return seen[name] != c[key]
	})
}

// groupNames names each set by the conditions that tell it from the others.
func groupNames(sets []receipts.Conditions) []string {
	varying := receipts.Varying(sets...)
	keys := slices.DeleteFunc(columnsFor(sets), func(key string) bool { return !slices.Contains(varying, key) })
	names := make([]string, len(sets))
	for i := range sets {
		var terms []string
		for j, value := range valuesOf(sets[i], keys) {
			if value == "" && sets[i]["runner"] == "llama-bench" {
				value = receipts.LlamaBenchDefault(keys[j])
			}
			if value != "" {
				terms = append(terms, keys[j]+"="+value)
			}
		}
		names[i] = strings.Join(terms, ",")
	}
	return names
}

// Rungs turns a run's receipts, with those that they name as their loss, into
// ladders: group by group, largest file first. It returns none unless the run
// times several quantizations or scores one.
func Rungs(all []receipts.Receipt) []Rung {
	var speeds, losses []receipts.Receipt
	quants := map[string]bool{}
	for _, r := range standing(all) {
		switch {
		case isLoss(r):
			losses = append(losses, r)
		case !timesAQuant(r):
			return nil
		default:
			speeds, quants[r.Conditions["quant"]] = append(speeds, r), true
		}
	}
	if len(quants) < 2 && len(losses) == 0 {
		return nil
	}
	ladderOf := laddersOf(speeds)
	var rungs []Rung
	for _, own := range lo.PartitionBy(speeds, func(r receipts.Receipt) string { return fingerprint(ladderOf(r), r.Conditions["quant"]) }) {
		rung := rungOf(own, losses)
		rung.ladder = ladderOf(own[0])
		rungs = append(rungs, rung)
	}
	names := groupNames(mapped(rungs, func(r Rung) receipts.Conditions { return r.ladder }))
	tests := RungTests(rungs)
	prompt, generation := firstTest(tests, "pp"), firstTest(tests, "tg")
	for i := range rungs {
		rungs[i].Group = names[i]
		rungs[i].Prompt, rungs[i].Generation = rungs[i].speedOf(prompt), rungs[i].speedOf(generation)
		rungs[i].TokensPerJoule = rungs[i].perJoule[cmp.Or(generation, prompt)]
	}
	slices.SortStableFunc(rungs, func(a, b Rung) int {
		return cmp.Or(inNaturalOrder(a.Group, b.Group), cmp.Compare(lo.FromPtr(b.SizeGB), lo.FromPtr(a.SizeGB)), cmp.Compare(b.Quant, a.Quant))
	})
	for start := 0; start < len(rungs); {
		end := start + 1
		for end < len(rungs) && maps.Equal(rungs[end].ladder, rungs[start].ladder) {
			end++
		}
		markUnbeaten(rungs[start:end])
		if warning := unlikeEnvironments(mapped(rungs[start:end], func(r Rung) receipts.Conditions { return r.environment })); warning != "" {
			for i := start; i < end; i++ {
				rungs[i].Warnings = append(rungs[i].Warnings, warning)
			}
		}
		start = end
	}
	return rungs
}

// laddersOf returns a function that gives what the rungs of a receipt's ladder have in common.
func laddersOf(speeds []receipts.Receipt) func(receipts.Receipt) receipts.Conditions {
	settings := settingsOf(speeds, "quant", "test", "weights")
	own := func(r receipts.Receipt) receipts.Conditions {
		ladder := settings(r)
		// A smaller file gets more layers onto the GPU, which is part of its merit.
		if r.Observations[receipts.ObservedFitted] == true {
			ladder["n_gpu_layers"] = "fit"
		}
		if r.Observations[receipts.ObservedExpertsFitted] == true {
			ladder["n_cpu_moe"] = "fit"
		}
		return ladder
	}
	worked := slices.DeleteFunc(slices.Clone(speeds), func(r receipts.Receipt) bool { return r.Status != receipts.OK })
	known := mapped(lo.PartitionBy(worked, func(r receipts.Receipt) string { return fingerprint(own(r)) }), func(same []receipts.Receipt) receipts.Receipt { return same[0] })
	return func(r receipts.Receipt) receipts.Conditions {
		if r.Status == receipts.OK {
			return own(r)
		}
		// An imported failure printed no row, so it knows only some of its
		// settings. It joins a ladder if that is the only one it agrees with.
		stated := r.Conditions.Of(receipts.Workload, receipts.Machine)
		agreeing := slices.DeleteFunc(slices.Clone(known), func(other receipts.Receipt) bool {
			return other.Lane != r.Lane || slices.ContainsFunc(stated.Keys(), func(key string) bool {
				return key != "quant" && key != "test" && stated[key] != other.Conditions[key]
			})
		})
		if len(agreeing) == 1 && r.Conditions["build"] == "" {
			return own(agreeing[0])
		}
		return own(r)
	}
}

func rungOf(speeds, losses []receipts.Receipt) Rung {
	worked := slices.DeleteFunc(slices.Clone(speeds), func(r receipts.Receipt) bool { return r.Status != receipts.OK })
	// A receipt that worked knows the most about its file.
	known := worked
	if len(worked) == 0 {
		known = speeds
	}
	conditions := receipts.Shared(mapped(known, conditionsOf)...)
	delete(conditions, "test")
	rung := Rung{
		Model: conditions["model"], Quant: conditions["quant"], Conditions: conditions, Speeds: map[string]float64{}, BeatenBy: []string{},
		BitsPerWeight: stats.MedianOf(known, observed(receipts.ObservedBitsPerWeight)), environment: environmentOf(worked),
	}
	// llama-bench's Markdown gives it with a unit.
	number, unit, _ := strings.Cut(conditions["model_size"], " ")
	size, _ := strconv.ParseFloat(number, 64) // 0 is not known
	if size *= map[string]float64{"": 1, "MiB": 1 << 20, "GiB": 1 << 30}[unit]; size > 0 && size < 1e18 {
		rung.SizeGB = new(size / receipts.BytesPerGB)
		// In an imported row, both count the tensors alone.
		if weights := lo.FromPtr(stats.MedianOf(known, observed("model_n_params"))); rung.BitsPerWeight == nil && weights > 0 {
			rung.BitsPerWeight = new(8 * size / weights)
		}
	}
	rung.perJoule = map[string]*float64{}
	for _, own := range lo.PartitionBy(worked, func(r receipts.Receipt) string { return r.Conditions["test"] }) {
		test := own[0].Conditions["test"]
		rung.Speeds[test], rung.perJoule[test] = *stats.MedianOf(own, valueOf), stats.MedianOf(own, observed("tokens_per_joule"))
	}
	rung.PeakMemGB, rung.ReportedGB = stats.LargestOf(worked, peakMemory), stats.LargestOf(worked, observed("reported_gb"))

	scores := lossOf(speeds, losses)
	rung.lossTried = len(scores) > 0
	rung.KLDivergence, rung.Perplexity = scoreOf(scores, receipts.KLDivergence), scoreOf(scores, receipts.Perplexity)
	rung.SameTopPct, rung.ReferencePerplexity = stats.MedianOf(scores, observed("same_top_pct")), stats.MedianOf(scores, observed("reference_perplexity"))
	rung.LossMeaningless = conditions["weights"] == "synthetic" && (rung.KLDivergence != nil || rung.Perplexity != nil)
	rung.Failures, rung.Warnings = remarksOn(slices.Concat(speeds, scores))
	rung.Warnings = slices.DeleteFunc(rung.Warnings, func(warning string) bool { return warning == receipts.MeaninglessLoss })
	return rung
}

// lossOf returns the receipts that the speeds name as their loss. Imported ones
// name none, and are matched by their file.
func lossOf(speeds, losses []receipts.Receipt) []receipts.Receipt {
	named := slices.Concat(mapped(speeds, receipts.Receipt.LossReceipts)...)
	return slices.DeleteFunc(slices.Clone(losses), func(loss receipts.Receipt) bool {
		if len(named) > 0 {
			return !slices.Contains(named, loss.ID)
		}
		return slices.ContainsFunc([]string{"model", "quant", "model_hash"}, func(key string) bool { return loss.Conditions[key] != speeds[0].Conditions[key] })
	})
}

func scoreOf(scores []receipts.Receipt, metric string) *float64 {
	return stats.MedianOf(slices.DeleteFunc(slices.Clone(scores), func(r receipts.Receipt) bool { return r.Metric != metric || r.Status != receipts.OK }), valueOf)
}

func remarksOn(all []receipts.Receipt) (failures, warnings []string) {
	failures, warnings = []string{}, []string{}
	for _, r := range all {
		if r.Status != receipts.OK {
			failures = append(failures, strings.TrimSpace(r.Conditions["test"]+" "+string(r.Status))+": "+r.Reason)
		}
		warnings = append(warnings, r.Warnings...)
	}
	slices.Sort(failures)
	slices.Sort(warnings)
	return slices.Compact(failures), slices.Compact(warnings)
}

func valueOf(r receipts.Receipt) *float64 { return r.Value }

func peakMemory(r receipts.Receipt) *float64 { return r.PeakMemGB }

func observed(name string) func(receipts.Receipt) *float64 {
	return func(r receipts.Receipt) *float64 {
		if number, ok := r.Observations[name].(float64); ok {
			return &number
		}
		return nil
	}
}

// RungTests returns the tests that the rungs have speeds for: prompts first,
// and each kind from the shortest.
func RungTests(rungs []Rung) []string {
	tests := map[string]float64{}
	for _, rung := range rungs {
		maps.Copy(tests, rung.Speeds)
	}
	return slices.SortedFunc(maps.Keys(tests), func(a, b string) int {
		testA, depthA, _ := strings.Cut(a, "@")
		testB, depthB, _ := strings.Cut(b, "@")
		return cmp.Or(inNaturalOrder(depthA, depthB), inNaturalOrder(testA, testB))
	})
}

func firstTest(tests []string, kind string) string {
	for _, test := range tests {
		if strings.HasPrefix(test, kind) && !strings.Contains(test, "+") {
			return test
		}
	}
	return ""
}

func (r Rung) speedOf(test string) *float64 {
	if speed, ok := r.Speeds[test]; ok && test != "" {
		return &speed
	}
	return nil
}

// markUnbeaten judges by what the ladder has: if no rung has a loss, by size and speed alone.
func markUnbeaten(ladder []Rung) {
	scored := slices.ContainsFunc(ladder, func(r Rung) bool { return r.KLDivergence != nil })
	complete := func(r Rung) bool { return len(r.Speeds) > 0 && r.SizeGB != nil && (r.KLDivergence != nil || !scored) }
	for i, rung := range ladder {
		if !complete(rung) {
			continue
		}
		for _, other := range ladder {
			if complete(other) && other.isAsGoodAs(rung) && !rung.isAsGoodAs(other) {
				ladder[i].BeatenBy = append(ladder[i].BeatenBy, other.Quant)
			}
		}
		ladder[i].Unbeaten = new(len(ladder[i].BeatenBy) == 0)
	}
}

// isAsGoodAs takes a test that a rung did not pass for its worst.
func (r Rung) isAsGoodAs(other Rung) bool {
	for test, speed := range other.Speeds {
		if own, ran := r.Speeds[test]; !ran || own < speed {
			return false
		}
	}
	return *r.SizeGB <= *other.SizeGB && lo.FromPtr(r.KLDivergence) <= lo.FromPtr(other.KLDivergence)
}
