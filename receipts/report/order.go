package report

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

var digitsOrOthers = regexp.MustCompile(`\d+|\D+`)

// inNaturalOrder compares texts so that "batch=2" comes before "batch=16".
func inNaturalOrder(a, b string) int {
	if a == b {
		return 0
	}
	return slices.CompareFunc(digitsOrOthers.FindAllString(a, -1), digitsOrOthers.FindAllString(b, -1), func(a, b string) int {
		if strings.Trim(a+b, "0123456789") == "" {
			return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
		}
		return cmp.Compare(a, b)
	})
}

// Sort puts receipts in the order of their labels and tests.
func Sort(all []receipts.Receipt) {
	slices.SortStableFunc(all, func(a, b receipts.Receipt) int {
		return cmp.Or(inNaturalOrder(a.Label, b.Label), inNaturalOrder(a.Conditions["test"], b.Conditions["test"]))
	})
}

// inOrderOfSettings keeps the order of the rows that differ only in their test.
func inOrderOfSettings(rows []receipts.Comparison) []receipts.Comparison {
	keys := lo.Without(columnsFor(mapped(rows, func(row receipts.Comparison) receipts.Conditions { return row.Conditions })), "test")
	groups := lo.GroupBy(rows, func(row receipts.Comparison) string { return strings.Join(valuesOf(row.Conditions, keys), "\x00") })
	return lo.FlatMap(slices.SortedFunc(maps.Keys(groups), inNaturalOrder), func(name string, _ int) []receipts.Comparison { return groups[name] })
}
