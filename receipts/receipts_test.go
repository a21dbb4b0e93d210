package receipts

import (
	"math"
	"testing"
	"time"
)

func TestSealFillsDefaultsAndIsStable(t *testing.T) {
	r := Receipt{Value: new(1.0), MeasuredAt: new(time.Date(2026, 1, 1, 1, 0, 0, 1999, time.FixedZone("", 3600))), Conditions: Conditions{"a": "", "b": "x"}}
	if err := r.Seal(); err != nil {
		t.Fatal(err)
	}
	if r.Status != OK || r.Metric != TokensPerSecond || r.Better != Higher || len(r.Conditions) != 1 || r.MeasuredAt.Format(time.RFC3339Nano) != "2026-01-01T00:00:00.000001Z" {
		t.Errorf("sealed: %+v", r)
	}
	id := r.ID
	r.ID, r.Stdout, r.Retracted = "", "output may be pruned", "a remark"
	if err := r.Seal(); err != nil || r.ID != id {
		t.Errorf("sealing again gives %s (%v), want %s", r.ID, err, id)
	}
	r.ID, r.Value = "", new(math.Nextafter(1, 2))
	if err := r.Seal(); err != nil || r.ID == id {
		t.Errorf("another value gives %s (%v)", r.ID, err)
	}
	if r.Value = new(math.NaN()); r.Seal() == nil {
		t.Error("NaN was accepted")
	}
}

func TestDirectionIsReadFromTheMetricOrWarnedAbout(t *testing.T) {
	for metric, want := range map[string]Direction{
		"gb_per_sec": Higher, "MB/s": Higher, "tflops": Higher, "latency_us": Lower, "ns/op": Lower, "build_time": Lower,
		"tokens_per_ms": "", "score": "",
	} {
		r := Receipt{Value: new(1.0), Metric: metric}
		if err := r.Seal(); err != nil || want != "" && r.Better != want || (want == "") != (len(r.Warnings) == 1) {
			t.Errorf("%s: %s, %q (%v)", metric, r.Better, r.Warnings, err)
		}
	}
}

func TestSelectors(t *testing.T) {
	for text, want := range map[string]string{
		"Q4_K_M":                  "label=Q4_K_M",
		" gpu = *H100* ,, a=b=c ": "gpu=*H100*,a=b=c",
		`condition=8xH200\, warm`: `condition=8xH200\, warm`,
		`env.Path=blk\.1`:         `env.Path=blk\\.1`,
	} {
		if selector, err := ParseSelector(text); err != nil || selector.String() != want {
			t.Errorf("%q reads as %q (%v), want %q", text, selector, err, want)
		}
	}
	for _, bad := range []string{"=x", "a=\x1b"} {
		if _, err := ParseSelector(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
