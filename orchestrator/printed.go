package orchestrator

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// printedBy returns the part of a receipt's series that only the program's
// output told, such as its test, or a GPU that it found by itself.
func printedBy(launch *Launch, r receipts.Receipt) receipts.Conditions {
	printed := r.Conditions.Of(receipts.Workload).Significant()
	if gpu := r.Conditions["gpu"]; gpu != "" && len(launch.Target.GPUs) == 0 {
		printed["gpu"], printed["gpu_count"] = gpu, r.Conditions["gpu_count"]
	}
	given := launch.given()
	if launch.Cell.Model != nil {
		given["quant"], given["weights"] = "from the file", "from the file"
	}
	maps.DeleteFunc(printed, func(key, _ string) bool { return given[key] != "" })
	return printed
}

func (l *Launch) given() receipts.Conditions { return l.Cell.Conditions.With(l.Conditions) }

type printedTest struct{ metric, name string }

func testOf(r receipts.Receipt) printedTest { return printedTest{r.Metric, r.Conditions["test"]} }

// An output is the receipts of one process.
type output struct {
	launch   *Launch
	receipts []receipts.Receipt
}

// byTest leaves out the failures, which may not have learned their conditions.
func (o output) byTest() map[printedTest][]receipts.Receipt {
	return lo.GroupBy(lo.Filter(o.receipts, func(r receipts.Receipt, _ int) bool { return r.Value != nil }), testOf)
}

// rowNames holds, for each test, the conditions that tell its rows in one output
// apart. No others name a row, since they may differ with the side or the launch.
type rowNames map[printedTest][]string

// learn keeps the names that are known, for as long as they tell rows apart.
func (n rowNames) learn(outputs []output) {
	printed := map[printedTest][][]receipts.Conditions{}
	for _, o := range outputs {
		for test, results := range o.byTest() {
			printed[test] = append(printed[test], lo.Map(results, func(r receipts.Receipt, _ int) receipts.Conditions { return printedBy(o.launch, r) }))
		}
	}
	for test, groups := range printed {
		suffice := func(keys []string) bool {
			return lo.EveryBy(groups, func(rows []receipts.Conditions) bool {
				return len(lo.UniqBy(rows, func(row receipts.Conditions) string { return valuesAt(row, keys) })) == len(rows)
			})
		}
		if suffice(n[test]) {
			continue
		}
		varying := lo.Uniq(lo.FlatMap(groups, func(rows []receipts.Conditions, _ int) []string { return receipts.Varying(rows...) }))
		slices.Sort(varying)
		all := slices.Concat(groups...)
		n[test] = lo.Filter(varying, func(key string, _ int) bool {
			return len(lo.UniqBy(all, func(row receipts.Conditions) string { return row[key] })) < len(all)
		})
		if !suffice(n[test]) {
			n[test] = varying
		}
	}
}

// of returns "" for a failure that never learned its tests.
func (n rowNames) of(launch *Launch, r receipts.Receipt) string {
	if r.Value == nil && marksOf(r).Blind {
		return ""
	}
	return fmt.Sprintf("%q %s", testOf(r), valuesAt(printedBy(launch, r), n[testOf(r)]))
}

func valuesAt(conditions receipts.Conditions, keys []string) string {
	return fmt.Sprintf("%q", lo.PickByKeys(conditions, keys))
}

// echoes reports whether a printed condition only repeats, under another name, what the sides were given.
func echoes(key string, printed, given [2]receipts.Conditions) bool {
	return slices.ContainsFunc(receipts.Varying(given[:]...), func(treatment string) bool {
		return spelled(printed[0][key]) == spelled(given[0][treatment]) && spelled(printed[1][key]) == spelled(given[1][treatment])
	})
}

// spelled gives a switch one spelling. SQL's function of this name is its twin.
func spelled(value string) string {
	switch value = strings.ToLower(value); value {
	case "on", "true", "yes", "enabled":
		return "1"
	case "off", "false", "no", "disabled", "":
		return "0"
	}
	return value
}
