package llamabench

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/process"
)

// The runners of llama.cpp's other programs use llama-bench's names, and meet its faults.

// SharedKeys returns the settings that all of llama.cpp's programs have.
func SharedKeys() []string {
	return slices.DeleteFunc(keys(), func(key string) bool { return key != "quant" && !llama.IsShared(key) })
}

// SharedSetting checks one of those. known are all the keys of the runner that asks.
func SharedSetting(key, value string, known []string) (string, error) {
	switch {
	case !llama.IsShared(key):
		return "", fmt.Errorf("unknown key %q; %s", key, suggest.Hint(key, known))
	case strings.EqualFold(value, whatFits):
		return "", fmt.Errorf(`only the llama-bench runner takes %s: fit; write the number that "benchd fit" gives`, key)
	}
	return (&Runner{}).Setting(key, value)
}

// Diagnose says why a program failed, or returns nil if it exited with 0.
func Diagnose(program string, outcome process.Outcome) error {
	if outcome.Err == nil {
		return nil
	}
	reason, _ := diagnose(outcome, false)
	return errors.New(strings.Replace(reason, Name, program, 1))
}
