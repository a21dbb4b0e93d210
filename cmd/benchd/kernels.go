package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/cuda"
)

func (a *app) kernelsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kernels",
		Short: "Check the attention kernels on this GPU",
		RunE: func(*cobra.Command, []string) error {
			return usageErrorf("usage: benchd kernels check|survey")
		},
	}
	cmd.AddCommand(a.kernelsCheckCommand(), a.surveyCommand(), &cobra.Command{
		Use: "child", Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return cuda.RunChild(cmd.Context(), args, a.stdout, os.Stderr)
		},
	})
	return cmd
}

func (a *app) kernelsCheckCommand() *cobra.Command {
	var build, device string
	cmd := &cobra.Command{
		Use:     "check [SELECTOR]",
		Short:   "Compare each kernel's output on this GPU with float64",
		Example: "  benchd kernels check\n  benchd kernels check precision=fp16,head_dim=128 --build ./mine.cu",
		RunE: func(cmd *cobra.Command, args []string) error {
			check, err := newCheck(build, strings.Join(args, ","))
			if err != nil {
				return err
			}
			target, err := oneGPU(cmd.Context(), a.host(), device)
			if err != nil {
				return err
			}
			cases, err := a.checkKernels(cmd.Context(), check, target)
			if err != nil {
				return err
			}
			return errors.Join(a.print(checkReport(cases, target.GPUs[0].Name)), checkFailure(cases))
		},
	}
	cmd.Flags().StringVar(&build, "build", cuda.Builtin, "torch, or a .cu, .ptx or .py `file`, to check in place of benchd's kernels")
	registerDevice(cmd, &device)
	return cmd
}

func registerDevice(cmd *cobra.Command, device *string) {
	cmd.Flags().StringVar(device, "device", "auto", "the `GPU` to use: an index, a UUID or a glob for its name (default: the first that is granted)")
	cmd.Flags().Lookup("device").DefValue = ""
}

// oneGPU returns the first GPU that a name matches.
func oneGPU(ctx context.Context, host *devices.Host, name string) (devices.Placement, error) {
	if host.NoGPUs != "" {
		return devices.Placement{}, fmt.Errorf("this needs an NVIDIA GPU and driver 550 or later: %s", host.NoGPUs)
	}
	targets, err := host.Catalog().Select(ctx, [][]string{{name}})
	switch {
	case err != nil:
		return devices.Placement{}, usageErrorf("--device: %s", err)
	case len(targets[0].GPUs) == 0:
		return devices.Placement{}, usageErrorf(`--device has to name a GPU; "benchd devices" lists them`)
	}
	return host.Pin(targets[0]), nil
}

func newCheck(build, where string) (check cuda.Check, err error) {
	if check.Program = cuda.Kind.Builtin[build]; check.Program == "" {
		if info, err := os.Stat(build); err != nil || info.IsDir() {
			return check, usageErrorf("the build %q is no file; give the path of a .cu, .ptx or .py file, %s or %s", build, cuda.Builtin, cuda.Torch)
		}
		if check.Program, err = filepath.Abs(build); err != nil {
			return check, err
		}
	}
	if home, err := userdirs.Home(); err == nil {
		check.Cache = filepath.Join(home, "cache")
	}
	selector, err := parseSelector(where)
	if err != nil {
		return check, err
	}
	for _, term := range selector {
		if !slices.Contains(kernels.Keys, term.Key()) {
			return check, usageErrorf("the cases have no key %q; %s", term.Name, suggest.Hint(term.Key(), kernels.Keys))
		}
		var values []string
		for _, c := range check.Cases() {
			values = append(values, c.Conditions[term.Key()])
		}
		if check.Where = append(check.Where, term); !slices.ContainsFunc(values, term.Matches) {
			return check, usageErrorf("no case has %s; %s", check.Where, suggest.Hint(term.Value(), slices.DeleteFunc(values, func(v string) bool { return v == "" })))
		}
	}
	return check, nil
}

// holding runs work while no benchd measures on the GPU.
func (a *app) holding(ctx context.Context, target devices.Placement, work func(*devices.Lease)) error {
	lease, err := devices.Acquire(ctx, target, false, func() {
		a.console.Working("waiting for " + target.String() + ", which another benchd is using")
	})
	if err != nil {
		return err
	}
	defer lease.Release()
	work(lease)
	return context.Cause(ctx)
}

func (a *app) checkKernels(ctx context.Context, check cuda.Check, target devices.Placement) (cases []cuda.Case, err error) {
	check.Env = target.Env
	interrupted := a.holding(ctx, target, func(lease *devices.Lease) {
		a.console.Working(fmt.Sprintf("checking %s on %s; the first time, each kernel has to be compiled", report.Count(len(check.Cases()), "case"), target))
		check.Locks = lease.Files()
		cases, err = check.Run(ctx)
	})
	return cases, cmp.Or(interrupted, err)
}

func countCases(cases []cuda.Case) (right, skipped, wrong int) {
	for _, c := range cases {
		switch c.Status {
		case receipts.OK:
			right++
		case receipts.Skipped:
			skipped++
		default:
			wrong++
		}
	}
	return right, skipped, wrong
}

func checkFailure(cases []cuda.Case) error {
	switch right, _, wrong := countCases(cases); {
	case wrong > 0:
		return fmt.Errorf("%s failed the check", report.Count(wrong, "case"))
	case right == 0:
		return errors.New("nothing was checked")
	}
	return nil
}

// checkReport shows a row for each backend and precision. Its JSON and CSV have every case.
func checkReport(cases []cuda.Case, gpu string) report.Report {
	const mostNotes = 12
	outcomeAt := slices.Index(kernels.Keys, "stages") // newer keys follow, so that no column moves
	numeric := []string{"right", "wrong", "skipped", "largest error", "of its tolerance"}
	r := report.Report{
		Table: report.Table{Columns: append([]string{"attention", "precision"}, numeric...), Numeric: numeric},
		Data:  cases, Records: [][]string{slices.Insert(slices.Clone(kernels.Keys), outcomeAt, "status", "reason", "max_error", "tolerance_used")},
	}
	var order [][2]string
	groups, told := map[[2]string][]cuda.Case{}, map[string]bool{}
	var skips []string
	for _, c := range cases {
		group := [2]string{c.Conditions["attention"], c.Conditions["precision"]}
		if groups[group] == nil {
			order = append(order, group)
		}
		groups[group] = append(groups[group], c)
		var values, terms []string
		for _, key := range kernels.Keys {
			values = append(values, c.Conditions[key])
		}
		r.Records = append(r.Records, slices.Insert(values, outcomeAt, string(c.Status), c.Reason, report.Exact(c.MaxError), report.Exact(c.ToleranceUsed)))
		if c.Status == receipts.OK || told[c.Reason] {
			continue
		}
		if told[c.Reason] = true; c.Status == receipts.Skipped {
			skips = append(skips, "skipped: "+c.Reason)
			continue
		}
		for _, key := range []string{"attention", "precision", "head_dim", "query_len", "kv_len", "causal", "block_q", "block_kv", "stages"} {
			if c.Conditions[key] != "" {
				terms = append(terms, key+"="+c.Conditions[key])
			}
		}
		r.Notes = append(r.Notes, fmt.Sprintf("%s %s: %s", strings.Join(terms, ","), c.Status, c.Reason))
	}
	if r.Notes = append(r.Notes, skips...); len(r.Notes) > mostNotes {
		r.Notes = append(r.Notes[:mostNotes], "-o csv shows the rest")
	}
	for _, group := range order {
		r.Table.Rows = append(r.Table.Rows, append(group[:], summarizeCases(groups[group])...))
	}
	right, skipped, wrong := countCases(cases)
	r.Headline = fmt.Sprintf("%s: %d of %s agree with float64, %d wrong or failed, %d skipped", gpu, right, report.Count(len(cases), "case"), wrong, skipped)
	return r
}

func summarizeCases(cases []cuda.Case) []string {
	var largest, used *float64
	for _, c := range cases {
		if c.MaxError != nil && (largest == nil || *c.MaxError > *largest) {
			largest = c.MaxError
		}
		if c.ToleranceUsed != nil && (used == nil || *c.ToleranceUsed > *used) {
			used = c.ToleranceUsed
		}
	}
	right, skipped, wrong := countCases(cases)
	return []string{fmt.Sprint(right), fmt.Sprint(wrong), fmt.Sprint(skipped), report.Number(largest), share(used)}
}

// share writes a ratio as a percentage, and nothing for one that is unknown.
func share(ratio *float64) string {
	if ratio == nil {
		return ""
	}
	return fmt.Sprintf("%.1f%%", 100**ratio)
}
