package sweep

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners/models"
)

func (s *Sweep) isOfServers() bool { return s.Runner.Metrics != nil }

var errNoServer = errors.New(`only a sweep of servers has this key; add "runner: server"`)

func (s *Sweep) setURL(text string) error {
	address, err := url.Parse(text)
	switch {
	case !s.isOfServers():
		return errNoServer
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return errors.New("url is where the server's API begins; write one such as http://127.0.0.1:8000/v1")
	case address.User != nil || address.RawQuery != "":
		return errors.New("the url has a password or a query, which would be stored in receipts; put a key in BENCHD_API_KEY")
	}
	// Which GPU answers is not known.
	s.URL, s.Devices = strings.TrimRight(text, "/"), [][]string{{"cpu"}}
	return nil
}

func (r *reader) slo(node *yaml.Node) {
	s := r.sweep
	if !s.isOfServers() {
		r.check(node, errNoServer)
	}
	s.SLO = map[string]float64{}
	r.entries(node, "slo", func(key, value *yaml.Node) {
		metric := strings.ToLower(key.Value)
		limit, err := strconv.ParseFloat(r.text(value, metric), 64)
		switch s.SLO[metric] = limit; {
		case !slices.Contains(s.Runner.Metrics, metric):
			r.fail(key.Line, "unknown metric %q; %s", key.Value, suggest.Hint(metric, s.Runner.Metrics))
		case err != nil || !(limit > 0) || math.IsInf(limit, 0):
			r.fail(value.Line, "%s cannot be %q; write a number above 0, without a unit", metric, value.Value)
		}
	})
}

// servedName returns what a server calls the model, if that is no GGUF file for benchd to find or make.
func (s *Sweep) servedName(m model, point receipts.Conditions) string {
	name := fill(m.Path, point)
	if !s.isOfServers() || s.URL == "" && (len(s.command) == 0 || models.IsRemote(name) || strings.HasSuffix(name, ".gguf")) {
		return ""
	}
	if info, err := os.Stat(absolute(s.Dir, name)); s.URL == "" && err == nil && !info.IsDir() {
		return ""
	}
	return name
}

func (s *Sweep) checkServer() error {
	for _, key := range []string{"builds", "repository", "command", "devices"} {
		if s.URL != "" && s.lines[key] != 0 {
			return s.ErrorAt(key, fmt.Errorf(`the server at "url" is running already, so it has no %q; remove one of the two`, key))
		}
	}
	for _, m := range s.models {
		if s.URL != "" && m.Path == "" {
			return s.errorf(m.line, `with a "url", the model is its name on that server`)
		}
	}
	return nil
}
