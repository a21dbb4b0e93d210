package sweep

import (
	"cmp"
	"slices"
	"strings"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/models/hub"
)

// check finds the faults that involve more than one key.
func (s *Sweep) check() error {
	if s.points()*max(1, len(s.Builds))*max(1, len(s.models)) > mostCells {
		return s.errorf(s.lines["matrix"], "the matrix has more than %d cells; split the sweep", mostCells)
	}
	return cmp.Or(s.checkServer(), s.checkCells(), s.checkTemplates())
}

func (s *Sweep) checkCells() error {
	shape := runners.Cell{URL: s.URL, Placeholders: placeholders(strings.Join(s.command, " "))}
	for _, a := range s.axes {
		if isVariable(a.key) && strings.Contains(strings.Join(a.values, " "), "{port}") {
			shape.Placeholders = append(shape.Placeholders, "port")
		}
	}
	if len(s.Builds) > 0 {
		shape.Program = "\x00build" // which no argument can hold by chance
	}
	if len(s.models) > 0 {
		shape.Model = "model"
	}
	runner, anyRuns := s.Runner.New(), false
	var fault, skippable *runners.Fault
	s.eachPoint(func(point receipts.Conditions) {
		cell := s.cell(Build{}, nil, point)
		shape.Settings, shape.Command = cell.Settings, cell.Command(shape.Program, shape.Model)
		switch found := runner.Check(shape); {
		case found == nil:
			anyRuns = true
		case found.Skippable:
			skippable = found
		case fault == nil:
			fault = found
		}
	})
	if fault == nil && !anyRuns {
		fault = skippable
	}
	if fault == nil {
		return nil
	}
	line := s.lines[fault.Key]
	if i := s.axisNamed(fault.Key); i >= 0 {
		line = s.axes[i].line
	} else if slices.Contains(s.Runner.Keys, fault.Key) {
		line = s.lines["matrix"]
	}
	return s.errorf(line, "%s", fault.Message)
}

func (s *Sweep) commandHas(key string) bool {
	return slices.Contains(placeholders(strings.Join(s.command, " ")), key)
}

func (s *Sweep) checkTemplates() error {
	check := func(line int, template string, known ...string) error {
		for _, key := range placeholders(template) {
			if known = append(known, s.keys()...); !slices.Contains(known, key) {
				return s.errorf(line, "{%s} is not in the matrix; %s (write {{%[1]s}} to keep the braces)", key, suggest.Hint(key, known))
			}
		}
		return nil
	}
	own := []string{"build"}
	for _, m := range s.models {
		own = []string{"build", "model", "quant"}
		if err := check(m.line, m.Path+m.From); err != nil {
			return err
		}
		if remote := m.Path + m.From; models.IsRemote(remote) && len(placeholders(remote)) == 0 {
			name, err := hub.Parse(remote)
			if err != nil {
				return s.errorf(m.line, "%s", err)
			}
			if name.Quant == "" {
				continue // the matrix chooses it
			}
		}
		// Otherwise one file would be measured under several names.
		if i := s.axisNamed("quant"); i >= 0 && m.Path != "" && !slices.Contains(placeholders(m.Path), "quant") {
			if _, named := m.Name(); len(s.axes[i].values) > 1 || named != "" && !strings.EqualFold(named, s.axes[i].values[0]) {
				return s.errorf(m.line, `quant does not choose the file %s; leave quant out, put {quant} in its path, or write "model: {from: FILE}" in a sweep file to quantize it`, m.Path)
			}
		}
	}
	if s.isOfServers() {
		own = append(own, "port")
	}
	return cmp.Or(check(s.lines["command"], strings.Join(s.command, " "), own...), check(s.lines["label"], s.label, own...))
}
