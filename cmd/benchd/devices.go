package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts/report"
	"github.com/benchd-dev/benchd/receipts/userdirs"
)

// A deviceRow adds what changes from moment to moment. That is known for this host's GPUs only.
type deviceRow struct {
	devices.Device
	MemoryUsedGB *float64 `json:"memory_used_gb"`
	TemperatureC *float64 `json:"temperature_c"`
	PowerLimitW  *float64 `json:"power_limit_w"`
	Processes    *int     `json:"processes"`
	// LastHeartbeat is that of a daemon on the device's host.
	LastHeartbeat *time.Time `json:"last_heartbeat"`

	state, daemon string
}

func (a *app) devicesCommand() *cobra.Command {
	var builds []string
	cmd := &cobra.Command{
		Use:   "devices",
		Short: "List the GPUs that NVML or llama-bench sees and the CPU, and those of hosts with a daemon",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := a.host()
			catalog, err := catalogOf(host, builds)
			if err != nil {
				return err
			}
			if why := catalog.NoGPUs(cmd.Context()); why != "" {
				a.console.Notice(why + ", so sweeps run on the CPU")
			}
			return a.print(devicesReport(withHosts(localRows(cmd.Context(), host, catalog), a.daemonHosts(cmd.Context()))))
		},
	}
	registerBuilds(cmd, &builds)
	return cmd
}

func registerBuilds(cmd *cobra.Command, builds *[]string) {
	cmd.Flags().StringArrayVar(builds, "build", nil, "the `llama-bench` to ask for its GPUs (default: the one on PATH)")
}

// catalogOf returns the GPUs that these programs list, or without any the llama-bench on PATH.
func catalogOf(host *devices.Host, programs []string) (*devices.Catalog, error) {
	if onPath, ok := userdirs.LlamaTool("llama-bench"); ok && len(programs) == 0 {
		programs = []string{onPath}
	}
	catalog := host.Catalog()
	for _, program := range programs {
		path, err := filepath.Abs(program)
		if _, notProgram := exec.LookPath(path); err != nil || notProgram != nil {
			return nil, usageErrorf("--build %s is no program; give the path of a llama-bench", program)
		}
		catalog.Add(devices.Build{Program: path})
	}
	return catalog, nil
}

// daemonHosts starts no database, and does not wait long for one.
func (a *app) daemonHosts(ctx context.Context) (hosts []queue.Host) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if cluster, err := privateCluster(); a.externalURL() == "" && (err != nil || !cluster.Running(ctx)) {
		return nil
	}
	q, err := a.queue(ctx)
	if err == nil {
		hosts, err = q.Hosts(ctx)
	}
	if err != nil {
		a.console.Notice("the daemons' hosts cannot be listed: " + err.Error())
	}
	return hosts
}

func localRows(ctx context.Context, host *devices.Host, catalogs ...*devices.Catalog) (rows []deviceRow) {
	for i, device := range host.Inventory(ctx, catalogs...) {
		row := deviceRow{Device: device}
		if device.Software {
			row.state = "software"
		}
		if i < len(host.GPUs) {
			now := host.Read(host.GPUs[i])
			row.MemoryUsedGB, row.TemperatureC, row.PowerLimitW = now.MemoryUsedGB, now.TemperatureC, cmp.Or(now.EnforcedLimitW, now.PowerLimitW)
			if now.Processes != nil {
				row.Processes, row.state = new(len(now.Processes)), "free"
			}
			switch {
			case now.Lost:
				row.state = "not answering"
			case !device.Granted:
				row.state = "not granted"
			case now.InUse():
				row.state = "in use"
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func withHosts(rows []deviceRow, hosts []queue.Host) []deviceRow {
	for _, host := range hosts {
		if !slices.ContainsFunc(rows, func(row deviceRow) bool { return row.Host == host.Name }) {
			for _, device := range host.Devices {
				rows = append(rows, deviceRow{Device: device})
			}
		}
		daemon := report.Duration(time.Since(host.LastHeartbeat)) + " ago"
		if host.Daemons == 0 {
			daemon += " (away)"
		}
		for i := range rows {
			if rows[i].Host == host.Name {
				rows[i].LastHeartbeat, rows[i].daemon = &host.LastHeartbeat, daemon
			}
		}
	}
	return rows
}

func devicesReport(rows []deviceRow) report.Report {
	numeric := []string{"memory_gb", "used_gb", "temperature_c", "power_limit_w"}
	table := report.Table{Columns: slices.Concat([]string{"host", "device", "name", "uuid", "driver"}, numeric, []string{"state", "last_heartbeat"}), Numeric: numeric}
	for _, row := range rows {
		device, name := cmp.Or(row.Device.Device, "cpu"), row.Name
		if row.Index != nil && row.Device.Device == "" { // from an older daemon
			device = strconv.Itoa(*row.Index)
		}
		if row.Cores != nil {
			name = fmt.Sprintf("%s (%s)", name, report.Count(*row.Cores, "core"))
		}
		table.Rows = append(table.Rows, []string{
			row.Host, device, name, lo.FromPtr(row.UUID), lo.FromPtr(row.Driver), report.Number(row.MemoryGB), report.Number(row.MemoryUsedGB),
			report.Number(row.TemperatureC), report.Number(row.PowerLimitW), row.state, row.daemon,
		})
	}
	return report.OfTable(table, rows)
}
