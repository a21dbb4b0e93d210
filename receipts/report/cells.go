package report

import (
	"reflect"
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
)

// Cells groups the receipts that have the same conditions, lane and metric.
func Cells(all []receipts.Receipt) [][]receipts.Receipt {
	// Receipts of one cell often share one map, which then is read once.
	known := map[uintptr]string{}
	return lo.PartitionBy(all, func(r receipts.Receipt) string {
		address := reflect.ValueOf(r.Conditions).Pointer()
		if _, seen := known[address]; !seen {
			known[address] = fingerprint(r.Conditions)
		}
		return known[address] + "|" + strconv.Quote(r.Lane) + r.Metric
	})
}

// regrouped joins the cells that have the same key. It asks once for a cell,
// and not for each round, since making a key is most of a large report's work.
func regrouped(cells [][]receipts.Receipt, keyOf func(receipts.Receipt) string) [][]receipts.Receipt {
	groups := lo.PartitionBy(cells, func(cell []receipts.Receipt) string { return keyOf(cell[0]) })
	return mapped(groups, func(own [][]receipts.Receipt) []receipts.Receipt { return slices.Concat(own...) })
}

// fingerprint is equal for equal arguments, and for no others.
func fingerprint(conditions receipts.Conditions, more ...string) string {
	text := make([]byte, 0, 1024)
	add := func(part string) { text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...) }
	for _, part := range more {
		add(part)
	}
	for _, key := range conditions.Keys() {
		add(key)
		add(conditions[key])
	}
	return string(text)
}
