package sweep

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/gguf"
	"github.com/benchd-dev/benchd/runners/models"
)

// A Cell is one point of the matrix, before it is given a device.
type Cell struct {
	Build Build
	// Model is nil in a sweep without one.
	Model *models.Source
	// Served is what takes its place if a server finds the model by a name.
	Served string
	// Point holds the cell's value for build, model and each key of the matrix.
	Point map[string]string
	// Settings are the runner's to apply, and Conditions the others that the sweep gives.
	Settings, Conditions receipts.Conditions
	// Env is as in process.Spec.
	Env   []string
	Tests []string
	Label string

	command []string
}

// Command returns the sweep's command for this cell, if it has one.
func (c Cell) Command(program, model string) []string {
	values := receipts.Conditions{"port": "{port}"}.With(c.Point, receipts.Conditions{"build": program, "model": cmp.Or(c.Served, model)})
	var argv []string
	for _, argument := range c.command {
		argv = append(argv, fill(argument, values))
	}
	return argv
}

// Cells expands the sweep, matching its wildcards against the files that exist
// now. It also returns the keys that vary between the cells.
func (s *Sweep) Cells() (cells []Cell, swept []string, err error) {
	if err := s.check(); err != nil {
		return nil, nil, err
	}
	builds := s.Builds
	if len(builds) == 0 {
		// Not a fault of the file, since the command line may supply them.
		if s.commandHas("build") {
			return nil, nil, s.errorf(s.lines["command"], `the command has {build}, and the sweep no "builds"; add them, or give build=PATH`)
		}
		builds = []Build{{}}
	}
	for _, build := range builds {
		for i := range max(1, len(s.models)) {
			s.eachPoint(func(point receipts.Conditions) {
				if err == nil && len(cells) <= mostCells {
					cells, err = s.appendCells(cells, build, i, point)
				}
			})
		}
	}
	switch {
	case err != nil:
		return nil, nil, err
	case len(cells) > mostCells:
		return nil, nil, s.errorf(s.lines["model"], "the model's wildcard makes more than %d cells; narrow it", mostCells)
	case len(cells) == 0:
		return nil, nil, s.errorf(s.lines["exclude"], "exclude leaves no cell to measure")
	}
	for _, key := range slices.Concat([]string{"build", "model", "quant"}, s.keys()) {
		if !slices.Contains(swept, key) && slices.ContainsFunc(cells, func(c Cell) bool { return c.Point[key] != cells[0].Point[key] }) {
			swept = append(swept, key)
		}
	}
	for i := range cells {
		cells[i].Label = s.labelOf(cells[i], swept)
	}
	return cells, swept, nil
}

func (s *Sweep) appendCells(cells []Cell, build Build, modelIndex int, point receipts.Conditions) ([]Cell, error) {
	sources := []*models.Source{nil}
	var served string
	if len(s.models) > 0 {
		served = s.servedName(s.models[modelIndex], point)
	}
	if len(s.models) > 0 && served == "" {
		var err error
		if sources, err = s.sources(s.models[modelIndex], point); err != nil {
			return nil, err
		}
	}
	for _, source := range sources {
		cell := s.cell(build, source, point)
		if served != "" {
			cell.Served, cell.Conditions["model"], cell.Point["model"] = served, served, served
		}
		if s.isExcluded(cell.Point, "") {
			continue
		}
		cell.Tests = slices.DeleteFunc(slices.Clone(s.Tests), func(test string) bool { return s.isExcluded(cell.Point, test) })
		if len(cell.Tests) > 0 || len(s.Tests) == 0 {
			cells = append(cells, cell)
		}
	}
	return cells, nil
}

func (s *Sweep) cell(build Build, source *models.Source, point receipts.Conditions) Cell {
	cell := Cell{
		Build: build, Model: source, Point: point.With(receipts.Conditions{"build": build.Name}), command: s.command,
		Settings: receipts.Conditions{}, Conditions: s.Tags.With(receipts.Conditions{"runner": s.Runner.Name}),
	}
	for _, key := range s.keys() {
		switch name, value := strings.TrimPrefix(key, receipts.EnvPrefix), point[key]; {
		case isVariable(key) && value == "":
			cell.Env = append(cell.Env, name)
		case isVariable(key):
			cell.Env = append(cell.Env, name+"="+value)
			cell.Conditions[strings.ToLower(key)] = value
		case key == "quant" && source != nil:
		case s.inModelPath(key) && !slices.Contains(s.Runner.Keys, key):
			cell.Conditions[key] = value
		default:
			cell.Settings[key] = s.withPath(key, value, s.Dir)
		}
	}
	if source != nil {
		name, quant := source.Name()
		cell.Conditions.Set("model", name)
		cell.Conditions.Set("quant", quant)
		cell.Point["model"], cell.Point["quant"] = name, quant
	}
	return cell
}

func (s *Sweep) isExcluded(point map[string]string, test string) bool {
	return slices.ContainsFunc(s.excludes, func(e exclusion) bool {
		return !slices.ContainsFunc(e, func(part axis) bool {
			value := point[part.key]
			if part.key == "test" {
				value = cmp.Or(test, value)
			}
			return !slices.ContainsFunc(part.values, func(v string) bool { return v == value || part.key == "quant" && strings.EqualFold(v, value) })
		})
	})
}

// LabelKeys returns those of the swept keys that the cells' labels are made of.
func (s *Sweep) LabelKeys(swept []string) []string {
	return slices.DeleteFunc(slices.Clone(swept), func(key string) bool { return s.label != "" && !slices.Contains(placeholders(s.label), key) })
}

func (s *Sweep) labelOf(cell Cell, swept []string) string {
	if s.label != "" {
		return fill(s.label, cell.Point)
	}
	values := make([]string, len(swept))
	for i, key := range swept {
		values[i] = cmp.Or(cell.Point[key], "-")
	}
	return strings.Join(values, "/")
}

// eachPoint visits the matrix, with its last key changing fastest.
func (s *Sweep) eachPoint(visit func(point receipts.Conditions)) {
	groups := s.groups()
	for n := range s.points() {
		point := receipts.Conditions{}
		for _, group := range slices.Backward(groups) {
			count := len(group[0].values)
			for _, a := range group {
				point[a.key] = a.values[n%count]
			}
			n /= count
		}
		visit(point)
	}
}

// groups returns the axes, with those that move together side by side.
func (s *Sweep) groups() [][]axis {
	return lo.PartitionBy(s.axes, func(a axis) string { return a.group })
}

func nameOf(group []axis) string {
	return strings.Join(lo.Map(group, func(a axis, _ int) string { return a.key }), ",")
}

// points counts the matrix, but no further than just past the limit.
func (s *Sweep) points() int {
	count := 1
	for _, group := range s.groups() {
		count = min(count*len(group[0].values), mostCells+1)
	}
	return count
}

// sources returns the files that a model stands for at one point of the matrix.
func (s *Sweep) sources(m model, point receipts.Conditions) ([]*models.Source, error) {
	source := models.Source{Shape: m.Shape, From: absolute(s.Dir, fill(m.From, point)), Quant: strings.ToUpper(point["quant"])}
	path := fill(m.Path, point)
	source.Path = absolute(s.Dir, path)
	if _, err := os.Stat(source.Path); err == nil || !strings.ContainsAny(path, wildcards) {
		return []*models.Source{&source}, nil
	}
	// The folder's own name is no pattern.
	matches, err := filepath.Glob(absolute(strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(s.Dir), path))
	if err != nil {
		return nil, s.errorf(m.line, "the model %q is a broken pattern; close its [", path)
	}
	var sources []*models.Source
	for _, match := range matches {
		if gguf.Shards(match)[0] == match {
			sources = append(sources, &models.Source{Path: match, Quant: source.Quant})
		}
	}
	if len(sources) == 0 {
		// It becomes a missing model, so that a night without files leaves a trace.
		sources = append(sources, &source)
	}
	return sources, nil
}

// HasModelWildcard reports whether the sweep's models depend on the files at hand.
func (s *Sweep) HasModelWildcard() bool {
	return slices.ContainsFunc(s.models, func(m model) bool { return strings.ContainsAny(m.Path, wildcards) })
}

const wildcards = "*?["
