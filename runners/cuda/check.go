package cuda

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
	"github.com/benchd-dev/benchd/runners/cuda/internal/python"
	"github.com/benchd-dev/benchd/runners/process"
)

// A Check compares a build's output with float64 on small, awkward problems.
type Check struct {
	// Program is the build's path, and Cache the folder for what is compiled of it.
	Program, Cache string
	// Where picks among the cases.
	Where receipts.Selector
	// Env and Locks are as in process.Spec.
	Env   []string
	Locks []*os.File
}

// A Case is one problem of a check, and how it came out.
type Case struct {
	Conditions receipts.Conditions `json:"conditions"`
	Status     receipts.Status     `json:"status"`
	Reason     string              `json:"reason"`
	MaxError   *float64            `json:"max_error"`
	// ToleranceUsed is the largest ratio of an error to what rounding can explain.
	ToleranceUsed *float64 `json:"tolerance_used"`

	problem kernels.Problem
}

// checkTimeout allows for compiling every kernel of a precision on a slow host.
const checkTimeout = 10 * time.Minute

// awkward returns problems whose lengths fit no tile, with grouped heads.
func awkward() []kernels.Problem {
	problem := func(queryLen, kvLen int, causal bool, scale float64) kernels.Problem {
		p := kernels.Default()
		p.Batch, p.Heads, p.KVHeads, p.QueryLen, p.KVLen, p.Causal, p.Scale = 2, 4, 2, queryLen, kvLen, causal, scale
		return p
	}
	const largeLogits = 4
	return []kernels.Problem{
		problem(150, 150, true, 0), problem(70, 201, false, 0), problem(70, 201, true, largeLogits), problem(90, 37, true, 0),
		problem(1, 1999, true, 0), problem(5, 83, true, largeLogits), problem(1, 9, false, 0),
	}
}

// longForHopper has each of an H100's blocks go round its ring of stages, and on to further work.
func longForHopper(p kernels.Problem) kernels.Problem {
	p.Heads, p.KVHeads, p.QueryLen, p.KVLen = 36, 4, 200, 730
	return p
}

// Cases returns what the check would run. For the built-in kernels, that is each of them.
func (c Check) Cases() (cases []Case) {
	var problems, hopper []kernels.Problem
	for _, precision := range kernels.Precisions {
		for _, headDim := range []int{40, 64, 80, 128, 256} {
			for i, p := range awkward() {
				p.Precision, p.HeadDim = precision, headDim
				if isUsers(c.Program) {
					problems = append(problems, p)
					continue
				}
				if c.Program == python.Torch {
					for _, p.Backend = range []kernels.Backend{kernels.Math, kernels.MemEfficient, kernels.Flash, child.CuDNN} {
						problems = append(problems, p)
					}
					continue
				}
				for _, variant := range variantsOf(p, i == 0) {
					switch {
					case variant.Backend != kernels.FlashHopper:
						problems = append(problems, variant)
					case i == 0 && headDim%64 == 0:
						hopper = append(hopper, variant, longForHopper(variant))
					default:
						hopper = append(hopper, variant)
					}
				}
			}
		}
	}
	for _, p := range append(problems, hopper...) {
		conditions := child.Settings(p)
		if !slices.ContainsFunc(c.Where, func(term receipts.Term) bool { return !term.Matches(conditions[term.Key()]) }) {
			cases = append(cases, Case{Conditions: conditions, problem: p})
		}
	}
	return cases
}

// sharesChildWith keeps flash_hopper apart, so that its faults leave no other kernel unchecked.
func (c Case) sharesChildWith(other Case) bool {
	return c.problem.Precision == other.problem.Precision && (c.problem.Backend == kernels.FlashHopper) == (other.problem.Backend == kernels.FlashHopper)
}

// variantsOf returns a problem on each backend that can run it, with each compiled tile if asked.
func variantsOf(p kernels.Problem, everyTile bool) (variants []kernels.Problem) {
	for _, p.Backend = range kernels.Backends {
		p.Ragged = p.Backend == kernels.Paged
		tiles := p.Tiles()
		if !everyTile || len(tiles) == 0 {
			tiles = []kernels.Tile{{Q: p.BlockQ, KV: p.BlockKV}}
		}
		for _, tile := range tiles {
			if _, err := p.WithTile(tile).Plan(kernels.Device{}); err == nil {
				variants = append(variants, p.WithTile(tile))
			}
		}
	}
	return variants
}

// Run returns the cases with their outcomes. Nearly all the time goes into
// compiling, so each precision has a child of its own, and they run at once if
// the GPU admits that. The error says why the GPU cannot be used at all.
func (c Check) Run(ctx context.Context) ([]Case, error) {
	described := ask(ctx, c.Env, child.Describe)
	if err := faultOf(described); err != nil {
		return nil, err
	}
	if err := python.Unpack(c.Program); err != nil {
		return nil, err
	}
	cases := c.Cases()
	var children sync.WaitGroup
	for rest := cases; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(other Case) bool { return !other.sharesChildWith(rest[0]) })
		if n < 0 {
			n = len(rest)
		}
		group := rest[:n]
		children.Go(func() { c.run(ctx, group) })
		if described.GPU.Exclusive {
			children.Wait()
		}
		rest = rest[n:]
	}
	children.Wait()
	return cases, nil
}

// run starts a new child after each failure, but gives up on a build that does nothing but fail.
func (c Check) run(ctx context.Context, cases []Case) {
	const mostFailures = 3
	for failures := 0; len(cases) > 0 && failures < mostFailures && ctx.Err() == nil; failures++ {
		problems := make([]kernels.Problem, len(cases))
		for i := range cases {
			problems[i] = cases[i].problem
		}
		outcome := process.Run(ctx, process.Spec{Argv: childCommand(c.Program, c.Cache, child.Check, problems...), Env: c.Env, Locks: c.Locks, Timeout: checkTimeout})
		reports := reportsIn(outcome.Stdout)
		if len(reports) == 0 || outcome.Err != nil {
			reports = append(reports, onlyReport(outcome))
		}
		for _, report := range reports[:min(len(reports), len(cases))] {
			cases[0].Status, cases[0].Reason = report.Status, report.Reason
			if report.Accuracy != nil {
				cases[0].MaxError, cases[0].ToleranceUsed = &report.Accuracy.MaxError, &report.Accuracy.ToleranceUsed
			}
			cases = cases[1:]
		}
	}
	why := cmp.Or(context.Cause(ctx), errors.New("too many failed before it"))
	for i := range cases {
		cases[i].Status, cases[i].Reason = receipts.Failed, "it was not reached: "+why.Error()
	}
}
