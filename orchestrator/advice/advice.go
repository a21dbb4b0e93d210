// Package advice finds the command that would settle a row of a comparison.
package advice

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/abtest"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/runners/cuda"
)

// A settler finds the ab command that would decide a row of delta. Where it
// cannot read a run or its sweep, the command has blanks to fill in.
type settler struct {
	db      *store.Store
	origins map[string]origin
}

type origin struct {
	run   receipts.Run
	sweep *sweep.Sweep
}

// Settle returns a function for report.Question.
func Settle(ctx context.Context, db *store.Store) func(receipts.Comparison) ([]string, string) {
	s := &settler{db: db, origins: map[string]origin{}}
	return func(row receipts.Comparison) (command []string, advice string) {
		from := s.originOf(ctx, *row.CandidateRun)
		if row.Method != nil && *row.Method == receipts.Sequential {
			return WithMoreRounds(from.run), ""
		}
		if from.run.Kind == receipts.ImportedRun {
			return nil, `these results were imported; import each side from three or more days, or write a sweep for them and run "benchd ab"`
		}
		base := sideOf(row, row.BaseOnly, from.sweep, s.example(ctx, *row.BaseRun, row.BaseOnly))
		candidate := sideOf(row, row.CandidateOnly, from.sweep, s.example(ctx, *row.CandidateRun, row.CandidateOnly))
		if differing := row.BaseOnly.With(row.CandidateOnly); differing["host"] != "" || len(base) == 0 && len(differing) > 0 {
			return nil, "ab cannot switch between these sides; run each on three or more days, and delta will judge them against the noise between runs"
		}
		command = []string{"benchd", "ab", cmp.Or(from.run.File, "SWEEP.yaml"), base.String(), candidate.String()}
		if len(base) == 0 {
			command = append(command[:3], "--self")
		}
		for _, set := range flagValues(from.run.Command, "--set") {
			key, _, _ := strings.Cut(set, "=")
			if !slices.ContainsFunc(base, func(term receipts.Term) bool { return sweep.SameKey(term.Name, key) }) {
				command = append(command, "--set", set)
			}
		}
		return command, ""
	}
}

func (s *settler) originOf(ctx context.Context, run string) origin {
	from, known := s.origins[run]
	if !known {
		from.run, _ = s.db.Run(ctx, run)
		from.sweep, _ = sweep.Parse(from.run.File, []byte(from.run.Source))
		s.origins[run] = from
	}
	return from
}

// example returns a function that fetches one of a side's receipts, whose
// command line holds what its conditions do not: paths, and the case of names.
func (s *settler) example(ctx context.Context, run string, own receipts.Conditions) func() receipts.Receipt {
	return func() (example receipts.Receipt) {
		selector := receipts.Selector{receipts.Is("run", run)}
		for key, value := range own {
			selector = append(selector, receipts.Is(key, value))
		}
		if found, _ := s.db.List(ctx, store.Filter{Selector: selector, Limit: 1}); len(found) > 0 {
			example = found[0]
		}
		return example
	}
}

// sideOf writes, in ab's terms, what sets one side of a row apart.
func sideOf(row receipts.Comparison, own receipts.Conditions, s *sweep.Sweep, example func() receipts.Receipt) (side receipts.Selector) {
	differing := row.BaseOnly.With(row.CandidateOnly)
	for _, key := range differing.Of(receipts.Workload).Keys() {
		lacked := row.BaseOnly[key] == "" || row.CandidateOnly[key] == ""
		switch {
		case key == "weights", lacked && differing[key] == receipts.LlamaBenchDefault(key), key == "n_gpu_layers" && differing["gpu_count"] != "":
		case cuda.IsFilled(row.Conditions.With(own), key):
		case strings.HasPrefix(key, receipts.EnvPrefix):
			side = append(side, receipts.Is(receipts.EnvPrefix+variableName(key, example().Env), own[key]))
		case key == "model" && (s == nil || s.Clone().Choose(key, []string{own[key]}) != nil):
			side = append(side, receipts.Is(key, cmp.Or(strings.Join(flagValues(example().Command, "-m"), ""), "PATH_OF_"+own[key])))
		default:
			side = append(side, receipts.Is(key, own[key]))
		}
	}
	if differing["gpu_uuid"]+differing["gpu_device"] != "" || differing["gpu"] != "" && differing["backends"] == "" {
		side = append(side, receipts.Is("device", cmp.Or(devices.Named(row.Conditions.With(own)), "cpu")))
	}
	if differing["build"]+differing["commit"]+differing["build_hash"] == "" {
		return side
	}
	isNamed := s != nil && slices.ContainsFunc(s.Builds, func(b sweep.Build) bool { return b.Name == own["build"] && b.Name != "" })
	switch {
	case s != nil && s.Repository != nil && own["commit"] != "":
		return append(side, receipts.Is("build", own["commit"]))
	case isNamed, strings.Contains(own["build"], "/"):
		return append(side, receipts.Is("build", own["build"]))
	}
	return append(side, receipts.Is("build", "PATH_OF_"+cmp.Or(own["commit"], own["build"], own["build_hash"])))
}

// variableName restores the case that a condition's key has lost.
func variableName(key string, env []string) string {
	name := strings.TrimPrefix(key, receipts.EnvPrefix)
	for _, variable := range env {
		if spelled, _, _ := strings.Cut(variable, "="); strings.EqualFold(spelled, name) {
			return spelled
		}
	}
	return strings.ToUpper(name)
}

// splitFlags separates the values of some flags from the rest of a command.
func splitFlags(command []string, names ...string) (values, rest []string) {
	for i := 0; i < len(command); i++ {
		switch name, value, attached := strings.Cut(command[i], "="); {
		case !slices.Contains(names, name):
			rest = append(rest, command[i])
		case attached:
			values = append(values, value)
		case i+1 < len(command):
			i++
			values = append(values, command[i])
		}
	}
	return values, rest
}

func flagValues(command []string, name string) []string {
	values, _ := splitFlags(command, name)
	return values
}

// WithoutFlags returns a command line without some flags and their values.
func WithoutFlags(command []string, names ...string) []string {
	_, rest := splitFlags(command, names...)
	return rest
}

// WithMoreRounds returns the command of an A/B with room for an interval about half as wide.
func WithMoreRounds(run receipts.Run) []string {
	rounds := abtest.DefaultMaxRounds
	if run.Rounds != nil {
		rounds = min(max(4**run.Rounds, rounds), sweep.MostRounds)
	}
	return append(WithoutFlags(run.Command, "--max-rounds", "--budget", "--precision"), "--max-rounds", strconv.Itoa(rounds))
}
