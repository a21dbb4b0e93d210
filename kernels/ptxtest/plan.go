package ptxtest

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/benchd-dev/benchd/kernels"
)

// Job is a plan whose buffers are on a device.
type Job struct {
	// Kernels takes the place of the built-in kernels with the same names.
	Kernels map[string]*Kernel

	device    *Device
	plan      *kernels.Plan
	addresses map[string]uint64
}

// Load allocates and fills a plan's buffers.
func (d *Device) Load(plan *kernels.Plan) *Job {
	job := &Job{device: d, plan: plan, addresses: map[string]uint64{}}
	for _, b := range plan.Buffers {
		job.addresses[b.Name] = d.Alloc(b.Bytes)
		if b.Fill != nil {
			b.Fill(d.allocations[d.allocated].data, 0)
		}
	}
	return job
}

// Address returns where a buffer of the plan is.
func (job *Job) Address(buffer string) uint64 { return job.addresses[buffer] }

// ReadOutput copies from the buffer [kernels.Out], as [kernels.Problem.Check] needs.
func (job *Job) ReadOutput(dst []byte, offset int64) error {
	data, err := job.device.Bytes(job.addresses[kernels.Out]+uint64(offset), int64(len(dst)))
	copy(dst, data)
	return err
}

// Run makes the plan's launches, and adds up their counts.
func (job *Job) Run() (Counts, error) {
	total := Counts{}
	for _, l := range job.plan.Launches {
		k, err := job.kernel(l.Entry)
		if err != nil {
			return nil, err
		}
		args := make([][]byte, len(l.Args))
		for i, arg := range l.Args {
			if args[i] = arg.Value; arg.Buffer == "" {
				continue
			}
			address, ok := job.addresses[arg.Buffer]
			if !ok {
				return nil, fmt.Errorf("%s: the plan has no buffer named %q", l.Entry, arg.Buffer)
			}
			args[i] = binary.LittleEndian.AppendUint64(nil, address)
			if arg.Map != nil {
				if args[i], err = EncodeTensorMap(*arg.Map, address); err != nil {
					return nil, fmt.Errorf("%s: %w", l.Entry, err)
				}
			}
		}
		counts, err := job.device.Launch(k, l.Grid, l.Block, l.SharedBytes, args)
		if err != nil {
			return nil, err
		}
		for opcode, c := range counts {
			total[opcode] = total[opcode].plus(c)
		}
	}
	return total, nil
}

var builtIn sync.Map // entry → *Kernel

func (job *Job) kernel(entry string) (*Kernel, error) {
	if k := job.Kernels[entry]; k != nil {
		return k, nil
	}
	if k, ok := builtIn.Load(entry); ok {
		return k.(*Kernel), nil
	}
	text, err := kernels.PTX(entry)
	if err != nil {
		return nil, err
	}
	k, err := Compile(text, entry)
	if err == nil {
		builtIn.Store(entry, k)
	}
	return k, err
}

// Compile is [Parse] and then [Module.Kernel].
func Compile(text, entry string) (*Kernel, error) {
	m, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return m.Kernel(entry)
}
