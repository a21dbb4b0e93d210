// Package server puts load on anything that serves an OpenAI-style API. A launch
// is the replicate, and its requests are the samples.
package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/suggest"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/llamabench"
	"github.com/benchd-dev/benchd/runners/process"
)

const program = "llama-server"

// loadKeys are benchd's to apply, and serverKeys llama-server's.
var (
	loadKeys   = []string{"users", "rate", "requests", "api", "prompt_cache", "allow_short"}
	serverKeys = append(llamabench.SharedKeys(), "n_parallel", "n_ctx")
)

// Kind is the runner server.
var Kind = runners.Kind{
	Name: "server", Program: program, Keys: slices.Concat(loadKeys, serverKeys, []string{"url"}), Metrics: metrics,
	New: func() runners.Runner { return &runner{usages: llama.Usages{}, nonce: rand.Uint64()} },
	Listing: func(path string) runners.Listing {
		if strings.HasSuffix(path, program) {
			return runners.Steered
		}
		return runners.NoListing
	},
}

const mostUsers, mostRequests = 4096, 100_000

// A runner serves one run.
type runner struct {
	usages llama.Usages
	// A server that outlives a launch must never see a prompt twice, so its prompts come of nonce and its count of uses.
	nonce uint64
	mutex sync.Mutex
	uses  map[string]uint64
}

func (*runner) Setting(key, value string) (string, error) {
	switch key {
	case "users", "n_parallel":
		return runners.Whole(key, value, 1, mostUsers)
	case "requests":
		return runners.Whole(key, value, 1, mostRequests)
	case "n_ctx":
		return runners.Whole(key, value, 256, 1<<30)
	case "prompt_cache", "allow_short":
		return runners.Switch(key, value)
	case "api":
		if value = strings.ToLower(value); value != "chat" && value != "completions" {
			return "", fmt.Errorf("api cannot be %q; choose from completions, chat", value)
		}
		return value, nil
	case "rate":
		rate, err := strconv.ParseFloat(value, 64)
		if err != nil || !(rate >= 0.001 && rate <= 10_000) {
			return "", fmt.Errorf("rate cannot be %q; write the requests a second, from 0.001 to 10000", value)
		}
		return strconv.FormatFloat(rate, 'f', -1, 64), nil
	}
	if llama.IsShared(key) {
		return llamabench.SharedSetting(key, value, nil)
	}
	return value, receipts.CheckKey(key) // Check sees to it that the command takes it
}

func (*runner) Test(name string) (string, error) {
	test, err := formats.ParseLlamaBenchTest(name)
	if err != nil || test.Depth != 0 {
		return "", fmt.Errorf("%q is no test of a server; write the tokens of each prompt and reply, as in pp512+tg128", name)
	}
	return test.String(), nil
}

func (*runner) Check(cell runners.Cell) *runners.Fault {
	isOwn := cell.URL == "" && len(cell.Command) == 0
	for _, key := range cell.Settings.Keys() {
		switch isServers := slices.Contains(serverKeys, key) || strings.HasPrefix(key, "-"); {
		case slices.Contains(loadKeys, key), slices.Contains(cell.Placeholders, key), isOwn && isServers:
		case isServers:
			return &runners.Fault{Key: key, Message: fmt.Sprintf("%s would not reach a server that benchd does not start as %s; put {%[1]s} in the command, or remove it", key, program)}
		default:
			return &runners.Fault{Key: key, Message: fmt.Sprintf("unknown key %q; %s", key, suggest.Hint(key, slices.Concat(loadKeys, serverKeys)))}
		}
	}
	switch load := loadOf(cell.Settings, formats.LlamaBenchTest{}); {
	case cell.Settings["users"] != "" && cell.Settings["rate"] != "":
		return &runners.Fault{Key: "rate", Message: `the load is a number of "users" or a "rate"; keep one`}
	case load.requests < load.users:
		return &runners.Fault{Key: "requests", Message: fmt.Sprintf("%d requests cannot keep %d users busy; raise requests, or leave it out", load.requests, load.users)}
	case len(cell.Command) > 0 && !slices.Contains(cell.Placeholders, "port"):
		return &runners.Fault{Key: "command", Message: `benchd chooses the server's port; put {port} in the command, or in a variable under "env"`}
	case isOwn:
		return llamabench.Kind.New().Check(cell)
	}
	return nil
}

// Plan gives each test a launch.
func (r *runner) Plan(ctx context.Context, cell runners.Cell) (launches []runners.Launch) {
	for _, name := range lo.CoalesceSliceOrEmpty(cell.Tests, []string{"pp512+tg128"}) {
		test, _ := formats.ParseLlamaBenchTest(name) // Test has checked it
		settings, launch := cell.Settings.With(), runners.Launch{Argv: cell.Command}
		if cell.URL == "" && len(cell.Command) == 0 {
			settings = receipts.Conditions{"n_parallel": "4"}.With(cell.Placed())
			slots, _ := strconv.Atoi(settings["n_parallel"])
			// The template of a chat takes some tokens too.
			launch = llamaServer(r.usages.Of(ctx, cell.Program, cell.Env), cell, settings, slots, test.Prompt+test.Generated+64)
		}
		if settings["rate"] == "" {
			settings["users"] = cmp.Or(settings["users"], "1")
		}
		launch.Conditions = runners.ConditionsOf(settings)
		launch.Conditions.Set("url", cell.URL)
		l := loadOf(settings, test)
		for _, metric := range metrics {
			if l.reply > 1 || !strings.HasPrefix(metric, "tpot") {
				launch.Rows = append(launch.Rows, runners.Row{Metric: metric, Better: directionOf(metric), Conditions: receipts.Conditions{"test": name}})
			}
		}
		planned := launch
		launch.Prepare = func(context.Context) (runners.Launch, error) { return r.prepare(cell, planned, l) }
		launches = append(launches, launch)
	}
	return launches
}

// llamaServer returns a launch with room for so many tokens in each slot.
func llamaServer(usage llama.Usage, cell runners.Cell, settings receipts.Conditions, slots, tokens int) runners.Launch {
	arguments, lacking := usage.Arguments(settings)
	cells := cmp.Or(settings["n_ctx"], strconv.Itoa(slots*(tokens/256+1)*256))
	launch := runners.Launch{Env: llama.Variables(cell.Env, settings["n_threads"]), Argv: slices.Concat(
		[]string{cell.Program, "-m", cell.Model, "--host", "127.0.0.1", "--port", "{port}", "-c", cells, "-np", strconv.Itoa(slots)}, arguments, usage.Pinning(cell.Devices()))}
	// Saving each prompt for later takes time, and serves none of benchd's.
	if usage.Has("--cache-ram") && settings["prompt_cache"] != "on" && settings["--cache-ram"] == "" {
		launch.Argv = append(launch.Argv, "--cache-ram", "0")
	}
	if lacking != nil {
		launch.Skip = lacking.Error()
	}
	return launch
}

// onFreePort fills in {port}, and returns the server's address.
func onFreePort(launch *runners.Launch, env []string) (address string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("no port is free for the server: %w", err)
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	fill := func(text string, _ int) string { return strings.ReplaceAll(text, "{port}", port) }
	withPort := lo.Filter(env, func(variable string, _ int) bool { return strings.Contains(variable, "{port}") })
	launch.Argv, launch.Env = lo.Map(launch.Argv, fill), slices.Concat(launch.Env, lo.Map(withPort, fill))
	return "http://127.0.0.1:" + port, listener.Close()
}

func (r *runner) prepare(cell runners.Cell, launch runners.Launch, l load) (runners.Launch, error) {
	c := newClient(cell.URL, l.api)
	// A server that was given a file says what it calls it.
	_, notAFile := os.Stat(cell.Model)
	if c.hasFile = notAFile == nil && cell.URL == ""; !c.hasFile {
		c.model = cell.Model
	}
	if cell.URL == "" {
		address, err := onFreePort(&launch, cell.Env)
		if err != nil {
			return launch, err
		}
		c.base, c.starting = address+"/v1", true
	} else {
		c.key = strings.TrimSpace(os.Getenv("BENCHD_API_KEY"))
		l.seed = [2]uint64{r.nonce, r.use(cell.URL + " " + cell.Model)}
	}
	var measured measurement
	launch.Drive = func(ctx context.Context, _ process.Child) {
		defer c.http.CloseIdleConnections()
		if measured = l.apply(ctx, c); measured.fault() != nil {
			awaitExit(ctx, c.starting)
		}
	}
	launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
		return measured.results(launch.Rows, cell.SLO, outcome), nil
	}
	return launch, nil
}

func (r *runner) use(server string) uint64 {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.uses == nil {
		r.uses = map[string]uint64{}
	}
	r.uses[server]++
	return r.uses[server]
}

func loadOf(settings receipts.Conditions, test formats.LlamaBenchTest) load {
	const shortestPrompt = 8
	l := load{
		prompt: cmp.Or(test.Prompt, shortestPrompt), reply: max(test.Generated, 1),
		api: settings["api"], cached: settings["prompt_cache"] == "on", allowShort: settings["allow_short"] == "on",
	}
	// Setting has checked these.
	l.users, _ = strconv.Atoi(settings["users"])
	l.rate, _ = strconv.ParseFloat(settings["rate"], 64)
	l.requests, _ = strconv.Atoi(settings["requests"])
	l.users = max(l.users, 1)
	l.requests = cmp.Or(l.requests, max(32, 4*l.users, int(math.Ceil(4*l.rate))))
	return l
}
