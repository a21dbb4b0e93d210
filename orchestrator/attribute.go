package orchestrator

import (
	"maps"
	"math"
	"slices"

	"github.com/benchd-dev/benchd/receipts"
)

// attributed prepares the receipts of a program that names its own tests and
// metrics. A failure that came before it had done so is filed under those of the
// most alike launch that has worked, so that it lands in the right series. With
// no such launch it is marked as blind, and delta finds its series later.
func (e *execution) attributed(launch *Launch, made []receipts.Receipt) (filed []receipts.Receipt) {
	for _, r := range made {
		if r.Value != nil || r.Metric != "" || wasRetried(r) {
			filed = append(filed, withPrintedKeys(launch, r))
			continue
		}
		example, worked := e.mostAlike(launch, printedBy(launch, r)["test"])
		copies := map[string]receipts.Receipt{}
		for _, like := range worked {
			failure := r
			failure.Metric, failure.Better, failure.Conditions = like.Metric, like.Better, printedBy(example, like).With(r.Conditions)
			maps.Copy(failure.Conditions, printedBy(example, like).Of(receipts.Machine))
			copies[rowOf(example, like)] = withPrintedKeys(launch, failure)
		}
		if len(copies) == 0 {
			r.Observations[observedBlind] = true
			copies[""] = r
		}
		for _, row := range slices.Sorted(maps.Keys(copies)) {
			filed = append(filed, copies[row])
		}
	}
	return filed
}

// withPrintedKeys records which conditions a blind failure of this launch would lack.
func withPrintedKeys(launch *Launch, r receipts.Receipt) receipts.Receipt {
	if keys := printedBy(launch, r).Keys(); len(keys) > 0 {
		r.Observations = maps.Clone(r.Observations)
		r.Observations[observedPrinted] = keys
	}
	return r
}

// mostAlike returns the nearest launch, which may be this one, that has results
// for the test, or with "" for any.
func (e *execution) mostAlike(launch *Launch, test string) (example *Launch, worked []receipts.Receipt) {
	least := math.MaxInt
	for _, other := range e.launches {
		// Builds matter least, since they are meant to do the same work.
		distance := len(receipts.Varying(launch.Cell.Point, other.Cell.Point)) + 2*len(receipts.Varying(launch.Conditions, other.Conditions))
		if distance >= least {
			continue
		}
		results := slices.DeleteFunc(e.resultsOf(other, 0), func(r receipts.Receipt) bool {
			return r.Value == nil || test != "" && r.Conditions["test"] != test
		})
		if len(results) > 0 {
			example, worked, least = other, results, distance
		}
	}
	return example, worked
}
