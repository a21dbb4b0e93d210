package devices

// A Device is a GPU or the CPU, as it is shown to users. What does not apply or
// is not known is nil.
type Device struct {
	Kind              string   `json:"kind"`
	Host              string   `json:"host"`
	Index             *int     `json:"index"`
	Name              string   `json:"name"`
	UUID              *string  `json:"uuid"`
	Cores             *int     `json:"cores"`
	ComputeCapability *string  `json:"compute_capability"`
	MemoryGB          *float64 `json:"memory_gb"`
	Driver            *string  `json:"driver"`
	CUDA              *string  `json:"cuda"`
	Granted           bool     `json:"granted"`
}

// Inventory returns the GPUs, in the order of Host.GPUs, and then the CPU.
func (h *Host) Inventory() (all []Device) {
	for _, gpu := range h.GPUs {
		all = append(all, Device{
			Kind: "gpu", Host: h.Name, Index: &gpu.Index, Name: gpu.Name, UUID: &gpu.UUID, ComputeCapability: gpu.ComputeCapability,
			MemoryGB: gpu.MemoryGB, Driver: unlessEmpty(h.Driver), CUDA: unlessEmpty(h.CUDA), Granted: gpu.Granted,
		})
	}
	return append(all, Device{Kind: "cpu", Host: h.Name, Name: h.CPU, Cores: &h.Cores, Granted: true})
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
