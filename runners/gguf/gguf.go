// Package gguf reads the header of a GGUF model, whole or in shards, from disk
// or from a web server. It never reads the weights.
package gguf

import (
	"context"
	"fmt"
	"math"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
)

// A Header is what a model says about itself.
type Header struct {
	// Name is the model's path, or as much of its URL as is safe to show.
	Name string
	// Size is the bytes of all its files, and Shards how many there are.
	Size    int64
	Shards  int
	Tensors []Tensor

	values map[string]parser.GGUFMetadataKV
}

// A Tensor describes one array of weights.
type Tensor struct {
	Name string
	// Dims has the length of a row first, as in ggml.
	Dims []int64
	// Type is ggml's name in upper case, such as Q4_K or F32.
	Type  string
	Bytes int64
	// Offset is where its weights begin in the file, if the model has one shard.
	Offset int64
}

// Elements returns how many weights the tensor holds.
func (t Tensor) Elements() int64 {
	elements := int64(1)
	for _, dim := range t.Dims {
		elements *= dim
	}
	return elements
}

// Read reads the header of the model at a path or an http(s) URL, which may
// name any of its shards. Errors name the file, and hold no secret of a URL.
func Read(ctx context.Context, location string) (*Header, error) {
	if scheme.MatchString(location) {
		return readRemote(ctx, location, NewClient(), patience)
	}
	return readLocal(location)
}

// decode hands files whose headers have been measured to the parser, which
// finds the other shards from the name of the first.
func decode(name, first string) (*Header, error) {
	file, err := parser.ParseGGUFFile(first, parser.SkipLargeMetadata(), parser.UseMMap(), parser.UseMetadataReadBudget(maxHeaderBytes))
	if err != nil {
		return nil, fmt.Errorf("%s: the header is damaged (%w); fetch or make the file again", name, err)
	}
	h := &Header{Name: name, Size: int64(file.Size), Shards: len(file.SplitSizes), values: map[string]parser.GGUFMetadataKV{}}
	for _, entry := range file.Header.MetadataKV {
		if _, earlier := h.values[entry.Key]; !earlier {
			h.values[entry.Key] = entry
		}
	}
	for _, info := range file.TensorInfos {
		tensor := Tensor{Name: info.Name, Type: strings.ToUpper(info.Type.String()), Bytes: int64(info.Bytes()), Offset: file.TensorDataStartOffset + int64(info.Offset)}
		for _, dim := range info.Dimensions {
			tensor.Dims = append(tensor.Dims, int64(dim))
		}
		h.Tensors = append(h.Tensors, tensor)
	}
	if count, _ := h.Number("split.count"); count > 1 && h.Shards == 1 {
		return nil, fmt.Errorf("%s: this is one of %d shards, and the others are found by name; name them NAME-00001-of-%05d.gguf and so on", name, count, count)
	}
	if count, stated := h.Number("split.tensors.count"); stated && count != int64(len(h.Tensors)) {
		return nil, fmt.Errorf("%s: the shards hold %d tensors of %d, so they are not of one model; fetch them again", name, len(h.Tensors), count)
	}
	return h, nil
}

// Has reports whether the header has a key, whatever its value.
func (h *Header) Has(key string) bool {
	_, ok := h.values[key]
	return ok
}

// Text returns a key's value, if that is a string.
func (h *Header) Text(key string) (string, bool) {
	text, ok := h.values[key].Value.(string)
	return text, ok
}

// Number returns a key's value, if that is a whole number or a switch.
func (h *Header) Number(key string) (int64, bool) { return whole(h.values[key].Value) }

// Numbers returns a key's value, if that is an array of whole numbers or
// switches with one for each layer. Other arrays, such as the tokens, are not kept.
func (h *Header) Numbers(key string) ([]int64, bool) {
	array, ok := h.values[key].Value.(parser.GGUFMetadataKVArrayValue)
	if !ok || uint64(len(array.Array)) != array.Len {
		return nil, false
	}
	numbers := make([]int64, len(array.Array))
	for i, value := range array.Array {
		if numbers[i], ok = whole(value); !ok {
			return nil, false
		}
	}
	return numbers, true
}

// FileType returns the quantization that the model claims, such as Q4_K_M, or "".
func (h *Header) FileType() string {
	number, stated := h.Number("general.file_type")
	if !stated || number < 0 || number > math.MaxUint32 {
		return ""
	}
	return fileTypeName(uint32(number))
}

// IsFileType reports whether FileType can return the name.
func IsFileType(name string) bool {
	const pastTheLast = 256
	for number := range uint32(pastTheLast) {
		if name != "" && fileTypeName(number) == name {
			return true
		}
	}
	return false
}

func fileTypeName(number uint32) string {
	name := strings.TrimPrefix(parser.GGUFFileType(number).String(), "MOSTLY_")
	if name == "Unknown" || strings.Contains(name, "(") {
		return ""
	}
	return name
}

func whole(value any) (int64, bool) {
	switch number := value.(type) {
	case bool:
		if number {
			return 1, true
		}
		return 0, true
	case uint8:
		return int64(number), true
	case int8:
		return int64(number), true
	case uint16:
		return int64(number), true
	case int16:
		return int64(number), true
	case uint32:
		return int64(number), true
	case int32:
		return int64(number), true
	case uint64:
		return int64(min(number, math.MaxInt64)), true
	case int64:
		return number, true
	}
	return 0, false
}
