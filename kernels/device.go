package kernels

import "fmt"

// Device is what planning needs to know of a GPU. A field that is 0 is unknown,
// and rules nothing out: the zero Device plans any problem that some GPU can run.
type Device struct {
	// Capability is the compute capability as major·10 + minor: 86 for 8.6.
	Capability int `json:"capability"`
	SMs        int `json:"sms"`
	// SharedPerBlock is the most shared memory that a block may opt in to.
	SharedPerBlock int `json:"shared_per_block"`
	// MemoryBytes is the memory that the plan's buffers may take.
	MemoryBytes int64 `json:"memory_bytes"`
	L2Bytes     int64 `json:"l2_bytes"`
}

// withDefaults fills unknown sizes with those of an H100.
func (d Device) withDefaults() Device {
	if d.SMs == 0 {
		d.SMs = 132
	}
	if d.SharedPerBlock == 0 {
		d.SharedPerBlock = 227 << 10
	}
	if d.L2Bytes == 0 {
		d.L2Bytes = 50 << 20
	}
	return d
}

// blocksPerSM is how many blocks an SM has shared memory for. The driver keeps 1 KB for each.
func (d Device) blocksPerSM(sharedBytes int) int {
	return (d.SharedPerBlock + 1024) / (sharedBytes + 1024)
}

// Unsupported says why a valid problem cannot run on a backend or a device.
type Unsupported struct{ Reason string }

func (u *Unsupported) Error() string { return u.Reason }

func unsupported(format string, args ...any) error {
	return &Unsupported{fmt.Sprintf(format, args...)}
}

// MinCapability is the lowest compute capability that runs the kernels of a precision.
func (p Precision) MinCapability() int {
	if p == FP8 {
		return 89
	}
	return 80
}

func (d Device) runs(p Precision) error {
	if need := p.MinCapability(); d.Capability != 0 && d.Capability < need {
		return unsupported("the %s kernels need compute capability %d.%d or later, and this GPU has %d.%d",
			p, need/10, need%10, d.Capability/10, d.Capability%10)
	}
	return nil
}

// NativeFP8 reports whether the device multiplies the kernels' FP8 operands as
// they are. Elsewhere the driver's assembler widens them to FP16 first.
func (d Device) NativeFP8() bool { return d.Capability == 89 || d.Capability/10 == 12 }

// Accumulation names the format in which the device sums products: "fp32", or
// "fp22" on Ada's FP8 tensor cores, which keep 13 bits of an FP32 sum's fraction.
// Even there, the built-in kernels add up steps of 32 keys in FP32.
func (d Device) Accumulation(p Precision) string {
	if p == FP8 && d.Capability == 89 {
		return "fp22"
	}
	return "fp32"
}

// Holds returns an *[Unsupported] if a plan is too large for the device.
func (d Device) Holds(plan *Plan) error {
	if need := plan.Bytes(); d.MemoryBytes != 0 && need > d.MemoryBytes {
		return unsupported("needs %.2f GB of GPU memory, and %.2f GB is free", float64(need)/(1<<30), float64(d.MemoryBytes)/(1<<30))
	}
	for _, l := range plan.Launches {
		if limit := d.withDefaults().SharedPerBlock; l.SharedBytes > limit {
			return unsupported("needs %d KB of shared memory for a block, and the GPU allows %d KB; use smaller blocks or a narrower precision",
				ceilDiv(l.SharedBytes, 1024), limit/1024)
		}
		if l.Grid[0] > maxIndex {
			return unsupported("needs %d blocks in one launch, and CUDA allows %d", l.Grid[0], maxIndex)
		}
	}
	return nil
}
