package orchestrator

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// unkept returns a failure for each row that a launch promised, and that neither it nor the rest will give.
func unkept(step runners.Launch, results []runners.Result, rest []runners.Launch, outcome process.Outcome) (failures []runners.Result) {
	for _, row := range step.Rows {
		isGiven := slices.ContainsFunc(results, func(r runners.Result) bool { return row.Holds(r.Receipt) })
		isPutOff := slices.ContainsFunc(rest, func(l runners.Launch) bool {
			return slices.ContainsFunc(l.Rows, func(later runners.Row) bool { return reflect.DeepEqual(later, row) })
		})
		if !isGiven && !isPutOff {
			failure := runners.Failure("", outcome, cmp.Or(outcome.Failure(), errors.New("the program exited with 0, but printed no result for this test")).Error())
			failure.Metric, failure.Better, failure.Conditions = row.Metric, row.Better, row.Conditions
			failures = append(failures, failure)
		}
	}
	return failures
}

// completed returns the receipts of a final try as they are to be stored.
func (s *Session) completed(launch *Launch, at slot, made []receipts.Receipt) []receipts.Receipt {
	if len(launch.Rows) == 0 {
		made = s.attributed(launch, made)
		for i := range made {
			_ = made[i].Seal() // for the default metric; keep reports a fault
		}
		return append(made, dropped(launch, slices.Concat(s.journal.of(launch), made))...)
	}
	for i := range made {
		if launch.Once != "" && made[i].Reason != "" {
			made[i].Reason = launch.Once + ": " + made[i].Reason
		}
	}
	// A run that is resumed may hold some of these rows already.
	earlier := s.journal.at(launch, at)
	return slices.DeleteFunc(made, func(r receipts.Receipt) bool {
		return slices.ContainsFunc(launch.Rows, func(row runners.Row) bool { return row.Holds(r) && slices.ContainsFunc(earlier, row.Holds) })
	})
}

// dropped returns a failure for each row that one process of a launch lacks and another has printed.
func dropped(launch *Launch, all []receipts.Receipt) (failures []receipts.Receipt) {
	// A blind failure stands for every row.
	bySlot := lo.GroupBy(slices.DeleteFunc(all, func(r receipts.Receipt) bool { return r.Value == nil && marksOf(r).Blind }), slotOf)
	slots := slices.SortedFunc(maps.Keys(bySlot), func(a, b slot) int { return cmp.Or(a.round-b.round, a.repeat-b.repeat) })
	outputs := lo.Map(slots, func(at slot, _ int) output { return output{launch, bySlot[at]} })
	names, known, most := rowNames{}, map[string]receipts.Receipt{}, map[printedTest]int{}
	names.learn(outputs)
	for _, o := range outputs {
		for test, results := range o.byTest() {
			most[test] = max(most[test], len(results))
			for _, r := range results {
				known[names.of(launch, r)] = r
			}
		}
	}
	for i, o := range outputs {
		has := lo.KeyBy(o.receipts, func(r receipts.Receipt) string { return names.of(launch, r) })
		counts, example := lo.CountValuesBy(o.receipts, testOf), o.receipts[0]
		for _, row := range slices.Sorted(maps.Keys(known)) {
			// Rows that differ only in what is new each time, such as a seed, can only be counted.
			like := known[row]
			if _, printed := has[row]; printed || counts[testOf(like)] >= most[testOf(like)] {
				continue
			}
			counts[testOf(like)]++
			failures = append(failures, withPrintedKeys(launch, receipts.Receipt{
				Run: like.Run, Round: &slots[i].round, MeasuredAt: example.MeasuredAt, Label: like.Label, Lane: like.Lane, Note: like.Note, Metric: like.Metric, Better: like.Better,
				Status: receipts.Failed, Reason: "the command left out this result, which it printed in another round",
				Conditions: like.Conditions, Observations: lo.PickByKeys(example.Observations, []string{observedLaunch, observedRepeat}),
				Command: example.Command, Env: example.Env, Stdout: example.Stdout, Stderr: example.Stderr,
			}))
		}
	}
	return failures
}

// attributed prepares the receipts of a program that names its own tests and
// metrics. A failure that came before it had done so is filed under those of the
// most alike launch that has worked, so that it lands in the right series. With
// no such launch it is marked as blind, and delta finds its series later.
func (s *Session) attributed(launch *Launch, made []receipts.Receipt) (filed []receipts.Receipt) {
	for _, r := range made {
		if r.Value != nil || r.Metric != "" {
			filed = append(filed, withPrintedKeys(launch, r))
			continue
		}
		example, worked := s.mostAlike(launch, printedBy(launch, r)["test"])
		copies := map[string]receipts.Receipt{}
		names := rowNames{}
		names.learn(lo.MapToSlice(lo.GroupBy(worked, slotOf), func(_ slot, made []receipts.Receipt) output { return output{example, made} }))
		for _, like := range worked {
			failure := r
			failure.Metric, failure.Better, failure.Conditions = like.Metric, like.Better, printedBy(example, like).With(r.Conditions)
			maps.Copy(failure.Conditions, printedBy(example, like).Of(receipts.Machine))
			copies[names.of(example, like)] = withPrintedKeys(launch, failure)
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
func (s *Session) mostAlike(launch *Launch, test string) (example *Launch, worked []receipts.Receipt) {
	least := math.MaxInt
	for _, other := range s.launches {
		// Builds matter least, since they are meant to do the same work.
		distance := len(receipts.Varying(launch.Cell.Point, other.Cell.Point)) + 2*len(receipts.Varying(launch.Conditions, other.Conditions))
		if distance >= least {
			continue
		}
		results := slices.DeleteFunc(s.journal.of(other), func(r receipts.Receipt) bool {
			return r.Value == nil || test != "" && r.Conditions["test"] != test
		})
		if len(results) > 0 {
			example, worked, least = other, results, distance
		}
	}
	return example, worked
}
