package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/benchd-dev/benchd/receipts"
	"github.com/benchd-dev/benchd/receipts/formats"
	"github.com/benchd-dev/benchd/receipts/stats"
	"github.com/benchd-dev/benchd/runners"
	"github.com/benchd-dev/benchd/runners/llama"
	"github.com/benchd-dev/benchd/runners/process"
)

const (
	// piece is how many tokens of a tg test one request generates, in the middle of the test's stretch.
	// The shorter it is, the less the machine changes within a pair.
	piece = 2
	// A test gets requests for timeOfATest in each round, within these bounds.
	timeOfATest                 = 1500 * time.Millisecond
	fewestOfASide, mostInARound = 3, 400
)

// NewResident returns what measures llama-bench's tests with the llama-server beside each build.
func NewResident() runners.Resident { return resident{llama.Usages{}} }

type resident struct{ usages llama.Usages }

func testsOf(launch runners.Launch) []formats.LlamaBenchTest {
	return lo.Map(launch.Tests(), func(name string, _ int) formats.LlamaBenchTest {
		test, _ := formats.ParseLlamaBenchTest(name) // the runner has checked it
		return test
	})
}

func (r resident) Plan(ctx context.Context, cell runners.Cell, like runners.Launch) (launch runners.Launch, _ string, err error) {
	if cell.Program, err = llama.Beside(cell.Program, program); err != nil {
		return launch, "", err
	}
	settings, tokens, skip := like.Conditions.With(cell.Settings, lo.PickByKeys(like.Conditions, cell.Settings.Keys())), 0, ""
	for _, test := range testsOf(like) {
		if tokens = max(tokens, test.Depth+test.Prompt+test.Generated+piece); test.Prompt > 0 && test.Generated > 0 {
			skip = test.String() + " has both a prompt and a reply"
		}
	}
	for _, key := range cell.Settings.Keys() {
		if !llama.IsShared(key) && key != "repetitions" {
			skip = program + " has no " + key
		}
	}
	launch = llamaServer(r.usages.Of(ctx, cell.Program, cell.Env), cell, settings, 1, tokens)
	launch.Skip, launch.Rows, launch.Warnings = cmp.Or(launch.Skip, skip), like.Rows, like.Warnings
	launch.Conditions = like.Conditions.With(receipts.Conditions{"resident": "on"})
	return launch, cell.Program, nil
}

// A side is one of the two servers of a round.
type side struct {
	client *client
	child  process.Child
	build  receipts.Conditions
	// loaded is closed once it answers, or never will.
	loaded chan struct{}
	fault  error
	// values holds each test's rate, and samples those of its requests.
	values  map[string]float64
	samples map[string][]float64
}

func (resident) Round(launches [2]runners.Launch, first int, random *rand.Rand) (round [2]runners.Side) {
	var sides [2]*side
	var measuring sync.Once
	for i := range sides {
		sides[i] = &side{client: newClient("", ""), loaded: make(chan struct{}), fault: errors.New("it did not start"), values: map[string]float64{}, samples: map[string][]float64{}}
	}
	for i, s := range sides {
		launch, settle := launches[i], sync.OnceFunc(func() { close(s.loaded) })
		launch.Drive = func(ctx context.Context, child process.Child) {
			defer s.client.http.CloseIdleConnections()
			s.child, s.client.starting = child, true
			if s.fault = s.client.until(ctx, func() error { return s.client.ask(ctx, "/health", nil, new(any)) }); s.fault != nil {
				s.fault = fmt.Errorf("the server never got ready: %w", s.fault)
				settle()
				return
			}
			s.build = s.client.build(ctx)
			child.Pause()
			settle()
			<-sides[1-i].loaded
			measuring.Do(func() {
				// Each would stay on a core of its own, and cores differ in speed for seconds at a time.
				if launches[0].Conditions["n_threads"] == "1" && launches[1].Conditions["n_threads"] == "1" {
					process.ShareOneCPU(sides[0].child, sides[1].child)
				}
				alternate(ctx, sides, testsOf(launch), random)
			})
			if child.Resume(); s.fault != nil {
				awaitExit(ctx, true)
			}
		}
		launch.Read = func(outcome process.Outcome) ([]runners.Result, []runners.Launch) {
			return s.results(launch.Tests(), outcome), nil
		}
		round[i] = runners.Side{Launch: launches[i], Leave: settle}
		round[i].Prepare = func(context.Context) (_ runners.Launch, err error) {
			if i != first {
				<-sides[first].loaded
			}
			s.client.base, err = onFreePort(&launch, nil)
			return launch, err
		}
	}
	return round
}

// alternate sends pairs of requests, each in random order, and keeps the other side's process
// stopped meanwhile, so that no thread of it spins. A side that fails leaves the rest to the other.
func alternate(ctx context.Context, sides [2]*side, tests []formats.LlamaBenchTest, random *rand.Rand) {
	for _, test := range tests {
		name, sent := test.String(), 0
		rate := func(s *side) (value float64) {
			if s.fault == nil {
				sent++
				value, s.fault = s.request(ctx, test, sent)
			}
			return value
		}
		// These fill the depth, and warm up.
		for _, i := range random.Perm(2) {
			rate(sides[i])
		}
		var changes []float64
		works := func() bool { return sides[0].fault == nil && sides[1].fault == nil }
		for began, pairs := time.Now(), 0; pairs < fewestOfASide || works() && sent < mostInARound && time.Since(began) < timeOfATest; pairs++ {
			var values [2]float64
			for _, i := range random.Perm(2) {
				if values[i] = rate(sides[i]); sides[i].fault == nil {
					sides[i].samples[name] = append(sides[i].samples[name], values[i])
				}
			}
			if works() {
				changes = append(changes, math.Log(values[1]/values[0]))
			}
		}
		if !works() {
			changes = []float64{0}
		}
		setValues(sides, name, stats.Centre(changes))
	}
}

// setValues puts the sides around their common level, so that their ratio is the change that the requests showed.
func setValues(sides [2]*side, test string, change float64) {
	var levels []float64
	for i, s := range sides {
		for _, value := range lo.Ternary(s.fault == nil, s.samples[test], nil) {
			levels = append(levels, math.Log(value)-stats.Sign(i == 1)*change/2)
		}
	}
	for i, s := range sides {
		if s.fault == nil {
			s.values[test] = math.Exp(stats.Median(levels) + stats.Sign(i == 1)*change/2)
		}
	}
}

// request returns the rate of one piece of a test, by the server's own clock. What lies before the piece stays in its cache.
func (s *side) request(ctx context.Context, test formats.LlamaBenchTest, number int) (float64, error) {
	// The context may be the other side's, whose death must not end this request.
	// One that hangs gets half of the time that is left, so that the other side is not blamed too.
	deadline, bounded := ctx.Deadline()
	if ctx = context.WithoutCancel(ctx); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	s.child.Resume()
	defer s.child.Pause()
	generated := min(test.Generated, piece)
	// Any vocabulary has these IDs, and they are no special tokens.
	prompt := lo.Times(test.Depth+cmp.Or(test.Prompt, 1+(test.Generated-generated)/2), func(i int) int { return 260 + i*31%211 })
	if test.Prompt > 0 {
		prompt[test.Depth] = 471 + (len(s.samples[test.String()])+lo.Ternary(number > 2, 1, 0))%29
	}
	// The first token comes of the prompt, and takes none of the time.
	body, _ := json.Marshal(map[string]any{
		"prompt": prompt, "n_predict": generated + 1, "ignore_eos": true, "temperature": 0, "top_k": 1, "cache_prompt": test.Prompt == 0 || test.Depth > 0,
		// llama-server fails a reply that is not UTF-8, and in the usual vocabularies this token is an ASCII letter.
		"logit_bias": map[int]int{68: 1000}, "response_fields": []string{"timings"},
	})
	var answer struct {
		Timings struct {
			PromptN     int     `json:"prompt_n"`
			PromptMS    float64 `json:"prompt_ms"`
			PredictedN  int     `json:"predicted_n"`
			PredictedMS float64 `json:"predicted_ms"`
		}
	}
	err := s.client.ask(ctx, "/completion", body, &answer)
	switch t := answer.Timings; {
	case err != nil && ctx.Err() != nil:
		return 0, fmt.Errorf(`it hung or is too slow in a request of %s; if it needs longer, raise "timeout"`, test)
	case err != nil:
		return 0, fmt.Errorf("a request of %s failed: %w", test, err)
	case test.Prompt > 0 && t.PromptMS > 0 && (t.PromptN == test.Prompt || number <= 2):
		return 1000 * float64(t.PromptN) / t.PromptMS, nil
	case test.Prompt == 0 && t.PredictedMS > 0 && t.PredictedN == generated+1:
		return 1000 * float64(generated) / t.PredictedMS, nil
	}
	return 0, fmt.Errorf("the server's timings are not those of %s, as when a model cannot keep a depth in its cache; leave out --resident", test)
}

func (s *side) results(tests []string, outcome process.Outcome) (results []runners.Result) {
	for _, test := range tests {
		value, measured := s.values[test]
		result := runners.Result{Receipt: receipts.Receipt{Value: &value, Samples: slices.Clone(s.samples[test]), Conditions: receipts.Conditions{"test": test}}}
		if !measured {
			result = runners.Failure(test, outcome, withEnding(s.fault, outcome).Error())
			result.OutOfMemory = strings.Contains(result.Reason, "out of memory") || strings.Contains(result.Reason, "SIGKILL")
		}
		result.Conditions = result.Conditions.With(s.build)
		results = append(results, result)
	}
	return results
}
