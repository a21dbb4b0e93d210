package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/models/fit"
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

	program program
	model   string
	// layout is nil if the model's is not known.
	layout *fit.Model
	// observed goes into each of its receipts, even those of a launch that takes over from it.
	observed map[string]any
	// key is the same for this launch in every attempt at the run.
	key string
	// otherBackend is set if it is skipped since its device is another build's.
	otherBackend bool
}

// A Plan is what one round of a sweep launches.
type Plan struct {
	Launches []*Launch
	// Swept are the conditions that vary between the cells.
	Swept   []string
	Targets []devices.Target
	// Scorings come before the first round of a run. An A/B has none.
	Scorings []*Scoring
}

// Plan expands a sweep without building, quantizing or measuring anything.
func (b *Bench) Plan(ctx context.Context, s *sweep.Sweep) (*Plan, error) {
	if _, err := devices.CheckLocks(); err != nil {
		b.Observer.Notice("a run would fail: " + err.Error())
	}
	w := b.newWorkshop(s, false)
	plan, err := w.plan(ctx, s)
	if err == nil {
		plan.Scorings, err = w.scorings(ctx, s, plan.Launches)
	}
	return plan, err
}

// findBuilds comes first: builds list the GPUs, and models are quantized with their tools.
func (w *workshop) findBuilds(ctx context.Context, s *sweep.Sweep) (cells []sweep.Cell, swept []string, err error) {
	if cells, swept, err = s.Cells(); err != nil {
		return nil, nil, err
	}
	// A slip in "devices" should not cost a build.
	if s.Repository != nil {
		if _, err := CatalogOf(w.Host, s).Select(ctx, s.Devices); err != nil {
			return nil, nil, s.ErrorAt("devices", err)
		}
	}
	for _, cell := range cells {
		program, err := w.programOf(ctx, s, cell)
		if err != nil {
			return nil, nil, err
		}
		// A build that is broken today may have had the device, and its failure needs receipts.
		program.unbuilt = program.unbuilt || program.fault != "" || w.unprepared != "" || !w.makes && len(s.Prepare) > 0
		addBuild(w.catalog, w.Host, s, cell, program)
	}
	return cells, swept, nil
}

func (w *workshop) plan(ctx context.Context, s *sweep.Sweep) (*Plan, error) {
	cells, swept, err := w.findBuilds(ctx, s)
	if err != nil {
		return nil, err
	}
	targets, err := w.catalog.Select(ctx, s.Devices)
	if err != nil {
		return nil, s.ErrorAt("devices", err)
	}
	if targets[0].NoGPUFound {
		switch w.runner.Listing(cells[0].Build.Path) {
		case runners.NoListing:
		case runners.Steered:
			w.noticeOnce(w.catalog.NoGPUs(ctx) + ", so this runs on the CPU")
		default:
			w.noticeOnce(w.Host.NoGPUs + ", so the command is given no GPU")
		}
	}
	w.takeStock(ctx, s, cells, targets[0])
	plan := &Plan{Swept: swept, Targets: targets}
	planned := map[string]*Launch{}
	for _, cell := range cells {
		program, _ := w.programOf(ctx, s, cell) // findBuilds has seen its error
		var placements []devices.Placement
		for _, target := range targets {
			placements = append(placements, w.place(ctx, s, cell, program, target))
		}
		reachesAny := slices.ContainsFunc(placements, func(p devices.Placement) bool { return len(p.GPUs) > 0 && p.Unreachable == "" })
		for i, target := range targets {
			for _, launch := range w.launchesOf(ctx, s, cell, program, target, placements[i]) {
				// In a sweep of two backends, each build has its own devices.
				if launch.otherBackend = reachesAny && placements[i].OtherBackend; launch.otherBackend {
					launch.Skip, launch.Fault = placements[i].Unreachable, ""
				}
				if len(targets) > 1 {
					launch.Label = strings.TrimPrefix(launch.Label+"/"+launch.Placement.String(), "/")
				}
				switch twin := planned[launch.key]; {
				case twin == nil:
					planned[launch.key], plan.Launches = launch, append(plan.Launches, launch)
				case !slices.Equal(twin.Argv, launch.Argv):
					return nil, s.ErrorAt("model", fmt.Errorf("%s and %s would have the same conditions, since paths are none; rename one of the files", twin.model, launch.model))
				}
			}
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
	w.noteRooms(plan.Launches)
	return plan, nil
}

func (w *workshop) launchesOf(ctx context.Context, s *sweep.Sweep, cell sweep.Cell, program program, target devices.Target, placed devices.Placement) (launches []*Launch) {
	cell.Env = slices.Concat(cell.Env, program.env)
	template := Launch{Cell: cell, Target: target, Placement: placed, Label: cell.Label, program: program}
	fault := cmp.Or(w.unprepared, program.fault, placed.Unreachable)
	if template.program.unbuilt {
		template.Pending = append(template.Pending, "build "+cell.Build.Ref)
	}
	var file model
	if cell.Model != nil {
		file = w.modelOf(ctx, *cell.Model)
		template.model, template.layout, fault = file.path, file.layout, cmp.Or(fault, file.fault)
		if file.unmade {
			template.Pending = append(template.Pending, file.making())
		}
	}
	if layers := cell.Settings["n_gpu_layers"]; layers != "" && layers != "0" && len(target.GPUs) == 0 && !target.NoGPUFound {
		w.noticeOnce("on the CPU, n_gpu_layers is 0")
	}
	// Stored runs have the variable in their keys.
	device := target.ID()
	if target.ByUUID() {
		device = w.Host.Pin(target).Env[0]
	}
	for _, planned := range w.runner.Plan(ctx, runners.Cell{
		Program: template.program.path, Model: template.model, Command: cell.Command(template.program.path, template.model),
		Settings: cell.Settings, Tests: cell.Tests, Env: slices.Concat(cell.Env, placed.Env),
		GPUs: gpusOf(placed), NoGPUFound: target.NoGPUFound, Cores: w.Host.Cores, Scratch: w.cache(),
		Memory: w.memoryOf(ctx, s, file, target, placed),
	}) {
		launch := template
		launch.Launch = planned
		launch.Fault, launch.observed = cmp.Or(fault, planned.Fault), map[string]any{}
		if file.bits > 0 {
			launch.observed[receipts.ObservedBitsPerWeight] = file.bits
		}
		// Settings at their default are left out, as a build that is missing
		// today may be there, and have other flags, when the run is taken up.
		launch.key = filehash.Text(fmt.Sprintf("%q %q %q %q", cell.Conditions.With(planned.Conditions).Significant(), cell.Build.Name, device, planned.Tests))[:10]
		if planned.Invalid != "" && w.makes {
			w.noticeOnce("results will be invalid: " + planned.Invalid)
		}
		launches = append(launches, &launch)
	}
	return launches
}

// Variables returns what benchd sets for the launch, as in process.Spec.
func (l *Launch) Variables() []string {
	return slices.Concat(l.Placement.Env, l.Cell.Env, l.Env)
}

// Name says which launch of a round this is.
func (l *Launch) Name() string {
	return cmp.Or(strings.TrimSpace(l.Label+" "+strings.Join(l.Tests, " ")), filepath.Base(l.Argv[0]))
}

// ExpectedTime adds up one round from the launches' past times, which are keyed
// by their arguments with NUL between them. It is 0 if no launch has one.
func (p *Plan) ExpectedTime(past map[string]time.Duration) time.Duration {
	clock := newClock()
	for _, launch := range p.Launches {
		if took, ok := past[strings.Join(launch.Argv, "\x00")]; ok {
			clock.record(launch, took)
		}
	}
	return clock.expected(p.Launches)
}
