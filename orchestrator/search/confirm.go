package search

import (
	"errors"
	"math/rand/v2"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
)

// confirmationRounds give a gain an interval that is worth printing, where fewer might show only its sign.
const confirmationRounds = 8

var errSpent = errors.New("the launches are spent")

// Confirm measures the winner against the defaults in an A/B of at most so many
// launches. The search's own values cannot serve, since they chose the winner.
func Confirm(matches, launches int, marginPct float64, random *rand.Rand, measure abtest.Measure) ([]receipts.Finding, error) {
	rule := abtest.Rule{MinRounds: confirmationRounds, MaxRounds: abtest.DefaultMaxRounds, MarginPct: marginPct}
	findings, err := abtest.Run(matches, rule, random, func(turn abtest.Turn) ([][]abtest.Result, error) {
		if launches -= len(turn.Candidate); launches < 0 {
			return nil, errSpent
		}
		return measure(turn)
	})
	if errors.Is(err, errSpent) {
		err = nil
	}
	return findings, err
}
