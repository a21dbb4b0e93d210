package llama

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/process"
)

// Beside returns the tool of the same build as a program. One from PATH would be another build's.
func Beside(program, tool string) (string, error) {
	resolved, _ := filepath.EvalSymlinks(program) // "" if it is missing
	for _, path := range []string{resolved, program} {
		if found, err := exec.LookPath(filepath.Join(filepath.Dir(path), tool)); err == nil && path != "" {
			return found, nil
		}
	}
	return "", fmt.Errorf("there is no %s beside %s; build that target too", tool, program)
}

// A Usage is what a tool's --help prints. It is "" if the tool cannot be asked, and is then taken to have every flag.
type Usage string

// Usages remembers each tool's. It is not safe for concurrent use.
type Usages map[string]Usage

// Of asks the tool, which has no version that could be trusted.
func (u Usages) Of(ctx context.Context, tool string, env []string) Usage {
	if _, known := u[tool]; !known {
		// With no GPU in sight, it cannot disturb one that is measuring.
		outcome := process.Run(ctx, process.Spec{Argv: []string{tool, "--help"}, Env: append(slices.Clip(env), "CUDA_VISIBLE_DEVICES="), Timeout: 20 * time.Second})
		if u[tool] = Usage(outcome.Stdout + outcome.Stderr); !strings.Contains(string(u[tool]), "--ctx-size") {
			u[tool] = ""
		}
	}
	return u[tool]
}

// Has reports whether the tool is known to take a flag.
func (u Usage) Has(flag string) bool {
	return regexp.MustCompile(`(?m)(^|[ ,])` + regexp.QuoteMeta(flag) + `([ ,]|$)`).MatchString(string(u))
}

// options are the flags that all tools but llama-bench share, by llama-bench's names for
// the settings. One with "when" is a switch, which is given for that value alone.
var options = []struct{ key, flag, when string }{
	{"n_threads", "-t", ""}, {"n_batch", "-b", ""}, {"n_ubatch", "-ub", ""}, {"n_gpu_layers", "-ngl", ""}, {"n_cpu_moe", "-ncmoe", ""},
	{"flash_attn", "-fa", ""}, {"type_k", "-ctk", ""}, {"type_v", "-ctv", ""},
	{"use_mmap", "--no-mmap", "off"}, {"use_direct_io", "-dio", "on"}, {"load_mode", "--load-mode", ""},
	{"split_mode", "-sm", ""}, {"main_gpu", "-mg", ""}, {"tensor_split", "-ts", ""}, {"tensor_buft_overrides", "-ot", ""},
	{"no_kv_offload", "-nkvo", "on"}, {"no_op_offload", "--no-op-offload", "on"}, {"no_host", "--no-host", "on"},
	{"cpu_mask", "-C", ""}, {"cpu_strict", "--cpu-strict", ""}, {"poll", "--poll", ""}, {"numa", "--numa", ""}, {"prio", "--prio", ""},
}

// IsShared reports whether all of llama.cpp's tools have a setting of llama-bench's. One that is written as a flag may be.
func IsShared(key string) bool {
	return strings.HasPrefix(key, "-") || slices.ContainsFunc(options, func(o struct{ key, flag, when string }) bool { return o.key == key })
}

// Arguments spells the shared settings as this tool takes them. The error names one that it lacks.
func (u Usage) Arguments(settings receipts.Conditions) (arguments []string, err error) {
	add := func(key, flag string, value ...string) {
		if arguments = append(append(arguments, flag), value...); u != "" && !u.Has(flag) {
			err = fmt.Errorf("this build has no %s, so it cannot run with %s=%s", flag, key, settings[key])
		}
	}
	for _, o := range options {
		switch value := settings[o.key]; {
		case value == "", o.when != "" && value != o.when:
		case o.key == "flash_attn" && u != "" && !regexp.MustCompile(`--flash-attn +\[?on`).MatchString(string(u)):
			if value == "on" {
				add(o.key, o.flag)
			}
		case o.key != "flash_attn" && value == receipts.LlamaBenchDefault(o.key):
		case o.when != "":
			add(o.key, o.flag)
		case o.key == "cpu_strict":
			add(o.key, o.flag, "1")
		default:
			add(o.key, o.flag, strings.ReplaceAll(value, cmp.Or(map[string]string{"tensor_split": "/", "tensor_buft_overrides": ";"}[o.key], ","), ","))
		}
	}
	for _, key := range settings.Keys() {
		switch value := settings[key]; {
		case !strings.HasPrefix(key, "-"), value == "off", value == "false":
		case value == "on", value == "true":
			add(key, key)
		default:
			add(key, key, value)
		}
	}
	return arguments, err
}

// Pinning returns the arguments that hold the tool to these devices, and keep it from choosing settings by the free memory.
func (u Usage) Pinning(devices []string) (arguments []string) {
	if u.Has("--device") {
		arguments = []string{"--device", cmp.Or(strings.Join(devices, ","), "none")}
	}
	if u.Has("--fit") {
		arguments = append(arguments, "--fit", "off")
	}
	return arguments
}

// Variables returns what a tool needs on top of a sweep's own variables, as in process.Spec. Unlike llama-bench,
// these tools take any option from the environment. A BLAS library takes every core, whatever -t says.
func Variables(own []string, threads string) (env []string) {
	isOwn := func(name string) bool {
		return slices.ContainsFunc(own, func(variable string) bool { return strings.HasPrefix(variable+"=", name+"=") })
	}
	for _, variable := range process.Environment(nil) {
		if name, _, _ := strings.Cut(variable, "="); (strings.HasPrefix(name, "LLAMA_ARG_") || strings.HasPrefix(name, "LLAMA_LOG_")) && !isOwn(name) {
			env = append(env, name)
		}
	}
	for _, name := range []string{"MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"} {
		if !isOwn(name) && threads != "" {
			env = append(env, name+"="+threads)
		}
	}
	return env
}

var loggedCommit = regexp.MustCompile(`\bbuild(?:: \d+ \(|_info: b\d+-|:? b\d+-)([0-9a-f]{7,40})\b`)

// CommitIn returns the condition "commit", if a tool's log names it.
func CommitIn(log string) receipts.Conditions {
	if match := loggedCommit.FindStringSubmatch(log); match != nil {
		return receipts.Conditions{"commit": match[1]}
	}
	return nil
}
