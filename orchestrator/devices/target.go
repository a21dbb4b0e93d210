package devices

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A Target is what one launch runs on: some GPUs, or with none the CPU.
type Target struct {
	GPUs []GPU
	// NoGPUFound is set if the CPU was chosen only for want of a GPU.
	NoGPUFound bool
}

// String returns "cpu", or the GPUs' indexes as in "gpu0+1".
func (t Target) String() string {
	if len(t.GPUs) == 0 {
		return "cpu"
	}
	indexes := make([]string, len(t.GPUs))
	for i, gpu := range t.GPUs {
		indexes[i] = strconv.Itoa(gpu.Index)
	}
	return "gpu" + strings.Join(indexes, "+")
}

// ID names the target in a way that survives a reboot: "cpu", or the GPUs' UUIDs with + between them.
func (t Target) ID() string { return cmp.Or(strings.Join(t.uuids(), "+"), "cpu") }

// Entry returns the entry that Select resolves to this target.
func (t Target) Entry() []string {
	if t.NoGPUFound {
		return []string{"auto"}
	}
	return strings.Split(t.ID(), "+")
}

// Pin returns the variable that shows a child these GPUs and no others. It
// names them by UUID, because CUDA's indexes are not NVML's.
func (t Target) Pin() string {
	return "CUDA_VISIBLE_DEVICES=" + strings.Join(t.uuids(), ",")
}

func (t Target) uuids() []string {
	uuids := make([]string, len(t.GPUs))
	for i, gpu := range t.GPUs {
		uuids[i] = gpu.UUID
	}
	return uuids
}

// Overlaps reports whether launches on the two have to take turns. One on the
// CPU would slow the threads that feed any GPU.
func (t Target) Overlaps(other Target) bool {
	return len(t.GPUs) == 0 || len(other.GPUs) == 0 ||
		slices.ContainsFunc(t.uuids(), func(uuid string) bool { return slices.Contains(other.uuids(), uuid) })
}

// Select resolves a sweep's devices. An entry of one name gives a target for
// each GPU that it matches, and an entry of several one target with them all.
// A name is auto, cpu, an index, a UUID, or a glob for the GPU's name.
func (h *Host) Select(entries [][]string) ([]Target, error) {
	if len(entries) == 0 {
		entries = [][]string{{"auto"}}
	}
	var targets []Target
	add := func(target Target) {
		if !slices.ContainsFunc(targets, func(t Target) bool { return t.String() == target.String() }) {
			targets = append(targets, target)
		}
	}
	for _, entry := range entries {
		single := len(entry) == 1
		switch name := strings.ToLower(entry[0]); {
		case single && name == "cpu":
			add(Target{})
			continue
		case single && name == "auto" && len(h.Granted()) == 0:
			add(Target{NoGPUFound: true})
			continue
		}
		var gpus []GPU
		for _, name := range entry {
			matched, err := h.match(name)
			if err != nil {
				return nil, err
			}
			gpus = append(gpus, slices.DeleteFunc(matched, func(gpu GPU) bool { return slices.Contains(gpus, gpu) })...)
		}
		if !single {
			add(Target{GPUs: gpus})
			continue
		}
		for _, gpu := range gpus {
			add(Target{GPUs: []GPU{gpu}})
		}
	}
	return targets, nil
}

// Available is Select for a host that serves what it can: an entry that it
// cannot serve is left out, and told of in the error.
func (h *Host) Available(entries [][]string) (targets []Target, err error) {
	if len(entries) == 0 {
		return h.Select(nil)
	}
	usable := slices.DeleteFunc(slices.Clone(entries), func(entry []string) bool {
		_, fault := h.Select([][]string{entry})
		err = errors.Join(err, fault)
		return fault != nil
	})
	if len(usable) > 0 {
		targets, _ = h.Select(usable) // each has just been tried
	}
	return targets, err
}

func (h *Host) match(name string) ([]GPU, error) {
	if strings.EqualFold(name, "cpu") {
		return nil, errors.New("the CPU cannot share a launch with GPUs; list it on its own, as in [cpu, [0, 1]]")
	}
	if len(h.GPUs) == 0 {
		return nil, fmt.Errorf(`there is no GPU %s: %s; to run on the CPU, add --set devices=cpu`, name, h.NoGPUs)
	}
	var granted []GPU
	var present []string
	withheld := false
	for _, gpu := range h.GPUs {
		present = append(present, fmt.Sprintf("%d (%s)", gpu.Index, gpu.Name))
		fullName := strings.ToLower(gpu.Name)
		whole, _ := path.Match(strings.ToLower(name), fullName) // a broken glob matches nothing
		short, _ := path.Match(strings.ToLower(name), strings.TrimPrefix(fullName, "nvidia "))
		switch {
		case !whole && !short && !gpu.isNamed(name) && !strings.EqualFold(name, "auto"):
		case gpu.Granted:
			granted = append(granted, gpu)
		default:
			withheld = true
		}
	}
	switch {
	case len(granted) > 0:
		return granted, nil
	case withheld:
		return nil, fmt.Errorf(`GPU %s is not among those that CUDA_VISIBLE_DEVICES grants; write "devices: auto" to use those`, name)
	}
	return nil, fmt.Errorf("no GPU matches %q; this host has %s", name, strings.Join(present, ", "))
}
