package models

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/gguf"
)

// A Description is what a model's file adds to the receipts that use it.
type Description struct {
	Conditions receipts.Conditions
	Warnings   []string
}

// A headerInfo is what a GGUF file says about itself. What it does not say is empty.
type headerInfo struct{ quant, weights, fallback string }

// Describe tells what the model at path is, and warns if that is not what its name says.
func (l *Library) Describe(ctx context.Context, source Source, path string) (Description, error) {
	sum, err := l.hash(ctx, path)
	if err != nil {
		return Description{}, err
	}
	cached, _ := l.headers.Load(sum)
	info, known := cached.(headerInfo)
	if !known {
		if info = readHeader(ctx, path); ctx.Err() == nil {
			l.headers.Store(sum, info)
		}
	}
	var size int64
	for _, shard := range gguf.Shards(path) {
		if stat, err := os.Stat(shard); err == nil {
			size += stat.Size()
		}
	}
	described := Description{Conditions: receipts.Conditions{"model_hash": sum, "model_size": strconv.FormatInt(size, 10)}}
	_, quant := source.Name()
	// Mixes such as Q4_K_XL have names of their own, so only the family is compared.
	family := func(quant string) string { return strings.Split(strings.TrimPrefix(quant, "UD-"), "_")[0] }
	switch _, standard := SplitName(quant); {
	case info.quant == "" || family(quant) == family(info.quant):
	case source.isOnlyCalled():
		described.Warnings = append(described.Warnings, fmt.Sprintf("the sweep calls %s %s, but its header says %s", filepath.Base(path), quant, info.quant))
	case strings.Contains(standard, "Q"):
		described.Warnings = append(described.Warnings, fmt.Sprintf("%s is named %s, but its header says %s", filepath.Base(path), quant, info.quant))
	}
	if info.fallback != "" {
		described.Warnings = append(described.Warnings, info.fallback)
	}
	described.Conditions.Set("quant", cmp.Or(quant, info.quant))
	described.Conditions.Set("weights", info.weights)
	return described, nil
}

// isOnlyCalled is true of a file whose quant is the sweep's word, and no part of its name.
func (s Source) isOnlyCalled() bool {
	return s.Path != "" && s.Quant != "" && !IsRemote(s.Path) && !strings.Contains(strings.ToUpper(filepath.Base(s.Path)), s.Quant)
}

// checkQuant keeps one file from being stored as a type that it is not, as if it had been quantized.
// A name that llama.cpp lacks is the user's own, for a mix.
func checkQuant(ctx context.Context, source Source, path string) error {
	if !source.isOnlyCalled() || !gguf.IsFileType(source.Quant) {
		return nil
	}
	// Q4_K is short for Q4_K_M.
	if own := readHeader(ctx, path).quant; own != "" && !strings.HasPrefix(own+"_", source.Quant+"_") {
		return fmt.Errorf(`%s is %s, and quant=%s does not convert it; leave quant out, or write "model: {from: FILE}" in a sweep file to quantize it`,
			filepath.Base(path), own, source.Quant)
	}
	return nil
}

// readHeader reports no error: a fork's own tensor types are unreadable here
// and yet run, and if the file is broken, llama.cpp will say how.
func readHeader(ctx context.Context, path string) (info headerInfo) {
	header, err := gguf.Read(ctx, path)
	if err != nil {
		return info
	}
	info.weights, _ = header.Text(weightsKey)
	_, info.quant = SplitName(header.FileType())
	info.fallback = fallbackWarning(info.quant, header.Tensors)
	return info
}

// BitsPerWeight is the figure that llama.cpp prints as BPW.
func BitsPerWeight(tensors []gguf.Tensor) float64 {
	var bytes, elements int64
	for _, t := range tensors {
		bytes, elements = bytes+t.Bytes, elements+t.Elements()
	}
	return 8 * float64(bytes) / float64(max(elements, 1))
}

// blockOf returns how many weights the main type of a quant packs together, or
// 0 for one that is not quantized.
func blockOf(quant string) int64 {
	switch {
	case quant == "Q1_0":
		return 128
	case quant == "IQ4_NL":
		return 32
	case strings.Contains(quant, "_K"), strings.HasPrefix(quant, "IQ"), strings.HasPrefix(quant, "TQ"):
		return 256
	case strings.HasPrefix(quant, "Q"):
		return 32
	}
	return 0
}

// fallbackWarning reads from the file itself what llama-quantize only logs, so
// that it holds for a file from anywhere. A mix of types is the quant's own
// design; a fallback is a matrix whose rows the type cannot divide into blocks.
func fallbackWarning(quant string, tensors []gguf.Tensor) string {
	block, count, output := blockOf(quant), 0, "token_embd.weight"
	if slices.ContainsFunc(tensors, func(t gguf.Tensor) bool { return t.Name == "output.weight" }) {
		output = "output.weight"
	}
	for _, t := range tensors {
		switch {
		// Routers and convolutions stay F32 in any quant.
		case block == 0 || len(t.Dims) < 2 || t.Type == "F32":
		// The output is Q8_0 by design if the quant's own type cannot divide it, and else a K-quant.
		case t.Name == output:
			if t.Dims[0]%block == 0 && t.Dims[0]%256 != 0 && t.Type == "Q8_0" && quant != "Q8_0" {
				count++
			}
		case t.Dims[0]%block != 0 && (strings.HasPrefix(t.Name, "blk.") || t.Name == "token_embd.weight"):
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d tensors fell back to other types, since their rows do not fill whole blocks: this %s has %.2f bits a weight",
		count, len(tensors), quant, BitsPerWeight(tensors))
}
