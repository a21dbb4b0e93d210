package models

import (
	"strings"

	gguf "github.com/gpustack/gguf-parser-go"
)

// A headerInfo is what a GGUF file says about itself. What it does not say is empty.
type headerInfo struct{ quant, weights string }

// readHeader reports no error: a fork's own tensor types are unreadable here
// and yet run, and if the file is broken, llama.cpp will say how.
func readHeader(path string) (info headerInfo) {
	file, err := gguf.ParseGGUFFile(path, gguf.SkipLargeMetadata(), gguf.UseMMap())
	if err != nil {
		return info
	}
	if entry, ok := file.Header.MetadataKV.Get(weightsKey); ok && entry.ValueType == gguf.GGUFMetadataValueTypeString {
		info.weights = entry.ValueString()
	}
	if entry, ok := file.Header.MetadataKV.Get("general.file_type"); ok && entry.ValueType.IsNumeric() {
		name := gguf.GGUFFileType(gguf.ValueNumeric[uint32](entry)).String()
		if _, quant := SplitName(strings.TrimPrefix(name, "MOSTLY_")); quant != "" {
			info.quant = quant
		}
	}
	return info
}
