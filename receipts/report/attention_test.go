package report

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
)

func TestBuildsAndTilesAreRankedTogether(t *testing.T) {
	var all []receipts.Receipt
	for means, speeds := range map[string][3]float64{
		"build=builtin attention=flash": {50, 60, 60}, "build=torch attention=flash": {55, 55, 55}, "build=torch attention=cudnn": {100, 100, 100},
		"build=builtin attention=flash_hopper": {80, 101, 125}, "build=builtin attention=flash_hopper stages=3": {70, 90, 110}, "build=builtin attention=cudnn": {},
	} {
		for _, r := range rivalry("block_q=auto "+means, speeds[:]...) {
			if r.Value == nil {
				r.Status, r.Reason = receipts.Skipped, "PyTorch's alone"
			}
			all = append(all, r)
		}
	}
	const want = `nightly: builtin flash_hopper has the best median in 1 of 3 cases, torch cudnn in 1, and none leads by 2% in 1

kv_len  rank  backend                        t/s  of the best
   512     1  torch cudnn                    100        1.00×
   512     2  builtin flash_hopper            80        0.80×
   512     3  builtin flash_hopper stages=3   70        0.70×
   512     4  torch flash                     55        0.55×
   512     5  builtin flash                   50        0.50×
  1024     1  builtin flash_hopper           101        1.00×
  1024     2  torch cudnn                    100        0.99×
  1024     3  builtin flash_hopper stages=3   90        0.89×
  1024     4  builtin flash                   60        0.59×
  1024     5  torch flash                     55        0.54×
  2048     1  builtin flash_hopper           125        1.00×
  2048     2  builtin flash_hopper stages=3  110        0.88×
  2048     3  torch cudnn                    100        0.80×
  2048     4  builtin flash                   60        0.48×
  2048     5  torch flash                     55        0.44×

run r1

the lead passes from torch cudnn at 512 tokens to builtin flash_hopper at 2048
builtin cudnn 512, builtin cudnn 1024, builtin cudnn 2048: forward skipped: PyTorch's alone
`
	if difference := cmp.Diff(want, written(t, OfRun(finishedRun, all), Text)); difference != "" {
		t.Error(difference)
	}
}

// rivalry has a receipt for each speed at 512, 1024 and 2048 tokens. A speed of 0 is a wrong output.
func rivalry(means string, speeds ...float64) (all []receipts.Receipt) {
	for i, speed := range speeds {
		r := receipts.Receipt{
			Run: "r1", Status: receipts.OK, Metric: receipts.TokensPerSecond, Better: receipts.Higher, Value: &speed,
			Conditions: receipts.Conditions{"runner": "cuda", "test": "forward", "kv_len": strconv.Itoa(512 << i)},
		}
		for term := range strings.FieldsSeq(means) {
			key, value, _ := strings.Cut(term, "=")
			r.Conditions[key] = value
		}
		if speed == 0 {
			r.Status, r.Reason, r.Value = receipts.Invalid, "wrong output", nil
		}
		all = append(all, r)
	}
	return all
}

func TestWhoWinsAnAttentionSweep(t *testing.T) {
	const hopper, mine = "build=builtin attention=flash_hopper", "build=./mine.py attention=flash"
	cudnn := rivalry("build=torch attention=cudnn", 100, 100, 100)
	for _, c := range []struct {
		name, headline, note string
		all                  []receipts.Receipt
	}{
		{
			"tiles that tie", "builtin flash_hopper has the best median in 2 of 3 cases, torch cudnn in 1", "from torch cudnn at 512 tokens to builtin flash_hopper at 1024",
			slices.Concat(cudnn, rivalry(hopper+" block_q=auto", 80, 125, 141), rivalry(hopper+" block_q=128", 80, 126, 140)),
		},
		{
			"a file that stands in for two backends", "./mine.py has the best median in 2 of 3 cases", "to ./mine.py at 1024",
			slices.Concat(cudnn, rivalry(mine, 80, 125, 141), rivalry("build=./mine.py attention=math", 80, 126, 140)),
		},
		{
			"tiles and no other kernel", "no backend leads by 2% in any case", "",
			slices.Concat(rivalry(hopper+" block_q=auto", 80, 125), rivalry(hopper+" block_q=128", 80, 126)),
		},
		{
			"a kernel that is wrong at times", "torch cudnn has the best median in 3 of 3 cases", "invalid: wrong output",
			slices.Concat(cudnn, rivalry(mine, 150, 150, 150), rivalry(mine, 0, 0, 0)),
		},
	} {
		got := OfRun(finishedRun, c.all)
		if notes := strings.Join(got.Notes, "\n"); !strings.Contains(got.Headline, c.headline) || !strings.Contains(notes, c.note) || strings.Count(notes, "lead passes") > 1 {
			t.Errorf("%s: %s\n%s", c.name, got.Headline, notes)
		}
	}
}
