package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// leading are the keys that readers look for first.
var leading = []string{"build", "model", "quant", "gpu", "host", "commit", "driver", "gpu_uuid"}

func inReadingOrder(keys []string) []string {
	rank := func(key string) int {
		if i := slices.Index(leading, key); i >= 0 {
			return i
		}
		if key == "test" {
			return len(leading) + 1
		}
		return len(leading)
	}
	return slices.SortedFunc(slices.Values(keys), func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
}

// columnsFor returns the keys that a table needs: every part of the workload
// that varies, and of the rest only what still tells rows apart. A quant's
// hash, say, adds nothing to the quant.
func columnsFor(sets []receipts.Conditions) (keys []string) {
	varying := inReadingOrder(varyingWithinRunners(mapped(sets, receipts.Conditions.Significant)))
	distinct := func(keys []string) int {
		seen := map[string]bool{}
		for _, set := range sets {
			seen[fingerprint(nil, valuesOf(set, keys)...)] = true
		}
		return len(seen)
	}
	for _, key := range varying {
		if receipts.ClassOf(key) == receipts.Workload && key != "weights" {
			keys = append(keys, key)
		}
	}
	toldApart := distinct(keys)
	for _, key := range varying {
		if slices.Contains(keys, key) {
			continue
		}
		with := append(slices.Clone(keys), key)
		if count := distinct(with); count > toldApart || key == "build" || key == "gpu" {
			keys, toldApart = with, count
		}
	}
	if slices.ContainsFunc(sets, func(c receipts.Conditions) bool { return c["test"] != "" }) {
		keys = append(keys, "test")
	}
	return slices.Compact(inReadingOrder(keys))
}

// varyingWithinRunners leaves out the keys that differ only because one runner
// has them and another has not, as with a ladder's speed and its loss.
func varyingWithinRunners(sets []receipts.Conditions) []string {
	runners := lo.PartitionBy(sets, func(c receipts.Conditions) string { return c["runner"] })
	if len(runners) < 2 {
		return receipts.Varying(sets...)
	}
	testsTell := !slices.ContainsFunc(lo.PartitionBy(sets, func(c receipts.Conditions) string { return c["test"] }), func(alike []receipts.Conditions) bool {
		return receipts.Shared(alike...)["runner"] == ""
	})
	return slices.DeleteFunc(receipts.Varying(sets...), func(key string) bool {
		having := slices.DeleteFunc(slices.Clone(runners), func(own []receipts.Conditions) bool {
			return !slices.ContainsFunc(own, func(c receipts.Conditions) bool { return c[key] != "" })
		})
		return testsTell && (key == "runner" || receipts.Shared(slices.Concat(having...)...)[key] != "")
	})
}

func valuesOf(conditions receipts.Conditions, keys []string) []string {
	return mapped(keys, func(key string) string {
		if (key == "gpu" || key == "gpu_uuid" || key == "gpu_device") && conditions["gpu_count"] == "0" {
			return "cpu"
		}
		return shortened(key, conditions[key])
	})
}

func shortened(key, value string) string {
	if strings.HasSuffix(key, "_hash") && len(value) > 12 {
		return value[:12]
	}
	return value
}

// contextOf says in a line what was measured on what.
func contextOf(shared receipts.Conditions, more ...string) string {
	labelled := func(key string) string {
		if shared[key] == "" {
			return ""
		}
		return key + " " + shared[key]
	}
	model := strings.TrimSpace(shared["model"] + " " + shared["quant"])
	if shared["weights"] == "synthetic" {
		model = strings.TrimSpace(model + " (random weights)")
	}
	device := shared["gpu"]
	if shared["gpu_count"] == "0" {
		device = shared["cpu"]
	}
	parts := []string{model, shared["condition"], device, labelled("host"), labelled("pool"), labelled("driver"), labelled("build")}
	return strings.Join(slices.DeleteFunc(append(parts, more...), func(part string) bool { return part == "" }), " · ")
}

func factsOf(conditions receipts.Conditions) []Fact {
	return mapped(inReadingOrder(conditions.Keys()), func(key string) Fact { return Fact{key, conditions[key]} })
}

// A remarks collects what is said about rows, and says each thing once.
type remarks struct {
	order []string
	rows  map[string][]string
}

func (r *remarks) add(row, text string) {
	if r.rows == nil {
		r.rows = map[string][]string{}
	}
	if r.rows[text] == nil {
		r.order = append(r.order, text)
	}
	if !slices.Contains(r.rows[text], row) {
		r.rows[text] = append(r.rows[text], row)
	}
}

// list names the rows that a remark is about, unless that is all of them.
func (r *remarks) list(allRows int) []string {
	return mapped(r.order, func(text string) string {
		switch rows := r.rows[text]; {
		case len(rows) >= allRows, slices.Equal(rows, []string{""}):
			return text
		case len(rows) > 3:
			return fmt.Sprintf("%s, and %d more: %s", strings.Join(rows[:2], ", "), len(rows)-2, text)
		default:
			return strings.Join(rows, ", ") + ": " + text
		}
	})
}

func rowName(values []string) string {
	return strings.Join(strings.Fields(strings.Join(values, " ")), " ")
}
