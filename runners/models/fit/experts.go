package fit

import (
	"regexp"
	"slices"
)

// expertTensor matches what --n-cpu-moe moves. The router and shared experts stay with their layer.
var expertTensor = regexp.MustCompile(`^ffn_(up|down|gate|gate_up)_(ch)?exps`)

func (l layer) expertBytes() (sum int64) {
	for name, tensor := range l.tensors {
		if expertTensor.MatchString(name) {
			sum += tensor.Bytes
		}
	}
	return sum
}

// ExpertLayers returns the least CPUMoE that keeps every expert on the host. It is 0 for a dense model.
func (m *Model) ExpertLayers() int {
	for i, l := range slices.Backward(m.layers) {
		if l.expertBytes() > 0 {
			return i + 1
		}
	}
	return 0
}

// FewestCPUMoE returns the least CPUMoE with which so many layers fit in the free
// bytes of each GPU, or ExpertLayers if they fit with none. The rest is as for Estimate.
func (m *Model) FewestCPUMoE(s Settings, layers int, shares, free []int64, headroom int64) (int, error) {
	s, err := m.resolve(s)
	if err != nil {
		return 0, err
	}
	// The first to move may save nothing, since a GPU borrows them back for a prompt, so every number is tried.
	p, most := m.place(layers, shares), m.ExpertLayers()
	for s.CPUMoE = 0; s.CPUMoE < most; s.CPUMoE++ {
		if e := m.resident(s, p); e.Fits(free, headroom) && m.withCompute(s, p, e).Fits(free, headroom) {
			break
		}
	}
	return s.CPUMoE, nil
}

// addWeights gives the weights of the layer at an index to its device, and its experts to where they lie.
func (e *Estimate) addWeights(s Settings, p placement, index int, l layer) {
	var moved int64
	if index < s.CPUMoE {
		moved = l.expertBytes()
	}
	e.Host.Weights += moved
	e.on(p.devices[index]).Weights += l.bytes() - moved
}
