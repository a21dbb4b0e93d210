package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/process"
)

// Set gives a key other values than the file does, as the command line asks. A
// value need not be in the file. Paths are relative to dir.
func (s *Sweep) Set(key string, values []string, dir string) error {
	if err := s.set(strings.Join(joinedKeys("", key), ","), values, dir); err != nil {
		return &Error{Message: err.Error()}
	}
	return nil
}

// joinedKeys returns the one key that is written, or the several that commas join.
func joinedKeys(prefix, written string) (keys []string) {
	for key := range strings.SplitSeq(written, ",") {
		keys = append(keys, normalKey(prefix+strings.TrimSpace(key)))
	}
	return keys
}

// SplitSetting reads key=a,b as the command line writes it, with \, for a comma in a value.
func SplitSetting(setting string) (key string, values []string, ok bool) {
	key, list, ok := strings.Cut(setting, "=")
	for value := range strings.SplitSeq(strings.ReplaceAll(list, `\,`, "\x00"), ",") {
		values = append(values, strings.ReplaceAll(value, "\x00", ","))
	}
	return key, values, ok
}

func (s *Sweep) set(key string, values []string, dir string) (err error) {
	if len(values) > mostValues {
		return fmt.Errorf("%s has %d values; give it at most %d", key, len(values), mostValues)
	}
	only := strings.Join(values, ",")
	switch lo.Ternary(key == "gpu_device" && s.hasOwn(key), "", role(key)) {
	case "build":
		return s.setBuilds(values, dir)
	case "model":
		return s.setModels(values, dir)
	case "devices":
		s.Devices = nil
		delete(s.lines, "devices")
		for _, value := range values {
			s.Devices = append(s.Devices, strings.Split(value, "+"))
		}
		return nil
	case "tests":
		return s.setTests(values)
	case "url":
		if s.isOfServers() {
			return s.setURL(only)
		}
	case "rounds":
		s.Rounds, err = parseWhole(key, only, 1, MostRounds)
		return err
	case "timeout":
		s.Timeout, err = parseDuration(key, only, time.Millisecond)
		return err
	}
	switch {
	case key == "test" && !s.Runner.AnyKey:
		return s.setTests(values)
	case s.Tags[key] != "":
		return s.Tag(key, only)
	}
	keys := strings.Split(key, ",")
	for _, key := range keys {
		if s.Runner.AnyKey && s.axisNamed(key) < 0 && !isVariable(key) {
			// Such a runner accepts any key, and a slip would compare a thing with itself.
			return fmt.Errorf("the sweep has no key %q; %s", key, suggest.Hint(key, append(s.keys(), "build", "device")))
		}
	}
	if dir != "" && dir != s.Dir {
		values = slices.Clone(values)
		for i, value := range values {
			values[i] = s.withPath(key, value, dir)
		}
	}
	return s.setAxes(keys, values, 0)
}

// SameKey reports whether two keys of the command line set the same thing.
func SameKey(a, b string) bool { return role(strings.ToLower(a)) == role(strings.ToLower(b)) }

// role returns the usual name of a key that has several.
func role(key string) string {
	switch key {
	case "builds", "commit":
		return "build"
	case "device", "gpu", "gpu_uuid", "gpu_device":
		return "devices"
	}
	return key
}

func (s *Sweep) keys() (keys []string) {
	for _, a := range s.axes {
		keys = append(keys, a.key)
	}
	return keys
}

// normalKey lower-cases a key, apart from the name of a variable.
func normalKey(key string) string {
	if lower := strings.ToLower(key); !isVariable(lower) {
		return lower
	}
	return receipts.EnvPrefix + key[len(receipts.EnvPrefix):]
}

// withPath makes a value that is a file's path independent of dir.
func (s *Sweep) withPath(key, value, dir string) string {
	if s.Runner.IsPath != nil && s.Runner.IsPath(key, value) {
		return absolute(dir, value)
	}
	return value
}

// isReserved spares gpu_device, which sweeps of the first release were free to use.
func isReserved(key string) bool {
	return receipts.ClassOf(key) != receipts.Workload && key != "gpu_device"
}

// hasOwn reports whether the key is one of the sweep's tags or of its matrix.
func (s *Sweep) hasOwn(key string) bool { return s.Tags[key] != "" || s.axisNamed(key) >= 0 }

func isVariable(key string) bool { return strings.HasPrefix(key, receipts.EnvPrefix) }

// setAxes gives the keys the same values, which they take together.
func (s *Sweep) setAxes(keys, values []string, line int) error {
	group, count := strings.Join(keys, ","), 0
	if len(keys) > 1 && len(lo.Uniq(lo.Compact(keys))) < len(keys) {
		return fmt.Errorf("%q has an empty key, or one twice; join keys as in type_k,type_v", group)
	}
	for _, key := range keys {
		spelled, err := s.valuesOf(key, values)
		if err != nil {
			return err
		}
		if twice := lo.FindDuplicates(spelled); len(twice) > 0 {
			return fmt.Errorf("%s has the value %q twice; remove one", key, twice[0])
		}
		if count = cmp.Or(count, len(spelled)); count != len(spelled) {
			return fmt.Errorf("only some of %s take a range; write the values out", group)
		}
		next := axis{key: key, values: spelled, line: line, group: group}
		if i := s.axisNamed(key); i >= 0 {
			s.axes[i] = next
		} else {
			s.axes = append(s.axes, next)
		}
	}
	return nil
}

func (s *Sweep) valuesOf(key string, values []string) ([]string, error) {
	return spelledOut(key, values, func(value string) (string, error) { return s.checkValue(key, value) })
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// checkValue returns a value of the matrix as its condition spells it.
func (s *Sweep) checkValue(key, value string) (string, error) {
	if name, ok := strings.CutPrefix(key, receipts.EnvPrefix); ok {
		switch {
		case len(name) > 91 || !variableName.MatchString(name):
			return "", fmt.Errorf("%q cannot name a variable; use letters, digits and _", name)
		case name == "CUDA_VISIBLE_DEVICES":
			return "", errors.New(`benchd sets CUDA_VISIBLE_DEVICES itself; choose GPUs with "devices"`)
		case process.IsSecret(name, value):
			return "", fmt.Errorf("%s looks like a password or a token, and variables are stored in receipts; keep it in a file that the program reads", name)
		case value == "":
			return "", nil
		}
		return value, checkText(key, value)
	}
	value = strings.TrimSpace(value)
	if err := checkText(key, value); err != nil {
		return "", err
	}
	switch {
	case key == "build" || key == "model":
		return "", fmt.Errorf(`%q has a key of its own at the top of the file, "builds" or "model", which takes a list`, key)
	case isReserved(key) || key == "runner" || key == "weights":
		return "", fmt.Errorf("%q is a condition that benchd records itself, and cannot be set", key)
	case process.IsCredential(key, value):
		return "", fmt.Errorf("%s looks like it holds a password or a token, which would be stored in receipts", key)
	case key == "quant" && (len(s.models) > 0 || slices.Contains(s.Runner.Keys, key)):
		// A path keeps the spelling that finds the file.
		canonical, err := models.CanonicalQuant(value)
		if s.inModelPath(key) {
			return value, err
		}
		return canonical, err
	case s.inModelPath(key) && !slices.Contains(s.Runner.Keys, key):
		return value, receipts.CheckKey(key)
	}
	return s.Runner.New().Setting(key, value)
}

func (s *Sweep) inModelPath(key string) bool {
	return slices.ContainsFunc(s.models, func(m model) bool { return slices.Contains(placeholders(m.Path+m.From), key) })
}

func (s *Sweep) setTests(names []string) error {
	tests, err := spelledOut("tests", names, s.Runner.New().Test)
	if err != nil {
		return err
	}
	if twice := lo.FindDuplicates(tests); len(twice) > 0 {
		return fmt.Errorf("tests has %s twice; remove one", twice[0])
	}
	s.Tests = tests
	return nil
}

// Tag adds a condition of the user's own to every receipt.
func (s *Sweep) Tag(key, value string) error {
	key = strings.ToLower(key)
	err := errors.Join(receipts.CheckKey(key), checkText("the tag "+key, value))
	switch {
	case err != nil:
	case isReserved(key), isVariable(key), s.axisNamed(key) >= 0,
		slices.Contains([]string{"runner", "test", "weights"}, key), key == "model" && len(s.models) > 0,
		slices.Contains(s.Runner.Keys, key):
		err = fmt.Errorf("the tag %q would overwrite a condition that benchd records itself; choose another name", key)
	case process.IsCredential(key, value):
		err = fmt.Errorf("the tag %q looks like it holds a password or a token, which would be stored in receipts", key)
	}
	if err != nil {
		return &Error{Message: err.Error()}
	}
	s.Tags[key] = value
	return nil
}

// buildAt reads where a build is: with a repository, anything that does not
// begin like a path is a ref.
func (s *Sweep) buildAt(name, location, dir string) Build {
	if path := s.Runner.Builtin[location]; path != "" {
		return Build{Name: name, Path: path}
	}
	isPath := slices.ContainsFunc([]string{"/", "./", "../", "~/"}, func(start string) bool { return strings.HasPrefix(location, start) })
	if s.Repository != nil && !isPath {
		return Build{Name: name, Ref: location}
	}
	path := absolute(dir, location)
	if _, err := os.Stat(path); err != nil && !strings.Contains(location, "/") {
		if onPath, err := exec.LookPath(location); err == nil {
			path = onPath
		}
	}
	return Build{Name: name, Path: path}
}

func (s *Sweep) setBuilds(values []string, dir string) error {
	var builds []Build
	var names []string
	for _, build := range s.Builds {
		names = append(names, build.Name)
	}
	for _, value := range values {
		if err := checkText("build", value); err != nil {
			return err
		}
		if i := slices.Index(names, value); i >= 0 {
			builds = append(builds, s.Builds[i])
			continue
		}
		build := s.buildAt(value, value, dir)
		if info, err := os.Stat(build.Path); build.Path != "" && (err != nil || info.IsDir()) {
			for _, inside := range []string{s.Runner.Program, "bin/" + s.Runner.Program, "build/bin/" + s.Runner.Program} {
				if _, err := os.Stat(filepath.Join(build.Path, inside)); err == nil && s.Runner.Program != "" {
					return fmt.Errorf("the build %q is a folder; give the path of the program, as in build=%s/%s", value, strings.TrimRight(value, "/"), inside)
				}
			}
			if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); len(names) > 0 {
				return fmt.Errorf("the build %q is no file and no build of the sweep; %s", value, suggest.Hint(value, names))
			}
			return fmt.Errorf(`the build %q is no file; give the path of the program, or a git ref if the sweep has a "repository"`, value)
		}
		builds = append(builds, build)
	}
	markSideBySide(builds)
	s.Builds = builds
	return nil
}

// setModels takes a value for a file, else for the name of one of the sweep's
// models, else for a shape.
func (s *Sweep) setModels(values []string, dir string) error {
	var chosen []model
	for _, value := range values {
		path := absolute(dir, value)
		named, names := s.modelsNamed(value)
		shape, notShape := models.ShapeNamed(value)
		switch info, err := os.Stat(path); {
		case s.servedName(model{Source: models.Source{Path: value}}, nil) != "" && (notShape != nil || s.URL != ""):
			chosen = append(chosen, model{Source: models.Source{Path: value}})
		case err == nil && !info.IsDir(), len(placeholders(value)) > 0, models.IsRemote(value):
			chosen = append(chosen, model{Source: models.Source{Path: path}})
		case len(named) > 0:
			chosen = append(chosen, named...)
		case notShape == nil:
			chosen = append(chosen, model{Source: models.Source{Shape: shape.Name}})
		default:
			return fmt.Errorf("the model %q is no file, no model of the sweep and no shape; give a .gguf file's path or hf:OWNER/REPO:QUANT, or %s", value, suggest.Hint(value, append(names, models.ShapeNames()...)))
		}
	}
	s.models = chosen
	return nil
}

func (s *Sweep) modelsNamed(name string) (named []model, all []string) {
	for _, m := range s.models {
		s.eachPoint(func(point receipts.Conditions) {
			if served := s.servedName(m, point); served != "" {
				if all = append(all, served); served == name && !slices.Contains(named, m) {
					named = append(named, m)
				}
				return
			}
			sources, _ := s.sources(m, point) // Cells reports what is wrong
			for _, source := range sources {
				own, _ := source.Name()
				all = append(all, own)
				found := m
				if len(sources) > 1 {
					found.Path = source.Path
				}
				if own == name && !slices.Contains(named, found) {
					named = append(named, found)
				}
			}
		})
	}
	return named, all
}

// excluded checks one key of an exclusion. One that matched nothing because of
// a slip would silently measure what was to be left out.
func (s *Sweep) excluded(key string, values []string) (axis, error) {
	var known []string
	switch i := s.axisNamed(key); {
	case key == "build":
		for _, build := range s.Builds {
			known = append(known, build.Name)
		}
	case key == "test" && i < 0:
		known = s.Tests
	case key == "model":
		return axis{key: key, values: values}, nil // its files may not exist yet
	case i >= 0:
		known = s.axes[i].values
	default:
		return axis{}, fmt.Errorf("exclude names %q, which the sweep does not set; %s", key, suggest.Hint(key, append(s.keys(), "build", "model", "test")))
	}
	part, spell := axis{key: key}, func(value string) (string, error) { return s.checkValue(key, value) }
	if key == "test" && s.axisNamed(key) < 0 {
		spell = s.Runner.New().Test
	}
	if spelled, err := spelledOut(key, values, spell); err == nil {
		values = spelled
	}
	for _, value := range values {
		if !slices.Contains(known, value) {
			return axis{}, fmt.Errorf("exclude has %s: %s, which the sweep does not; %s", key, value, suggest.Hint(value, known))
		}
		part.values = append(part.values, value)
	}
	return part, nil
}
