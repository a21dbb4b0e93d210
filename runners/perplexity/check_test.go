package perplexity

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

func TestABrokenBaseExcusesNothing(t *testing.T) {
	ofBase := []float64{0, 4}
	if wrong := new(Checker).Judge(4, 3.9, ofBase); wrong == "" {
		t.Error("a candidate that is as wrong as the base passes")
	}
	if wrong := new(Checker).Judge(4, 0.001, ofBase); wrong != "" {
		t.Errorf("one that mends it fails: %s", wrong)
	}
}

func TestABaseThatPredictsNothingIsNoReference(t *testing.T) {
	header, err := binary.Append(nil, binary.NativeEndian, logitsHeader{Context: 8, Vocabulary: 4, Chunks: 1})
	if err != nil {
		t.Fatal(err)
	}
	flat := filepath.Join(t.TempDir(), "flat")
	if err := os.WriteFile(flat, append(header, make([]byte, int(logitsSize(8, 4, 1))-len(header))...), 0o600); err != nil {
		t.Fatal(err)
	}
	if kl, _, err := divergence(flat, flat); err == nil {
		t.Errorf("the divergence is %v", *kl)
	}
}
