package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
)

// findOtherCommands notes the series that other sweeps fill with other commands. A command is no
// condition, since it changes along a series, so two that print the same test would pass for one.
func (s *Session) findOtherCommands(ctx context.Context) {
	if s.executor.LastRuns == nil || !s.sweep.HasCommand() {
		return
	}
	// The run is not to wait for a database that is away.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	runs, _ := s.executor.LastRuns(ctx)
	s.otherSweeps = map[string]string{}
	for _, run := range runs {
		if run.Host != s.host.Name && s.sweep.Pool == "" {
			continue
		}
		other, err := sweep.Parse(run.File, []byte(run.Source))
		if err != nil || other.Runner.Name != s.sweep.Runner.Name {
			continue
		}
		// A sweep of the same name may have been edited or moved, but what is both is another.
		isSameCommand, isSameFolder, name := other.HasCommandOf(s.sweep), other.Dir == s.sweep.Dir, run.Sweep
		if isSameCommand && isSameFolder || name == s.sweep.Name && (isSameCommand || isSameFolder) {
			continue
		} else if name == s.sweep.Name {
			name = run.File
		}
		stored, _ := s.executor.Earlier(ctx, receipts.Selector{receipts.Is("run", run.ID), receipts.Is("status", string(receipts.OK))})
		for _, r := range stored {
			if r.Retracted == "" {
				s.otherSweeps[seriesOf(r)] = name
			}
		}
	}
}

func seriesOf(r receipts.Receipt) string {
	return fmt.Sprintf("%q %q %q", r.Conditions.Of(receipts.Workload, receipts.Machine), cmp.Or(r.Metric, receipts.TokensPerSecond), r.Lane)
}

func (s *Session) warnOfSharing(r *receipts.Receipt) {
	if len(s.otherSweeps) == 0 || r.Status != receipts.OK {
		return
	}
	if other := s.otherSweeps[seriesOf(*r)]; other != "" {
		r.Warnings = append(r.Warnings, fmt.Sprintf(
			`the sweep %s stores another command's results in the same series, so steps and alerts mix the two; give each sweep a tag, as in "tags: {program: NAME}"`, other))
	}
}
