package cli

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/plumbline/plumbline/internal/text"
)

// showProgress keeps the latest step on one line of a terminal's stderr, once a run has taken a second.
// report may be called from any goroutine. Call stop before printing anything else.
func (a *app) showProgress() (stop func(), report func(step string)) {
	if !printers.IsTerminal(a.ErrOut) {
		return func() {}, func(string) {}
	}
	return progressLine(a.ErrOut, time.Second)
}

func progressLine(out io.Writer, delay time.Duration) (stop func(), report func(step string)) {
	const clearLine, interval, width = "\r\x1b[K", 200 * time.Millisecond, 70
	var step atomic.Value
	step.Store("Reading the cluster")
	var drawing sync.WaitGroup
	stopped := make(chan struct{})
	drawing.Go(func() {
		for wait, drawn := delay, ""; ; wait, drawn = interval, clearLine {
			select {
			case <-stopped:
				_, _ = fmt.Fprint(out, drawn)
				return
			case <-time.After(wait):
				_, _ = fmt.Fprint(out, clearLine, text.Line(step.Load().(string), width))
			}
		}
	})
	return sync.OnceFunc(func() { close(stopped); drawing.Wait() }), func(latest string) { step.Store(latest) }
}
