package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
)

const noRoomForBoth = "both sides do not fit in memory at once"

// planResident returns the launches that keep both sides of a match loaded, or else says why not. A missing program is an error.
func (s *Session) planResident(ctx context.Context, resident runners.Resident, m match) (loaded match, whyNot string, err error) {
	var gb float64
	for i, l := range m {
		if l.Fault != "" || l.Skip != "" || l.Invalid != "" {
			return m, "a side cannot run as asked", nil
		}
		launch := *l
		if launch.Launch, launch.program.Path, err = resident.Plan(ctx, l.input, l.Launch); err != nil {
			return m, "", &sweep.Error{Message: "--resident: " + err.Error()}
		}
		launch.key, launch.program.CopyHash = filehash.Text(l.key, "resident")[:10], ""
		estimate, _ := l.Observations["estimated_gb"].(float64)
		loaded[i], whyNot, gb = &launch, cmp.Or(whyNot, launch.Skip), gb+estimate
	}
	room := m[0].input.Memory.Host
	if len(m[0].Target.GPUs) > 0 {
		room = lo.Sum(m[0].input.Memory.Free(false))
	}
	switch {
	case m[0].Target.ID() != m[1].Target.ID():
		whyNot = "the sides are on different devices"
	case room > 0 && gb*receipts.BytesPerGB > float64(room):
		whyNot = noRoomForBoth
	}
	return loaded, whyNot, nil
}

// couldBeResident reports whether --resident would measure these matches so.
func (s *Session) couldBeResident(ctx context.Context, matches []match) bool {
	if s.sweep.Runner.NewResident == nil {
		return false
	}
	resident := s.sweep.Runner.NewResident()
	return lo.EveryBy(matches, func(m match) bool {
		_, whyNot, err := s.planResident(ctx, resident, m)
		return whyNot == "" && err == nil
	})
}

// keepLoaded replaces each match that can be measured resident, and returns which. Since only
// trying shows whether both sides fit, it makes their first round.
func (s *Session) keepLoaded(ctx context.Context, resident runners.Resident, matches, loaded []match, whyNot []string) (isResident []bool, err error) {
	isResident = make([]bool, len(matches))
	for i, m := range matches {
		// A run that is resumed goes on as it began.
		if whyNot[i] == "" && len(s.journal.of(m[0]))+len(s.journal.of(m[1])) > 0 {
			whyNot[i] = noRoomForBoth
		}
		if whyNot[i] == "" {
			if err := s.residentRound(ctx, resident, loaded[i], 1); errors.Is(err, errNoRoom) {
				whyNot[i] = noRoomForBoth
			} else if err != nil {
				return isResident, err
			}
		}
		if isResident[i] = whyNot[i] == ""; isResident[i] {
			s.launches[slices.Index(s.launches, m[0])], s.launches[slices.Index(s.launches, m[1])], matches[i] = loaded[i][0], loaded[i][1], loaded[i]
			continue
		}
		warning := "it is measured launch by launch, since " + whyNot[i]
		s.noticeOnce(m[0].Name() + ": " + warning)
		m[0].Warnings = append(slices.Clip(m[0].Warnings), warning)
	}
	return isResident, nil
}

var errNoRoom = errors.New(noRoomForBoth)

// residentRound starts both sides anew under one lock. Their receipts are stored together or not at all.
func (s *Session) residentRound(ctx context.Context, resident runners.Resident, m match, round int) error {
	at := slot{round: round}
	if s.journal.isDone(m[0], at) && s.journal.isDone(m[1], at) {
		return nil
	}
	s.observer.Launching(Progress{Cell: m[0].Name() + " and " + m[1].Label, Round: round, Rounds: *s.run.Rounds})
	held, err := s.hold(ctx, m[0].Placement, s.sweep.WholeHost)
	if err != nil {
		return err
	}
	defer held.lease.Release()
	// The session's own order has to stay the same whether or not a round is stored.
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	var tries [2]*attempt
	var faults [2]error
	var sides sync.WaitGroup
	for i, step := range resident.Round([2]runners.Launch{m[0].Launch, m[1].Launch}, random.IntN(2), random) {
		launch := *m[i]
		launch.held = held
		sides.Go(func() {
			defer step.Leave()
			tries[i], faults[i] = s.try(ctx, &launch, step.Launch, at)
		})
	}
	sides.Wait()
	if err := cmp.Or(context.Cause(ctx), faults[0], faults[1]); err != nil {
		return err
	}
	if round == 1 && (tries[0].outOfMemory || tries[1].outOfMemory) {
		tries[0].markRetried(noRoomForBoth)
		tries[1].markRetried(noRoomForBoth)
		err = errNoRoom
	}
	return cmp.Or(s.keep(ctx, m[0], slices.Concat(tries[0].receipts, tries[1].receipts)), err)
}
