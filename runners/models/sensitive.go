package models

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models/cache"
)

// weightsRMS is that of the matrices that writeSynthetic makes.
const weightsRMS = 0.0141

// Sensitive returns a file whose output shows faults in attention: the model itself,
// unless its weights are benchd's random ones. Those attend evenly to all tokens and
// predict next to nothing, so they get a copy in which only the norms are larger.
func (l *Library) Sensitive(ctx context.Context, path string) (string, error) {
	header, err := gguf.Read(ctx, path)
	if err != nil || !header.Has(weightsKey) || header.Shards > 1 {
		return path, nil //nolint:nilerr // llama.cpp will say what is wrong with the file
	}
	dir, err := l.Folder(ctx, Source{Path: path})
	if err != nil {
		return "", err
	}
	sensitive := filepath.Join(dir, "sensitive-copy.bin")
	return sensitive, l.Cache.Keep(ctx, sensitive, func() (cache.Recipe, error) {
		return cache.Recipe{What: "making a copy of " + filepath.Base(path) + " that shows faults", Size: header.Size, Write: func(partial string, _ []*os.File) error {
			return copyWithLargerNorms(path, partial, header.Tensors)
		}}, nil
	})
}

func copyWithLargerNorms(from, to string, tensors []gguf.Tensor) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	for _, t := range tensors {
		// These give queries and keys, and the logits, such a standard deviation.
		deviation := map[bool]float64{false: 1.7, true: 2}[t.Name == "output_norm.weight"]
		if err == nil && t.Type == "F32" && (strings.HasSuffix(t.Name, ".attn_norm.weight") || t.Name == "output_norm.weight") {
			gain := le.AppendUint32(nil, math.Float32bits(float32(deviation/weightsRMS/math.Sqrt(float64(t.Dims[0])))))
			_, err = file.WriteAt(bytes.Repeat(gain, int(t.Dims[0])), t.Offset)
		}
	}
	return errors.Join(err, file.Close())
}
