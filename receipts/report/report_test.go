package report

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/receipts"
)

func TestAComparisonLeadsWithTheAnswer(t *testing.T) {
	row := func(test string, base, candidate, low, high float64) receipts.Comparison {
		change := 100 * (candidate/base - 1)
		return receipts.Comparison{
			Conditions: receipts.Conditions{"test": test, "model": "K2", "quant": "Q4_K_M", "gpu": "RTX 3090", "build": "main"}, Metric: receipts.TokensPerSecond,
			Better: receipts.Higher, Base: &base, Candidate: &candidate, DeltaPct: &change, CILowPct: &low, CIHighPct: &high, NBase: 6, NCandidate: 6, PeakMemDeltaGB: new(-0.25),
			Verdict: receipts.Judge(change, low, high, 2, receipts.Higher), Method: new(receipts.PairedRounds), BaseRun: new("r1"), CandidateRun: new("r1"),
			BaseOnly: receipts.Conditions{"flash_attn": "off"}, CandidateOnly: receipts.Conditions{"flash_attn": "on"},
		}
	}
	rows := []receipts.Comparison{row("pp256", 1204, 1513, 23.1, 28.2), row("tg64", 118, 120, -3, 7), row("tg64@d4096", 97, 88, -11, -7.5)}
	rows[2].Warnings = []string{"hot"}
	var out strings.Builder
	if err := Comparisons(Question{Base: "flash_attn=off", Candidate: "flash_attn=on"}, rows).Write(&out, Text); err != nil {
		t.Fatal(err)
	}
	const want = `flash_attn=on against flash_attn=off: faster in 1 of 3 tests, slower in 1, inconclusive in 1; overall +5.1%

test        t/s off  t/s on  change   95% interval  n   memory  verdict
pp256         1,204   1,513  +25.7%  +23.1 … +28.2  6  -256 MB  faster
tg64            118     120   +1.7%    -3.0 … +7.0  6  -256 MB  inconclusive
tg64@d4096       97      88   -9.3%   -11.0 … -7.5  6  -256 MB  slower
overall       239.8   251.9   +5.1%    +2.0 … +8.3  6           faster

K2 Q4_K_M · RTX 3090 · build main · interleaved rounds · run r1

warning: tg64@d4096: hot
tg64: only a change of about 5.1% or more could have been seen
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestEscapes(t *testing.T) {
	for _, c := range [][2]string{
		{Plain("a\x1b[2J\n\u202eé"), `a\x1b[2J\n\u202eé`},
		{markdownText("Q4_K_M tg8@d9 _a_ [b](http://c) @d |"), `Q4_K_M tg8@d9 \_a\_ \[b\](http\://c) @&NoBreak;d \|`},
		{cell("-1.5") + cell(" =1+1") + cell("@a") + cell("\t=a"), `-1.5' =1+1'@a\t=a`},
		{CommandLine([]string{"A=b c", "GONE", "B="}, []string{"x"}), "A='b c' B= env -u GONE x"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestAShellReadsTheSameArgumentsBack(t *testing.T) {
	arguments := []string{"", "a b", "it's", "$(echo x)", "*", "a\n'\\b", "~", "\x1b"}
	out, err := exec.Command("bash", "-c", Shell(append([]string{"printf", `%s\0`}, arguments...)...)).Output()
	if got := strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00"); err != nil || !slices.Equal(got, arguments) {
		t.Errorf("got %q (%v)", got, err)
	}
}
