package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts/report"
)

// A deviceRow is a GPU or the CPU. What does not apply or is not known is null.
type deviceRow struct {
	Kind              string   `json:"kind"`
	Host              string   `json:"host"`
	Index             *int     `json:"index"`
	Name              string   `json:"name"`
	UUID              *string  `json:"uuid"`
	Cores             *int     `json:"cores"`
	ComputeCapability *string  `json:"compute_capability"`
	MemoryGB          *float64 `json:"memory_gb"`
	MemoryUsedGB      *float64 `json:"memory_used_gb"`
	TemperatureC      *float64 `json:"temperature_c"`
	PowerLimitW       *float64 `json:"power_limit_w"`
	Processes         *int     `json:"processes"`
	Driver            *string  `json:"driver"`
	CUDA              *string  `json:"cuda"`
	Granted           bool     `json:"granted"`
}

func (a *app) devicesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "devices",
		Short: "List the GPUs that NVML sees, and the CPU",
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			host := a.host()
			if host.NoGPUs != "" {
				a.console.Notice(host.NoGPUs + ", so sweeps run on the CPU")
			}
			return a.print(devicesReport(host))
		},
	}
}

func devicesReport(host *devices.Host) report.Report {
	table := report.Table{
		Columns: []string{"device", "name", "uuid", "memory_gb", "used_gb", "temperature_c", "power_limit_w", "state"},
		Numeric: []string{"memory_gb", "used_gb", "temperature_c", "power_limit_w"},
	}
	var rows []deviceRow
	for _, gpu := range host.GPUs {
		now := host.Read(gpu)
		row := deviceRow{
			Kind: "gpu", Host: host.Name, Index: &gpu.Index, Name: gpu.Name, UUID: &gpu.UUID, ComputeCapability: gpu.ComputeCapability,
			MemoryGB: gpu.MemoryGB, MemoryUsedGB: now.MemoryUsedGB, TemperatureC: now.TemperatureC, PowerLimitW: host.PowerLimitW(gpu),
			Driver: unlessEmpty(host.Driver), CUDA: unlessEmpty(host.CUDA), Granted: gpu.Granted,
		}
		var state string
		if now.Processes != nil {
			row.Processes, state = new(len(now.Processes)), "free"
		}
		switch {
		case now.Lost:
			state = "not answering"
		case !gpu.Granted:
			state = "not granted"
		case len(now.Processes) > 0:
			state = "in use"
		}
		rows = append(rows, row)
		table.Rows = append(table.Rows, []string{
			strconv.Itoa(gpu.Index), gpu.Name, gpu.UUID, report.Number(row.MemoryGB), report.Number(row.MemoryUsedGB),
			report.Number(row.TemperatureC), report.Number(row.PowerLimitW), state,
		})
	}
	rows = append(rows, deviceRow{Kind: "cpu", Host: host.Name, Name: host.CPU, Cores: &host.Cores, Granted: true})
	table.Rows = append(table.Rows, []string{"cpu", fmt.Sprintf("%s (%s)", host.CPU, report.Count(host.Cores, "core")), "", "", "", "", "", ""})
	r := report.OfTable(table, rows)
	if r.Context = "host " + host.Name; host.Driver != "" {
		r.Context += " · driver " + host.Driver
	}
	if host.CUDA != "" {
		r.Context += " · CUDA " + host.CUDA
	}
	return r
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
