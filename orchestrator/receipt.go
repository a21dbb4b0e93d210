package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/process"
)

// Observations that benchd itself reads back, to take a run up again or to pair it.
const (
	observedLaunch  = "launch"
	observedRetried = "retried"
	observedBlind   = "tests_unknown"
	observedWall    = "wall_seconds"
	observedPrinted = "printed"
	observedRef     = "ref"
	observedCommit  = "full_commit"
)

// changesSpeed matches the inherited variables that are recorded as conditions.
var changesSpeed = regexp.MustCompile(`^(GGML|LLAMA|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|CUBLAS|MALLOC)_\w+$|` +
	`^(CUDA_(LAUNCH_BLOCKING|MODULE_LOADING|DEVICE_MAX_CONNECTIONS|SCALE_LAUNCH_QUEUES|FORCE_PTX_JIT|MPS_ACTIVE_THREAD_PERCENTAGE)|NVIDIA_TF32_OVERRIDE|LD_PRELOAD|GLIBC_TUNABLES)$`)

// changesOtherGPUs matches those that are recorded on a GPU that is not reached through CUDA.
var changesOtherGPUs = regexp.MustCompile(`^(RADV|ANV|ACO|HSA|HIP|ROCBLAS|SYCL)_\w+$|^(VK_(DRIVER_FILES|ICD_FILENAMES|INSTANCE_LAYERS)|AMD_VULKAN_ICD|GPU_MAX_HW_QUEUES|LP_NUM_THREADS)$`)

// identify returns the conditions of the launch's files as they are now.
func (e *execution) identify(ctx context.Context, launch *Launch) (files receipts.Conditions, warnings []string, fault string) {
	files = receipts.Conditions{}
	// A build that cannot be hashed, such as a folder, has no hash.
	if sum, err := e.hashes.Program(ctx, launch.program.path, process.Getenv(launch.Variables(), "LD_LIBRARY_PATH")); err == nil {
		files["build_hash"] = sum
	}
	if launch.Cell.Model == nil || launch.Fault != "" && launch.model == launch.Cell.Model.From {
		return files, nil, ""
	}
	model, err := e.library.Describe(ctx, *launch.Cell.Model, launch.model)
	if err != nil {
		return files, nil, err.Error()
	}
	return files.With(model.Conditions), model.Warnings, ""
}

// template holds all that is known of a receipt before its launch.
func (e *execution) template(launch *Launch, step runners.Launch, round int, files receipts.Conditions) receipts.Receipt {
	r := receipts.Receipt{
		Run: e.run.ID, Round: &round, MeasuredAt: new(time.Now()), Label: launch.Label, Note: e.options.Note,
		Conditions:   e.Host.Conditions(launch.Placement).With(launch.Cell.Conditions, step.Conditions, files),
		Observations: map[string]any{observedLaunch: launch.key},
		Command:      step.Argv, Env: launch.Variables(),
	}
	maps.Copy(r.Observations, step.Observations)
	maps.Copy(r.Observations, launch.observed)
	build := launch.Cell.Build
	r.Conditions.Set("build", build.Name)
	// Trying out another branch must not move the series of the sweep's own.
	if build.SideBySide || launch.program.aside && e.run.Kind != receipts.ABRun {
		r.Lane = build.Name
	}
	if commit := launch.program.commit; commit != "" {
		r.Conditions["commit"] = commit[:12]
		r.Observations[observedRef], r.Observations[observedCommit] = build.Ref, commit
	}
	if model := launch.Cell.Model; model != nil && model.Shape != "" {
		r.Conditions["weights"] = "synthetic"
	}
	e.inPool(&r)
	otherGPU := slices.ContainsFunc(launch.Placement.Names, func(name string) bool { return gpuname.Backend(name) != "CUDA" })
	for _, variable := range process.Environment(nil) {
		name, value, _ := strings.Cut(variable, "=")
		overridden := slices.ContainsFunc(r.Env, func(own string) bool { return strings.HasPrefix(own+"=", name+"=") })
		matters := changesSpeed.MatchString(name) || otherGPU && changesOtherGPUs.MatchString(name)
		if key := receipts.InheritedPrefix + strings.ToLower(name); matters && !overridden && receipts.CheckKey(key) == nil {
			r.Conditions.Set(key, value)
		}
	}
	return r
}

// inPool has the sweep's pool, if it names one, stand in for the machine.
func (e *execution) inPool(r *receipts.Receipt) {
	if e.sweep.Pool == "" {
		return
	}
	r.Conditions["pool"] = e.sweep.Pool
	for _, key := range []string{"host", "gpu_uuid"} {
		if value := r.Conditions[key]; value != "" {
			r.Observations[key] = value
		}
		delete(r.Conditions, key)
	}
}

func (e *execution) receiptsOf(template receipts.Receipt, results []runners.Result, ran launched, invalid string) (made []receipts.Receipt) {
	for _, result := range results {
		// The program's word stands only where benchd knows nothing itself.
		r := template
		r.MeasuredAt, r.Stdout, r.Stderr, r.Telemetry = &ran.Started, ran.Stdout, ran.Stderr, ran.telemetry.Readings
		r.Status, r.Reason, r.Metric, r.Better = cmp.Or(result.Status, receipts.OK), result.Reason, result.Metric, result.Better
		r.Value, r.Samples, r.MFUPercent = result.Value, result.Samples, result.MFUPercent
		r.Label, r.Note = cmp.Or(r.Label, result.Label), cmp.Or(r.Note, result.Note)
		r.PeakMemGB = cmp.Or(result.PeakMemGB, ran.peakMemGB())
		r.Conditions = e.withLearned(result.Conditions.With(template.Conditions), r.Value != nil)
		if result.FoundGPU {
			r.Conditions["gpu_count"], r.PeakMemGB = result.Conditions["gpu_count"], result.PeakMemGB
		}
		r.Warnings = slices.Concat(template.Warnings, result.Warnings, ran.warnings())
		if ran.telemetry.LimitMoved && !slices.Contains(r.Warnings, limitMoved) {
			r.Warnings = append(r.Warnings, limitMoved)
		}
		r.Observations = map[string]any{}
		for _, observed := range []map[string]any{result.Observations, ran.observations(result), template.Observations} {
			maps.Copy(r.Observations, observed)
		}
		switch {
		case r.Status == receipts.OK && invalid != "":
			r.Status, r.Reason = receipts.Invalid, invalid
		case r.Value == nil && ran.telemetry.Lost:
			r.Reason = "the GPU stopped answering; " + r.Reason
		}
		made = append(made, r)
	}
	return made
}

// withLearned gives a failure the commit that its build reported in other
// launches, and names a build that has no name after its commit.
func (e *execution) withLearned(conditions receipts.Conditions, reported bool) receipts.Conditions {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if hash := conditions["build_hash"]; reported && hash != "" {
		e.learned[hash] = conditions.Of(receipts.Build)
		delete(e.learned[hash], "build")
	} else {
		conditions = e.learned[hash].With(conditions)
	}
	conditions.Set("build", cmp.Or(conditions["build"], conditions["commit"]))
	return conditions
}

// printedBy returns the part of a receipt's series that only the program's
// output told, such as its test, or a GPU that it found by itself.
func printedBy(launch *Launch, r receipts.Receipt) receipts.Conditions {
	printed := r.Conditions.Of(receipts.Workload).Significant()
	if gpu := r.Conditions["gpu"]; gpu != "" && len(launch.Target.GPUs) == 0 {
		printed["gpu"], printed["gpu_count"] = gpu, r.Conditions["gpu_count"]
	}
	given := launch.Cell.Conditions.With(launch.Conditions)
	if launch.Cell.Model != nil {
		given["quant"], given["weights"] = "from the file", "from the file"
	}
	maps.DeleteFunc(printed, func(key, _ string) bool { return given[key] != "" })
	return printed
}

// rowOf tells apart the receipts of one launch.
func rowOf(launch *Launch, r receipts.Receipt) string {
	if r.Observations[observedBlind] == true {
		return ""
	}
	return fmt.Sprintf("%q %q", r.Metric, printedBy(launch, r).Of(receipts.Workload))
}

func (l launched) peakMemGB() *float64 {
	switch {
	case l.onGPU:
		return l.telemetry.PeakMemGB
	case l.PeakResident == 0:
		return nil
	}
	return new(float64(l.PeakResident) / receipts.BytesPerGB)
}

// disturbance says what makes the launch worth making again, if anything.
func (l launched) disturbance() string {
	switch t := l.telemetry; {
	case t.Lost || l.TimedOut:
		return ""
	case len(t.Xids) > 0:
		return fmt.Sprintf("the GPU reported Xid error %d", t.Xids[0])
	case t.Neighbours > 0:
		return "another process used the GPU"
	case len(t.Throttled) > 0:
		return "the GPU was throttled (" + strings.Join(t.Throttled, ", ") + ")"
	}
	return ""
}

// otherCores returns how many cores other processes kept busy, and which share
// of the host's time a hypervisor withheld.
func (l launched) otherCores() (cores, stolenPct float64, known bool) {
	t := l.telemetry
	// The kernel counts in hundredths of a second.
	if t.HostCPUs == 0 || l.Wall < 300*time.Millisecond {
		return 0, 0, false
	}
	return max(0, (t.HostBusy-l.CPU).Seconds()/l.Wall.Seconds()), 100 * t.Stolen.Seconds() / l.Wall.Seconds() / float64(t.HostCPUs), true
}

// warnings hold no figures, so that a report can show each once.
func (l launched) warnings() (warnings []string) {
	if disturbance := l.disturbance(); disturbance != "" {
		warnings = append(warnings, disturbance)
	} else if l.unsettled != "" {
		warnings = append(warnings, "at the start, "+l.unsettled)
	}
	if l.telemetry.Lost {
		warnings = append(warnings, "the GPU stopped answering")
	}
	cores, stolenPct, _ := l.otherCores()
	if limit := float64(l.telemetry.HostCPUs); !l.onGPU && cores > limit/4 || cores > limit*3/4 {
		warnings = append(warnings, "other processes kept the CPU busy")
	}
	if stolenPct > 5 {
		warnings = append(warnings, "the hypervisor withheld more than 5% of the CPU")
	}
	return warnings
}

func (l launched) observations(result runners.Result) map[string]any {
	observed := map[string]any{}
	number := func(name string, value *float64) {
		if value != nil {
			observed[name] = math.Round(*value*1000) / 1000
		}
	}
	number(observedWall, new(l.Wall.Seconds()))
	number("cpu_seconds", new(l.CPU.Seconds()))
	if cores, stolenPct, known := l.otherCores(); known {
		number("other_cores", &cores)
		number("steal_pct", &stolenPct)
	}
	t := l.telemetry
	number("max_temperature_c", t.MaxTemperatureC)
	number("min_clock_mhz", t.MinClockMHz)
	number("mean_clock_mhz", t.MeanClockMHz)
	number("min_power_limit_w", t.MinLimitW)
	number("max_power_limit_w", t.MaxLimitW)
	number("energy_j", t.Joules())
	if joules := t.JoulesBetween(result.From, result.To); joules != nil && *joules > 0 && result.Tokens > 0 {
		number("tokens_per_joule", new(float64(result.Tokens) / *joules))
	}
	if t.Neighbours > 0 {
		observed["neighbours"] = t.Neighbours
	}
	if len(t.Throttled) > 0 {
		observed["throttled"] = t.Throttled
	}
	if len(t.Xids) > 0 {
		observed["xids"] = t.Xids
	}
	return observed
}
