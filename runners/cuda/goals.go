package cuda

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
)

// A Goal is a speed that the built-in kernels aim at, as a ratio within one run.
type Goal struct {
	// Name is flash, flash_q128, paged or flash_hopper.
	Name        string `json:"goal"`
	Description string `json:"description"`
	// Cells counts those that have a ratio, and Cell is the one that came out worst.
	Cells int    `json:"cells"`
	Cell  string `json:"cell"`
	// Ratio and Met are nil if the receipts cannot tell.
	Ratio  *float64 `json:"ratio"`
	Target float64  `json:"target"`
	Met    *bool    `json:"met"`
	// Missing says why a cell has no ratio.
	Missing string `json:"missing"`

	// owed holds the lengths that it needs and has not had.
	owed []int
}

// ProblemOf returns the problem that a receipt of the cuda runner measured.
func ProblemOf(r receipts.Receipt) (p kernels.Problem, ok bool) {
	settings := receipts.Conditions{}
	for _, key := range kernels.Keys {
		settings.Set(key, r.Conditions[key])
	}
	p, _, err := (&Runner{}).Problem(settings)
	return p.Resolved(), err == nil && r.Conditions["runner"] == Name && r.Conditions["test"] == test
}

func isPyTorch(r receipts.Receipt) bool { return strings.HasPrefix(r.Conditions["backends"], "torch ") }

// goalLengths are those of the long prefills, causal in FP16 with heads of 128, on which a kernel has to match its peer.
var goalLengths = []int{4096, 8192, 16384}

// Goals judges each goal by the worst of its cells. flash_hopper's is there only if a sweep asked for that kernel.
func Goals(all []receipts.Receipt) []Goal {
	flash := Goal{Name: "flash", Description: "flash prefill against PyTorch's flash backend", Target: 1, owed: slices.Clone(goalLengths)}
	tall := Goal{Name: "flash_q128", Description: "any flash prefill with block_q=128 against the same", Target: 1}
	paged := Goal{Name: "paged", Description: "paged decode against the copy kernel's bandwidth", Target: 0.85}
	hopper := Goal{Name: "flash_hopper", Description: "flash_hopper prefill against cuDNN", Target: 1, owed: slices.Clone(goalLengths)}
	goals := []*Goal{&flash, &tall, &paged}
	for _, r := range all {
		p, ok := ProblemOf(r)
		if !ok || r.Conditions["build"] != Builtin {
			continue
		}
		if p.Backend == kernels.FlashHopper && !slices.Contains(goals, &hopper) {
			goals = append(goals, &hopper)
		}
		prefill := p.QueryLen == p.KVLen
		long := prefill && p.Causal && p.Precision == kernels.FP16 && p.HeadDim == 128 && slices.Contains(goalLengths, p.KVLen) && p.LeavesTileOpen()
		switch {
		case p.Backend == kernels.Flash && long:
			flash.consider(r, p, r.Value, peerOf(all, r.Run, p, kernels.Flash), "PyTorch")
		case p.Backend == kernels.FlashHopper && long:
			hopper.consider(r, p, r.Value, peerOf(all, r.Run, p, child.CuDNN), "cuDNN")
		case p.Backend == kernels.Flash && prefill && p.BlockQ == 128 && p.BlockKV != 128:
			tall.consider(r, p, r.Value, peerOf(all, r.Run, p, kernels.Flash), "PyTorch")
		case p.Backend == kernels.Paged && p.Batch == 32 && p.KVLen == 2048 && p.KVHeads == 8 && p.HeadDim == 128 && p.QueryLen == 1 && !p.Ragged:
			bandwidth, _ := r.Observations["gb_per_sec"].(float64)
			paged.consider(r, p, &bandwidth, MeasuredRoof(r).GBPerSec, "the copy kernel")
		}
	}
	return lo.Map(goals, func(g *Goal, _ int) Goal { return g.concluded() })
}

// peerOf returns the speed of a backend of PyTorch on a problem in a run, or 0. PyTorch chooses its own tiles.
func peerOf(all []receipts.Receipt, run string, p kernels.Problem, backend kernels.Backend) float64 {
	p.Backend = backend
	for _, r := range all {
		if !isPyTorch(r) || r.Status != receipts.OK || r.Run != run {
			continue
		}
		if same, _ := ProblemOf(r); same.WithTile(kernels.Tile{}) == p.WithTile(kernels.Tile{}) {
			return *r.Value
		}
	}
	return 0
}

// consider keeps the worst cell. One that gave a wrong answer, or none, misses the goal whatever the others did.
func (g *Goal) consider(r receipts.Receipt, p kernels.Problem, own *float64, other float64, otherName string) {
	cell := fmt.Sprintf("%s, batch %d, %d×%d tokens, %d/%d heads of %d", p.Precision, p.Batch, p.QueryLen, p.KVLen, p.Heads, p.KVHeads, p.HeadDim)
	g.owed = lo.Without(g.owed, p.KVLen)
	switch {
	case g.Met != nil:
	case r.Status == receipts.Skipped:
		g.Missing = fmt.Sprintf("%s was skipped: %s", cell, r.Reason)
	case r.Status != receipts.OK:
		g.Cells, g.Cell, g.Ratio, g.Met, g.Missing = 0, cell, nil, new(false), fmt.Sprintf("%s: %s", r.Status, r.Reason)
	case other == 0:
		g.Missing = fmt.Sprintf("%s was not timed on %s", otherName, cell)
	default:
		if g.Cells++; g.Ratio == nil || *own/other < *g.Ratio {
			g.Cell, g.Ratio = cell, new(*own/other)
		}
	}
}

// concluded calls no goal met while a cell is missing, since that one could be the worst.
func (g *Goal) concluded() Goal {
	if g.Ratio != nil && len(g.owed) > 0 {
		g.Missing = cmp.Or(g.Missing, fmt.Sprintf("it was not run at %d tokens", g.owed[0]))
	}
	switch {
	case g.Ratio == nil:
		g.Missing = cmp.Or(g.Missing, "none of its cells was run")
	case *g.Ratio < g.Target || g.Missing == "":
		g.Met = new(*g.Ratio >= g.Target)
	}
	return *g
}
