// Package orchestrator turns sweeps into launches and launches into receipts.
// Runners know programs, a Session measures, and Run, AB and Tune are loops over one.
package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/internal/builds"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/spool"
)

// An Executor is a host that is ready to measure.
type Executor struct {
	// Home holds the caches of hashes, models and builds.
	Home     string
	Host     *devices.Host
	Store    spool.Saver
	Observer Observer
	// Earlier, if set, finds stored receipts, so that no file's loss is measured twice.
	Earlier func(context.Context, receipts.Selector) ([]receipts.Receipt, error)
	// LastRuns, if set, finds each sweep's newest run, so that two commands share no series unnoticed.
	LastRuns func(context.Context) ([]receipts.Run, error)
	// KeepsBuilds keeps a copy of every program that is measured.
	KeepsBuilds bool
}

func (x *Executor) cache() string { return filepath.Join(x.Home, "cache") }

// RepositoryOf returns the sweep's repository, for reading its history.
func (x *Executor) RepositoryOf(s *sweep.Sweep) (*builds.Repository, error) {
	if s.Repository == nil {
		return nil, s.ErrorAt("builds", errors.New(`bisect builds commits, and the sweep has no "repository"; add one, with its "build" command`))
	}
	return builds.RepositoryOf(s, x.cache()), nil
}

// An Observer is told what goes on, possibly by several goroutines at once.
type Observer interface {
	// Notice is something to know, and Working a slow step or a wait.
	Notice(text string)
	Working(text string)
	Launching(Progress)
	// Measured is given a launch's receipts.
	Measured([]receipts.Receipt)
}

// Progress describes the launch that is about to start.
type Progress struct {
	Cell          string
	Round, Rounds int
	// Left is the time that the run still needs, or for an A/B may need at
	// most. It is 0 until there is something to go by.
	Left   time.Duration
	AtMost bool
}

func (p Progress) String() string {
	left := "time left not known yet"
	switch {
	case p.Left > 0 && p.AtMost:
		left = "at most " + report.Duration(p.Left) + " left"
	case p.Left > 0:
		left = report.Duration(p.Left) + " left"
	}
	return fmt.Sprintf("round %d/%d · %s · %s", p.Round, p.Rounds, left, p.Cell)
}

// Options are what a run and an A/B have in common.
type Options struct {
	Note string
	// Command is the benchd command that repeats the run.
	Command []string
	// RunID names the run in advance, and Stored holds its receipts from an
	// attempt that was cut short. What they cover is not measured again.
	RunID  string
	Stored []receipts.Receipt
	// BetweenRounds, if set, may hold the run back before each round.
	BetweenRounds func(context.Context)
}

// ErrSuspended is the cause of a context's end that leaves the run unfinished, to
// be resumed with Options.Stored.
var ErrSuspended = errors.New("suspended")

// An Outcome is what a run or an A/B measured, whole or not.
type Outcome struct {
	Run receipts.Run
	// Receipts come cell by cell, without their raw output and without the
	// tries that were made again.
	Receipts []receipts.Receipt
}

// OutcomeOf returns the outcome of a run from its stored receipts.
func OutcomeOf(run receipts.Run, stored []receipts.Receipt) Outcome {
	final := slices.DeleteFunc(slices.Clone(stored), func(r receipts.Receipt) bool { return marksOf(r).Retried })
	report.Sort(final)
	return Outcome{Run: run, Receipts: final}
}

// Failure returns an error if any receipt is failed, timed out or invalid, or if all were skipped.
func (o Outcome) Failure() error {
	failed := slices.DeleteFunc(slices.Clone(o.Receipts), func(r receipts.Receipt) bool { return r.Status == receipts.OK || r.Status == receipts.Skipped })
	launched := slices.ContainsFunc(o.Receipts, func(r receipts.Receipt) bool {
		return r.Status != receipts.Skipped && r.Round != nil
	})
	if !launched && len(failed) == 0 {
		return errors.New("nothing was measured")
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%s failed or did not run as asked; see: benchd ls run=%s", report.Count(len(failed), "receipt"), o.Run.ID)
}
