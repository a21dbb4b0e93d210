package models

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts/userdirs"
	"github.com/benchd-dev/benchd/runners/filehash"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/models/cache"
)

// testLibrary uses the tools of one build of llama.cpp, and notes what it makes.
func testLibrary(t *testing.T, build string, made *[]string) *Library {
	files := cache.In(t.TempDir())
	files.Working = func(_ context.Context, what string) ([]*os.File, func(), error) {
		*made = append(*made, what)
		return nil, func() {}, nil
	}
	t.Cleanup(files.Release)
	tools := &llama.Tools{Threads: 1, Place: func(context.Context, string, []string) (pin, _ []string, _ []int64) {
		return []string{"CUDA_VISIBLE_DEVICES="}, nil, nil
	}}
	for _, dir := range userdirs.ToolDirs("llama.cpp-" + build) {
		if exists(filepath.Join(dir, "llama-bench")) {
			tools.Beside = append(tools.Beside, filepath.Join(dir, "llama-bench"))
		}
	}
	if len(tools.Beside) == 0 {
		t.Fatalf(`llama.cpp %s is not installed; run "make test"`, build)
	}
	return &Library{Cache: files, Hashes: &filehash.Cache{Dir: t.TempDir()}, Tools: tools}
}

// narrowModel has rows that are no multiple of 256 in all but one matrix of each layer.
func narrowModel(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "narrow-f16.gguf")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := writeSynthetic(t.Context(), file, Shape{Name: "narrow", Layers: 2, Heads: 3, KVHeads: 1, Hidden: 192, FeedForward: 256, Vocabulary: 512}); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFallbacksAndBitsAreThoseThatLlamaQuantizeLogs(t *testing.T) {
	for _, build := range []string{"6441", "9222"} {
		library, from := testLibrary(t, build, new([]string)), narrowModel(t)
		for _, quant := range []string{"Q2_K", "Q4_0", "Q8_0"} {
			source := Source{From: from, Quant: quant}
			forecast, err := library.Forecast(t.Context(), source)
			if err != nil {
				t.Fatal(err)
			}
			path, err := library.Make(t.Context(), source)
			if err != nil {
				t.Fatal(err)
			}
			described, _ := library.Describe(t.Context(), source, path)
			header, _ := gguf.Read(t.Context(), path)
			log, err := exec.Command(library.Tools.Find("llama-quantize")[0], from, filepath.Join(t.TempDir(), "out"), quant).CombinedOutput()
			if err != nil {
				t.Fatal(err)
			}
			var logged, warned string
			if match := regexp.MustCompile(`(\d+) of \d+ tensor\(s\) required fallback`).FindSubmatch(log); match != nil {
				logged = string(match[1])
			}
			if len(described.Warnings) > 0 {
				warned = strings.Fields(described.Warnings[0])[0]
			}
			if logged != warned || (logged == "") != (quant == "Q8_0") {
				t.Errorf("%s %s: it logged %q fallbacks, and the warnings are %q", build, quant, logged, described.Warnings)
			}
			if bits := strconv.FormatFloat(BitsPerWeight(header.Tensors), 'f', 2, 64); build == "9222" && !strings.Contains(string(log), "("+bits+" BPW)") {
				t.Errorf("%s has %s bits, which llama-quantize does not log", quant, bits)
			}
			// A build without --dry-run is forecast on the large side.
			if ratio := float64(forecast.Size) / float64(header.Size); ratio < 0.98 || ratio > map[string]float64{"9222": 1.02, "6441": 1.4}[build] {
				t.Errorf("%s %s was forecast at %.2f times its size", build, quant, ratio)
			}
		}
	}
}

func TestFilesAreCachedByContent(t *testing.T) {
	var made []string
	library, from := testLibrary(t, "6441", &made), narrowModel(t)
	makes := func(source Source, want ...string) string {
		t.Helper()
		made, library.loadCalibration = nil, nil // as in a new run
		path, err := library.Make(t.Context(), source)
		if got := strings.Join(made, "; "); err != nil || got != strings.Join(want, "; ") {
			t.Errorf("%+v made %q, %v; want %q", source, got, err, want)
		}
		return path
	}
	write := func(path, content string) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	plain := makes(Source{From: from, Quant: "Q4_0"}, "quantizing narrow to Q4_0")
	renamed := filepath.Join(t.TempDir(), "other-f16.gguf")
	if err := os.Link(from, renamed); err != nil {
		t.Fatal(err)
	}
	makes(Source{From: renamed, Quant: "Q4_0"})

	text := filepath.Join(t.TempDir(), "text")
	write(text, strings.Repeat("one text ", 40))
	library.Calibration = &Calibration{Text: Text{File: text, Context: 32, Chunks: 2}}
	makes(Source{From: from, Quant: "Q4_0"})
	library.Calibration.Always = true
	if makes(Source{From: from, Quant: "Q4_0"}, "making an importance matrix for narrow", "quantizing narrow to Q4_0") == plain {
		t.Error("the calibrated file took the plain one's place")
	}
	makes(Source{From: from, Quant: "Q5_0"}, "quantizing narrow to Q5_0")
	write(text, strings.Repeat("another text ", 40))
	makes(Source{From: from, Quant: "Q5_0"}, "making an importance matrix for narrow", "quantizing narrow to Q5_0")

	write(text, "\ufeff"+strings.Repeat("another text ", 40)+"\r\n")
	makes(Source{From: from, Quant: "Q5_0"})

	write(text, "short")
	library.loadCalibration = nil
	if _, err := library.Make(t.Context(), Source{From: from, Quant: "Q5_0"}); err == nil || !strings.Contains(err.Error(), "fewer than 64 tokens") {
		t.Errorf("a short text gives %v", err)
	}
	library.Calibration = nil
	if _, err := library.Make(t.Context(), Source{From: plain, Quant: "Q2_K"}); err == nil || !strings.Contains(err.Error(), "quantized already") {
		t.Errorf("a quantized source gives %v", err)
	}
}

func TestATypeThatAsksForAMatrixGetsOne(t *testing.T) {
	var made []string
	library, from := testLibrary(t, "9222", &made), narrowModel(t)
	// A fork's own type, which is Q4_0 with a matrix.
	fork, realTools := filepath.Join(t.TempDir(), "llama-quantize"), library.Tools.Find
	script := `#!/bin/sh
case $1 in
--help) echo "  99  or  Q4_FORK : a fork's" ;;
--imatrix) exec ` + realTools("llama-quantize")[0] + ` "$1" "$2" "$3" "$4" Q4_0 ;;
*) echo "Missing importance matrix for tensor blk.0.attn_k.weight"; exit 1 ;;
esac`
	text := filepath.Join(t.TempDir(), "text")
	for path, content := range map[string]string{fork: script, text: strings.Repeat("one text ", 40)} {
		if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	library.Calibration = &Calibration{Text: Text{File: text, Context: 32, Chunks: 2}}
	library.Tools.Beside = append([]string{fork}, library.Tools.Beside...)
	for _, steps := range []int{3, 0} {
		made = nil
		if path, err := library.Make(t.Context(), Source{From: from, Quant: "Q4_FORK"}); err != nil || !IsCalibrated(path) || len(made) != steps {
			t.Errorf("it made %s, %v, by %q", path, err, made)
		}
	}
}

func TestATextReadsTheSameHoweverItWasSaved(t *testing.T) {
	text := Text{File: filepath.Join(t.TempDir(), "text"), Context: 64}
	for content, want := range map[string]string{
		"a\né": "a\né", "\ufeffa\r\né\r\n": "a\né", "\xff\xfea\x00\n\x00\xe9\x00": "a\né",
		"a\n\xe9": "text:2: this line is not UTF-8", "PAR1\x00": "text:1: this line is not UTF-8", "\n": "fewer than 128 tokens",
	} {
		if err := os.WriteFile(text.File, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if loaded, err := text.Load(); string(loaded.Content) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q reads as %q, %v", content, loaded.Content, err)
		}
	}
}
