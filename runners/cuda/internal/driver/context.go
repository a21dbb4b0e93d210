package driver

import (
	"bytes"
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

// A Context is a GPU in use, with one stream. It belongs to the goroutine that
// made it, and lasts as long as the process.
type Context struct {
	Properties
	api     *api
	version int
	stream  handle
	// start and end are the events that Time records.
	start, end handle
}

// NewContext ties the calling goroutine to its thread for good, since that is
// where the driver keeps the current context.
func (d *Device) NewContext() (*Context, error) {
	runtime.LockOSThread()
	c := &Context{Properties: d.Properties, api: d.api, version: d.version}
	var context handle
	if err := c.api.check("creating a context on the GPU", c.api.primaryCtxRetain(&context, d.id)); err != nil {
		return nil, err
	}
	if err := c.api.check("entering the context", c.api.ctxSetCurrent(context)); err != nil {
		return nil, err
	}
	// Copies and fills go to the null stream and may return early. A stream of
	// the default kind waits for them.
	return c, cmp.Or(
		c.api.check("creating a stream", c.api.streamCreate(&c.stream, streamDefault)),
		c.api.check("creating an event", c.api.eventCreate(&c.start, eventDefault)),
		c.api.check("creating an event", c.api.eventCreate(&c.end, eventDefault)))
}

// FreeBytes returns how much of the GPU's memory is free now.
func (c *Context) FreeBytes() (int64, error) {
	var free, total uint64
	err := c.api.check("asking for the free memory", c.api.memGetInfo(&free, &total))
	return int64(free), err
}

// Alloc returns the address of new memory on the device.
func (c *Context) Alloc(size int64) (address uint64, err error) {
	err = c.api.check(fmt.Sprintf("allocating %d bytes", size), c.api.memAlloc(&address, uint64(size)))
	return address, err
}

// Free gives back what Alloc returned.
func (c *Context) Free(address uint64) error {
	return c.api.check("freeing memory", c.api.memFree(address))
}

// Write copies data, which must not be empty, to the device.
func (c *Context) Write(address uint64, data []byte) error {
	return c.api.check("copying to the GPU", c.api.memcpyHtoD(address, &data[0], uint64(len(data))))
}

// Read fills data, which must not be empty, from the device.
func (c *Context) Read(data []byte, address uint64) error {
	return c.api.check("copying from the GPU", c.api.memcpyDtoH(&data[0], address, uint64(len(data))))
}

// Fill sets each byte of a range.
func (c *Context) Fill(address uint64, value byte, size int64) error {
	return c.api.check("filling memory", c.api.memsetD8(address, value, uint64(size)))
}

// A Module is PTX that the driver has compiled.
type Module struct {
	context *Context
	handle  handle
}

// Load compiles PTX for this GPU. The driver caches the result on disk.
func (c *Context) Load(ptx string) (*Module, error) {
	image, log := append([]byte(ptx), 0), make([]byte, 4096)
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(&log[0])
	// An option that is a number takes the place of a pointer.
	names, values := []int32{jitErrorLogBuffer, jitErrorLogBufferSize}, []uintptr{uintptr(unsafe.Pointer(&log[0])), uintptr(len(log))}
	m := &Module{context: c}
	err := c.api.check("compiling the PTX", c.api.moduleLoadDataEx(&m.handle, &image[0], uint32(len(names)), &names[0], &values[0]))
	log, _, _ = bytes.Cut(log, []byte{0})
	switch first, _, _ := strings.Cut(strings.TrimSpace(string(log)), "\n"); {
	case hasCode(err, errorUnsupportedPTXVersion):
		return nil, fmt.Errorf("%w; make it with an nvcc of CUDA %s or earlier, or update the driver", err, c.CUDA)
	case err != nil && first != "":
		return nil, fmt.Errorf("%w: %s", err, first)
	case err != nil:
		return nil, err
	}
	return m, nil
}

// A Launch is a kernel with all that it takes to start it.
type Launch struct {
	Entry       string
	Grid, Block [3]uint32
	// SharedBytes is the dynamic shared memory of each block.
	SharedBytes uint32
	// Arguments holds the bytes of each parameter.
	Arguments [][]byte

	function handle
}

// Prepare finds a launch's kernel, and lets it have its shared memory.
func (m *Module) Prepare(launch Launch) (Launch, error) {
	a := m.context.api
	if err := a.check("finding the kernel "+launch.Entry, a.moduleGetFunction(&launch.function, m.handle, launch.Entry)); err != nil || launch.SharedBytes == 0 {
		return launch, err
	}
	// Static and dynamic memory count together against the 48 KB that need no opt-in.
	doing := fmt.Sprintf("giving %s %d bytes of shared memory", launch.Entry, launch.SharedBytes)
	return launch, a.check(doing, a.funcSetAttribute(launch.function, functionMaxDynamicSharedBytes, int32(launch.SharedBytes)))
}

func (c *Context) queue(launches []Launch) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, l := range launches {
		parameters := make([]unsafe.Pointer, len(l.Arguments)+1)
		for i, argument := range l.Arguments {
			parameters[i] = unsafe.Pointer(&argument[0])
			pinner.Pin(parameters[i])
		}
		code := c.api.launchKernel(l.function, l.Grid[0], l.Grid[1], l.Grid[2], l.Block[0], l.Block[1], l.Block[2], l.SharedBytes, c.stream, &parameters[0], nil)
		if code != 0 {
			return c.api.check("launching "+l.Entry, code)
		}
	}
	return nil
}

// Run starts prepared launches in order, and waits for the last to end.
func (c *Context) Run(launches ...Launch) error {
	if err := c.queue(launches); err != nil {
		return err
	}
	return c.wait()
}

func (c *Context) wait() error {
	return c.api.check("running the kernel", c.api.streamSynchronize(c.stream))
}

// Time runs three lists of launches, and returns the seconds that the second took
// on the GPU. backToBack reports that all were queued before the first ended, so
// that the GPU never waited for the host.
func (c *Context) Time(before, timed, after []Launch) (seconds float64, backToBack bool, err error) {
	record := func(event handle) error { return c.api.check("recording an event", c.api.eventRecord(event, c.stream)) }
	if err := cmp.Or(c.queue(before), record(c.start), c.queue(timed), record(c.end), c.queue(after)); err != nil {
		return 0, false, err
	}
	// Any other answer is a kernel's fault, which the wait reports too.
	backToBack = c.api.eventQuery(c.start) == errorNotReady
	if err := c.wait(); err != nil {
		return 0, false, err
	}
	var milliseconds float32
	err = c.api.check("reading the events", c.api.eventElapsedTime(&milliseconds, c.start, c.end))
	return float64(milliseconds) / 1e3, backToBack, err
}
