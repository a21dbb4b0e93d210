package receipts

import "testing"

func TestAGuessedDirectionIsCorrectedOrUnknownAndTheReceiptStaysAsItWas(t *testing.T) {
	for metric, want := range map[string]Direction{
		"ms_per_token": Lower, "s/iter": Lower, "ttft_ms_p99": Lower, "latency_us": Lower, "tok_per_sec": Higher,
		"score": "", "tokens_s": "", "tokens_per_ms": "", "errors_per_sec": "", "real_time_factor": "",
	} {
		r := Receipt{Value: new(1.0), Metric: metric}
		if err := r.Seal(); err != nil || r.KnownDirection() != want {
			t.Errorf("%s is %q, want %q (%v)", metric, r.KnownDirection(), want, err)
		}
		if metric == "ms_per_token" && (r.Better != Higher || len(r.StandingWarnings()) > 0) {
			t.Errorf("the receipt is %+v", r)
		}
	}
	if stated := (Receipt{Metric: "ms_per_token", Better: Higher}); stated.KnownDirection() != Higher {
		t.Error("a stated direction was overruled")
	}
}

func TestTimesAndRatesAreToldFromCounts(t *testing.T) {
	for metric, want := range map[string]bool{
		"tok_per_sec": true, "ms_per_token": true, "ns/op": true, "tflops": true, "fps": true,
		"allocs/op": false, "errors": false, "errors_per_sec": false, "kl_divergence": false, "peak_mem_gb": false,
	} {
		if IsTimeOrRate(metric) != want {
			t.Errorf("%s: want %t", metric, want)
		}
	}
}
