package fit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// contextStep is the multiple that llama.cpp rounds a context up to.
const contextStep = 256

// Settings are those of llama.cpp that change its memory, for one sequence.
type Settings struct {
	// Context is in tokens. For llama-bench it is a test's prompt, generation and depth.
	Context int
	// UBatch is the tokens computed at once; 0 means 512.
	UBatch int
	// TypeK and TypeV are the types of the KV cache; "" means f16.
	TypeK, TypeV   string
	FlashAttention bool
	// NoKVOffload keeps the whole context on the host.
	NoKVOffload bool
	// FullWindowCache gives sliding layers a cache of the whole context, as --swa-full does.
	FullWindowCache bool
	// CPUMoE keeps the experts of the first so many layers on the host, as --n-cpu-moe does.
	CPUMoE int
}

// A cacheType stores blocks of so many values in so many bytes.
type cacheType struct{ values, size int64 }

var cacheTypes = map[string]cacheType{
	"f32": {1, 4}, "f16": {1, 2}, "bf16": {1, 2},
	"q8_0": {32, 34}, "q5_1": {32, 24}, "q5_0": {32, 22}, "q4_1": {32, 20}, "q4_0": {32, 18}, "iq4_nl": {32, 18},
}

func (t cacheType) bytes(values int64) int64 { return values * t.size / t.values }

func (t cacheType) quantized() bool { return t.values > 1 }

// Check returns the settings with their defaults filled in, or says why
// llama.cpp would refuse them for any model.
func (s Settings) Check() (Settings, error) {
	s.UBatch = cmp.Or(s.UBatch, 512)
	s.TypeK, s.TypeV = strings.ToLower(cmp.Or(s.TypeK, "f16")), strings.ToLower(cmp.Or(s.TypeV, "f16"))
	for _, name := range []string{s.TypeK, s.TypeV} {
		if _, known := cacheTypes[name]; !known {
			return s, fmt.Errorf("unknown cache type %q; choose from %s", name, strings.Join(slices.Sorted(maps.Keys(cacheTypes)), ", "))
		}
	}
	switch {
	case s.Context < 1 || s.Context > maxContext:
		return s, fmt.Errorf("a context must have 1 to %d tokens, not %d", maxContext, s.Context)
	case s.UBatch < 1 || s.UBatch > maxUBatch:
		return s, fmt.Errorf("a ubatch must have 1 to %d tokens, not %d", maxUBatch, s.UBatch)
	case cacheTypes[s.TypeV].quantized() && !s.FlashAttention:
		return s, fmt.Errorf("llama.cpp needs flash attention for a V cache of %s; turn it on, or leave V at f16", s.TypeV)
	}
	return s, nil
}

// resolve returns the settings as llama.cpp would run this model with them.
func (m *Model) resolve(s Settings) (Settings, error) {
	s.FlashAttention = s.FlashAttention && !m.traits.noFlashAttention
	s, err := s.Check()
	if err != nil {
		return s, err
	}
	s.UBatch = min(s.UBatch, s.Context)
	for _, l := range m.layers {
		if l.cached && (l.keyLength%cacheTypes[s.TypeK].values != 0 || l.valueLength%cacheTypes[s.TypeV].values != 0) {
			return s, fmt.Errorf("%s: keys of %d and values of %d do not fill the blocks of a %s and %s cache; use f16",
				m.Header.Name, l.keyLength, l.valueLength, s.TypeK, s.TypeV)
		}
	}
	return s, nil
}

// Warnings returns what a user should know before trusting an estimate with these settings.
func (m *Model) Warnings(s Settings) (warnings []string) {
	if m.lacking != "" {
		warnings = append(warnings, fmt.Sprintf("the file lacks %s, so llama.cpp will not load it; the weights are those that it has, and the compute buffer may be too small", m.lacking))
	}
	if s.Context > m.TrainedContext {
		warnings = append(warnings, fmt.Sprintf("the model was trained for %d tokens of context, not %d", m.TrainedContext, s.Context))
	}
	if s.FlashAttention && m.traits.noFlashAttention {
		warnings = append(warnings, fmt.Sprintf("llama.cpp turns flash attention off for %s, and so does this estimate", m.Architecture))
	}
	if s.NoKVOffload && m.anyLayerHas("ssm_d") {
		warnings = append(warnings, "with Mamba layers and the context on the host, the compute buffer can be half as large again as this estimate")
	}
	if m.traits.unchecked {
		warnings = append(warnings, fmt.Sprintf("the layout of %s follows llama.cpp's source, but has not been compared with a running build", m.Architecture))
	}
	return warnings
}
