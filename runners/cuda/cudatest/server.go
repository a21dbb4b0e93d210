package cudatest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/benchd-dev/benchd/kernels/ptxtest"
)

type request struct {
	Function [32]byte
	Numbers  [10]uint64
	Bytes    uint64
}

type reply struct {
	Error         [32]byte
	Number, Bytes uint64
}

// An answer has the name of a CUresult after CUDA_ERROR_, or "" for success.
type answer struct {
	error  string
	number uint64
	bytes  []byte
}

var (
	invalidValue  = answer{error: "INVALID_VALUE"}
	invalidHandle = answer{error: "INVALID_HANDLE"}
	notReady      = answer{error: "NOT_READY"}
)

// A session is the context of one process.
type session struct {
	t      testing.TB
	gpu    GPU
	memory *ptxtest.Device
	// sizes holds the allocations, and writes how often the host has changed each.
	sizes  map[uint64]int64
	writes map[uint64]int
	// objects are modules, functions, streams and events. A handle is an index plus 1.
	objects []any
	// executed holds the launches whose results are in memory already.
	executed map[string]bool
	// faulted is set by a kernel that went wrong, and sticks once a wait has told of it.
	faulted, stuck bool

	// hostTime and gpuTime are how far each has come. cached is the bytes of L2 that attention's data may still hold.
	hostTime, gpuTime time.Duration
	cached            int64
}

type (
	stream struct{}
	event  struct {
		recorded bool
		at       time.Duration
	}
)

func newSession(t testing.TB, gpu GPU) *session {
	return &session{t: t, gpu: gpu, memory: ptxtest.NewDevice(), sizes: map[uint64]int64{}, writes: map[uint64]int{}, executed: map[string]bool{}}
}

func (s *session) serve(connection net.Conn) {
	defer connection.Close()
	in := bufio.NewReader(connection)
	for {
		var asked request
		if binary.Read(in, binary.NativeEndian, &asked) != nil {
			return
		}
		data := make([]byte, asked.Bytes)
		if _, err := io.ReadFull(in, data); err != nil {
			return
		}
		a := s.answer(string(bytes.TrimRight(asked.Function[:], "\x00")), asked.Numbers, data)
		header := reply{Number: a.number, Bytes: uint64(len(a.bytes))}
		copy(header.Error[:], a.error)
		encoded, _ := binary.Append(nil, binary.NativeEndian, header) // its size is fixed
		if _, err := connection.Write(append(encoded, a.bytes...)); err != nil {
			return
		}
	}
}

func (s *session) add(object any) answer {
	s.objects = append(s.objects, object)
	return answer{number: uint64(len(s.objects))}
}

// lookUp returns nil for a handle of another kind.
func lookUp[T any](s *session, handle uint64) *T {
	if handle == 0 || handle > uint64(len(s.objects)) {
		return nil
	}
	object, _ := s.objects[handle-1].(*T)
	return object
}

func (s *session) answer(function string, n [10]uint64, data []byte) answer {
	if function == "wait" || function == "read" {
		s.hostTime, s.stuck = max(s.hostTime, s.gpuTime), s.faulted
	}
	if s.stuck {
		return answer{error: "ILLEGAL_ADDRESS"}
	}
	switch function {
	case "free bytes":
		return answer{number: uint64(s.freeBytes())}
	case "alloc":
		return s.alloc(int64(n[0]))
	case "free":
		if delete(s.sizes, n[0]); s.memory.Free(n[0]) != nil {
			return invalidValue
		}
		return answer{}
	case "read", "write", "fill":
		return s.access(function, n, data)
	case "load":
		return s.load(string(data), int(n[0]))
	case "function":
		return s.function(lookUp[ptxtest.Module](s, n[0]), string(data))
	case "opt in":
		return s.optIn(lookUp[kernel](s, n[0]), int(n[1]))
	case "launch":
		return s.launch(n, data)
	case "tensor map":
		return s.tensorMap(n)
	case "stream":
		return s.add(&stream{})
	case "event":
		return s.add(&event{})
	case "wait":
		if lookUp[stream](s, n[0]) == nil {
			return invalidHandle
		}
		return answer{}
	}
	return s.onEvent(function, n)
}

func (s *session) freeBytes() int64 {
	free := s.gpu.MemoryBytes - s.gpu.Taken
	for _, size := range s.sizes {
		free -= size
	}
	return free
}

func (s *session) alloc(size int64) answer {
	switch {
	case size <= 0:
		return invalidValue
	case size > s.freeBytes():
		return answer{error: "OUT_OF_MEMORY"}
	}
	address := s.memory.Alloc(size)
	s.sizes[address] = size
	return answer{number: address}
}

func (s *session) access(function string, n [10]uint64, data []byte) answer {
	memory, err := s.memory.Bytes(n[0], int64(n[1]))
	switch {
	case err != nil:
		return invalidValue
	case function == "read":
		return answer{bytes: memory}
	case function == "fill":
		data = bytes.Repeat([]byte{byte(n[2])}, len(memory))
	}
	copy(memory, data)
	for address, size := range s.sizes {
		if n[0]-address < uint64(size) {
			s.writes[address]++
		}
	}
	return answer{}
}

func (s *session) onEvent(function string, n [10]uint64) answer {
	first := lookUp[event](s, n[0])
	switch {
	case first == nil:
		return invalidHandle
	case function == "record" && lookUp[stream](s, n[1]) == nil:
		return invalidHandle
	case function == "record":
		*first = event{recorded: true, at: max(s.hostTime, s.gpuTime)}
		return answer{}
	case first.at > s.hostTime:
		return notReady
	case function == "query":
		return answer{}
	}
	switch second := lookUp[event](s, n[1]); {
	case second == nil || !first.recorded || !second.recorded:
		return invalidHandle
	case second.at > s.hostTime:
		return notReady
	default:
		return answer{number: uint64(second.at - first.at)}
	}
}
