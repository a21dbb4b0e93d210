package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A load is so many requests, from users who each wait for their reply, or arriving at random at a rate.
type load struct {
	users, requests int
	rate            float64
	// prompt and reply are in tokens.
	prompt, reply      int
	api                string
	cached, allowShort bool
	seed               [2]uint64
}

// words are short, so that any tokenizer makes few tokens of each.
var words = strings.Fields(`a an as at be by do go he if in is it me my no of on or so to up us we age air all and any arm art bad bag bed big box boy but buy can car cat cup cut day
	dog dry ear eat egg end eye far few fly for fun get gun hat her him hit hot how ice job key law leg let lie lot low man map may new not now off oil old one our out own pay put
	red run say sea see set she sit six sky son sun tax tea ten the top try two use war way who why win yes yet you`)

// text returns the same n words in another order each time, so that it has the same tokens but no prefix in any cache.
func text(n int, random *rand.Rand) string {
	chosen := make([]string, n)
	for i, at := range random.Perm(n) {
		chosen[i] = words[at*37%len(words)]
	}
	return strings.Join(chosen, " ")
}

// apply waits for the server, warms it up, and loads it.
func (l load) apply(ctx context.Context, c *client) (m measurement) {
	m.load = l
	warming := rand.New(rand.NewPCG(l.seed[0], ^l.seed[1]))
	length, err := l.warmUp(ctx, c, warming)
	if m.unready = err; err != nil {
		return m
	}
	m.build = c.build(ctx)
	random, bodies := rand.New(rand.NewPCG(l.seed[0], l.seed[1])), make([][]byte, l.requests)
	for i := range bodies {
		if bodies[i] = bodies[0]; i == 0 || !l.cached {
			bodies[i] = c.body(text(length, random), l.reply, l.cached)
		}
	}
	// This opens the connections, and has the server run a batch.
	var users sync.WaitGroup
	for range l.users {
		body := c.body(text(min(length, 8), warming), min(l.reply, 2), false)
		if l.cached {
			body = bodies[0]
		}
		users.Go(func() { c.complete(ctx, body, time.Now()) })
	}
	users.Wait()

	m.replies, m.began = make([]reply, l.requests), time.Now()
	lag := watchLag()
	if l.rate > 0 {
		for i, at := range l.arrivals() {
			due := m.began.Add(at)
			select {
			case <-ctx.Done():
			case <-time.After(time.Until(due)):
			}
			users.Go(func() { m.replies[i] = c.complete(ctx, bodies[i], due) })
		}
	} else {
		var taken atomic.Int64
		for range l.users {
			users.Go(func() {
				for i := taken.Add(1) - 1; i < int64(l.requests); i = taken.Add(1) - 1 {
					m.replies[i] = c.complete(ctx, bodies[i], time.Now())
				}
			})
		}
	}
	users.Wait()
	m.lags, m.api = lag(), c.api
	return m
}

// arrivals are those of a Poisson process that happens to have the rate exactly. They are the same in every launch.
func (l load) arrivals() []time.Duration {
	random, times := rand.New(rand.NewPCG(1, 2)), make([]float64, l.requests+1)
	for i := range l.requests {
		times[i+1] = times[i] + random.ExpFloat64()
	}
	arrivals := make([]time.Duration, l.requests)
	for i := range arrivals {
		arrivals[i] = time.Duration(times[i] / times[l.requests] * float64(l.requests) / l.rate * float64(time.Second))
	}
	return arrivals
}

// watchLag times how late this process wakes. Each time that it takes from the network is about as late.
func watchLag() (stop func() []float64) {
	const every = 5 * time.Millisecond
	var lags []float64
	var stopped atomic.Bool
	var watching sync.WaitGroup
	watching.Go(func() {
		for !stopped.Load() {
			began := time.Now()
			time.Sleep(every)
			lags = append(lags, milliseconds(time.Since(began)-every))
		}
	})
	return func() []float64 {
		stopped.Store(true)
		watching.Wait()
		return lags
	}
}

// warmUp settles how to talk to the server, and returns how many words make a prompt of the load's length.
func (l load) warmUp(ctx context.Context, c *client, random *rand.Rand) (length int, err error) {
	if c.model == "" {
		var list struct{ Data []struct{ ID string } }
		// A server without such a list takes any name.
		if err := c.until(ctx, func() error { return c.ask(ctx, "/models", nil, &list) }); err != nil && (ctx.Err() != nil || isUnanswered(err)) {
			return 0, err
		}
		if c.model = "model"; len(list.Data) > 0 {
			c.model = list.Data[0].ID
		}
	}
	tokensOf := func(words int) (tokens int, err error) {
		err = c.until(ctx, func() error {
			r := c.complete(ctx, c.body(text(words, random), min(l.reply, 4), false), time.Now())
			tokens = r.promptTokens
			return r.err
		})
		return tokens, err
	}
	length = max(1, l.prompt/4)
	tokens, err := tokensOf(length)
	if status := statusOf(err); c.api == "" && (status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented) {
		c.api = "chat"
		tokens, err = tokensOf(length)
	}
	if status := statusOf(err); status == http.StatusBadRequest || status == http.StatusUnprocessableEntity {
		c.plain = true
		tokens, err = tokensOf(length)
	}
	if status := statusOf(err); (status == http.StatusUnauthorized || status == http.StatusForbidden) && !c.starting {
		err = fmt.Errorf("%w; set BENCHD_API_KEY to its key", err)
	}
	c.api = cmp.Or(c.api, "completions")
	best, off, tried := length, math.MaxInt, map[int]bool{}
	for err == nil && tokens > 0 {
		if tried[length] = true; max(tokens-l.prompt, l.prompt-tokens) < off {
			best, off = length, max(tokens-l.prompt, l.prompt-tokens)
		}
		// No word has fewer tokens than one.
		length = min(max(1, length+int(math.Round(float64((l.prompt-tokens)*length)/float64(tokens)))), l.prompt)
		if tried[length] || len(tried) == 8 || off*200 < l.prompt {
			break
		}
		tokens, err = tokensOf(length)
	}
	if err != nil && !errors.Is(err, errNoUsage) && len(tried) > 0 {
		err = fmt.Errorf("a prompt of %d tokens failed: %w", l.prompt, err)
	}
	return best, err
}
