package sweep

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v4"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/runners/process"
)

// Text writes a sweep that was made on the command line as a file. Its paths are absolute, so it may be kept anywhere.
func (s *Sweep) Text() (string, error) {
	type repository struct {
		Path  string `yaml:"path,omitempty"`
		URL   string `yaml:"url,omitempty"`
		Build string `yaml:"build"`
		Makes string `yaml:"makes"`
	}
	var file struct {
		Name       string              `yaml:"name"`
		Runner     string              `yaml:"runner"`
		Repository *repository         `yaml:"repository,omitempty"`
		URL        string              `yaml:"url,omitempty"`
		Builds     []string            `yaml:"builds,omitempty,flow"`
		Model      []any               `yaml:"model,omitempty,flow"`
		Devices    [][]string          `yaml:"devices,omitempty,flow"`
		Tests      []string            `yaml:"tests,omitempty,flow"`
		Rounds     int                 `yaml:"rounds"`
		Timeout    string              `yaml:"timeout"`
		Matrix     map[string][]string `yaml:"matrix,omitempty,flow"`
		Tags       receipts.Conditions `yaml:"tags,omitempty,flow"`
	}
	file.Name, file.Runner, file.Devices, file.Tests, file.Rounds, file.Timeout, file.Tags = s.Name, s.Runner.Name, s.Devices, s.Tests, s.Rounds, s.Timeout.String(), s.Tags
	if file.URL = s.URL; s.URL != "" {
		file.Devices = nil
	}
	if r := s.Repository; r != nil {
		file.Repository = &repository{URL: r.Location, Build: r.Build[len(r.Build)-1], Makes: r.Makes}
		if strings.HasPrefix(r.Location, "/") {
			file.Repository.Path, file.Repository.URL = r.Location, ""
		}
	}
	file.Builds = lo.Map(s.Builds, func(b Build, _ int) string {
		return cmp.Or(b.Ref, lo.Ternary(s.Runner.Builtin[b.Name] != "", b.Name, b.Path))
	})
	for _, m := range s.models {
		file.Model = append(file.Model, lo.Ternary[any](m.Shape != "", map[string]string{"shape": m.Shape}, m.Path))
	}
	file.Matrix = lo.SliceToMap(s.groups(), func(group []axis) (string, []string) { return nameOf(group), slices.Clone(group[0].values) })
	text, err := yaml.Dump(file, yaml.WithIndent(2), yaml.WithLineWidth(-1))
	return string(text), err
}

// UseRepository has builds named by the refs of a repository. location is a URL, or a path relative to dir.
func (s *Sweep) UseRepository(location, dir, command, makes string) error {
	switch {
	case process.IsCredential("", location), process.IsCredential("", command):
		return &Error{Message: "the repository or its build command looks like it holds a password or a token, which would be stored with the receipts; let git's credential helper give it"}
	case !filepath.IsLocal(makes):
		return &Error{Message: "--makes has to be a path inside the checkout, such as build/bin/llama-bench"}
	case !strings.Contains(location, ":"):
		location = absolute(dir, location)
	}
	s.Repository, s.Builds = &Repository{Location: location, Build: []string{"sh", "-ec", command}, Makes: makes, Timeout: BuildTimeout}, []Build{{Ref: "HEAD"}}
	return nil
}
