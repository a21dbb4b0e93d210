package bisect

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/receipts"
)

// simulate searches 64 commits with ab's own rule, on made-up launches. A speed of 0 does not build.
func simulate(t *testing.T, random *rand.Rand, noisePct float64, speed func(commit int) float64) receipts.Bisection {
	t.Helper()
	s := search{marginPct: 2, effectPct: 100 * (speed(63)/speed(0) - 1)}
	for commit := range 64 {
		s.line = append(s.line, receipts.Commit{Hash: strconv.Itoa(commit)})
	}
	launch := func(hash string) []abtest.Result {
		commit, _ := strconv.Atoi(hash)
		r := receipts.Receipt{Status: receipts.Failed, Better: receipts.Higher}
		if speed(commit) > 0 {
			r.Status, r.Value = receipts.OK, new(speed(commit)*math.Exp(noisePct/100*random.NormFloat64()))
		}
		return []abtest.Result{{Row: "test", Receipt: r}}
	}
	s.measure = func(base, candidate string, marginPct float64) (receipts.Probe, error) {
		findings, err := abtest.Run(1, abtest.Rule{MaxRounds: abtest.DefaultMaxRounds, MarginPct: marginPct}, random,
			func(turn abtest.Turn) (results [][]abtest.Result, _ error) {
				for _, isCandidate := range turn.Candidate {
					results = append(results, launch(map[bool]string{false: base, true: candidate}[isCandidate]))
				}
				return results, nil
			})
		return receipts.Probe{Base: base, Candidate: candidate, Row: &findings[0].Comparison}, err
	}
	outcome, err := s.run()
	if err != nil {
		t.Fatal(err)
	}
	return outcome
}

func slowFrom(culprit int, broken ...int) func(int) float64 {
	return func(commit int) float64 {
		switch {
		case slices.Contains(broken, commit):
			return 0
		case commit >= culprit:
			return 90
		}
		return 100
	}
}

func TestEveryCommitIsFoundInFewSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for culprit := 1; culprit < 64; culprit++ {
		outcome := simulate(t, random, 1, slowFrom(culprit))
		if last := outcome.Probes[len(outcome.Probes)-1]; outcome.Commit == nil || *outcome.Commit != fmt.Sprint(culprit) ||
			len(outcome.Probes) > 7 || last.Base != fmt.Sprint(culprit-1) {
			t.Errorf("for commit %d: %+v", culprit, outcome)
		}
	}
}

func TestWhatCannotBePinnedDownGivesARange(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1))
	if outcome := simulate(t, random, 1, slowFrom(32, 31, 32)); outcome.Commit != nil || outcome.Good != "30" || outcome.Bad != "33" {
		t.Errorf("among commits that do not build: %+v", outcome)
	}
	if outcome := simulate(t, random, 0.3, func(commit int) float64 { return 100 - float64(commit)/6 }); outcome.Commit != nil || len(outcome.Candidates) < 2 {
		t.Errorf("for a loss that every commit shares: %+v", outcome)
	}
}

func TestNoiseWidensTheAnswerAndHardlyEverMakesItWrong(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 1))
	ranges, wrong := 0, 0
	for range 100 {
		culprit := 1 + random.IntN(63)
		outcome := simulate(t, random, 12, slowFrom(culprit))
		if outcome.Commit == nil {
			ranges++
		}
		if !slices.Contains(outcome.Candidates, receipts.Commit{Hash: fmt.Sprint(culprit)}) {
			wrong++
		}
	}
	if t.Logf("of 100 searches, %d gave a range and %d missed the commit", ranges, wrong); ranges < 20 || wrong > 2 {
		t.Fail()
	}
}
