package fit

import (
	"errors"
	"slices"
	"sort"

	"github.com/benchd-dev/benchd/runners/models/fit/internal/graph"
)

// DefaultHeadroom is the bytes left free on each GPU, as by llama.cpp's own --fit.
// CUDA's context alone takes up to half of it.
const DefaultHeadroom = 1 << 30

// An Estimate is the memory that llama.cpp would take with so many layers on GPUs.
type Estimate struct {
	// Layers is the value of -ngl, and LayersOn how many of them each GPU gets.
	Layers   int
	LayersOn []int
	Buffers
}

// Fits reports whether each GPU that is used keeps its headroom free.
func (e Estimate) Fits(free []int64, headroom int64) bool {
	for i, gpu := range e.GPUs {
		if gpu.Total() > 0 && (i >= len(free) || gpu.Total()+headroom > free[i]) {
			return false
		}
	}
	return true
}

// Estimate returns the memory with so many layers on GPUs, or with all if that
// is negative. The GPUs divide the layers in proportion to shares, which are
// their free bytes unless -ts is given. With no shares there is only the host.
func (m *Model) Estimate(s Settings, layers int, shares []int64) (Estimate, error) {
	s, err := m.resolve(s)
	if err != nil {
		return Estimate{}, err
	}
	p := m.place(layers, shares)
	return m.withCompute(s, p, m.resident(s, p)), nil
}

// Fit returns the estimate with the most layers that fit in the free bytes of
// each GPU. If none do it has no layers, and even that may not fit.
func (m *Model) Fit(s Settings, free []int64, headroom int64) (Estimate, error) {
	s, err := m.resolve(s)
	if err != nil {
		return Estimate{}, err
	}
	if len(free) == 0 {
		return Estimate{}, errors.New("there is no GPU to fit layers on")
	}
	// Fewer layers can need more memory, since a GPU borrows the weights left on
	// the host and the split moves, so every number is tried.
	for layers := m.TotalLayers(); ; layers-- {
		p := m.place(layers, free)
		if e := m.resident(s, p); layers == 0 || e.Fits(free, headroom) {
			if e = m.withCompute(s, p, e); layers == 0 || e.Fits(free, headroom) {
				return e, nil
			}
		}
	}
}

// MaxContext returns the longest context, up to the trained one, with which
// every layer fits. It is 0 if they do not fit with any.
func (m *Model) MaxContext(s Settings, free []int64, headroom int64) (int, error) {
	if _, err := m.resolve(s); err != nil {
		return 0, err
	}
	fits := func(context int) bool {
		s := s
		s.Context = min(context, m.TrainedContext)
		e, err := m.Estimate(s, m.TotalLayers(), free)
		return err == nil && e.Fits(free, headroom)
	}
	// A compute buffer can shrink a little as the context grows. Searching from the
	// context that was asked about keeps the answer in step with Fit's.
	known, limit := 0, min(s.Context, m.TrainedContext)
	if fits(limit) {
		known, limit = limit, m.TrainedContext
	}
	first := known/contextStep + 1
	steps := sort.Search((limit-1)/contextStep+2-first, func(step int) bool { return !fits(min((first+step)*contextStep, limit)) })
	return max(known, min((first+steps-1)*contextStep, limit)), nil
}

// A placement has the device of each layer, with the output last.
type placement struct {
	devices []graph.Device
	gpus    int
}

// place follows llama_model's load_tensors: the GPUs get the last layers, and
// divide them at points that are computed in single precision.
func (m *Model) place(layers int, shares []int64) placement {
	total := m.TotalLayers()
	p := placement{slices.Repeat([]graph.Device{graph.Host}, total), len(shares)}
	if len(shares) == 0 {
		return p
	}
	if layers < 0 || layers > total {
		layers = total
	}
	var sum float32
	points := make([]float32, len(shares))
	for i, share := range shares {
		sum += float32(share)
		points[i] = sum
	}
	for i := range layers {
		gpu := slices.IndexFunc(points, func(point float32) bool { return point/sum > float32(i)/float32(layers) })
		p.devices[total-layers+i] = graph.Device(max(gpu, 0))
	}
	return p
}

func (p placement) output() graph.Device { return p.devices[len(p.devices)-1] }

// context returns where a layer's cache and state lie.
func (p placement) context(s Settings, layer int) graph.Device {
	if s.NoKVOffload {
		return graph.Host
	}
	return p.devices[layer]
}

func (b *Buffers) on(device graph.Device) *Memory {
	if device == graph.Host {
		return &b.Host
	}
	return &b.GPUs[device]
}

// resident returns the weights and the context.
func (m *Model) resident(s Settings, p placement) Estimate {
	e := Estimate{LayersOn: make([]int, p.gpus), Buffers: Buffers{GPUs: make([]Memory, p.gpus)}}
	for _, device := range p.devices {
		if device != graph.Host {
			e.Layers++
			e.LayersOn[device]++
		}
	}
	e.Host.Weights = m.tables.bytes()
	for i, l := range m.layers {
		e.addWeights(s, p, i, l)
		e.on(p.context(s, i)).Context += m.contextBytes(s, l)
	}
	for i, l := range m.drafts {
		if m.traits.loadsDraftLayers {
			e.addWeights(s, p, len(m.layers)+i, l)
		}
		e.on(p.context(s, len(m.layers)+i)).Context += m.contextBytes(s, l)
	}
	e.on(p.output()).Weights += m.head.bytes()
	// With tied embeddings a GPU needs its own copy of the table.
	if !m.head.has("output") && p.output() != graph.Host {
		e.on(p.output()).Weights += m.tables["token_embd"].Bytes
	}
	return e
}

func (m *Model) withCompute(s Settings, p placement, e Estimate) Estimate {
	for device, bytes := range m.forward(s, p).Buffers() {
		e.on(device).Compute = bytes + m.margin(bytes)
	}
	return e
}

// margin covers the steps in which an architecture or a build differs from the
// graph that is replayed. They move a few small tensors, never the large ones.
func (m *Model) margin(compute int64) int64 {
	// RWKV, Gemma 3n and Kimi Linear have dozens of small steps, which are replayed in outline.
	if m.anyLayerHas("time_mix_key") || m.anyLayerHas("altup_router") || m.anyLayerHas("ssm_conv1d_q") {
		return min(compute/6, 128<<20)
	}
	return min(compute/10, 64<<20)
}
