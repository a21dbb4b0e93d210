//go:build !linux || !cgo

package devices

// A library is never reached in this build, which finds no GPU to ask about.
type library struct{}

func (h *Host) discoverGPUs() {
	h.NoGPUs = "this benchd cannot see NVIDIA GPUs (that takes Linux, and a C compiler when it is built)"
}

func (*library) read(string) Reading              { return Reading{} }
func (*library) powerLimitW(string) *float64      { return nil }
func (*library) watchXids(string) func() []uint64 { return func() []uint64 { return nil } }
