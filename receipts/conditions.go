package receipts

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Conditions are what a receipt was measured under: lower-case keys with text
// values. A condition that is not known is absent.
type Conditions map[string]string

// A Class says what role a condition plays in a series.
type Class string

// Workload and Machine name a series. Build and Environment change along it.
const (
	Workload    Class = "workload"
	Machine     Class = "machine"
	Build       Class = "build"
	Environment Class = "environment"
)

// Prefixes of the keys that are made from other names.
const (
	// EnvPrefix marks a variable that the sweep sets. It is part of the workload.
	EnvPrefix = "env."
	// InheritedPrefix marks a variable from benchd's own environment.
	InheritedPrefix = "inherited."
	// DefaultPrefix marks a setting that benchd does not know and the build chose
	// for itself. As part of the build, it cannot restart a series.
	DefaultPrefix = "default."
)

// ClassOf returns a key's class. Any key that it does not know is Workload.
func ClassOf(key string) Class {
	switch key {
	case "host", "cpu", "gpu", "gpu_uuid", "gpu_device", "gpu_count", "pool":
		return Machine
	case "build", "commit", "build_hash", "backends":
		return Build
	case "driver", "cuda", "power_limit_w", "os", "governor", "model_hash", "model_size":
		return Environment
	}
	switch {
	case strings.HasPrefix(key, DefaultPrefix):
		return Build
	case strings.HasPrefix(key, InheritedPrefix):
		return Environment
	}
	return Workload
}

// isKey is asked forty times for each receipt of an import, which a regexp is too slow for.
func isKey(key string) bool {
	for i, c := range []byte(key) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '_' && (i == 0 || c != '.' && c != '-') {
			return false
		}
	}
	return len(key) >= 1 && len(key) <= 100
}

// CheckKey says why key cannot name a condition, or returns nil.
func CheckKey(key string) error {
	if !isKey(key) {
		return fmt.Errorf(`%q cannot name a condition; use up to 100 lower-case letters, digits, "_", "." and "-"`, key)
	}
	if slices.Contains([]string{"id", "run", "sweep", "label", "status", "metric"}, key) {
		return fmt.Errorf("%q cannot name a condition, because selectors use it for the receipt's own %s; choose another name", key, key)
	}
	return nil
}

// Set records a condition, or removes it when the value is empty.
func (c Conditions) Set(key, value string) {
	if value == "" {
		delete(c, key)
		return
	}
	c[key] = value
}

// Keys returns the keys in alphabetical order.
func (c Conditions) Keys() []string {
	return sortedKeys(c)
}

// With returns a copy of c in which the later sets override the earlier.
func (c Conditions) With(others ...Conditions) Conditions {
	merged := make(Conditions, len(c))
	maps.Copy(merged, c)
	for _, other := range others {
		maps.Copy(merged, other)
	}
	return merged
}

// Of returns the conditions of the given classes.
func (c Conditions) Of(classes ...Class) Conditions {
	part := Conditions{}
	for key, value := range c {
		if slices.Contains(classes, ClassOf(key)) {
			part[key] = value
		}
	}
	return part
}

// Shared returns the conditions on which all the sets agree.
func Shared(sets ...Conditions) Conditions {
	if len(sets) == 0 {
		return Conditions{}
	}
	shared := sets[0].With()
	for _, set := range sets[1:] {
		maps.DeleteFunc(shared, func(key, value string) bool { return set[key] != value })
	}
	return shared
}

// Varying returns, in alphabetical order, the keys on which the sets disagree.
// A key that some of them lack is one.
func Varying(sets ...Conditions) []string {
	shared := Shared(sets...)
	return slices.DeleteFunc(Conditions{}.With(sets...).Keys(), func(key string) bool { return shared[key] != "" })
}

// Significant returns c without the llama-bench settings that are at their
// default. Series are named and paired by what remains, so a build that lacks
// a setting matches one that has it and leaves it alone. It also leaves out a
// prefill's query_len, which follows kv_len and is no second difference.
func (c Conditions) Significant() Conditions {
	kept := c.With()
	if c["runner"] == "llama-bench" {
		maps.DeleteFunc(kept, func(key, value string) bool { return llamaBenchDefaults[key] == value })
	}
	if c["runner"] == "cuda" && c["phase"] == "prefill" && c["query_len"] == c["kv_len"] {
		delete(kept, "query_len")
	}
	return kept
}

// LlamaBenchDefault returns the value that a llama-bench setting has when a
// sweep does not name it, or "" when that depends on the machine.
func LlamaBenchDefault(key string) string {
	return llamaBenchDefaults[key]
}

// These are benchd's defaults and not any one build's, which move. They are
// part of every series' name: add to them, but never change one.
var llamaBenchDefaults = map[string]string{
	"repetitions":           "5",
	"n_batch":               "2048",
	"n_ubatch":              "512",
	"flash_attn":            "off",
	"type_k":                "f16",
	"type_v":                "f16",
	"cpu_mask":              "0x0",
	"cpu_strict":            "off",
	"poll":                  "50",
	"n_cpu_moe":             "0",
	"split_mode":            "layer",
	"main_gpu":              "0",
	"no_kv_offload":         "off",
	"tensor_split":          "0",
	"tensor_buft_overrides": "none",
	"use_mmap":              "on",
	"use_direct_io":         "off",
	"load_mode":             "mmap",
	"lazy_mode":             "auto",
	"embeddings":            "off",
	"no_op_offload":         "off",
	"no_host":               "off",
	"fit_target":            "0",
	"fit_min_ctx":           "0",
	"defrag_thold":          "-1",
	"numa":                  "disabled",
	"prio":                  "0",
	"delay":                 "0",
	"no_warmup":             "off",
}
