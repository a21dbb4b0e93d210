package llamabench

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/benchd-dev/benchd/receipts/formats"
)

type test = formats.LlamaBenchTest

// Test checks the name of a test.
func (*Runner) Test(name string) (string, error) {
	parsed, err := formats.ParseLlamaBenchTest(name)
	return parsed.String(), err
}

// group puts tests into as few launches as measure nothing else. llama-bench
// runs every length at every depth, so depths share a launch only if they have
// the same lengths. Each group is in the order in which llama-bench runs it.
func group(tests []test) [][]test {
	atDepth := map[int][]test{}
	for _, t := range tests {
		atDepth[t.Depth] = append(atDepth[t.Depth], t)
	}
	var groups [][]test
	positions := map[string]int{}
	for _, depth := range slices.Sorted(maps.Keys(atDepth)) {
		own := atDepth[depth]
		slices.SortFunc(own, func(a, b test) int {
			return cmp.Or(cmp.Compare(phase(a), phase(b)), cmp.Compare(a.Prompt, b.Prompt), cmp.Compare(a.Generated, b.Generated))
		})
		lengths := fmt.Sprint(lengthArguments(own))
		if _, ok := positions[lengths]; !ok {
			positions[lengths] = len(groups)
			groups = append(groups, nil)
		}
		groups[positions[lengths]] = append(groups[positions[lengths]], own...)
	}
	return groups
}

func phase(t test) int {
	switch {
	case t.Generated == 0:
		return 0
	case t.Prompt == 0:
		return 1
	}
	return 2
}

// lengthArguments gives -p and -n even when they are 0, which keeps out their defaults.
func lengthArguments(tests []test) []string {
	var prompts, generations, both []string
	for _, t := range tests {
		switch {
		case t.Depth != tests[0].Depth:
		case t.Generated == 0:
			prompts = append(prompts, strconv.Itoa(t.Prompt))
		case t.Prompt == 0:
			generations = append(generations, strconv.Itoa(t.Generated))
		default:
			both = append(both, "-pg", fmt.Sprintf("%d,%d", t.Prompt, t.Generated))
		}
	}
	return append([]string{"-p", cmp.Or(strings.Join(prompts, ","), "0"), "-n", cmp.Or(strings.Join(generations, ","), "0")}, both...)
}

func depthArguments(tests []test) []string {
	var depths []string
	for _, t := range tests {
		depths = append(depths, strconv.Itoa(t.Depth))
	}
	if depths = slices.Compact(depths); len(depths) == 1 && depths[0] == "0" {
		return nil
	}
	return []string{"-d", strings.Join(depths, ",")}
}
