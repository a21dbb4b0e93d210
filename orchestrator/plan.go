package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/internal/builds"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/models"
)

// A Launch is one process of each round.
type Launch struct {
	runners.Launch
	Cell sweep.Cell
	// Target is what the sweep chose, and Placement how the launch's program reaches it.
	Target    devices.Target
	Placement devices.Placement
	Label     string
	// Pending names what has to be made before it can run.
	Pending []string

	program builds.Program
	model   string
	// input is what the runner planned it from.
	input runners.Cell
	// held is set while it shares its device with the other side of an A/B.
	held *heldDevice
	// observed goes into each of its receipts, even those of a launch that takes over from it.
	observed map[string]any
	// key is the same for this launch in every attempt at the run.
	key string
	// otherBackend is set if it is skipped since its device is another build's.
	otherBackend bool
	// timed are, for a scoring, the launches of its file.
	timed []*Launch
}

// A Plan is what one round of a sweep launches.
type Plan struct {
	Launches []*Launch
	// Swept are the conditions that vary between the cells.
	Swept   []string
	Targets []devices.Target
	// Scorings come before the first round of a run. An A/B has none.
	Scorings []*Launch
}

// Plan expands a sweep without building, quantizing or measuring anything.
func (x *Executor) Plan(ctx context.Context, sw *sweep.Sweep) (*Plan, error) {
	if _, err := devices.CheckLocks(); err != nil {
		x.Observer.Notice("a run would fail: " + err.Error())
	}
	return x.newSession(sw, Options{}, true).planWithScorings(ctx, sw)
}

// findBuilds comes first: builds list the GPUs, and models are quantized with their tools.
func (s *Session) findBuilds(ctx context.Context, sw *sweep.Sweep) (cells []sweep.Cell, swept []string, err error) {
	if cells, swept, err = sw.Cells(); err != nil {
		return nil, nil, err
	}
	if err := s.builds.CheckRefs(ctx, lo.Uniq(lo.Map(cells, func(c sweep.Cell, _ int) sweep.Build { return c.Build }))); err != nil {
		return nil, nil, err
	}
	for _, cell := range cells {
		program, err := s.builds.Find(ctx, cell)
		if err != nil {
			return nil, nil, err
		}
		if tools := s.models.Tools; !slices.Contains(tools.Beside, program.Path) && !cell.Build.IsKept() {
			tools.Beside = append(tools.Beside, program.Path)
		}
		program.Unbuilt = program.Unbuilt || s.dryRun && len(sw.Prepare) > 0
		addBuild(s.catalog, s.host, sw, cell, program)
	}
	return cells, swept, nil
}

// Plan makes the builds and models of the session's sweep, or of a narrowing of it, and returns its launches.
func (s *Session) Plan(ctx context.Context, sw *sweep.Sweep) (*Plan, error) {
	cells, swept, err := s.findBuilds(ctx, sw)
	if err != nil {
		return nil, err
	}
	targets, err := s.catalog.Select(ctx, sw.Devices)
	if err != nil {
		return nil, sw.ErrorAt("devices", err)
	}
	switch listing := sw.Runner.ListingOf(cells[0].Build.Path); {
	case !targets[0].NoGPUFound, listing == runners.NoListing:
	case listing == runners.Steered:
		s.noticeOnce(s.catalog.NoGPUs(ctx) + ", so this runs on the CPU")
	default:
		s.noticeOnce(s.host.NoGPUs + ", so the command is given no GPU")
	}
	s.toolTarget = targets[0]
	s.reserveModels(ctx, cells)
	plan := &Plan{Swept: swept, Targets: targets}
	planned := map[string]*Launch{}
	for _, cell := range cells {
		for _, launch := range s.planCell(ctx, sw, cell, targets) {
			switch twin := planned[launch.key]; {
			case twin == nil:
				planned[launch.key], plan.Launches = launch, append(plan.Launches, launch)
			case !slices.Equal(twin.Argv, launch.Argv):
				return nil, sw.ErrorAt("model", fmt.Errorf("%s and %s would have the same conditions, since paths are none; rename one of the files", twin.model, launch.model))
			}
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	s.noteFreeMemory(plan.Launches)
	return plan, nil
}

func (s *Session) reserveModels(ctx context.Context, cells []sweep.Cell) {
	s.models.Tools.UseEnv(s.sweep.Dir, cells[0].Env)
	sources := map[models.Source]bool{}
	for _, cell := range cells {
		if cell.Model != nil {
			sources[*cell.Model] = true
		}
	}
	if err := s.models.Reserve(ctx, sources); err != nil {
		s.noticeOnce("not every model of this sweep may get made: " + err.Error())
	}
}

func (s *Session) planCell(ctx context.Context, sw *sweep.Sweep, cell sweep.Cell, targets []devices.Target) (launches []*Launch) {
	program, _ := s.builds.Find(ctx, cell) // findBuilds has seen its error
	var placements []devices.Placement
	for _, target := range targets {
		placements = append(placements, s.place(ctx, cell, program, target))
	}
	reachesAny := slices.ContainsFunc(placements, func(p devices.Placement) bool { return len(p.GPUs) > 0 && p.Unreachable == "" })
	cell.Env = slices.Concat(cell.Env, program.Env)
	for i, placed := range placements {
		// Two entries of "devices" may name one device.
		if slices.ContainsFunc(placements[:i], placed.IsSame) {
			continue
		}
		// In a sweep of two backends, each build has its own devices.
		template := Launch{Cell: cell, Target: targets[i], Placement: placed, Label: cell.Label, program: program, otherBackend: reachesAny && placed.OtherBackend}
		if len(targets) > 1 {
			template.Label = strings.TrimPrefix(cell.Label+"/"+placed.String(), "/")
		}
		launches = append(launches, s.planOnTarget(ctx, sw, template)...)
	}
	return launches
}

func (s *Session) planOnTarget(ctx context.Context, sw *sweep.Sweep, template Launch) (launches []*Launch) {
	cell, program, placed := template.Cell, template.program, template.Placement
	if program.Unbuilt {
		template.Pending = append(template.Pending, "build "+cell.Build.Ref)
	}
	var file models.File
	if cell.Model != nil {
		file = s.models.Find(ctx, *cell.Model)
	}
	if template.model = file.Path; file.Unmade {
		template.Pending = append(template.Pending, file.Making())
	}
	// Stored runs have the variable in their keys.
	device := template.Target.ID()
	if template.Target.ByUUID() {
		device = s.host.Pin(template.Target).Env[0]
	}
	template.input = runners.Cell{
		Program: program.Path, Model: cmp.Or(cell.Served, file.Path), URL: sw.URL, SLO: sw.SLO, Command: cell.Command(program.Path, file.Path), Settings: cell.Settings, Tests: cell.Tests,
		Env: slices.Concat(cell.Env, placed.Env), GPUs: gpusOf(placed), NoGPUFound: template.Target.NoGPUFound, Cores: s.host.Cores,
		Scratch: s.executor.cache(), Memory: s.memoryOf(ctx, file, &template),
	}
	for _, planned := range s.runner.Plan(ctx, template.input) {
		launch := template
		launch.Launch, launch.observed = planned, observedOf(file)
		if launch.Fault = cmp.Or(program.Fault, placed.Unreachable, file.Fault, planned.Fault); launch.otherBackend {
			launch.Skip, launch.Fault = placed.Unreachable, ""
		}
		// Settings at their default are left out, as a build that is missing
		// today may be there, and have other flags, when the run is resumed.
		launch.key = filehash.Text(fmt.Sprintf("%q %q %q %q", cell.Conditions.With(planned.Conditions).Significant(), cell.Build.Name, device, planned.Tests()))[:10]
		if s.noticeOnce(planned.Notice); planned.Invalid != "" && !s.dryRun && s.tuning == nil {
			s.noticeOnce("results will be invalid: " + planned.Invalid)
		}
		launches = append(launches, &launch)
	}
	return launches
}

func observedOf(file models.File) map[string]any {
	observed := map[string]any{}
	if file.Bits != 0 {
		observed[receipts.ObservedBitsPerWeight] = file.Bits
	}
	if file.Revision != "" {
		observed["model_source"], observed["model_revision"] = file.Origin, file.Revision
	}
	return observed
}

// Variables returns what benchd sets for the launch, as in process.Spec.
func (l *Launch) Variables() []string {
	return slices.Concat(l.Placement.Env, l.Cell.Env, l.Env)
}

// Name says which launch of a round this is.
func (l *Launch) Name() string {
	if name := strings.TrimSpace(l.Label + " " + strings.Join(l.Tests(), " ")); name != "" {
		return name
	}
	return filepath.Base(l.Argv[0])
}

// ExpectedTime adds up one round from the launches' past times, which are keyed
// by their arguments with NUL between them. It is 0 if no launch has one.
func (p *Plan) ExpectedTime(past map[string]time.Duration) time.Duration {
	estimates := newTimeEstimates()
	for _, launch := range p.Launches {
		if took, ok := past[strings.Join(launch.Argv, "\x00")]; ok {
			estimates.record(launch, took)
		}
	}
	return estimates.expected(p.Launches)
}
