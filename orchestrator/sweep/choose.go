package sweep

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts/suggest"
)

// Choose is Set for somebody who may not run what they like on this host: each
// value has to be one of the file's, or a ref of its repository. Devices are
// the caller's to check, since only the host can resolve them.
func (s *Sweep) Choose(key string, values []string) error {
	if err := s.choose(strings.Join(joinedKeys("", key), ","), values); err != nil {
		return &Error{Message: err.Error()}
	}
	return nil
}

// Choices returns the keys for which the file names several values, with those in its order.
func (s *Sweep) Choices() map[string][]string {
	choices := map[string][]string{}
	for _, build := range s.Builds {
		choices["build"] = append(choices["build"], build.Name)
	}
	for _, axis := range s.axes {
		choices[axis.key] = axis.values
	}
	// Which models a wildcard matches, only the sweep's host knows.
	if !s.HasModelWildcard() {
		_, all := s.modelsNamed("")
		choices["model"] = lo.Uniq(all)
	}
	maps.DeleteFunc(choices, func(_ string, values []string) bool { return len(values) < 2 })
	return choices
}

var refName = regexp.MustCompile(`^\w[\w./+@~^-]*$`)

func (s *Sweep) choose(key string, values []string) error {
	if len(values) == 0 || len(values) > mostValues {
		return fmt.Errorf("%s has %d values; give it from 1 to %d", key, len(values), mostValues)
	}
	notOffered := func(value string, offered []string) error {
		return fmt.Errorf("a submission may choose only among the values in the sweep's file, and %s=%s is none; %s", key, value, suggest.Hint(value, offered))
	}
	var offered []string
	// Keys that the file joins stay so, or a submission could cross them.
	group, _ := lo.Find(s.groups(), func(group []axis) bool {
		return lo.EveryBy(strings.Split(key, ","), func(key string) bool { return slices.Contains(strings.Split(nameOf(group), ","), key) })
	})
	spell := func(value string) (string, error) { return s.checkValue(group[0].key, value) }
	switch {
	case role(key) == "devices", key == "rounds":
		return s.set(key, values, "")
	case role(key) == "build":
		for _, build := range s.Builds {
			offered = append(offered, build.Name)
		}
		spell = func(value string) (string, error) { return value, nil }
		// What matches this can never begin like a path, so it is taken for a ref.
		if s.Repository != nil {
			offered = append(offered, slices.DeleteFunc(slices.Clone(values), func(value string) bool { return len(value) > 201 || !refName.MatchString(value) })...)
		}
	case key == "model":
		var chosen []model
		for _, value := range values {
			named, all := s.modelsNamed(value)
			if chosen = append(chosen, named...); len(named) == 0 {
				return notOffered(value, all)
			}
		}
		s.models = chosen
		return nil
	case group != nil && key != "timeout" && key != "tests":
		key, offered = nameOf(group), group[0].values
	case key == "tests" || key == "test":
		offered, spell = s.Tests, s.Runner.New().Test
	default:
		return fmt.Errorf("a submission may choose only among the keys in the sweep's file, and %q is none; %s", key, suggest.Hint(key, append(s.keys(), "build", "model", "tests", "devices")))
	}
	for _, value := range values {
		if spelled, err := spelledOut(key, []string{value}, spell); err != nil || !lo.Every(offered, spelled) {
			return notOffered(value, offered)
		}
	}
	return s.set(key, values, "")
}
