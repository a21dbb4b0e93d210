package cuda

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models"
)

// A shape is the heads of one model's attention.
type shape struct {
	name                    string
	heads, kvHeads, headDim int
}

type shapeOrError struct {
	shape
	err error
}

// isShapeFile reports whether a value of the setting "shape" is a path.
func isShapeFile(value string) bool {
	return strings.HasSuffix(strings.ToLower(value), ".gguf") || strings.Contains(value, "/")
}

func spellShape(value string) (string, error) {
	if isShapeFile(value) {
		return value, nil
	}
	named, err := models.ShapeNamed(value)
	if err != nil {
		return "", fmt.Errorf("%w (or give the path of a .gguf file)", err)
	}
	return named.Name, nil
}

// shape has its name even with an error.
func (r *Runner) shape(value string) (shape, error) {
	if !isShapeFile(value) {
		named, err := models.ShapeNamed(value)
		if err != nil {
			return shape{name: value}, err
		}
		return shape{named.Name, named.Heads, named.KVHeads, named.Hidden / named.Heads}, nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	read, known := r.shapes[value]
	if !known {
		read.shape, read.err = readShape(value)
		read.name, _ = models.Source{Path: value}.Name()
		if r.shapes == nil {
			r.shapes = map[string]shapeOrError{}
		}
		r.shapes[value] = read
	}
	return read.shape, read.err
}

// readShape takes the heads from a model's header, with llama.cpp's defaults for what that leaves out.
func readShape(path string) (shape, error) {
	header, err := gguf.Read(context.Background(), path) // a path, so nothing is waited for
	if err != nil {
		return shape{}, err
	}
	architecture, _ := header.Text("general.architecture")
	fault := ""
	// A key may hold a number for each layer, with 0 for one that has no attention.
	number := func(key string, otherwise int64) int64 {
		values, _ := header.Numbers(architecture + "." + key)
		if value, ok := header.Number(architecture + "." + key); ok {
			values = []int64{value}
		}
		values = slices.Compact(slices.DeleteFunc(slices.Clone(values), func(n int64) bool { return n == 0 }))
		if len(values) > 1 {
			fault = "its layers differ in " + key
		}
		return append(values, otherwise)[0]
	}
	heads := number("attention.head_count", 0)
	usual := number("embedding_length", 0) / max(heads, 1)
	kvHeads, keyLength := number("attention.head_count_kv", heads), number("attention.key_length", usual)
	switch {
	case heads == 0 || keyLength == 0:
		fault = "its header names no attention heads"
	case number("attention.kv_lora_rank", 0) != 0:
		fault = "it has latent attention, which the kernels do not compute"
	case number("attention.value_length", usual) != keyLength || number("attention.key_length_swa", keyLength) != keyLength:
		fault = "its keys and values are not all of one length"
	}
	if fault != "" {
		return shape{}, fmt.Errorf("%s gives no shape, since %s; set heads, kv_heads and head_dim in its place", path, fault)
	}
	return shape{heads: int(heads), kvHeads: int(kvHeads), headDim: int(keyLength)}, nil
}
