package report

import "github.com/benchd-dev/benchd/receipts"

// These let the web pages name things as the reports do.

// Unit is the short form of a metric.
func Unit(metric string) string { return unit(metric) }

// Context says in a line what was measured on what.
func Context(shared receipts.Conditions) string { return contextOf(shared) }

// Facts lists conditions in reading order.
func Facts(conditions receipts.Conditions) []Fact { return factsOf(conditions) }

// Distinguish returns a table, with a row for each set, of the test and the
// conditions that tell the sets apart.
func Distinguish(sets []receipts.Conditions) Table {
	keys := columnsFor(sets)
	return Table{Columns: keys, Rows: mapped(sets, func(set receipts.Conditions) []string { return valuesOf(set, keys) })}
}

// InNaturalOrder compares texts so that "b999" comes before "b1000".
func InNaturalOrder(a, b string) int { return inNaturalOrder(a, b) }
