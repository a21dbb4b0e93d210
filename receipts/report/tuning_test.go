package report

import (
	"slices"
	"testing"

	"github.com/benchd-dev/benchd/receipts"
)

func TestATuningClaimsNothingOfWhatItNeverTried(t *testing.T) {
	cell := func(a string) TunedCell {
		return TunedCell{Settings: receipts.Conditions{"a": a, "b": "1"}, Value: new(1.0), Status: "ok", Default: a == "1"}
	}
	tuning := Tuning{Cells: 4, Tried: []TunedCell{cell("1")}, Settings: []TunedSetting{{Key: "a"}, {Key: "b"}}}
	if r := tuning.Report(); r.Headline != "Only the defaults were measured" || !slices.Equal(r.Notes, []string{"tried at one value alone: a; b"}) {
		t.Errorf("%s: %q", r.Headline, r.Notes)
	}
	tuning.Tried = append(tuning.Tried, cell("2"))
	if notes := tuning.Report().Notes; !slices.Equal(notes, []string{"no difference was seen from: a", "tried at one value alone: b"}) {
		t.Errorf("%q", notes)
	}
}
