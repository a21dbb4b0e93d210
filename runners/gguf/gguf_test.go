package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/runners/gguf/gguftest"
)

var le = binary.LittleEndian

// sample is a model of 400 GB with so many tokens.
func sample(tokens int) gguftest.File {
	return gguftest.File{
		Keys: map[string]any{
			"general.architecture": "llama", "general.file_type": 15, "llama.attention.head_count_kv": []int{8, 0},
			"tokenizer.ggml.tokens": slices.Repeat([]string{"a token"}, tokens),
		},
		Tensors: []gguftest.Tensor{
			{Name: "first", Type: parser.GGMLTypeF16, Dims: []int{1 << 20, 200 << 10}},
			{Name: "second", Type: parser.GGMLTypeQ4_K, Dims: []int{256, 3, 2}},
			{Name: "third", Dims: []int{8}},
		},
	}
}

func write(t testing.TB, content []byte, size int64) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.gguf")
	if err := errors.Join(os.WriteFile(path, content, 0o644), os.Truncate(path, size)); err != nil {
		t.Fatal(err)
	}
	return path
}

func refused(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q", err, part)
		}
	}
}

var anyOffset = cmpopts.IgnoreFields(Tensor{}, "Offset")

var sampleTensors = []Tensor{{"first", []int64{1 << 20, 200 << 10}, "F16", 400 << 30, 0}, {"second", []int64{256, 3, 2}, "Q4_K", 6 * 144, 0}, {"third", []int64{8}, "F32", 32, 0}}

func TestAWholeModelAndItsShardsReadAlike(t *testing.T) {
	path := sample(3).Write(t, filepath.Join(t.TempDir(), "model.gguf"))
	for _, location := range append(sample(3).WriteShards(t, path, 0, 1), path) {
		h, err := Read(t.Context(), location)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(sampleTensors, h.Tensors, anyOffset); diff != "" {
			t.Error(diff)
		}
		architecture, _ := h.Text("general.architecture")
		heads, _ := h.Numbers("llama.attention.head_count_kv")
		if architecture != "llama" || h.FileType() != "Q4_K_M" || !slices.Equal(heads, []int64{8, 0}) || h.Size>>30 != 400 {
			t.Errorf("%s is %q, %q, with heads %v and %d bytes", location, architecture, h.FileType(), heads, h.Size)
		}
		if _, ok := h.Number("absent"); ok {
			t.Error("an absent key has a number")
		}
	}
}

func TestTheNewestTensorTypesHaveTheirSizes(t *testing.T) {
	// ggml's numbers for them, and the bytes of 256 weights.
	for number, want := range map[parser.GGMLType]Tensor{
		30: {Type: "BF16", Bytes: 512}, 34: {Type: "TQ1_0", Bytes: 54}, 39: {Type: "MXFP4", Bytes: 136},
		40: {Type: "NVFP4", Bytes: 144}, 41: {Type: "Q1_0", Bytes: 36}, 42: {Type: "Q2_0", Bytes: 72},
	} {
		header, size := gguftest.File{Tensors: []gguftest.Tensor{{Name: "t", Type: number, Dims: []int{256}}}}.Header()
		h, err := Read(t.Context(), write(t, header, size))
		if err != nil || h.Tensors[0].Type != want.Type || h.Tensors[0].Bytes != want.Bytes {
			t.Errorf("%s is %+v, %v", want.Type, h, err)
		}
	}
}

func TestAFileCutAnywhereSaysSo(t *testing.T) {
	header, size := sample(3).Header()
	path := write(t, header, size)
	cuts := []int64{size - 1, size / 2}
	for cut := len(header); cut > 0; cut-- {
		cuts = append(cuts, int64(cut))
	}
	for _, cut := range cuts {
		if err := os.Truncate(path, cut); err != nil {
			t.Fatal(err)
		}
		_, err := Read(t.Context(), path)
		refused(t, err, path+": the file is cut short")
	}
}

// hostileHeaders are read as the start of 400 GB of zeros, which gives any count room.
func hostileHeaders() map[string][]byte {
	header, _ := sample(3).Header()
	after := func(text string) int { return bytes.Index(header, []byte(text)) + len(text) }
	with := func(at int, value any) []byte {
		changed := slices.Clone(header)
		_, _ = binary.Encode(changed[at:], le, value) // it has a fixed size
		return changed
	}
	tokens, tensor := after("tokenizer.ggml.tokens"), after("second")
	// Arrays of empty strings, each within its limit, are all zeros but for their heads.
	endless := with(8, [2]uint64{0, 1000})[:24]
	endless = le.AppendUint64(le.AppendUint32(le.AppendUint32(append(le.AppendUint64(endless, 1), 'k'), 9), 8), maxArrayLength)
	return map[string][]byte{
		"claims 10000000000 tensors":          with(8, uint64(1e10)),
		"claims 9223372036854775808 metadata": with(16, uint64(1<<63)),
		"a name claims 4294967296 bytes":      with(24, uint64(1<<32)),
		"a name claims 0 bytes":               endless,
		"claims 10000000000 items":            with(tokens+8, uint64(1e10)),
		"past the limit of 128 MiB":           with(tokens+16, uint64(300<<30)),
		"holds values of type 9":              with(tokens+4, uint32(9)),
		"claims 4294967295 dimensions":        with(tensor, ^uint32(0)),
		"larger than any file":                with(tensor+12, uint64(1<<62)),
		"blocks of Q4_K do not fill":          with(tensor+4, uint64(100)),
		`tensor "second" has type 137`:        with(tensor+28, uint32(137)),
		"ends past any file":                  with(tensor+32, ^uint64(0)),
		"GGUF version 1 ":                     with(4, uint32(1)),
		"big-endian":                          with(4, uint32(3<<24)),
		"Git LFS pointer":                     []byte("version https://git-lfs"),
		`not a GGUF file: it begins with "<!`: []byte("<!doctype html>"),
	}
}

func TestHostileHeadersAreRefusedInLittleMemory(t *testing.T) {
	for want, header := range hostileHeaders() {
		path := write(t, header, 401<<30)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(t.Context(), path)
		runtime.ReadMemStats(&after)
		refused(t, err, path+": ", want)
		if taken := after.TotalAlloc - before.TotalAlloc; taken > 1<<20 {
			t.Errorf("%s: %d bytes were allocated", want, taken)
		}
	}
}

func TestShardsThatAreMissingOrWrongAreNamed(t *testing.T) {
	dir := t.TempDir()
	shards := sample(3).WriteShards(t, filepath.Join(dir, "model.gguf"), 1, 2)
	check := func(err error, location string, want ...string) error {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		_, err = Read(t.Context(), location)
		refused(t, err, want...)
		return err
	}
	alone := filepath.Join(dir, "renamed.gguf")
	_ = check(os.Link(shards[0], alone), alone, "one of 3 shards")
	other := sample(3).WriteShards(t, filepath.Join(dir, "other.gguf"), 0, 0)
	_ = check(os.Rename(other[2], shards[2]), shards[0], "hold 5 tensors of 3")
	_ = check(os.Truncate(shards[2], 1000), shards[0], shards[2]+": the file is cut short")
	if err := check(os.Remove(shards[1]), shards[0], shards[1]+": shard 2 of 3 is missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Error("a missing shard is not fs.ErrNotExist")
	}
}

func TestWhatIsNoModelFileIsRefused(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{pipe: "not a regular file", t.TempDir(): "not a regular file", write(t, nil, 0): "is empty", "absent.gguf": "no such file"} {
		_, err := Read(t.Context(), path)
		refused(t, err, path+": ", want)
	}
}

func FuzzRead(f *testing.F) {
	header, size := sample(3).Header()
	f.Add(header, size)
	for _, hostile := range hostileHeaders() {
		f.Add(hostile, int64(len(hostile)))
	}
	f.Fuzz(func(t *testing.T, header []byte, size int64) {
		h, err := Read(t.Context(), write(t, header, size&(1<<40-1)))
		if err != nil {
			return
		}
		var weights int64
		for _, tensor := range h.Tensors {
			if weights += tensor.Bytes; tensor.Bytes < 0 || tensor.Elements() < 0 || weights > h.Size {
				t.Fatalf("a file of %d bytes holds %+v", h.Size, h.Tensors)
			}
		}
		_ = h.FileType()
	})
}
