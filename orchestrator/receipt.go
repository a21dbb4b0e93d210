package orchestrator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/process"
)

// changesSpeed matches the inherited variables that are recorded as conditions.
var changesSpeed = regexp.MustCompile(`^(GGML|LLAMA|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|CUBLAS|MALLOC)_\w+$|` +
	`^(CUDA_(LAUNCH_BLOCKING|MODULE_LOADING|DEVICE_MAX_CONNECTIONS|SCALE_LAUNCH_QUEUES|FORCE_PTX_JIT|MPS_ACTIVE_THREAD_PERCENTAGE)|NVIDIA_TF32_OVERRIDE|LD_PRELOAD|GLIBC_TUNABLES)$`)

// changesOtherGPUs matches those that are recorded on a GPU that is not reached through CUDA.
var changesOtherGPUs = regexp.MustCompile(`^(RADV|ANV|ACO|HSA|HIP|ROCBLAS|SYCL)_\w+$|^(VK_(DRIVER_FILES|ICD_FILENAMES|INSTANCE_LAYERS)|AMD_VULKAN_ICD|GPU_MAX_HW_QUEUES|LP_NUM_THREADS)$`)

// identify returns the conditions of the launch's files as they are now.
func (s *Session) identify(ctx context.Context, launch *Launch) (files receipts.Conditions, warnings []string, fault string) {
	files = receipts.Conditions{}
	// A build that cannot be hashed, such as a folder, has no hash.
	if sum, err := s.hashes.Program(ctx, launch.program.Path, process.Getenv(launch.Variables(), "LD_LIBRARY_PATH")); err == nil {
		files["build_hash"] = sum
	}
	if launch.Cell.Model == nil || launch.Fault != "" && (launch.model == launch.Cell.Model.From || models.IsRemote(launch.model)) {
		return files, nil, ""
	}
	model, err := s.models.Describe(ctx, *launch.Cell.Model, launch.model)
	if err != nil {
		return files, nil, err.Error()
	}
	return files.With(model.Conditions), model.Warnings, ""
}

// template holds all that is known of a receipt before its launch.
func (s *Session) template(ctx context.Context, launch *Launch, step runners.Launch, at slot, files receipts.Conditions) receipts.Receipt {
	r := receipts.Receipt{
		Run: s.run.ID, Round: &at.round, MeasuredAt: new(time.Now()), Label: launch.Label, Note: s.options.Note,
		Conditions:   s.host.Conditions(launch.Placement).With(launch.Cell.Conditions, step.Conditions, files),
		Observations: map[string]any{observedLaunch: launch.key},
		Command:      step.Argv, Env: slices.Concat(launch.Placement.Env, launch.Cell.Env, step.Env),
	}
	maps.Copy(r.Observations, step.Observations)
	maps.Copy(r.Observations, launch.observed)
	if at.repeat > 0 {
		r.Observations[observedRepeat] = at.repeat
	}
	if model := launch.Cell.Model; model != nil && model.Shape != "" {
		r.Conditions["weights"] = "synthetic"
	}
	if launch.input.URL != "" {
		// Of this host, only the name of the client is true of the receipt.
		r.Conditions = launch.Cell.Conditions.With(step.Conditions, lo.PickByKeys(r.Conditions, []string{"host"}))
		r.Env = nil
		s.inPool(&r)
		return r
	}
	s.inPool(&r)
	if step.Once != "" {
		r.Round = nil
	}
	if step.OfModel {
		r.Env, r.Lane = step.Env, launch.Cell.Build.Name
		if step.Identity != "" {
			r.Observations[observedIdentity] = step.Identity
		}
		if len(step.Argv) > 0 {
			r.Observations["program_hash"], _ = s.hashes.Program(ctx, step.Argv[0], process.Getenv(step.Env, "LD_LIBRARY_PATH")) // it has just been found
		}
		return r
	}
	build := launch.Cell.Build
	r.Conditions.Set("build", build.Name)
	// Trying out another branch must not move the series of the sweep's own.
	if build.SideBySide || launch.program.OffBranch && s.run.Kind != receipts.ABRun {
		r.Lane = build.Name
	}
	if commit := launch.program.Commit; commit != "" {
		r.Conditions["commit"] = commit[:12]
		r.Observations[observedRef], r.Observations[observedCommit] = build.Ref, commit
	}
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
func (s *Session) inPool(r *receipts.Receipt) {
	if s.sweep.Pool == "" {
		return
	}
	r.Conditions["pool"] = s.sweep.Pool
	for _, key := range []string{"host", "gpu_uuid"} {
		if value := r.Conditions[key]; value != "" {
			r.Observations[key] = value
		}
		delete(r.Conditions, key)
	}
}

func (s *Session) receiptsOf(template receipts.Receipt, results []runners.Result, ran launched, invalid string) (made []receipts.Receipt) {
	for _, result := range results {
		// The program's word stands only where benchd knows nothing itself.
		r := template
		r.MeasuredAt, r.Stdout, r.Stderr, r.Telemetry = &ran.Started, ran.Stdout, ran.Stderr, ran.telemetry.Readings
		r.Status, r.Reason, r.Metric, r.Better = cmp.Or(result.Status, receipts.OK), result.Reason, result.Metric, result.Better
		r.Value, r.Samples, r.MFUPercent = result.Value, result.Samples, result.MFUPercent
		r.Label, r.Note = cmp.Or(r.Label, result.Label), cmp.Or(r.Note, result.Note)
		r.PeakMemGB = cmp.Or(result.PeakMemGB, ran.peakMemGB())
		r.Conditions = s.withReported(result.Conditions.With(template.Conditions), r.Value != nil)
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
		case r.Status == receipts.OK && r.Value != nil && *r.Value <= 0 && receipts.IsTimeOrRate(cmp.Or(r.Metric, receipts.TokensPerSecond)):
			r.Status, r.Reason = receipts.Failed, fmt.Sprintf("it measured %g, which no time or rate can be", *r.Value)
		case r.Value == nil && ran.telemetry.Lost:
			r.Reason = "the GPU stopped answering; " + r.Reason
		}
		s.warnOfSharing(&r)
		made = append(made, r)
	}
	return made
}

// withReported gives a failure the commit that its build reported in other
// launches, and names a build that has no name after its commit.
func (s *Session) withReported(conditions receipts.Conditions, reported bool) receipts.Conditions {
	hash := conditions["build_hash"]
	if reported && hash != "" {
		told := conditions.Of(receipts.Build)
		delete(told, "build")
		s.reported.Store(hash, told)
	} else if told, ok := s.reported.Load(hash); ok {
		conditions = told.(receipts.Conditions).With(conditions)
	}
	conditions.Set("build", cmp.Or(conditions["build"], conditions["commit"]))
	return conditions
}
