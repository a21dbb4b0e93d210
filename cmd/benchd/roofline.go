package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/roofline"
	"github.com/benchd-dev/benchd/orchestrator/ceilings"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/store"
	"github.com/benchd-dev/benchd/runners/cuda"
)

// mostRooflineReceipts bounds how far back a roofline looks.
const mostRooflineReceipts = 20_000

func (a *app) rooflineCommand() *cobra.Command {
	var name, device, shape string
	var where []string
	var changes sweepFlags
	cmd := &cobra.Command{
		Use:   "roofline [SWEEP]",
		Short: "Show how fast attention could run on a GPU, the memory it needs, and what was measured",
		Long: `Shows, for each cell of a cuda sweep, its arithmetic intensity, the ceiling that a
GPU sets for it, and the memory that it needs. Without a sweep, the cells are every
backend's prefill and decode. The newest receipts from that GPU stand beside them,
and those of llama-bench follow.`,
		Example: `  benchd roofline --gpu "H100 80GB HBM3" --shape Llama-3.2-1B --set kv_len=512,2048
  benchd roofline attention.yaml --where build=builtin`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if name != "" && cmd.Flags().Changed("device") {
				return usageErrorf("--gpu names a kind of GPU, and --device one of this host's; keep one of the two")
			}
			if shape != "" {
				changes.sets = append(changes.sets, "shape="+shape)
			}
			s, err := rooflineSweep(args, &changes)
			if err != nil {
				return err
			}
			selector, err := parseSelector(strings.Join(where, ","))
			if err != nil {
				return err
			}
			chart, err := a.chartOf(cmd.Context(), name, device)
			if err != nil {
				return err
			}
			if chart.Receipts, err = a.receiptsFrom(cmd.Context(), chart.GPU.Name, selector); err != nil {
				return err
			}
			rows, err := chart.Rows(s)
			if err != nil {
				return err
			}
			return a.print(chart.Report(rows))
		},
	}
	cmd.Flags().StringVar(&name, "gpu", "", "a GPU's `name`, as in the table (default: the one present)")
	registerDevice(cmd, &device)
	cmd.Flags().StringVar(&shape, "shape", "", "a named `model` or a GGUF file, for the heads")
	cmd.Flags().StringArrayVar(&changes.sets, "set", nil, "a setting of the cuda runner: `key=value`, or key=a,b for several")
	cmd.Flags().StringArrayVar(&where, "where", nil, "a `selector` for the receipts to show")
	return cmd
}

func rooflineSweep(args []string, changes *sweepFlags) (*sweep.Sweep, error) {
	if len(args) == 1 {
		if strings.Contains(args[0], "=") {
			return nil, usageErrorf("%s is no sweep file; write --set %[1]s", args[0])
		}
		s, err := changes.load(args[0])
		if err == nil && s.Runner.Name != cuda.Name {
			err = s.ErrorAt("runner", errors.New(`a roofline takes a sweep with "runner: cuda"; for llama-bench's receipts, leave the sweep out and choose them with --where`))
		}
		return s, err
	}
	matrix := "attention: [math, mem_efficient, flash, paged]"
	if !slices.ContainsFunc(changes.sets, func(set string) bool { return strings.HasPrefix(strings.ToLower(set), "query_len=") }) {
		matrix = "phase: [prefill, decode], " + matrix
	}
	// The file's name makes paths relative to the working directory.
	s, err := sweep.Parse("roofline", []byte("{runner: cuda, matrix: {"+matrix+"}}"))
	if err != nil {
		return nil, err
	}
	if err := changes.apply(s); err != nil {
		return nil, err
	}
	if _, _, err := s.Cells(); err != nil {
		if wrong, ok := errors.AsType[*sweep.Error](err); ok {
			wrong.File = "" // no line of it is the user's
		}
		return nil, err
	}
	return s, nil
}

// chartOf finds the named GPU in the table, or looks at the one that is present.
func (a *app) chartOf(ctx context.Context, name, device string) (*ceilings.Chart, error) {
	table, err := roofline.LoadTable()
	if err != nil {
		return nil, usageErrorf("%s", err)
	}
	if name != "" {
		return ceilings.Named(table, name), nil
	}
	host := a.host()
	if host.NoGPUs != "" && device == "auto" {
		chart := ceilings.Named(table, "")
		chart.Warnings = []string{fmt.Sprintf("%s; name one with --gpu: %s", host.NoGPUs, table.Hint(""))}
		return chart, nil
	}
	target, err := oneGPU(ctx, host, device)
	if err != nil {
		return nil, err
	}
	chart, env := ceilings.Named(table, target.GPUs[0].Name), target.Env
	present, err := cuda.Device(ctx, env)
	if err != nil {
		chart.Warnings = append(chart.Warnings, err.Error())
		return chart, context.Cause(ctx)
	}
	chart.Device = present
	chart.Measure = func(precision kernels.Precision) (roof roofline.Roof, err error) {
		unheld := a.holding(ctx, target, func(*devices.Lease) {
			a.console.Working(fmt.Sprintf("measuring the %s ceilings of %s", precision, target))
			roof, err = cuda.MeasureRoof(ctx, env, precision)
		})
		return roof, errors.Join(unheld, err)
	}
	return chart, nil
}

// receiptsFrom creates no database, and does without one that is away.
func (a *app) receiptsFrom(ctx context.Context, gpu string, where receipts.Selector) ([]receipts.Receipt, error) {
	cluster, homeless := privateCluster()
	if exists := a.externalURL() != "" || homeless == nil && cluster.Exists(); gpu == "" || !exists {
		return nil, nil
	}
	db, err := a.store(ctx)
	if err != nil {
		a.console.Notice("the receipts cannot be read: " + err.Error())
		return nil, context.Cause(ctx)
	}
	// A slip in the selector is an error. That nothing is from this GPU is none.
	if len(where) > 0 {
		if _, err := db.List(ctx, store.Filter{Selector: where, Limit: 1}); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{gpu, "NVIDIA " + gpu} {
		selector := append(slices.Clip(where), receipts.Is("gpu", name), receipts.Is("status", string(receipts.OK)))
		found, err := db.List(ctx, store.Filter{Selector: selector, Limit: mostRooflineReceipts})
		if _, none := errors.AsType[*store.QueryError](err); !none {
			return found, err
		}
	}
	return nil, nil
}
