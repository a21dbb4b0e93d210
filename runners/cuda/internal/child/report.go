// Package child is the process that touches the GPU. It is benchd itself, started
// again, and it prints a Report for each problem that it is given.
package child

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/cuda/internal/driver"
)

// A Report is one line of JSON. A Python build prints the same.
type Report struct {
	Status receipts.Status   `json:"status"`
	Reason string            `json:"reason,omitempty"`
	GPU    driver.Properties `json:"gpu,omitzero"`
	// Accuracy is nil unless the output was checked.
	Accuracy *kernels.Accuracy `json:"accuracy,omitempty"`
	// Seconds holds a sample for each timed run.
	Seconds []float64 `json:"seconds,omitempty"`
	// ClocksMHz holds the SM clock of each, or nil where it is not known.
	ClocksMHz []*float64 `json:"clocks_mhz,omitempty"`
	// EmptySeconds is what a kernel that does nothing takes, or 0.
	EmptySeconds float64 `json:"empty_seconds,omitempty"`
	PeakBytes    int64   `json:"peak_bytes,omitempty"`
	// CopyGBPerSec and MMATFLOPS are the device's measured ceilings, or 0.
	CopyGBPerSec float64 `json:"copy_gb_per_sec,omitempty"`
	MMATFLOPS    float64 `json:"mma_tflops,omitempty"`
	// Backends names the libraries of a build that is not benchd's.
	Backends string `json:"backends,omitempty"`
	// Observations go into the receipt as they are.
	Observations map[string]any `json:"observations,omitempty"`
	Warnings     []string       `json:"warnings,omitempty"`
}

// ParseReport refuses other lines, which a user's kernel may print.
func ParseReport(line string) (report Report, ok bool) {
	// A printf without a newline runs into the report.
	_, rest, _ := strings.Cut(line, `{"status"`)
	statuses := []receipts.Status{receipts.OK, receipts.Skipped, receipts.Invalid, receipts.Failed}
	err := json.Unmarshal([]byte(`{"status"`+rest), &report)
	return report, err == nil && slices.Contains(statuses, report.Status)
}

// conclude sets the status from how the work ended. Only a right kernel keeps its times.
func (r *Report) conclude(err error) {
	_, unavailable := errors.AsType[*driver.Unavailable](err)
	_, unsupported := errors.AsType[*kernels.Unsupported](err)
	_, mismatch := errors.AsType[*kernels.Mismatch](err)
	switch {
	case err == nil:
		r.Status = receipts.OK
		return
	case unavailable, unsupported:
		r.Status = receipts.Skipped
	case driver.IsOutOfMemory(err):
		r.Status, err = receipts.Skipped, fmt.Errorf("it does not fit in the GPU's free memory; %w", err)
	case mismatch, errors.Is(err, errNotFinite):
		r.Status = receipts.Invalid
	default:
		r.Status = receipts.Failed
	}
	r.Reason, r.Seconds = err.Error(), nil
}

// DeviceOf returns what planning needs to know of a GPU.
func DeviceOf(gpu driver.Properties) kernels.Device {
	return kernels.Device{Capability: gpu.Capability, SMs: gpu.SMs, SharedPerBlock: gpu.SharedBytes, MemoryBytes: gpu.MemoryBytes, L2Bytes: int64(gpu.L2Bytes)}
}

// Settings spells out a problem. It leaves out the scale, ragged and stages at their defaults.
func Settings(p kernels.Problem) receipts.Conditions {
	onOrOff := map[bool]string{true: "on", false: "off"}
	settings := receipts.Conditions{"attention": string(p.Backend), "precision": string(p.Precision), "causal": onOrOff[p.Causal]}
	for key, count := range map[string]int{
		"batch": p.Batch, "heads": p.Heads, "kv_heads": p.Resolved().KVHeads, "query_len": p.QueryLen, "kv_len": p.KVLen, "head_dim": p.HeadDim,
		"block_q": p.BlockQ, "block_kv": p.BlockKV, "page_size": p.PageSize, "max_blocks_per_seq": p.MaxBlocksPerSeq, "max_num_seqs": p.MaxNumSeqs,
	} {
		if settings[key] = strconv.Itoa(count); count == kernels.Auto {
			settings[key] = "auto"
		}
	}
	if p.Stages != kernels.Auto {
		settings["stages"] = strconv.Itoa(p.Stages)
	}
	if p.Scale != 0 {
		settings["scale"] = strconv.FormatFloat(p.Scale, 'f', -1, 64)
	}
	if p.Ragged {
		settings["ragged"] = "on"
	}
	return settings
}

// Argument writes a problem for the child's command line.
func Argument(p kernels.Problem) string {
	settings := Settings(p)
	var terms []string
	for _, key := range kernels.Keys {
		if value := settings[key]; value != "" {
			terms = append(terms, key+"="+value)
		}
	}
	return strings.Join(terms, ",")
}

func parseProblem(argument string) (kernels.Problem, error) {
	p := kernels.Default()
	for term := range strings.SplitSeq(argument, ",") {
		key, value, _ := strings.Cut(term, "=")
		if err := p.Set(key, value); err != nil {
			return p, err
		}
	}
	return p, p.Validate()
}
