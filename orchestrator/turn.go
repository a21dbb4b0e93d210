package orchestrator

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
)

// takeTurn makes a turn's launches. With a deadline, it begins none that would end past it, nor a turn that cannot reach both sides.
func (s *Session) takeTurn(ctx context.Context, pair match, turn abtest.Turn, left time.Duration, deadline time.Time) (outputs []output, err error) {
	launches := lo.Map(turn.Candidate, func(candidate bool, _ int) *Launch { return lo.Ternary(candidate, pair[1], pair[0]) })
	for i, launch := range launches {
		at := slot{turn.Round, lo.Count(launches[:i], launch)}
		if !s.journal.isDone(launch, at) {
			// The first round is a row's only chance of a number for each side, so it is never cut short.
			if isLate := s.estimates.expected(launches[i:]) > time.Until(deadline); !deadline.IsZero() && isLate && (i == 0 || turn.Round > 1 && time.Now().After(deadline)) {
				return outputs, errOutOfBudget
			}
			s.observer.Launching(Progress{Cell: launch.Name(), Round: turn.Round, Rounds: *s.run.Rounds, Left: left, AtMost: true})
		}
		narrowed := launch
		if launch.Narrowed != nil && turn.Undecided != nil {
			narrowed = new(*launch)
			narrowed.Launch = launch.Narrowed(turn.Undecided)
		}
		_, err := s.measure(ctx, narrowed, at)
		if outputs = append(outputs, output{launch, s.journal.at(launch, at)}); err != nil {
			return outputs, err
		}
	}
	return outputs, nil
}

// resultsOf names the rows of a turn's outputs, and says what must not differ between their sides.
func (s *Session) resultsOf(pair match, outputs []output, names rowNames) [][]abtest.Result {
	names.learn(outputs)
	results := make([][]abtest.Result, len(outputs))
	printed := map[string][2]receipts.Conditions{}
	for i, o := range outputs {
		side := slices.Index(pair[:], o.launch)
		for _, r := range o.receipts {
			row := names.of(o.launch, r)
			results[i] = append(results[i], abtest.Result{Row: row, Receipt: r, Fixed: s.fixedOf(r, o.launch, pair[1-side])})
			if sides := printed[row]; r.Value != nil {
				sides[side] = printedBy(o.launch, r).Of(receipts.Workload)
				printed[row] = sides
			}
		}
	}
	given := [2]receipts.Conditions{pair[0].given(), pair[1].given()}
	for i, o := range outputs {
		for _, result := range results[i] {
			sides := printed[result.Row]
			for _, key := range receipts.Varying(sides[:]...) {
				// What one side was given and the other printed is the treatment itself.
				if given[0][key] == given[1][key] && !echoes(key, sides, given) {
					result.Fixed.Set(key, sides[slices.Index(pair[:], o.launch)][key])
				}
			}
		}
	}
	return results
}

func (s *Session) fixedOf(r receipts.Receipt, launch, partner *Launch) receipts.Conditions {
	sameCards := launch.Placement.SameCards(partner.Placement.Target)
	fixed := receipts.Conditions{}
	if launch.Target.ID() == partner.Target.ID() {
		fixed = r.Conditions.Of(receipts.Machine, receipts.Environment)
		// These follow from a side's choice of model and of variables, and each backend has its own name for a card.
		maps.DeleteFunc(fixed, func(key, _ string) bool {
			isName := key == "gpu" || key == "gpu_device" || key == "gpu_count"
			return strings.HasPrefix(key, "model_") || strings.HasPrefix(key, receipts.InheritedPrefix) || isName && sameCards
		})
	}
	// Without UUIDs, that two are one card is a guess until both logs have said so.
	address, _ := r.Observations[runners.ObservedAddress].(string)
	if other, _ := s.journal.firstResult(partner); other.Observations[runners.ObservedAddress] != nil && sameCards {
		fixed.Set(runners.ObservedAddress, address)
	}
	fixed["better"] = string(r.Better)
	return fixed
}
