package cudatest

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/benchd-dev/benchd/kernels"
	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

// sharedWithoutOptIn is all the shared memory that a kernel gets unless it asks.
const sharedWithoutOptIn = 48 << 10

type kernel struct {
	*ptxtest.Kernel
	module      *ptxtest.Module
	name        string
	sharedBytes int
}

var header = regexp.MustCompile(`(?s)\.version (\d+)\.(\d+).*?\.target sm_(\d+)(a?)`)

// load refuses what the driver's compiler would, and says why in a log with so much room.
func (s *session) load(ptx string, room int) answer {
	refuse := func(code string, why any) answer {
		log := fmt.Sprintf("ptxas application ptx input; error: %v\nptxas fatal: Ptx assembly aborted due to errors", why)
		return answer{error: code, bytes: []byte(log[:max(0, min(len(log), room-1))])}
	}
	found := header.FindStringSubmatch(ptx)
	if found == nil {
		return refuse("INVALID_PTX", "missing .version or .target")
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(found[i])
		return n
	}
	// PTX 8.4 came with CUDA 12.4.
	if (number(1)+4)*1000+number(2)*10 > s.gpu.Version {
		return refuse("UNSUPPORTED_PTX_VERSION", "unsupported .version")
	}
	if number(3) > s.gpu.Capability {
		return refuse("INVALID_PTX", "the .target is higher than the GPU")
	}
	if found[4] == "a" && number(3) != s.gpu.Capability {
		return refuse("INVALID_PTX", "the .target is for another GPU alone")
	}
	if s.gpu.Spoil != nil {
		ptx = s.gpu.Spoil(ptx)
	}
	module, err := ptxtest.Parse(ptx)
	if err != nil {
		return refuse("INVALID_PTX", err)
	}
	return s.add(module)
}

func (s *session) function(module *ptxtest.Module, name string) answer {
	if module == nil {
		return invalidHandle
	}
	for i, object := range s.objects {
		if known, ok := object.(*kernel); ok && known.name == name && known.module == module {
			return known.answer(uint64(i + 1))
		}
	}
	compiled, err := module.Kernel(name)
	if err != nil {
		s.t.Log("the stand-in:", err)
		return answer{error: "NOT_FOUND"}
	}
	k := &kernel{Kernel: compiled, module: module, name: name, sharedBytes: sharedWithoutOptIn}
	return k.answer(s.add(k).number)
}

func (k *kernel) answer(handle uint64) answer {
	a := answer{number: handle}
	for _, size := range k.ParamSizes() {
		a.bytes = binary.NativeEndian.AppendUint16(a.bytes, uint16(size))
	}
	return a
}

func (s *session) optIn(k *kernel, sharedBytes int) answer {
	if k == nil || sharedBytes > s.gpu.SharedPerBlock {
		return invalidValue
	}
	k.sharedBytes = sharedBytes
	return answer{}
}

func (s *session) tensorMap(n [10]uint64) answer {
	m := kernels.TensorMap{Sizes: n[1:4], Strides: n[4:6], Box: []uint32{uint32(n[6]), uint32(n[7]), uint32(n[8])}, SwizzleBytes: int(n[9])}
	encoded, err := ptxtest.EncodeTensorMap(m, n[0])
	if err != nil {
		s.t.Log("the stand-in:", err)
		return invalidValue
	}
	return answer{bytes: encoded}
}

func (s *session) launch(n [10]uint64, packed []byte) answer {
	k := lookUp[kernel](s, n[0])
	grid, block, sharedBytes := [3]int{int(n[2]), int(n[3]), int(n[4])}, [3]int{int(n[5]), int(n[6]), int(n[7])}, int(n[8])
	switch {
	case k == nil || lookUp[stream](s, n[1]) == nil:
		return invalidHandle
	case sharedBytes > k.sharedBytes:
		return invalidValue
	}
	var args [][]byte
	state := fmt.Sprintf("%v %x", n, packed)
	for _, size := range k.ParamSizes() {
		if args, packed = append(args, packed[:size]), packed[size:]; size == 8 {
			state += fmt.Sprint(" ", s.writes[binary.NativeEndian.Uint64(args[len(args)-1])])
		}
	}
	s.passTime(k.name, args)
	if k.name == "stamp" {
		return s.stamp(binary.NativeEndian.Uint64(args[0]), binary.NativeEndian.Uint32(args[1]), grid[0])
	}
	// Running again on the same inputs, or for nothing but time, would only cost the test its own.
	if s.executed[state] || k.name == "spin" || strings.Contains(k.name, "mma_loop") {
		return answer{}
	}
	s.executed[state] = true
	if _, err := s.memory.Launch(k.Kernel, grid, block, sharedBytes, args); err != nil {
		s.t.Log("the stand-in:", err)
		s.faulted = true
	}
	return answer{}
}

// stamp does the kernel's work by the stand-in's clock. Each SM has counted from another start.
func (s *session) stamp(address uint64, first uint32, sms int) answer {
	var stamps []byte
	for sm := range int64(sms) {
		now := s.gpuTime.Nanoseconds()
		stamps, _ = binary.Append(stamps, binary.NativeEndian, [3]int64{sm, sm<<40 + now*ClockMHz/1000, now}) // its size is fixed
	}
	memory, err := s.memory.Bytes(address+uint64(first)*uint64(len(stamps)/sms), int64(len(stamps)))
	copy(memory, stamps)
	s.faulted = s.faulted || err != nil
	return answer{}
}

// passTime makes a time come out as GPU.Takes says only if the cache was flushed
// and the kernels were queued before the GPU got to them.
func (s *session) passTime(entry string, args [][]byte) {
	s.hostTime += s.gpu.LaunchCost
	var takes time.Duration
	switch entry {
	case "spin":
		takes = time.Duration(binary.NativeEndian.Uint64(args[0]))
	case "stamp", "empty":
		takes = EmptyKernel
	case "flush_l2":
		s.cached = max(0, s.cached-s.sizes[binary.NativeEndian.Uint64(args[0])])
	case "copy":
		// On a clean cache, its last writes cost it nothing.
		if takes = s.gpu.Takes(entry); s.cached == 0 {
			takes /= 2
		}
		s.cached = s.gpu.L2Bytes
	default:
		if takes = s.gpu.Takes(entry); s.cached > 0 {
			takes /= 2
		}
		s.cached = s.gpu.L2Bytes
	}
	if s.gpuTime = max(s.gpuTime, s.hostTime) + takes; s.gpu.Blocking {
		s.hostTime = s.gpuTime
	}
}
