package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/benchd-dev/benchd/runners/gguf/gguftest"
)

var fencedBlock = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")

func TestTheArchitectureNamesFilesThatExist(t *testing.T) {
	t.Parallel()
	page, _ := os.ReadFile("../../docs/architecture.md") // without it there are no names
	names, folder := regexp.MustCompile("`([\\w/]+\\.go)`").FindAllSubmatch(page, -1), ""
	for _, name := range names {
		if dir := filepath.Dir(string(name[1])); dir != "." {
			folder = dir
		}
		if _, err := os.Stat(filepath.Join("../..", folder, filepath.Base(string(name[1])))); err != nil {
			t.Error(err)
		}
	}
	if len(names) < 10 {
		t.Errorf("it names only %d files", len(names))
	}
}

// The manual is read from the top, on a desk that has the files it names.
func TestTheManualWorksAsTyped(t *testing.T) {
	t.Parallel()
	// This gives each launch one thread. Several, which wait for each other, crawl beside other tests.
	d := newDesk(t).with("GOMAXPROCS=1")
	// With the default tests and no budget, an A/B of any larger model takes minutes on a small machine.
	gguftest.Llama(gguftest.Shape{Layers: 1, Heads: 2, KVHeads: 1, HeadLength: 32, Hidden: 64, FeedForward: 64, Vocabulary: 512, Matrices: parser.GGMLTypeQ8_0}).
		Write(t, filepath.Join(d.dir, "model.gguf"))
	for name, build := range map[string]string{"old": "6441", "new": "9222"} {
		if err := os.Symlink(llama(t, build), filepath.Join(d.dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	pages, _ := filepath.Glob("../../docs/*.md")
	ran := 0
	for _, page := range append([]string{"../../README.md"}, pages...) {
		if page == tutorial {
			continue
		}
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range fencedBlock.FindAllStringSubmatch(string(content), -1) {
			switch language, text := block[1], block[2]; {
			case language == "yaml" && strings.HasPrefix(text, "# "):
				d.write(strings.Fields(text)[1], text)
			case language == "sh" && strings.HasPrefix(text, "benchd "):
				d.shell(text)
				ran++
			case language == "sql":
				for query := range strings.Lines(text) {
					d.run(0, "sql", query)
					ran++
				}
			}
		}
	}
	if ran < 10 {
		t.Errorf("only %d examples were found", ran)
	}
}

const tutorial = "../../docs/tutorial.md"

// Each piece of output that it shows has to begin as the real one does, apart from its spacing.
func TestTheTutorialWorksAsTyped(t *testing.T) {
	t.Parallel()
	d := newDesk(t).with("GOMAXPROCS=1")
	page, _ := os.ReadFile(tutorial) // without it nothing is shown
	printed, shown := "", 0
	for _, block := range fencedBlock.FindAllStringSubmatch(string(page), -1) {
		switch text := block[2]; block[1] {
		case "yaml":
			d.write(strings.Fields(text)[1], text)
		case "sh":
			printed = strings.Join(strings.Fields(d.shell(text)), " ")
		case "text":
			first, _, _ := strings.Cut(text, "\n")
			// Which columns a verdict has depends on how many rounds its budget allowed.
			first, _, _ = strings.Cut(first, "change")
			// A child's memory is unknown if benchd has been as large, and tiny is near that size.
			if !strings.Contains(printed, "peak memory") {
				first = strings.Replace(first, "peak memory", "", 1)
			}
			if shown++; !strings.Contains(printed, strings.Join(strings.Fields(first), " ")) {
				t.Errorf("it shows %q, and prints: %s", first, printed)
			}
		}
	}
	if shown < 5 {
		t.Errorf("it shows only %d outputs", shown)
	}
}
