package orchestrator

import (
	"context"
	"slices"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/process"
)

// originalBuild turns a launch to the kept copy of its build, if that has been rebuilt since the run began.
func (s *Session) originalBuild(ctx context.Context, launch *Launch, step runners.Launch) (*Launch, runners.Launch) {
	begun := launch.program.CopyHash
	if begun == "" || launch.Fault != "" {
		return launch, step
	}
	// A run that was resumed may have begun with an earlier build than it was planned with.
	if first, ok := s.journal.firstResult(launch); ok {
		begun = first.Conditions["build_hash"]
	}
	if now, _ := s.hashes.Program(ctx, launch.program.Path, process.Getenv(launch.Variables(), "LD_LIBRARY_PATH")); now == begun {
		return launch, step
	}
	at := slices.Index(step.Argv, launch.program.Path)
	if launch.Cell.Build == (sweep.Build{}) {
		at = 0
	}
	found, ok := s.builds.Copy(begun)
	if !ok || at < 0 {
		return launch, step
	}
	s.noticeOnce(launch.program.Path + " has changed, so the run goes on with a copy of the build that it began with")
	turned := *launch
	turned.program.Path, turned.Cell.Env = found.Program, slices.Concat(launch.Cell.Env, found.Env())
	step.Argv = slices.Clone(step.Argv)
	step.Argv[at] = found.Program
	return &turned, step
}

// rebuiltUnder says that a launch is worth making again from the copy, or returns "".
func rebuiltUnder(launch *Launch, hashBefore, hashAfter string) string {
	if launch.program.CopyHash == "" || hashBefore == hashAfter {
		return ""
	}
	return "its build was replaced"
}

// replaced says which files are not those that the launch was first measured
// with. Another run's "prepare" may have rebuilt them between two rounds.
func (s *Session) replaced(launch *Launch, files receipts.Conditions) string {
	first, measured := s.journal.firstResult(launch)
	for _, key := range []string{"build_hash", "model_hash"} {
		if measured && files[key] != "" && files[key] != first.Conditions[key] {
			return key + " changed during the run; keep its files as they are until it ends"
		}
	}
	return ""
}
