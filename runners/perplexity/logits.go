package perplexity

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/cache"
	"github.com/benchd-dev/benchd/runners/process"
)

// keepLogits saves what the reference predicts for the text, for its quants to be scored against.
func (s *scoring) keepLogits(ctx context.Context) error {
	return s.Library.Cache.Keep(ctx, s.logits, func() (cache.Recipe, error) {
		original, err := s.Library.Make(ctx, s.Reference)
		name, _ := s.Reference.Name()
		write := func(partial string, locks []*os.File) error {
			text := partial + ".txt"
			defer os.Remove(text)
			if err := os.WriteFile(text, s.text.Content, 0o600); err != nil {
				return err
			}
			argv, env := s.command(ctx, original, partial, "-f", text)
			if err := failureOf(process.Run(ctx, process.Spec{Argv: argv, Env: env, Timeout: s.text.Timeout, Locks: locks})); err != nil {
				return err
			}
			return checkLogits(partial, s.text.Text)
		}
		return cache.Recipe{What: "saving what " + name + " predicts for " + filepath.Base(s.text.File), Size: expectedSize(ctx, original, s.text), Write: write}, err
	})
}

// logitsHeader begins a file of logits. Each chunk's tokens follow it, and then
// a row for each token that is scored.
type logitsHeader struct {
	Magic                       [8]byte
	Context, Vocabulary, Chunks int32
}

// scored counts the tokens of each chunk's second half, but for its last.
func scored(context, chunks int64) int64 { return chunks * (context - 1 - context/2) }

func logitsSize(context, vocabulary, chunks int64) int64 {
	row := 2 * (2*((vocabulary+1)/2) + 4)
	return int64(binary.Size(logitsHeader{})) + 4*context*chunks + row*scored(context, chunks)
}

// checkLogits looks at the file, since the program does not check its writes.
func checkLogits(path string, text models.Text) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.New("it saved no logits")
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var header logitsHeader
	// It writes this much before it reads the text.
	const beforeText = 12
	err = binary.Read(io.NewSectionReader(file, 0, size), binary.NativeEndian, &header)
	context, chunks := int64(header.Context), int64(header.Chunks)
	switch {
	case size == beforeText:
		return text.TooShort()
	case err != nil || string(header.Magic[:]) != "_logits_":
		return errors.New("what it saved is no file of logits")
	case size < logitsSize(context, int64(header.Vocabulary), chunks):
		return fmt.Errorf("the logits that it saved are cut short, as on a full disk; free some space for %s", filepath.Dir(path))
	case scored(context, chunks) < leastScored:
		return fmt.Errorf(`only %d tokens of %s would be scored, and it takes %d; use a longer text, or more "chunks"`, scored(context, chunks), text.File, leastScored)
	}
	return nil
}

// CheckText says if a text's settings score too few tokens, however long it is.
func (*Runner) CheckText(text models.Text) error {
	if count := scored(int64(text.Context), int64(text.Chunks)); text.Chunks > 0 && count < leastScored {
		return fmt.Errorf(`only the second half of each chunk is scored, which makes %d tokens, and it takes %d; raise "chunks" or "context"`, count, leastScored)
	}
	return nil
}

// expectedSize returns about how many bytes the logits take, or 0 if that is not known.
func expectedSize(ctx context.Context, model string, text models.LoadedText) int64 {
	header, err := gguf.Read(ctx, model)
	if err != nil {
		return 0
	}
	// Prose has about four bytes a token, and code three.
	chunks := int64(len(text.Content)/3/text.Context + 1)
	if text.Chunks > 0 {
		chunks = min(chunks, int64(text.Chunks))
	}
	for _, t := range header.Tensors {
		if t.Name == "token_embd.weight" && len(t.Dims) == 2 {
			return logitsSize(int64(text.Context), t.Dims[1], chunks)
		}
	}
	return 0
}
