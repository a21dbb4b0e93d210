package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
)

// settler returns a function that finds the ab command that would decide a row of delta.
func settler(ctx context.Context, db *store.Store) func(receipts.Comparison) ([]string, string) {
	type origin struct {
		run   receipts.Run
		sweep *sweep.Sweep
	}
	origins := map[string]origin{}
	return func(row receipts.Comparison) ([]string, string) {
		from, known := origins[*row.CandidateRun]
		if !known {
			// Without its run or its sweep, the command has blanks to fill in.
			from.run, _ = db.Run(ctx, *row.CandidateRun)
			from.sweep, _ = sweep.Parse(from.run.File, []byte(from.run.Source))
			origins[*row.CandidateRun] = from
		}
		if row.Method != nil && *row.Method == receipts.Sequential {
			return withMoreRounds(from.run), ""
		}
		return settlingCommand(row, from.run, from.sweep)
	}
}

func settlingCommand(row receipts.Comparison, run receipts.Run, s *sweep.Sweep) (command []string, advice string) {
	base, candidate := sideOf(row.BaseOnly, row, s), sideOf(row.CandidateOnly, row, s)
	differing := row.BaseOnly.With(row.CandidateOnly)
	if differing["host"] != "" || len(base) == 0 && len(differing) > 0 {
		return nil, "ab cannot switch between these sides; run each on three or more occasions, and delta will judge them against the noise between runs"
	}
	command = []string{"benchd", "ab", "SWEEP.yaml"}
	if run.File != "" {
		command[2] = run.File
	}
	if len(base) == 0 {
		command = append(command, "--self")
	} else {
		command = append(command, base.String(), candidate.String())
	}
	for _, set := range flagValues(run.Command, "--set") {
		command = append(command, "--set", set)
	}
	return command, ""
}

// sideOf writes, in ab's terms, what sets one side of a row apart.
func sideOf(own receipts.Conditions, row receipts.Comparison, s *sweep.Sweep) (side receipts.Selector) {
	differing := row.BaseOnly.With(row.CandidateOnly)
	all := row.Conditions.With(own)
	for _, key := range differing.Of(receipts.Workload).Keys() {
		lacked := row.BaseOnly[key] == "" || row.CandidateOnly[key] == ""
		switch {
		case key == "weights", lacked && differing[key] == receipts.LlamaBenchDefault(key), key == "n_gpu_layers" && differing["gpu_count"] != "":
		case strings.HasPrefix(key, receipts.EnvPrefix):
			side = append(side, receipts.Is(receipts.EnvPrefix+strings.ToUpper(key[len(receipts.EnvPrefix):]), own[key]))
		default:
			side = append(side, receipts.Is(key, own[key]))
		}
	}
	if differing["gpu_uuid"] != "" {
		side = append(side, receipts.Is("device", cmp.Or(own["gpu_uuid"], "cpu")))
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
	return append(side, receipts.Is("build", "PATH_OF_"+cmp.Or(own["commit"], own["build"], all["build_hash"])))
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

func withoutFlags(command []string, names ...string) []string {
	_, rest := splitFlags(command, names...)
	return rest
}
