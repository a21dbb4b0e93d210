package sweep

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	_ "github.com/benchd-dev/benchd/runners/all"
)

const clean = `name: ladder
builds: {old: ./a, new: /b}
model: m/K2-{size}-{quant}.gguf
tests: [pp256, tg64]
matrix:
  quant: [Q8_0, Q4_K_M]
  flash_attn: [off, on]
  size: 12.10
exclude: [{quant: Q8_0, flash_attn: off}, {build: old, quant: [Q4_K_M]}, {build: new, test: tg64}]
env: {OMP_PROC_BIND: "true"}
tags: {cache: warm}
`

func describe(t *testing.T, content string) string {
	t.Helper()
	s, err := Parse("/d/s.yaml", []byte(content))
	if err != nil {
		t.Fatal(err)
	}
	cells, _, err := s.Cells()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, c := range cells {
		fmt.Fprintln(&text, c.Label, c.Build.Path, c.Model.Path, c.Tests, c.Settings, c.Env)
	}
	return text.String() + fmt.Sprint(cells[0].Conditions)
}

func TestCells(t *testing.T) {
	const want = `old/Q8_0/on /d/a /d/m/K2-12.10-Q8_0.gguf [pp256 tg64] map[flash_attn:on] [OMP_PROC_BIND=true]
new/Q8_0/on /b /d/m/K2-12.10-Q8_0.gguf [pp256] map[flash_attn:on] [OMP_PROC_BIND=true]
new/Q4_K_M/off /b /d/m/K2-12.10-Q4_K_M.gguf [pp256] map[flash_attn:off] [OMP_PROC_BIND=true]
new/Q4_K_M/on /b /d/m/K2-12.10-Q4_K_M.gguf [pp256] map[flash_attn:on] [OMP_PROC_BIND=true]
map[cache:warm env.omp_proc_bind:true model:K2-12.10 quant:Q8_0 runner:llama-bench size:12.10]`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, content := range map[string]string{
		"clean": clean, "BOM": "\uFEFF" + clean, "UTF-16": utf16, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"),
		"a title and empty lines": "# Nightly\n---\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n") + "---\n",
		"other spellings":         strings.NewReplacer("matrix", "Matrix", "flash_attn: [off, on]", "FLASH_ATTN: [0, True]", "pp256", "PP 256").Replace(clean),
	} {
		if diff := cmp.Diff(want, describe(t, content)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestErrorsNameTheLineTheCauseAndTheFix(t *testing.T) {
	const model = "model: m.gguf\n"
	var huge, bomb strings.Builder
	for i := range 9 {
		fmt.Fprintf(&huge, "  env.V%d: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]\n", i)
	}
	bomb.WriteString("devices: [&a [" + strings.Repeat("x, ", 999) + "x]" + strings.Repeat(", *a", 999) + "]")
	for content, want := range map[string]string{
		"":                                                   "s.yaml: the file is empty",
		"name: x":                                            "s.yaml: the sweep has no model",
		"My sweep\n" + model:                                 `s.yaml:2: this is not valid YAML`,
		model + "round: 3":                                   `s.yaml:2: unknown key "round"; did you mean "rounds"?`,
		model + "n_batch: 3":                                 `s.yaml:2: unknown key "n_batch"; it belongs under "matrix"`,
		model + "rounds: 2.7":                                `s.yaml:2: rounds cannot be "2.7"; write a whole number`,
		model + "rounds: 2\nROUNDS: 3":                       `s.yaml:3: "ROUNDS" is already set on line 2`,
		model + "timeout: soon":                              `s.yaml:2: timeout cannot be "soon"`,
		model + "tests: [pp0]":                               "s.yaml:2: the test \"pp0\" has no tokens",
		model + "matrix:\n\tpoll: 1":                         "s.yaml:3: this is not valid YAML",
		model + "matrix:\n  ngl: 9":                          `s.yaml:3: unknown key "ngl"; did you mean "n_gpu_layers"?`,
		model + "matrix:\n  n_batch: 1,2":                    `s.yaml:3: n_batch cannot be "1,2"`,
		model + "matrix:\n  repetitions: 0":                  "s.yaml:3: repetitions cannot be",
		model + "matrix:\n  tensor_split: 5,5":               "such as 3/1",
		model + "matrix:\n  flash_attn: [on, 1]":             `has the value "on" twice`,
		model + "matrix:\n  flash_attn:":                     "s.yaml:3: flash_attn has no value",
		model + "matrix:\n  --hf-token: x":                   "benchd's to set",
		model + "matrix:\n  quant: [Q8_0, Q4_0]":             "s.yaml:1: quant does not choose the file",
		model + "matrix:\n" + huge.String():                  "s.yaml:2: the matrix has more than 10000 cells",
		model + bomb.String():                                "with its aliases written out",
		model + "exclude: [{poll: 1}]":                       "which the sweep does not set",
		model + "env: {HF_TOKEN: x}":                         "s.yaml:2: HF_TOKEN looks like a password or a token",
		"runner: command\ncommand: [a, --api-key, abcdefgh]": "s.yaml:2: this looks like it holds a password",
		model + "tags: {driver: x}":                          "would overwrite",
		model + "---\n" + model:                              "s.yaml:3: a second document",
		model + "name: caf\xe9":                              "s.yaml:2: this line is not UTF-8",
		model + strings.Repeat("#", mostBytes):               "at most 1048576 bytes",
		"model: " + strings.Repeat("[", 100_000):             "s.yaml:1: this is not valid YAML",
		"model: {shape: smollm-360m}":                        `did you mean "SmolLM2-360M"?`,
		"model: m-{qaunt}.gguf\nmatrix: {quant: Q8}":         `s.yaml:1: {qaunt} is not in the matrix; did you mean "quant"?`,
		"runner: command\ncommand: ls -l":                    "s.yaml:2: command is a list of arguments",
		"runner: command\ncommand: [a]\nbuilds: [b]":         "s.yaml:2: the command has no {build}",
	} {
		if _, err := Parse("s.yaml", []byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %v, want %s", content, err, want)
		}
	}
}

func TestAWildcardIsMatchedAnewAndTakesTheFirstShard(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "[odd]")
	s, err := Parse(filepath.Join(dir, "s.yaml"), []byte(`model: "*.gguf"`))
	if err != nil || os.Mkdir(dir, 0o700) != nil {
		t.Fatal(err)
	}
	for i, file := range []string{"a-Q8_0.gguf", "b-00001-of-00002.gguf", "b-00002-of-00002.gguf"} {
		if err := os.WriteFile(filepath.Join(dir, file), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if cells, _, err := s.Cells(); err != nil || len(cells) != min(i+1, 2) || cells[0].Conditions["quant"] != "Q8_0" {
			t.Errorf("with %s: %+v (%v)", file, cells, err)
		}
	}
}

func TestAValueIsNeverReadAsATemplate(t *testing.T) {
	if got := fill(`{a} {{a}} ${a} {"a": {b}}`, map[string]string{"a": "{b}", "b": "2"}); got != `{b} {a} ${a} {"a": 2}` {
		t.Error(got)
	}
}

func TestTheExamplesLoad(t *testing.T) {
	files, _ := filepath.Glob("../../deployments/sweeps/*.yaml")
	if len(files) == 0 {
		t.Fatal("no examples")
	}
	for _, file := range files {
		if _, err := Load(file); err != nil {
			t.Error(err)
		}
	}
}
