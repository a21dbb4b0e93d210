package devices

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/runners/gpuname"
)

// Select resolves a sweep's devices. An entry of one name gives a target for
// each GPU that it matches, and an entry of several one target with them all.
// A name is auto, cpu, an index, a UUID, a build's name for a device, or a glob
// for the GPU's name.
func (c *Catalog) Select(ctx context.Context, entries [][]string) ([]Target, error) {
	if len(entries) == 0 {
		entries = [][]string{{"auto"}}
	}
	var targets []Target
	add := func(target Target) {
		if !slices.ContainsFunc(targets, func(t Target) bool { return t.ID() == target.ID() }) {
			targets = append(targets, target)
		}
	}
	for _, entry := range entries {
		single := len(entry) == 1
		switch name := strings.ToLower(entry[0]); {
		case single && name == "cpu":
			add(Target{})
			continue
		case single && name == "auto" && len(c.auto(ctx)) == 0:
			add(Target{NoGPUFound: true})
			continue
		}
		var gpus []GPU
		for _, name := range entry {
			matched, err := c.match(ctx, name)
			if err != nil {
				return nil, err
			}
			gpus = eachCardOnce(append(gpus, matched...))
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
func (c *Catalog) Available(ctx context.Context, entries [][]string) (targets []Target, err error) {
	if len(entries) == 0 {
		return c.Select(ctx, nil)
	}
	usable := slices.DeleteFunc(slices.Clone(entries), func(entry []string) bool {
		_, fault := c.Select(ctx, [][]string{entry})
		err = errors.Join(err, fault)
		return fault != nil
	})
	if len(usable) > 0 {
		targets, _ = c.Select(ctx, usable) // each has just been tried
	}
	return targets, err
}

var (
	nvmlNumber = regexp.MustCompile(`(?i)^(\d+(:\d+)?|(GPU|MIG)-.*)$`)
	deviceName = regexp.MustCompile(`(?i)^(CUDA|Vulkan|ROCm|MTL|SYCL|MUSA|CANN)\d+$`)
)

func (c *Catalog) match(ctx context.Context, name string) ([]GPU, error) {
	where := func(gpus []GPU, holds func(GPU) bool) []GPU {
		return slices.DeleteFunc(slices.Clone(gpus), func(gpu GPU) bool { return !holds(gpu) })
	}
	matched := where(c.host.GPUs, func(gpu GPU) bool { return gpu.hasNumber(name) || gpu.hasName(name) })
	switch {
	case strings.EqualFold(name, "cpu"):
		return nil, errors.New("the CPU cannot share a launch with GPUs; list it on its own, as in [cpu, [0, 1]]")
	case strings.EqualFold(name, "auto"):
		matched = c.auto(ctx)
	case len(matched) == 0 && !nvmlNumber.MatchString(name):
		listed := c.listed(ctx, true)
		if matched = where(listed, func(gpu GPU) bool { return strings.EqualFold(gpu.Device, name) }); len(matched) > 0 {
			matched = matched[:1]
			matched[0].byDevice = true
			break
		}
		// A glob that any card matches does not name a software device.
		matched = where(listed, func(gpu GPU) bool { return gpu.hasName(name) && (!gpu.Software || strings.Trim(name, "*?") != "") })
		if len(matched) == 0 && c.mayYetList(ctx, name) {
			return []GPU{{Device: name, Granted: true, byDevice: true}}, nil
		}
	}
	switch granted := where(matched, func(gpu GPU) bool { return gpu.Granted }); {
	case len(granted) > 0:
		return granted, nil
	case len(matched) > 0:
		return nil, fmt.Errorf(`GPU %s is not among those that CUDA_VISIBLE_DEVICES grants; write "devices: auto" to use those`, name)
	}
	return nil, c.unknown(ctx, name)
}

// mayYetList reports whether a name has to be taken on trust, since a build that could list it is yet to be made.
func (c *Catalog) mayYetList(ctx context.Context, name string) bool {
	return slices.ContainsFunc(c.builds, func(build Build) bool {
		if !build.Pending {
			return false
		}
		listing := c.listing(ctx, build)
		return deviceName.MatchString(name) || len(c.host.GPUs) == 0 && listing.Fault != "" && len(listing.Earlier) == 0
	})
}

func (c *Catalog) unknown(ctx context.Context, name string) error {
	var present []string
	for _, gpu := range c.host.GPUs {
		present = append(present, fmt.Sprintf("%s (%s)", gpu, gpu.Name))
	}
	// An index is NVML's alone, and listing would start CUDA on GPUs that may be measuring.
	if len(present) == 0 || !nvmlNumber.MatchString(name) {
		for _, gpu := range c.listed(ctx, true) {
			if text := fmt.Sprintf("%s (%s)", gpu.Device, gpu.Name); !slices.Contains(present, text) {
				present = append(present, text)
			}
		}
	}
	if len(present) > 0 {
		return fmt.Errorf("no GPU matches %q; this host has %s", name, strings.Join(present, ", "))
	}
	advice := "to run on the CPU, add --set devices=cpu"
	if strings.EqualFold(gpuname.Backend(name), "Vulkan") {
		advice = "a software device is listed only if GGML_VK_VISIBLE_DEVICES names it; " + advice
	}
	return fmt.Errorf("there is no GPU %s: %s; %s", name, cmp.Or(c.NoGPUs(ctx), c.host.NoGPUs), advice)
}
