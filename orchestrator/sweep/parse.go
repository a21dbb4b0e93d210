package sweep

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/models"
	"github.com/benchd-dev/benchd/runners/process"
)

const topLevel = "a sweep"

// Load reads and checks a sweep file. Its errors are of type *Error.
func Load(path string) (*Sweep, error) {
	content, err := readAtMost(path, mostBytes+1)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		advice := "name a sweep file"
		if near, _ := filepath.Glob(path + ".y*ml"); len(near) > 0 {
			advice = fmt.Sprintf("did you mean %q?", near[0])
		}
		return nil, &Error{File: path, Message: cause.Err.Error() + "; " + advice}
	}
	return Parse(path, content)
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Parse reads a sweep from the content of the file at path.
func Parse(path string, content []byte) (*Sweep, error) {
	file, err := filepath.Abs(path)
	if err != nil {
		return nil, &Error{File: path, Message: err.Error()}
	}
	s := New(strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)), filepath.Dir(file))
	s.File, s.shown = file, path
	if strings.HasPrefix(string(content), "GGUF") {
		return nil, s.errorf(0, `this is a model, not a sweep; name it in a sweep's "model", or give it with -m`)
	}
	if len(content) > mostBytes {
		return nil, s.errorf(0, "a sweep file may have at most %d bytes; split it", mostBytes)
	}
	r := &reader{sweep: s}
	if root := r.document(content); root != nil {
		r.read(root)
	}
	if r.err != nil {
		return nil, r.err
	}
	return s, s.check()
}

func (r *reader) read(root *yaml.Node) {
	s := r.sweep
	zone := time.Local
	s.lines = r.fields(root, topLevel,
		field{"name", func(v *yaml.Node) { s.Name = r.text(v, "name") }},
		field{"runner", r.runner},
		field{"timezone", func(v *yaml.Node) { zone = r.timezone(v) }},
		field{"schedule", func(v *yaml.Node) { s.Schedule = r.schedule(v, zone) }},
		field{"devices", r.devices},
		field{"pool", func(v *yaml.Node) { s.Pool = r.text(v, "pool") }},
		field{"whole_host", func(v *yaml.Node) { s.WholeHost = r.yesOrNo(v, "whole_host") }},
		field{"quiet", r.quiet},
		field{"rounds", func(v *yaml.Node) { s.Rounds = r.whole(v, "rounds", 1, MostRounds) }},
		field{"timeout", func(v *yaml.Node) { s.Timeout = r.duration(v, "timeout", time.Millisecond) }},
		field{"prepare", func(v *yaml.Node) { s.Prepare = r.usersCommand(v, "prepare") }},
		field{"repository", r.repository},
		field{"builds", r.builds},
		field{"model", r.models},
		field{"command", r.command},
		field{"url", func(v *yaml.Node) { r.check(v, s.setURL(r.text(v, "url"))) }},
		field{"slo", r.slo},
		field{"label", func(v *yaml.Node) { s.label = r.text(v, "label") }},
		field{"tests", r.tests},
		field{"matrix", func(v *yaml.Node) { r.axes(v, "matrix", "") }},
		field{"env", func(v *yaml.Node) { r.axes(v, "env", receipts.EnvPrefix) }},
		field{"calibration", func(v *yaml.Node) { s.Calibration = r.calibration(v) }},
		field{"quality", func(v *yaml.Node) { s.Quality = r.quality(v) }},
		field{"headroom", func(v *yaml.Node) { s.Headroom = r.headroom(v) }},
		field{"tags", r.tags},
		field{"exclude", r.excludes},
		field{"alerts", func(v *yaml.Node) { r.alerts(v, &s.Alerts) }},
	)
}

func (r *reader) runner(node *yaml.Node) {
	r.check(node, r.sweep.UseRunner(r.text(node, "runner")))
}

// UseRunner comes before all else that is set.
func (s *Sweep) UseRunner(name string) error {
	known := lo.Map(runners.Kinds(), func(kind runners.Kind, _ int) string { return kind.Name })
	at := slices.Index(known, strings.ToLower(name))
	if at < 0 {
		return fmt.Errorf("unknown runner %q; %s", name, suggest.Hint(strings.ToLower(name), known))
	}
	kind := runners.Kinds()[at]
	if s.Runner = kind; kind.Builtin[kind.Program] != "" {
		s.Builds = []Build{{Name: kind.Program, Path: kind.Builtin[kind.Program]}}
	}
	return nil
}

func (r *reader) timezone(node *yaml.Node) *time.Location {
	zone, err := time.LoadLocation(r.text(node, "timezone"))
	if err != nil {
		r.fail(node.Line, "unknown timezone %q; write one such as Europe/Berlin or UTC", node.Value)
	}
	return zone
}

func (r *reader) schedule(node *yaml.Node, zone *time.Location) *Schedule {
	schedule, err := parseSchedule(r.text(node, "schedule"), zone)
	r.check(node, err)
	return schedule
}

func (r *reader) devices(node *yaml.Node) {
	for _, item := range r.items(node, "devices") {
		r.sweep.Devices = append(r.sweep.Devices, r.texts(item, "a device"))
	}
}

func (r *reader) quiet(node *yaml.Node) {
	quiet := &r.sweep.Quiet
	r.fields(node, "quiet",
		field{"wait", func(v *yaml.Node) { quiet.Wait = r.duration(v, "wait", 0) }},
		field{"max_temperature", func(v *yaml.Node) { quiet.MaxTemperatureC = float64(r.whole(v, "max_temperature", 1, 150)) }},
		field{"retries", func(v *yaml.Node) { quiet.Retries = r.whole(v, "retries", 0, 10) }},
	)
}

// usersCommand reads an argument list, or a line for the shell. Nothing is ever
// put into that line, so it holds only what the file's author wrote.
func (r *reader) usersCommand(node *yaml.Node, what string) []string {
	if node.Kind == yaml.SequenceNode {
		return r.arguments(node, what)
	}
	return []string{"sh", "-ec", r.withoutSecret(node, r.anyText(node, what))}
}

func (r *reader) arguments(node *yaml.Node, what string) (argv []string) {
	for _, item := range r.items(node, what) {
		argv = append(argv, r.anyText(item, "an argument of "+what))
		r.withoutSecret(item, strings.Join(argv[max(0, len(argv)-2):], " "))
	}
	return argv
}

func (r *reader) withoutSecret(node *yaml.Node, text string) string {
	flag := ""
	for word := range strings.FieldsSeq(text) {
		// A variable or a file that holds the secret is what the message asks for.
		isSecret := !strings.ContainsAny(word, "$`") && process.IsCredential(flag, word)
		if flag = ""; strings.HasPrefix(word, "-") {
			flag = word
		}
		if !isSecret {
			continue
		}
		r.fail(node.Line, "this looks like it holds a password or a token, and a sweep is stored with its receipts; keep the secret in a file that the program reads")
	}
	return text
}

func (r *reader) command(node *yaml.Node) {
	if node.Kind != yaml.SequenceNode {
		r.fail(node.Line, `command is a list of arguments and never a shell line; write it as ["{build}", "--size", "{size}"]`)
	}
	r.sweep.command = r.arguments(node, "command")
}

func (r *reader) repository(node *yaml.Node) {
	repo := &Repository{Timeout: BuildTimeout}
	r.fields(node, "repository",
		field{"path", func(v *yaml.Node) { repo.Location = absolute(r.sweep.Dir, r.text(v, "path")) }},
		field{"url", func(v *yaml.Node) {
			if repo.Location != "" {
				r.fail(v.Line, `repository has both "path" and "url"; keep one`)
			}
			repo.Location = r.withoutSecret(v, r.text(v, "url"))
		}},
		field{"build", func(v *yaml.Node) { repo.Build = r.usersCommand(v, "build") }},
		field{"makes", func(v *yaml.Node) {
			if repo.Makes = r.text(v, "makes"); !filepath.IsLocal(repo.Makes) {
				r.fail(v.Line, "makes has to be a path inside the checkout, such as build/bin/llama-bench")
			}
		}},
		field{"timeout", func(v *yaml.Node) { repo.Timeout = r.duration(v, "timeout", time.Millisecond) }},
	)
	if repo.Location == "" || repo.Build == nil || repo.Makes == "" {
		r.fail(node.Line, `repository needs "path" or "url", "build" (the command) and "makes" (the file that it makes)`)
	}
	r.sweep.Repository = repo
	r.sweep.Builds = []Build{{Ref: "HEAD"}}
}

func (r *reader) builds(node *yaml.Node) {
	s := r.sweep
	s.Builds = nil
	defer func() { markSideBySide(s.Builds) }()
	if node.Kind != yaml.MappingNode {
		for _, name := range r.texts(node, "builds") {
			if slices.ContainsFunc(s.Builds, func(b Build) bool { return b.Name == name }) {
				r.fail(node.Line, "builds has %q twice; remove one", name)
			}
			s.Builds = append(s.Builds, s.buildAt(name, name, s.Dir))
		}
		return
	}
	r.entries(node, "builds", func(key, value *yaml.Node) {
		if value.Kind != yaml.MappingNode {
			s.Builds = append(s.Builds, s.buildAt(key.Value, r.text(value, "build "+key.Value), s.Dir))
			return
		}
		build := Build{Name: key.Value}
		r.fields(value, "a build", field{"ref", func(v *yaml.Node) { build.Ref = r.text(v, "ref") }})
		if build.Ref == "" || s.Repository == nil {
			r.fail(key.Line, `build %s needs a path, or {ref: REF} and a "repository" in the sweep`, key.Value)
		}
		s.Builds = append(s.Builds, build)
	})
}

func (r *reader) models(node *yaml.Node) {
	s := r.sweep
	add := func(at *yaml.Node, source models.Source) { s.models = append(s.models, model{source, at.Line}) }
	for _, item := range r.items(node, "model") {
		if item.Kind != yaml.MappingNode {
			add(item, models.Source{Path: r.text(item, "model")})
			continue
		}
		given := r.fields(item, "model",
			field{"from", func(v *yaml.Node) {
				for _, from := range r.texts(v, "from") {
					add(v, models.Source{From: from})
				}
			}},
			field{"shape", func(v *yaml.Node) {
				for _, name := range r.texts(v, "shape") {
					shape, err := models.ShapeNamed(name)
					r.check(v, err)
					add(v, models.Source{Shape: shape.Name})
				}
			}},
		)
		if len(given) != 1 {
			r.fail(item.Line, "model is a path, {from: FILE} or {shape: NAME}; choose one")
		}
	}
}

func (r *reader) tests(node *yaml.Node) {
	r.check(node, r.sweep.setTests(r.texts(node, "tests")))
}

func (r *reader) axes(node *yaml.Node, what, prefix string) {
	r.entries(node, what, func(key, value *yaml.Node) {
		names := joinedKeys(prefix, key.Value)
		for _, name := range names {
			if i := r.sweep.axisNamed(name); i >= 0 {
				r.fail(key.Line, "%s is already set on line %d; keep one of the two", name, r.sweep.axes[i].line)
			}
		}
		r.check(key, r.sweep.setAxes(names, r.axisValues(value, strings.Join(names, ",")), key.Line))
	})
}

func (r *reader) axisValues(node *yaml.Node, key string) (values []string) {
	for _, item := range r.items(node, key) {
		values = append(values, r.anyText(item, key))
	}
	return values
}

func (r *reader) tags(node *yaml.Node) {
	r.entries(node, "tags", func(key, value *yaml.Node) {
		r.check(key, r.sweep.Tag(key.Value, r.text(value, "the tag "+key.Value)))
	})
}

func (r *reader) excludes(node *yaml.Node) {
	if isNull(node) || node.Kind == yaml.SequenceNode && len(node.Content) == 0 {
		return
	}
	for _, item := range r.items(node, "exclude") {
		var excluded exclusion
		r.entries(item, "an exclusion", func(key, value *yaml.Node) {
			part, err := r.sweep.excluded(normalKey(key.Value), r.axisValues(value, key.Value))
			r.check(key, err)
			excluded = append(excluded, part)
		})
		if len(excluded) == 0 {
			r.fail(item.Line, "an empty exclusion would drop every cell; name a key and its value")
		}
		r.sweep.excludes = append(r.sweep.excludes, excluded)
	}
}
