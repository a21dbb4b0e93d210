package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/cuda"
	"github.com/benchd-dev/benchd/runners/process"
)

// A finding is one line of doctor's report.
type finding struct {
	Check  string `json:"check"`
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// The states of a finding. Only missing keeps benchd from working.
const (
	fine    = "ok"
	absent  = "absent"
	noisy   = "noise"
	missing = "missing"
	pending = "waiting"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what is installed, what is missing and how to get it, and what will add noise",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := a.host()
			// Noise is looked at first, before doctor's own children make any.
			noise := checkNoise(cmd.Context(), host)
			findings := slices.Concat([]finding{a.checkDatabase(cmd.Context()), checkLocks()}, a.checkSpools(), checkPrograms(cmd.Context()), checkGPUs(cmd.Context(), host), noise)
			table := report.Table{Columns: []string{"check", "state", "detail"}}
			for _, f := range findings {
				table.Rows = append(table.Rows, []string{f.Check, f.State, f.Detail})
			}
			if err := a.print(report.OfTable(table, findings)); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f finding) bool { return f.State == missing }) {
				return errors.New("something that benchd needs is missing")
			}
			return nil
		},
	}
}

func (a *app) checkDatabase(ctx context.Context) finding {
	if a.externalURL() != "" {
		db, err := a.store(ctx)
		if err != nil {
			return finding{"Postgres", missing, err.Error()}
		}
		version, err := db.ServerVersion(ctx)
		if err != nil {
			return finding{"Postgres", missing, err.Error()}
		}
		if db.Pooled() {
			version += " behind a pooler"
		}
		return finding{"Postgres", fine, "version " + version + ", from --db or BENCHD_DB"}
	}
	home, err := userdirs.Home()
	if err != nil {
		return finding{"Postgres", missing, err.Error()}
	}
	cluster, _ := privateCluster() // its only error is that of Home
	installation, err := cluster.Installation()
	if err != nil {
		return finding{"Postgres", missing, err.Error()}
	}
	state := "starts when it is needed"
	if cluster.Running(ctx) {
		state = "is running"
	}
	return finding{"Postgres", fine, fmt.Sprintf("version %d in %s; the private cluster under %s %s", installation.Major, installation.BinDir, home, state)}
}

func (a *app) checkSpools() (findings []finding) {
	for _, line := range a.waitingAtHome() {
		findings = append(findings, finding{"spool", pending, line})
	}
	return findings
}

func checkLocks() finding {
	dir, err := devices.CheckLocks()
	if err != nil {
		return finding{"device locks", missing, err.Error()}
	}
	return finding{"device locks", fine, dir}
}

func checkPrograms(ctx context.Context) []finding {
	bench := finding{"llama-bench", missing, "not on PATH" + getLlama}
	if path, ok := userdirs.LlamaTool("llama-bench"); ok {
		bench = finding{"llama-bench", fine, path}
		if err := process.Run(ctx, process.Spec{Argv: []string{path, "--help"}, Timeout: time.Minute}).Failure(); err != nil {
			bench = finding{"llama-bench", missing, path + " does not run: " + err.Error()}
		}
	}
	findings := []finding{bench}
	for _, tool := range [][2]string{
		{"llama-quantize", "to quantize on demand"}, {"llama-perplexity", "for --check and quality"}, {"llama-imatrix", "for calibration"},
		{"llama-server", "by the server runner and --resident"}, {"llama-batched-bench", "by the batched-bench runner"},
		{"test-backend-ops", "by the backend-ops runner; build llama.cpp with -DLLAMA_BUILD_TESTS=ON"},
	} {
		if path, ok := userdirs.LlamaTool(tool[0]); ok {
			findings = append(findings, finding{tool[0], fine, path})
		} else {
			findings = append(findings, finding{tool[0], absent, "only needed " + tool[1]})
		}
	}
	for _, tool := range [][2]string{{"git", "for builds from a repository"}, {"cmake", "by --repo"}} {
		if path, err := exec.LookPath(tool[0]); err == nil {
			findings = append(findings, finding{tool[0], fine, path})
		} else {
			findings = append(findings, finding{tool[0], absent, "only needed " + tool[1]})
		}
	}
	nvcc := finding{"nvcc", absent, "only needed for a build that is a .cu file"}
	if path, ok := cuda.FindNVCC(); ok {
		nvcc = finding{"nvcc", fine, path}
	}
	return append(findings, nvcc)
}

func checkGPUs(ctx context.Context, host *devices.Host) []finding {
	catalog, _ := catalogOf(host, nil) // only a program that is named can be amiss
	if why := catalog.NoGPUs(ctx); why != "" {
		return []finding{{"GPUs", absent, why + ", so sweeps run on the CPU"}}
	}
	targets, _ := catalog.Select(ctx, nil) // "auto" always resolves
	if host.NoGPUs != "" {
		var names []string
		for _, target := range targets {
			names = append(names, fmt.Sprintf("%s (%s)", target, target.GPUs[0].Name))
		}
		return []finding{{"GPUs", fine, "llama-bench lists " + strings.Join(names, ", ") + "; without telemetry, heat and neighbours go unseen"}}
	}
	gpus := finding{"GPUs", fine, fmt.Sprintf("%d of %d granted, driver %s", len(targets), len(host.GPUs), host.Driver)}
	if path, ok := userdirs.LlamaTool("llama-bench"); ok {
		build := devices.Build{Program: path}
		listing := catalog.Listed(ctx, build)
		if listing.Fault == "" && !listing.HasCUDA && (len(listing.GPUs) == 0 || catalog.Place(ctx, targets[0], build).Unreachable != "") {
			gpus.Detail += `; llama-bench cannot use them, so name a CUDA or Vulkan build in "builds"`
		}
	}
	driver := finding{"CUDA", fine, `the driver can run the cuda runner; "benchd kernels check" tries each kernel`}
	if _, err := cuda.Device(ctx, host.Pin(devices.Target{GPUs: host.Granted()}).Env); err != nil {
		driver = finding{"CUDA", absent, "only needed by the cuda runner: " + err.Error()}
	}
	return []finding{gpus, driver}
}

func checkNoise(ctx context.Context, host *devices.Host) (findings []finding) {
	const look = 500 * time.Millisecond
	watch := host.Watch(devices.Target{})
	select {
	case <-ctx.Done():
	case <-time.After(look):
	}
	if seen := watch.Stop(); seen.HostCPUs > 0 {
		busy, stolen := seen.HostBusy.Seconds()/look.Seconds(), seen.Stolen.Seconds()/look.Seconds()
		load := finding{"CPU load", fine, fmt.Sprintf("%.1f of %d CPUs are busy", busy, seen.HostCPUs)}
		if busy > float64(seen.HostCPUs)/4 {
			load.State, load.Detail = noisy, load.Detail+"; verdicts will take longer"
		}
		if stolen > 0.05*float64(seen.HostCPUs) {
			load.State, load.Detail = noisy, load.Detail+"; the hypervisor withholds CPU time"
		}
		findings = append(findings, load)
	}
	switch governor := devices.Governor(); governor {
	case "":
	case "performance":
		findings = append(findings, finding{"CPU governor", fine, governor})
	default:
		findings = append(findings, finding{"CPU governor", noisy, governor + " lets the clock wander; run: sudo cpupower frequency-set -g performance"})
	}
	for _, gpu := range host.Granted() {
		name := fmt.Sprint("GPU ", gpu)
		now := host.Read(gpu)
		if now.InUse() {
			findings = append(findings, finding{name, noisy, "another process is working on it; benchd will wait, retry and then warn"})
		}
		if len(now.Throttled) > 0 {
			findings = append(findings, finding{name, noisy, "it is throttled (" + strings.Join(now.Throttled, ", ") + "); check its cooling and power"})
		}
	}
	return findings
}

const getLlama = `; to install llama.cpp, run "make demo" in a clone or "sh /usr/share/benchd/tools.sh demo" with the .deb, or put your own build on PATH`
