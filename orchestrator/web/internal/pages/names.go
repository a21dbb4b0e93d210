package pages

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
)

// titleKeys name a workload without needing their own names shown.
var titleKeys = []string{"lane", "model", "shape", "quant", "attention", "precision", "phase", "test"}

// withLane adds what keeps apart series that have the same conditions.
func withLane(conditions receipts.Conditions, lane string) receipts.Conditions {
	all := conditions.With()
	all.Set("lane", lane)
	return all
}

func titleOf(conditions receipts.Conditions) string {
	return joined(" ", mapped(titleKeys, func(key string) string { return conditions[key] })...)
}

// settingsOf lists the part of a workload that its title leaves out and that is not a default.
func settingsOf(conditions receipts.Conditions) string {
	var settings []string
	for _, f := range report.Facts(conditions.Of(receipts.Workload).Significant()) {
		if !slices.Contains(titleKeys, f.Name) && f.Name != "runner" {
			settings = append(settings, f.Name+"="+f.Value)
		}
	}
	return joined(", ", settings...)
}

func machineOf(conditions receipts.Conditions) string {
	return joined(" on ", cmp.Or(conditions["gpu"], conditions["cpu"]), cmp.Or(conditions["host"], conditions["pool"]))
}

// seriesNames gives each series its title, and as detail whatever else tells it
// from the others. Those of another runner differ in every setting, which says nothing.
func seriesNames(sets []receipts.Conditions) []cell {
	machines := receipts.Varying(mapped(sets, func(set receipts.Conditions) receipts.Conditions { return set.Of(receipts.Machine) })...)
	names := make([]cell, len(sets))
	for _, peers := range lo.PartitionBy(lo.Range(len(sets)), func(i int) string { return sets[i]["runner"] }) {
		apart := report.Distinguish(mapped(peers, func(i int) receipts.Conditions { return sets[i] }))
		for row, i := range peers {
			var details []string
			for j, key := range apart.Columns {
				value := apart.Rows[row][j]
				if value == "" && sets[i]["runner"] == "llama-bench" {
					value = receipts.LlamaBenchDefault(key)
				}
				if value != "" && !slices.Contains(titleKeys, key) && key != "gpu" && key != "host" {
					details = append(details, key+"="+value)
				}
			}
			if slices.Contains(machines, "gpu") || slices.Contains(machines, "host") {
				details = append(details, machineOf(sets[i]))
			}
			names[i] = cell{Text: cmp.Or(titleOf(sets[i]), sets[i]["condition"], "unnamed"), Detail: joined(" · ", details...)}
		}
	}
	return names
}
