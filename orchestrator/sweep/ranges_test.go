package sweep

import (
	"fmt"
	"strings"
	"testing"
)

func labelsOf(s *Sweep) string {
	cells, _, err := s.Cells()
	if err != nil {
		return err.Error()
	}
	var labels []string
	for _, c := range cells {
		labels = append(labels, c.Label)
	}
	return fmt.Sprint(labels, cells[0].Tests)
}

func TestRangesAndJoinedKeys(t *testing.T) {
	for content, want := range map[string]string{
		"matrix: {n_threads: 1-3}":                                             "[1 2 3] []",
		"matrix: {n_ubatch: [32, 128-1000*2]}":                                 "[32 128 256 512] []",
		"tests: [tg64@d0-16384+8192]":                                          "[] [tg64 tg64@d8192 tg64@d16384]",
		"tests: [pp8-16+8+tg1-2]":                                              "[] [pp8+tg1 pp8+tg2 pp16+tg1 pp16+tg2]",
		"matrix: {n_threads: 1-5}\nexclude: [{n_threads: 2-4}]":                "[1 5] []",
		"tests: [tg1-4]\nexclude: [{test: tg2-3}]":                             "[] [tg1 tg4]",
		"matrix:\n  type_k, TYPE_V: [f16, q8_0]\n  poll: 0-1":                  "[f16/f16/0 f16/f16/1 q8_0/q8_0/0 q8_0/q8_0/1] []",
		"matrix:\n  n_batch,n_ubatch: 64-128*2":                                "[64/64 128/128] []",
		"env:\n  A,B: [1-2, x]":                                                "[1-2/1-2 x/x] []",
		"runner: command\ncommand: [echo, '{d}']\nmatrix: {d: [2024-10, 1-3]}": "[2024-10 1-3] []",

		"matrix: {n_threads: 8-1}":                      "s.yaml:2: the range 8-1 does not rise",
		"tests: [tg8@d0-64*2]":                          "s.yaml:2: the range 0-64*2 does not rise",
		"matrix: {n_threads: 1-8+0}":                    "does not rise",
		"matrix: {n_threads: 0-2}":                      `n_threads cannot be "0"`,
		"matrix: {n_threads: [2, 1-3]}":                 `has the value "2" twice`,
		"tests: [pp1-999999999+tg1-999999999]":          "tests has more than 1000 values",
		"matrix:\n  type_k,type_v: f16\n  type_v: q8_0": "s.yaml:4: type_v is already set on line 3",
		"matrix:\n  type_k,: f16":                       "has an empty key, or one twice",
		"matrix:\n  type_k,typev: f16":                  `did you mean "type_v"`,
		"matrix:\n  n_threads,env.T: 1-2":               "only some of n_threads,env.T take a range",
	} {
		s, err := Parse("s.yaml", []byte("model: m.gguf\n"+content))
		got := fmt.Sprint(err)
		if err == nil {
			got = labelsOf(s)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s; want %s", content, got, want)
		}
	}
}

func TestJoinedKeysStayTogetherUnlessOneIsSet(t *testing.T) {
	s := New("s", "/")
	for key, values := range map[string][]string{"model": {"tiny"}, "type_k,type_v": {"f16", "q8_0"}} {
		if err := s.Set(key, values, "/"); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := s.Text()
	written, err := Parse("s.yaml", []byte(text))
	if err != nil || labelsOf(written) != "[f16/f16 q8_0/q8_0] []" {
		t.Fatalf("%v\n%s", err, text)
	}
	if err := written.Choose("type_v", []string{"q8_0"}); err != nil || fmt.Sprint(written.Values("type_k")) != "[q8_0]" {
		t.Errorf("a submission gives %v, %v", written.Values("type_k"), err)
	}
	if err := s.Set("type_v", []string{"f16"}, "/"); err != nil || labelsOf(s) != "[f16 q8_0] []" {
		t.Errorf("--set gives %s, %v", labelsOf(s), err)
	}
}
