package cli

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plumbline/plumbline/internal/text"
)

// progress tells stderr what a command is at. A terminal keeps the latest step on one line. Anything else, such as
// the log of a CI job, is told only that the API server is slow. Its methods may be called from any goroutine.
type progress struct {
	out      io.Writer
	terminal bool
	step     atomic.Value
	// slowOnce keeps a log to one line, and to none after stop.
	slowOnce sync.Once
	stopped  chan struct{}
	drawing  sync.WaitGroup
}

// startProgress draws nothing until a run has taken delay.
func startProgress(out io.Writer, terminal bool, delay time.Duration) *progress {
	p := &progress{out: out, terminal: terminal, stopped: make(chan struct{})}
	p.report("Reading the cluster")
	if terminal {
		p.drawing.Go(func() { p.draw(delay) })
	}
	return p
}

// report takes "" for a step that has the terminal to itself.
func (p *progress) report(step string) { p.step.Store(step) }

func (p *progress) reportSlow(step string) {
	p.report(step)
	if !p.terminal {
		p.printOnce(step)
	}
}

func (p *progress) printOnce(line string) { p.slowOnce.Do(func() { _, _ = fmt.Fprintln(p.out, line) }) }

// stop must be called before anything else is printed.
func (p *progress) stop() {
	p.slowOnce.Do(func() {})
	close(p.stopped)
	p.drawing.Wait()
}

func (p *progress) draw(delay time.Duration) {
	const clearLine, interval, width = "\r\x1b[K", 200 * time.Millisecond, 70
	for wait, drawn := delay, ""; ; wait = interval {
		select {
		case <-p.stopped:
			_, _ = fmt.Fprint(p.out, drawn)
			return
		case <-time.After(wait):
			if step := p.step.Load().(string); step != "" {
				drawn = clearLine
				_, _ = fmt.Fprint(p.out, clearLine, text.Line(step, width))
			}
		}
	}
}
