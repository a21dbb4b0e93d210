package llamabench

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
)

// A setting is one of llama-bench's columns and the flag that sets it.
type setting struct {
	key string
	// flags are its spellings, the preferred one first.
	flags []string
	check func(value string) (string, error)
	// pinned settings are always passed, because builds disagree on their defaults.
	pinned bool
}

// settings are in the order of the command line.
var settings = []setting{
	{"repetitions", []string{"-r", "--repetitions"}, whole(1, 10_000), true},
	{"n_batch", []string{"-b", "--batch-size"}, whole(1, 1<<24), true},
	{"n_ubatch", []string{"-ub", "--ubatch-size"}, whole(1, 1<<24), true},
	{"n_threads", []string{"-t", "--threads"}, whole(1, 512), true},
	{"n_gpu_layers", []string{"-ngl", "--n-gpu-layers"}, wholeOrFit(-1, "the most"), true},
	{"flash_attn", []string{"-fa", "--flash-attn"}, oneOf("on", "off", "auto"), true},
	{"type_k", []string{"-ctk", "--cache-type-k"}, word, true},
	{"type_v", []string{"-ctv", "--cache-type-v"}, word, true},
	{"use_mmap", []string{"-mmp", "--mmap"}, onOff, true},
	{"use_direct_io", []string{"-dio", "--direct-io"}, onOff, true},
	{"load_mode", []string{"-lm", "--load-mode"}, word, true},
	{"lazy_mode", []string{"-lzm", "--lazy-mode"}, oneOf("on", "off", "auto"), false},
	{"n_cpu_moe", []string{"-ncmoe", "--n-cpu-moe"}, wholeOrFit(0, "the fewest"), false},
	{"split_mode", []string{"-sm", "--split-mode"}, word, false},
	{"main_gpu", []string{"-mg", "--main-gpu"}, whole(0, 127), false},
	{"tensor_split", []string{"-ts", "--tensor-split"}, matching(`\d+(\.\d+)?(/\d+(\.\d+)?)*`, "a share for each GPU, such as 3/1"), false},
	{"tensor_buft_overrides", []string{"-ot", "--override-tensor"}, matching(`none|[^,;=]+=[^,;=]+(;[^,;=]+=[^,;=]+)*`, "PATTERN=BUFFER, with ; between several and no comma"), false},
	{"no_kv_offload", []string{"-nkvo", "--no-kv-offload"}, onOff, false},
	{"no_op_offload", []string{"-nopo", "--no-op-offload"}, onOff, false},
	{"no_host", []string{"--no-host"}, onOff, false},
	{"embeddings", []string{"-embd", "--embeddings"}, onOff, false},
	{"cpu_mask", []string{"-C", "--cpu-mask"}, matching(`0x[0-9a-fA-F]{1,128}`, "a mask such as 0xff"), false},
	{"cpu_strict", []string{"--cpu-strict"}, onOff, false},
	{"poll", []string{"--poll"}, whole(0, 100), false},
	{"defrag_thold", []string{"-dt", "--defrag-thold"}, matching(`-?\d+(\.\d+)?`, "a number"), false},
	{"fit_target", []string{"-fitt", "--fit-target"}, whole(0, 1<<24), false},
	{"fit_min_ctx", []string{"-fitc", "--fit-ctx"}, whole(0, 1<<30), false},
	{"numa", []string{"--numa"}, oneOf("disabled", "distribute", "isolate", "numactl"), false},
	{"prio", []string{"--prio"}, whole(-1, 3), false},
	{"delay", []string{"--delay"}, whole(0, 86_400), false},
	{"no_warmup", []string{"--no-warmup"}, onOff, false},
}

// ownFlags are benchd's to set, or carry a token.
var ownFlags = []string{
	"-m", "--model", "-p", "--n-prompt", "-n", "--n-gen", "-pg", "-d", "--n-depth", "-o", "--output", "-oe", "--output-err", "-v", "--verbose",
	"-h", "--help", "-dev", "--device", "--list-devices", "-hf", "-hfr", "--hf-repo", "-hff", "--hf-file", "-hft", "--hf-token",
}

var flagKey = regexp.MustCompile(`^--?[a-z][a-z0-9-]*$`)

// Setting checks a matrix value. A key that is written as a flag, such as
// --fused-moe, reaches a setting that benchd does not know.
func (*Runner) Setting(key, value string) (string, error) {
	bare := strings.ReplaceAll(strings.TrimLeft(key, "-"), "_", "-")
	for _, s := range settings {
		if s.key == key {
			checked, err := s.check(formats.LlamaBenchSetting(key, value))
			if err != nil {
				return "", fmt.Errorf("%s cannot be %q; %w", key, value, err)
			}
			return checked, nil
		}
		if slices.Contains(s.flags, "-"+bare) || slices.Contains(s.flags, "--"+bare) || strings.ReplaceAll(s.key, "_", "-") == bare {
			return "", fmt.Errorf("unknown key %q; did you mean %q?", key, s.key)
		}
	}
	switch {
	case slices.Contains([]string{"n-prompt", "n-gen", "n-depth", "p", "n", "d", "pg"}, bare):
		return "", fmt.Errorf(`%q is set by "tests", as in tests: [pp256, tg64, tg64@d4096]`, key)
	case slices.Contains(ownFlags, "-"+bare), slices.Contains(ownFlags, "--"+bare):
		return "", fmt.Errorf(`%q is benchd's to set, from the sweep's "model" and "devices"`, key)
	case !flagKey.MatchString(key):
		return "", fmt.Errorf("unknown key %q; %s", key, suggest.Hint(key, keys()))
	case strings.Contains(value, ",") || value == "":
		return "", fmt.Errorf("%s cannot be %q; give one value, or a YAML list of them", key, value)
	case receipts.ClassOf(runners.ConditionOf(key)) != receipts.Workload:
		return "", fmt.Errorf("%s would overwrite the condition %q, which benchd records itself", key, runners.ConditionOf(key))
	}
	return value, receipts.CheckKey(runners.ConditionOf(key))
}

func keys() []string {
	known := []string{"quant"}
	for _, s := range settings {
		known = append(known, s.key)
	}
	return known
}

func whole(least, most int) func(string) (string, error) {
	return func(value string) (string, error) {
		n, err := strconv.Atoi(value)
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("write a whole number from %d to %d, or a list such as [a, b]", least, most)
		}
		return strconv.Itoa(n), nil
	}
}

func wholeOrFit(least int, which string) func(string) (string, error) {
	return func(value string) (string, error) {
		if strings.EqualFold(value, whatFits) {
			return whatFits, nil
		}
		layers, err := whole(least, 100_000)(value)
		if err != nil {
			return "", fmt.Errorf("%w, or %s for %s that fit", err, whatFits, which)
		}
		return layers, nil
	}
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(value string) (string, error) {
		if value = strings.ToLower(value); !slices.Contains(choices, value) {
			return "", errors.New("choose from " + strings.Join(choices, ", "))
		}
		return value, nil
	}
}

func matching(pattern, expected string) func(string) (string, error) {
	return func(value string) (string, error) {
		if !regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(value) {
			return "", errors.New("write " + expected)
		}
		return value, nil
	}
}

var onOff = oneOf("on", "off")

// word accepts any name, since builds add cache types and modes of their own.
func word(value string) (string, error) {
	return matching(`[a-z][a-z0-9_+]*`, "one name, or a list such as [a, b]")(strings.ToLower(value))
}
