package sweep

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/orchestrator/devices"
	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/gpuname"
)

// Alerts says how a sweep's series are watched.
type Alerts struct {
	// Off keeps the sweep from raising any.
	Off       bool
	MarginPct float64
	// Confirm has the daemon measure a suspect night again, and Bisect then look for the commit.
	Confirm, Bisect bool
	// Resident has both of those keep the two sides loaded.
	Resident bool
}

// DefaultAlerts holds for a sweep that says nothing, and for imported receipts.
func DefaultAlerts() Alerts { return Alerts{MarginPct: receipts.DefaultMarginPct, Confirm: true} }

func (r *reader) alerts(node *yaml.Node, alerts *Alerts) {
	if node.Kind == yaml.ScalarNode && !isNull(node) {
		alerts.Off = !r.yesOrNo(node, "alerts")
		return
	}
	for i := 0; i < len(node.Content); i += 2 {
		if key := node.Content[i]; strings.Contains(strings.ToLower(key.Value), "hook") || strings.EqualFold(key.Value, "slack") {
			r.fail(key.Line, "a webhook's URL is a secret, and a sweep is stored with its receipts; set BENCHD_WEBHOOK or BENCHD_SLACK_WEBHOOK for the daemon")
		}
	}
	r.fields(node, "alerts",
		field{"margin", func(v *yaml.Node) {
			margin, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(r.text(v, "margin"), "%")), 64)
			if alerts.MarginPct = margin; err != nil || math.IsNaN(margin) || margin < 0 || margin >= 100 {
				r.fail(v.Line, "margin cannot be %q; write a percentage from 0 to below 100", v.Value)
			}
		}},
		field{"confirm", func(v *yaml.Node) { alerts.Confirm = r.yesOrNo(v, "confirm") }},
		field{"resident", func(v *yaml.Node) {
			if alerts.Resident = r.yesOrNo(v, "resident"); alerts.Resident && r.sweep.Runner.NewResident == nil {
				r.fail(v.Line, "only the llama-bench runner can be measured resident; remove it")
			}
		}},
		field{"bisect", func(v *yaml.Node) {
			switch alerts.Bisect = r.yesOrNo(v, "bisect"); {
			case alerts.Bisect && r.sweep.Repository == nil:
				r.fail(v.Line, `bisect builds commits, and the sweep has no "repository"; add one, or remove bisect`)
			case alerts.Bisect && !alerts.Confirm:
				r.fail(v.Line, "only a confirmed alert is bisected; remove confirm, or bisect")
			}
		}},
	)
}

// KeptPrefix begins the name of a build that benchd has kept a copy of. The
// start of its build_hash follows.
const KeptPrefix = "kept:"

// IsKept reports whether the build is such a copy.
func (b Build) IsKept() bool {
	return b.Path == "" && b.Ref == "" && strings.HasPrefix(b.Name, KeptPrefix)
}

// UseKept makes a kept build the sweep's only one. If the sweep's command is
// its own build, the copy takes that program's place.
func (s *Sweep) UseKept(name string) {
	if len(s.Builds) == 0 && len(s.command) > 0 && !s.commandHas("build") {
		s.command = slices.Concat([]string{"{build}"}, s.command[1:])
	}
	s.Builds = []Build{{Name: name}}
}

// Narrowing returns the settings, as key=a,b, that leave little but the cells
// with one of these sets of conditions. Devices and builds are left alone.
func (s *Sweep) Narrowing(cells ...receipts.Conditions) (settings []string) {
	for _, key := range append(s.keys(), "model", "test") {
		if i := s.axisNamed(key); i >= 0 && len(s.axes[i].values) == 1 || i < 0 && key == "test" && len(s.Tests) < 2 ||
			key == "model" && len(s.models) < 2 && !s.HasModelWildcard() {
			continue
		}
		var values []string
		for _, cell := range cells {
			values = append(values, cell[runners.ConditionOf(key)])
		}
		values = slices.Compact(slices.Sorted(slices.Values(values)))
		if s.Clone().choose(key, values) != nil {
			continue // measuring more than is needed does no harm
		}
		for i, value := range values {
			values[i] = strings.ReplaceAll(value, ",", `\,`)
		}
		if setting := key + "=" + strings.Join(values, ","); !slices.Contains(settings, setting) {
			settings = append(settings, setting)
		}
	}
	return settings
}

// DevicesOf returns the value of "devices" that narrows the sweep to the GPUs of
// a receipt with these conditions, or "" if there is nothing to narrow.
func (s *Sweep) DevicesOf(conditions receipts.Conditions) string {
	// benchd's own begin with their backend's name.
	if own := conditions["gpu_device"]; s.hasOwn("gpu_device") || own != "" && gpuname.Backend(own) == "" {
		conditions = lo.OmitByKeys(conditions, []string{"gpu_device"})
	}
	// With one entry, a name may be that of a GPU that a command found by itself, or of several at once.
	if conditions["gpu_uuid"]+conditions["gpu_device"] == "" && (len(s.Devices) < 2 && len(s.command) > 0 || conditions["gpu_count"] != "1" || s.Pool != "") {
		return ""
	}
	return devices.Named(conditions)
}

// TrackedRefs returns the refs that the sweep's file names, whichever builds have been chosen since.
func (s *Sweep) TrackedRefs() (refs []string) {
	original, err := Parse(s.File, []byte(s.Source))
	if err != nil {
		original = s // it was not made from a file
	}
	for _, build := range original.Builds {
		if build.Ref != "" {
			refs = append(refs, build.Ref)
		}
	}
	return refs
}
