package perplexity

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/benchd-dev/benchd/runners/models"
)

// printed is what build 9222 wrote for the tiny model.
func printed(t testing.TB) string {
	content, err := os.ReadFile("testdata/tiny-Q2_K.txt")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestASummaryIsReadWholeOrNotAtAll(t *testing.T) {
	output := strings.TrimRight(printed(t), "\n") + "\n"
	want := Score{KL: 0.013192, Perplexity: 825.3, Details: map[string]float64{
		"kl_error": 0.000105, "kl_max": 0.015169, "kl_median": 0.01308, "kl_p99": 0.015052,
		"perplexity_error": 29.651572, "reference_perplexity": 862.538957, "same_top_pct": 52.381,
	}}
	stamped := regexp.MustCompile(`(?m)^`).ReplaceAllString(output, "0.01.234.567 I ")
	for _, variant := range []string{output, stamped, strings.ReplaceAll(output, "\n", "\r\n")} {
		got, err := parse(variant)
		got.Perplexity = math.Round(got.Perplexity*10) / 10
		if difference := cmp.Diff(want, got); err != nil || difference != "" {
			t.Error(err, difference)
		}
	}
	for end := range len(output) {
		if score, err := parse(output[:end]); !errors.Is(err, errCutShort) {
			t.Fatalf("the first %d bytes give %+v, %v", end, score, err)
		}
	}
}

func TestALossThatIsNoNumberIsAFailure(t *testing.T) {
	meanKL := regexp.MustCompile(`Mean +KLD:.*`)
	for _, figure := range []string{"nan", "-nan", "inf"} {
		if _, err := parse(meanKL.ReplaceAllString(printed(t), "Mean    KLD: "+figure+" ± nan")); err == nil || errors.Is(err, errCutShort) {
			t.Errorf("%s gives %v", figure, err)
		}
	}
	score, err := parse(meanKL.ReplaceAllString(printed(t), "Mean    KLD:  -0.000000 ±       -nan"))
	if _, hasError := score.Details["kl_error"]; err != nil || score.KL != 0 || math.Signbit(score.KL) || hasError {
		t.Errorf("a model against itself gives %+v, %v", score, err)
	}
}

func TestLogitsThatAreCutShortAreRefused(t *testing.T) {
	// Build 9222 wrote this header and 128,004 bytes in all for 2 chunks of 64 tokens and a vocabulary of 1,024.
	if size := logitsSize(64, 1024, 2); size != 128_004 {
		t.Errorf("the size is %d", size)
	}
	path := filepath.Join(t.TempDir(), "logits")
	const header = "_logits_\x40\x00\x00\x00\x00\x04\x00\x00\x04\x00\x00\x00"
	whole := header + strings.Repeat("x", int(logitsSize(64, 1024, 4))-len(header))
	for content, want := range map[string]string{
		whole: "", whole[:len(whole)-1]: "cut short", header[:12]: "fewer than 128 tokens", "": "no file of logits",
		strings.Replace(whole, "\x00\x00\x04\x00\x00\x00", "\x00\x00\x03\x00\x00\x00", 1): "only 93 tokens",
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		err := checkLogits(path, models.Text{Context: 64})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes give %v, want %q", len(content), err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(printed(f))
	f.Fuzz(func(t *testing.T, output string) {
		if score, err := parse(output); err == nil && !(score.KL >= 0 && score.KL < 1e60 && math.Abs(score.Perplexity) < 1e60) {
			t.Errorf("it gives %+v", score)
		}
	})
}
