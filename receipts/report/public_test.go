package report

import (
	"strings"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestPublicTextHidesPlacesHoweverTheyAreWritten(t *testing.T) {
	for _, text := range []string{
		"file:/home/secret/x", "`/secret/q`", "</secret/z>", "-I/secret/include", "/home/My secret/a", "'/a b/c secret d'", "models/secret/w.bin", `\\secret\share`,
		"secret.example:50052", "10.1.2.3", "01234567-89ab-cdef-0123-456789abcdef", "on SECRETBOX", "/home/secretbox/secret",
	} {
		record := receipts.Record{Receipt: receipts.Receipt{Reason: "at " + text}, RunDetails: &receipts.RunDetails{Run: receipts.Run{Host: "secretbox.example"}}}
		if got := NewPublic().Record(record).Reason; strings.Contains(strings.ToLower(got), "secret") || strings.Contains(got, text) {
			t.Errorf("%q becomes %q", text, got)
		}
	}
}

func TestPublicConditionsKeepWhatIsNoPlace(t *testing.T) {
	own := receipts.Conditions{"os": "Debian GNU/Linux 12 / Linux 5.15.167.4", "tensor_split": "1/0.5", "model": "org/Llama-3.1", "no_host": "on", "rpc_servers": "box:50052"}
	for key, value := range NewPublic().Receipts(receipts.Receipt{Conditions: own})[0].Conditions {
		if (value == own[key]) == (key == "rpc_servers") {
			t.Errorf("%s is %s", key, value)
		}
	}
}

func TestPublicHidesAHostThatIsTypedIntoATag(t *testing.T) {
	tagged := receipts.Conditions{"host": "h100", "gpu": "NVIDIA H100", "box": "H100_left", "against": "then Secret", "build": "secret-pr", "cooling": "secretive"}
	other := receipts.Conditions{"host": "secret.example"}
	_, rows := NewPublic().Comparisons(Question{}, []receipts.Comparison{{Conditions: tagged}, {BaseOnly: other}})
	for _, public := range []receipts.Conditions{rows[0].Conditions, NewPublic().Receipts(receipts.Receipt{Conditions: tagged}, receipts.Receipt{Conditions: other})[0].Conditions} {
		for key, value := range public {
			if (value == tagged[key]) != (key == "gpu" || key == "cooling") {
				t.Errorf("%s is %s", key, value)
			}
		}
	}
}
