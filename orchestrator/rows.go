package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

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
func (s *Session) completed(launch *Launch, round int, made []receipts.Receipt) []receipts.Receipt {
	if len(launch.Rows) == 0 {
		made = s.attributed(launch, made)
		for i := range made {
			_ = made[i].Seal() // for the default metric; keep reports a fault
		}
		return append(made, dropped(launch, slices.Concat(s.journal.of(launch, 0), made))...)
	}
	for i := range made {
		if launch.Once && made[i].Reason != "" {
			made[i].Reason = "measuring the loss: " + made[i].Reason
		}
	}
	// A run that is resumed may hold some of these rows already.
	earlier := s.journal.of(launch, round)
	return slices.DeleteFunc(made, func(r receipts.Receipt) bool {
		return slices.ContainsFunc(launch.Rows, func(row runners.Row) bool { return row.Holds(r) && slices.ContainsFunc(earlier, row.Holds) })
	})
}

// dropped returns a failure for each row that one round of a launch lacks and another has printed.
func dropped(launch *Launch, all []receipts.Receipt) (failures []receipts.Receipt) {
	type test struct{ metric, name string }
	type printed struct {
		example receipts.Receipt
		rows    map[string]bool
		counts  map[test]int
	}
	rounds, known, most := map[int]*printed{}, map[string]receipts.Receipt{}, map[test]int{}
	for _, r := range all {
		if r.Value == nil && marksOf(r).Blind {
			continue // it stands for every row
		}
		if rounds[*r.Round] == nil {
			rounds[*r.Round] = &printed{r, map[string]bool{}, map[test]int{}}
		}
		p, row, t := rounds[*r.Round], rowOf(launch, r), test{r.Metric, r.Conditions["test"]}
		p.rows[row], p.counts[t] = true, p.counts[t]+1
		if r.Value != nil {
			known[row], most[t] = r, max(most[t], p.counts[t])
		}
	}
	for _, round := range slices.Sorted(maps.Keys(rounds)) {
		for _, row := range slices.Sorted(maps.Keys(known)) {
			// A program may print a condition that is new each time, such as a seed. Then it has as many rows of that test.
			p, like := rounds[round], known[row]
			t := test{like.Metric, like.Conditions["test"]}
			if p.rows[row] || p.counts[t] >= most[t] {
				continue
			}
			p.counts[t]++
			failures = append(failures, withPrintedKeys(launch, receipts.Receipt{
				Run: like.Run, Round: &round, MeasuredAt: p.example.MeasuredAt, Label: like.Label, Lane: like.Lane, Note: like.Note, Metric: like.Metric, Better: like.Better,
				Status: receipts.Failed, Reason: "the command left out this result, which it printed in another round",
				Conditions: like.Conditions, Observations: map[string]any{observedLaunch: launch.key},
				Command: p.example.Command, Env: p.example.Env, Stdout: p.example.Stdout, Stderr: p.example.Stderr,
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
func (s *Session) mostAlike(launch *Launch, test string) (example *Launch, worked []receipts.Receipt) {
	least := math.MaxInt
	for _, other := range s.launches {
		// Builds matter least, since they are meant to do the same work.
		distance := len(receipts.Varying(launch.Cell.Point, other.Cell.Point)) + 2*len(receipts.Varying(launch.Conditions, other.Conditions))
		if distance >= least {
			continue
		}
		results := slices.DeleteFunc(s.journal.of(other, 0), func(r receipts.Receipt) bool {
			return r.Value == nil || test != "" && r.Conditions["test"] != test
		})
		if len(results) > 0 {
			example, worked, least = other, results, distance
		}
	}
	return example, worked
}

// printedBy returns the part of a receipt's series that only the program's
// output told, such as its test, or a GPU that it found by itself.
func printedBy(launch *Launch, r receipts.Receipt) receipts.Conditions {
	printed := r.Conditions.Of(receipts.Workload).Significant()
	if gpu := r.Conditions["gpu"]; gpu != "" && len(launch.Target.GPUs) == 0 {
		printed["gpu"], printed["gpu_count"] = gpu, r.Conditions["gpu_count"]
	}
	given := launch.Cell.Conditions.With(launch.Conditions)
	if launch.Cell.Model != nil {
		given["quant"], given["weights"] = "from the file", "from the file"
	}
	maps.DeleteFunc(printed, func(key, _ string) bool { return given[key] != "" })
	return printed
}

// rowOf tells apart the receipts of one launch.
func rowOf(launch *Launch, r receipts.Receipt) string {
	if r.Value == nil && marksOf(r).Blind {
		return ""
	}
	return fmt.Sprintf("%q %q", r.Metric, printedBy(launch, r).Of(receipts.Workload))
}
