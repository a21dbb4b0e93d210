package pages

import (
	"cmp"
	"fmt"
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
	return joined(" on ", joined(", ", deviceOf(conditions), conditions["backends"]), cmp.Or(conditions["host"], conditions["pool"]))
}

// contextOf says in a line what all the sets share.
func contextOf(sets []receipts.Conditions) string {
	shared := receipts.Shared(sets...)
	return joined(" · ", report.Context(shared), shared["backends"], shared["shape"], shared["attention"], shared["precision"], shared["phase"], labelled("lane", shared["lane"]))
}

// mostColumns is about what a desktop's screen holds beside the results. Past it, the settings share one.
const mostColumns = 7

// tellApart returns two tables with a row for each set: what was measured, and on what and how.
// They have a column for whatever varies, and sets that differ never read the same.
func tellApart(sets []receipts.Conditions, links []string) (what, how table) {
	what.Rows, how.Rows = make([][]cell, len(sets)), make([][]cell, len(sets))
	add := func(t *table, name string, values []string) {
		t.Columns = append(t.Columns, column{Name: name})
		for i, value := range values {
			t.Rows[i] = append(t.Rows[i], cell{Text: value})
		}
	}
	addVarying := func(t *table, name string, of func(receipts.Conditions) string) {
		if values := mapped(sets, of); len(lo.Uniq(values)) > 1 || name == "test" {
			add(t, name, values)
		}
	}
	for _, key := range titleKeys {
		addVarying(&what, key, func(c receipts.Conditions) string { return c[key] })
	}
	addVarying(&how, "device", deviceOf)
	addVarying(&how, "backend", func(c receipts.Conditions) string { return c["backends"] })
	addVarying(&how, "host", func(c receipts.Conditions) string { return cmp.Or(c["host"], c["pool"]) })

	settings := settingsApart(sets, func(i int) string { return fmt.Sprint(what.Rows[i], how.Rows[i]) })
	keys, room := receipts.Conditions{}.With(settings...).Keys(), max(1, mostColumns-len(what.Columns)-len(how.Columns))
	varying := report.Distinguish(mapped(sets, func(c receipts.Conditions) receipts.Conditions { return c.Of(receipts.Workload) })).Columns
	if all := lo.Union(keys, lo.Without(lo.Without(varying, titleKeys...), "metric")); len(all) <= room {
		keys = all
	}
	if len(keys) <= room {
		for _, key := range keys {
			add(&how, key, mapped(sets, func(c receipts.Conditions) string { return settingOf(c, key) }))
		}
	} else {
		add(&how, "settings", mapped(settings, func(own receipts.Conditions) string {
			return joined(" ", mapped(own.Keys(), func(key string) string { return key + "=" + own[key] })...)
		}))
	}
	for i, row := range what.Rows {
		first := slices.IndexFunc(row, func(c cell) bool { return c.Text != "" })
		if first < 0 {
			first = len(row) - 1
			row[first].Text = cmp.Or(titleOf(sets[i]), sets[i]["condition"], "unnamed")
		}
		if links != nil {
			row[first].Link = links[i]
		}
	}
	return what, how
}

// deviceOf is empty for a result of a GPU's backend that does not name its GPU.
func deviceOf(conditions receipts.Conditions) string {
	switch {
	case conditions["gpu_count"] == "0":
		return cmp.Or(conditions["cpu"], "CPU")
	case slices.Contains([]string{"", "CPU", "BLAS"}, conditions["backends"]):
		return cmp.Or(conditions["gpu"], conditions["cpu"])
	}
	return conditions["gpu"]
}

func settingOf(conditions receipts.Conditions, key string) string {
	if conditions[key] == "" && conditions["runner"] == "llama-bench" {
		return receipts.LlamaBenchDefault(key)
	}
	return conditions[key]
}

// settingsApart returns, of each set, what else tells it from the sets that read the same so far.
func settingsApart(sets []receipts.Conditions, readsAs func(i int) string) []receipts.Conditions {
	settings := make([]receipts.Conditions, len(sets))
	for _, alike := range lo.PartitionBy(lo.Range(len(sets)), readsAs) {
		significant := mapped(alike, func(i int) receipts.Conditions { return sets[i].Significant() })
		keys := receipts.Varying(significant...)
		for _, i := range alike {
			settings[i] = receipts.Conditions{}
			for _, key := range keys {
				settings[i].Set(key, settingOf(sets[i], key))
			}
		}
	}
	return settings
}
