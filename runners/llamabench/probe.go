package llamabench

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/runners/process"
)

const probeTimeout = 20 * time.Second

// A dialect maps each flag that a build has to the argument that its usage
// gives it, such as "0|1". A flag that takes none maps to "".
type dialect map[string]string

var (
	usageLine = regexp.MustCompile(`(?m)^\s+((?:--?[A-Za-z][\w-]*,? ?)+)(?:<([^>]*)>)?`)
	flagName  = regexp.MustCompile(`--?[\w-]+`)
)

func parseUsage(usage string) dialect {
	flags := dialect{}
	for _, line := range usageLine.FindAllStringSubmatch(usage, -1) {
		for _, flag := range flagName.FindAllString(line[1], -1) {
			flags[flag] = line[2]
		}
	}
	return flags
}

// probe asks a build for its flags, since it has no version that could be trusted.
func (r *Runner) probe(ctx context.Context, program string, env []string) (dialect, error) {
	key := program + "\x00" + process.Getenv(env, "LD_LIBRARY_PATH")
	if known, ok := r.probes[key]; ok {
		return known.flags, known.err
	}
	// With no GPU in sight, it cannot disturb one that is measuring.
	outcome := process.Run(ctx, process.Spec{Argv: []string{program, "--help"}, Env: append(slices.Clip(env), "CUDA_VISIBLE_DEVICES="), Timeout: probeTimeout})
	found := probed{flags: parseUsage(outcome.Stdout + "\n" + outcome.Stderr)}
	if !found.flags.has("-m") || !found.flags.has("-o") {
		found = probed{assumedDialect(), fmt.Errorf("%s --help printed no usage of llama-bench", program)}
	}
	if r.probes == nil {
		r.probes = map[string]probed{}
	}
	r.probes[key] = found
	return found.flags, found.err
}

type probed struct {
	flags dialect
	err   error
}

// assumedDialect stands for a build that cannot be asked. It is launched all
// the same, so that its receipts hold its real fault. Rows are still checked.
func assumedDialect() dialect {
	flags := dialect{"-m": "file", "-o": "jsonl", "-p": "n", "-n": "n", "-pg": "pp,tg", "-d": "n", "--device": "devices", "-v": ""}
	for _, s := range settings {
		flags[s.flags[0]] = "0|1"
	}
	flags["--no-warmup"] = ""
	delete(flags, "-lm")
	return flags
}

func (d dialect) has(flag string) bool {
	_, ok := d[flag]
	return ok
}

// format is JSON for ik_llama.cpp, and for builds from before September 2024.
func (d dialect) format() string {
	if strings.Contains(d["-o"], "jsonl") {
		return "jsonl"
	}
	return "json"
}

func (d dialect) spelling(flags []string) (flag string, ok bool) {
	if i := slices.IndexFunc(flags, d.has); i >= 0 {
		return flags[i], true
	}
	return "", false
}

// arguments spells a flag with its value the way the build reads it. That
// matters: one that takes 0|1 reads "on" as 0, and says nothing.
func (d dialect) arguments(flag, value string) (_ []string, ok bool) {
	takes := d[flag]
	switch {
	case takes == "" && (value == "on" || value == "true"):
		return []string{flag}, true
	case takes == "" && (value == "off" || value == "false"):
		return nil, true
	case slices.Contains(strings.Split(takes, "|"), value):
		return []string{flag, value}, true
	case value == "on" || value == "true":
		return []string{flag, "1"}, true
	case value == "off" || value == "false":
		return []string{flag, "0"}, true
	}
	return []string{flag, value}, value != "auto" || takes != "0|1"
}
