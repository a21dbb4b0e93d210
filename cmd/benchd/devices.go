package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/orchestrator/queue"
	"github.com/benchd-dev/benchd/receipts/report"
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
	return &cobra.Command{
		Use:   "devices",
		Short: "List the GPUs that NVML sees and the CPU, and those of hosts with a daemon",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := a.host()
			if host.NoGPUs != "" {
				a.console.Notice(host.NoGPUs + ", so sweeps run on the CPU")
			}
			return a.print(devicesReport(withHosts(localRows(host), a.daemonHosts(cmd.Context()))))
		},
	}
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

func localRows(host *devices.Host) (rows []deviceRow) {
	for i, device := range host.Inventory() {
		row := deviceRow{Device: device}
		if i < len(host.GPUs) {
			now := host.Read(host.GPUs[i])
			row.MemoryUsedGB, row.TemperatureC, row.PowerLimitW = now.MemoryUsedGB, now.TemperatureC, host.PowerLimitW(host.GPUs[i])
			if now.Processes != nil {
				row.Processes, row.state = new(len(now.Processes)), "free"
			}
			switch {
			case now.Lost:
				row.state = "not answering"
			case !device.Granted:
				row.state = "not granted"
			case len(now.Processes) > 0:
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
		device, name := "cpu", row.Name
		if row.Index != nil {
			device = strconv.Itoa(*row.Index)
		}
		if row.Cores != nil {
			name = fmt.Sprintf("%s (%s)", name, report.Count(*row.Cores, "core"))
		}
		table.Rows = append(table.Rows, []string{
			row.Host, device, name, orEmpty(row.UUID), orEmpty(row.Driver), report.Number(row.MemoryGB), report.Number(row.MemoryUsedGB),
			report.Number(row.TemperatureC), report.Number(row.PowerLimitW), row.state, row.daemon,
		})
	}
	return report.OfTable(table, rows)
}
