package cuda

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/cuda/internal/child"
)

// keys lists the settings that a sweep's matrix may hold.
var keys = append([]string{"shape", "phase"}, kernels.Keys...)

// fills names the settings that another one stands for.
var fills = map[string][]string{"shape": {"heads", "kv_heads", "head_dim"}, "phase": {"query_len"}}

// IsFilled reports whether another of the conditions sets a key, so that a sweep may not.
func IsFilled(conditions receipts.Conditions, key string) bool {
	for filler, filled := range fills {
		if conditions["runner"] == Name && conditions[filler] != "" && slices.Contains(filled, key) {
			return true
		}
	}
	return false
}

// A SettingError is a fault in a cell's settings, and the key that is to blame.
type SettingError struct {
	Key string
	error
}

// Setting checks a value by itself, and spells it as its condition does.
func (*Runner) Setting(key, value string) (string, error) {
	word := strings.ToLower(value)
	switch {
	case !slices.Contains(keys, key):
		return "", fmt.Errorf("unknown key %q; %s", key, suggest.Hint(key, keys))
	case key == "shape":
		return spellShape(value)
	case key == "phase" && word != "prefill" && word != "decode":
		return "", fmt.Errorf("phase is %q; it must be prefill or decode", value)
	case key == "phase", key == "attention" && word == child.CuDNN:
		return word, nil
	}
	p := kernels.Default()
	if err := p.Set(key, value); err != nil {
		return "", err
	}
	if key == "ragged" && !p.Ragged {
		return "off", nil
	}
	if key == "stages" && p.Stages == kernels.Auto {
		return "auto", nil
	}
	return child.Settings(p)[key], nil
}

// Test refuses, since the matrix says all that is measured.
func (*Runner) Test(string) (string, error) {
	return "", errors.New(`the cuda runner has no tests; put "phase: [prefill, decode]" and "kv_len" in the matrix`)
}

// Check finds settings that are at odds.
func (r *Runner) Check(cell runners.Cell) *runners.Fault {
	switch {
	case cell.Model != "":
		return &runners.Fault{Key: "model", Message: `the cuda runner loads no model; to take the heads from one, put "shape: FILE.gguf" in the matrix`}
	case len(cell.Command) > 0:
		return &runners.Fault{Key: "command", Message: `only the command runner takes a command; to measure a kernel of your own, name its .cu, .ptx or .py file in "builds"`}
	}
	_, _, err := r.Problem(cell.Settings)
	if wrong, ok := errors.AsType[*SettingError](err); ok {
		return &runners.Fault{Key: wrong.Key, Message: wrong.Error(), Skippable: wrong.Key == "kv_heads" && cell.Settings["shape"] == ""}
	}
	return nil
}

// Problem returns what a cell's settings ask for, and the conditions that name
// it. An error is a *SettingError, and comes with as much as is known of both.
func (r *Runner) Problem(settings receipts.Conditions) (p kernels.Problem, conditions receipts.Conditions, err error) {
	p = kernels.Default()
	given := settings.With()
	defer func() { conditions = child.Settings(p).With(given) }()
	for _, key := range kernels.Keys {
		if value := settings[key]; key == "attention" && value == child.CuDNN {
			p.Backend = child.CuDNN
		} else if err := p.Set(key, value); value != "" && err != nil {
			return p, nil, &SettingError{key, err}
		}
	}
	for _, key := range settings.Keys() {
		for _, filled := range fills[key] {
			if settings[filled] != "" {
				return p, nil, &SettingError{filled, fmt.Errorf("%s already sets %s; keep one of the two", key, filled)}
			}
		}
	}
	if settings["phase"] == "prefill" {
		p.QueryLen = p.KVLen
	}
	if name := settings["shape"]; name != "" {
		shape, err := r.shape(name)
		if given["shape"] = shape.name; err != nil {
			return p, nil, &SettingError{"shape", err}
		}
		for i, count := range []int{shape.heads, shape.kvHeads, shape.headDim} {
			if err := p.Set(fills["shape"][i], strconv.Itoa(count)); err != nil {
				return p, nil, &SettingError{"shape", fmt.Errorf("in the shape %s, %w", shape.name, err)}
			}
		}
	}
	anyBackend := p
	anyBackend.Backend = kernels.Flash
	if wrong, ok := errors.AsType[*kernels.SettingError](anyBackend.Validate()); ok {
		return p, nil, &SettingError{wrong.Key, wrong}
	}
	return p, nil, nil
}
