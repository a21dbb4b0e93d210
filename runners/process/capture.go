package process

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

const (
	// OutputLimit is how much of each stream is kept: half from its start and
	// half from its end.
	OutputLimit = 2 << 20
	// floodLimit is how much a stream may carry before the child is stopped.
	floodLimit = 1 << 30
	timedLines = 1000
)

// A capture reads one of a child's streams into bounded memory.
type capture struct {
	pipe       *os.File
	done       chan struct{}
	flooded    func()
	head, tail []byte
	total      int64
	lineTimes  []time.Time
}

// startCaptured uses pipes of its own because those of os/exec make Wait wait
// for every descendant that holds them.
func startCaptured(cmd *exec.Cmd, flooded func()) (stdout, stderr *capture, err error) {
	var captures [2]*capture
	for i, stream := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, nil, err
		}
		defer writer.Close()
		c := &capture{pipe: reader, done: make(chan struct{}), flooded: flooded}
		captures[i], *stream = c, writer
		go func() {
			defer close(c.done)
			defer reader.Close()
			_, _ = io.Copy(c, reader) // ends at the last writer's exit or at the deadline
		}()
	}
	return captures[0], captures[1], cmd.Start()
}

func (c *capture) Write(p []byte) (int, error) {
	const half = OutputLimit / 2
	if c.total += int64(len(p)); c.total > floodLimit {
		c.flooded()
	}
	for range min(bytes.Count(p, []byte{'\n'}), timedLines-len(c.lineTimes)) {
		c.lineTimes = append(c.lineTimes, time.Now())
	}
	room := min(half-len(c.head), len(p))
	c.head = append(c.head, p[:room]...)
	c.tail = append(c.tail, p[room:]...)
	if len(c.tail) > 2*half {
		c.tail = c.tail[:copy(c.tail, c.tail[len(c.tail)-half:])]
	}
	return len(p), nil
}

func (c *capture) endsWithin(limit time.Duration) bool {
	select {
	case <-c.done:
		return true
	case <-time.After(limit):
		return false
	}
}

func (c *capture) finish(deadline time.Time) (output string, cut bool) {
	_ = c.pipe.SetReadDeadline(deadline) // fails if the pipe is read to its end already
	<-c.done
	if c.total <= OutputLimit {
		return string(c.head) + string(c.tail), false
	}
	return fmt.Sprintf("%s\n[benchd left out %d bytes]\n%s", c.head, c.total-OutputLimit, c.tail[len(c.tail)-OutputLimit/2:]), true
}
