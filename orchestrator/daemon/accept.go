package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/benchd-dev/benchd/orchestrator"
	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/orchestrator/sweep"
)

// An order is a job in terms of this host's own files and devices.
type order struct {
	request   queue.Request
	sweep     *sweep.Sweep
	abOptions *orchestrator.ABOptions
	targets   []devices.Target
}

// accept is the guard between the database and this host: a job names a sweep
// and chooses among its values, and nothing else in it is ever acted on.
func (d *Daemon) accept(ctx context.Context, queued queue.Job, host *devices.Host) (o order, err error) {
	original := d.sweepFor(queued.Run, queued.Sweep, queued.StartedAt != nil)
	if original == nil {
		return o, fmt.Errorf("%s does not serve a sweep named %q", host.Name, queued.Sweep)
	}
	if o.request, err = queue.ParseRequest(queued.Request); err != nil {
		return o, err
	}
	catalog := orchestrator.CatalogOf(host, original)
	offered, missing := catalog.Available(ctx, original.Devices)
	served := original.Clone()
	served.Devices = nil
	for _, target := range only(offered, queued.Devices) {
		served.Devices = append(served.Devices, target.Entry())
	}
	if len(served.Devices) == 0 {
		return o, cmp.Or(missing, errors.New("its devices are no longer the sweep's"))
	}
	if o.sweep, o.abOptions, err = o.request.Apply(served); err != nil {
		return o, err
	}
	sides := [2]*sweep.Sweep{o.sweep, o.sweep}
	if o.abOptions != nil {
		sides, _ = o.abOptions.Sides(o.sweep) // Apply has checked them
	}
	for _, side := range sides {
		targets, err := catalog.Select(ctx, side.Devices)
		if err != nil {
			return o, err
		}
		for _, target := range targets {
			if !slices.ContainsFunc(offered, target.SameCards) {
				return o, fmt.Errorf("a submission may choose only among the sweep's devices, and %s is none of them", target)
			}
			if !slices.Contains(idsOf(o.targets), target.ID()) {
				o.targets = append(o.targets, target)
			}
		}
	}
	return o, nil
}

// only returns the targets with these IDs, or all of them for none.
func only(targets []devices.Target, ids []string) []devices.Target {
	return slices.DeleteFunc(slices.Clone(targets), func(t devices.Target) bool { return len(ids) > 0 && !slices.Contains(ids, t.ID()) })
}

func idsOf(targets []devices.Target) (ids []string) {
	for _, target := range targets {
		ids = append(ids, target.ID())
	}
	return ids
}
