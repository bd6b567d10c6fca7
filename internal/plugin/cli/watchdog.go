package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// longestSilence is twice the time for which a busy API server queues a request before it turns it away.
	longestSilence = 30 * time.Second
	// slowAfter is how long a request may be silent before the user is told.
	slowAfter = 5 * time.Second
)

// A watchdog ends a whole command when one request hangs. A timeout on each request would not do: commands carry on
// after many failed reads, and would wait for each in turn.
type watchdog struct {
	// limit is 0 for none. It bounds a whole request if whole is set, and otherwise each silence within one.
	limit time.Duration
	whole bool
	// command ends with giveUp.
	command  context.Context
	giveUp   func()
	progress *progress
	received atomic.Int64
}

// watchRequests puts a watchdog into config, and returns the context that it ends. timeoutGiven says that
// config.Timeout is the user's, which has kubectl's meaning.
func watchRequests(ctx context.Context, config *rest.Config, timeoutGiven bool, progress *progress) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{limit: longestSilence, whole: timeoutGiven, command: ctx, progress: progress}
	cause := fmt.Errorf("the API server at %s sent nothing for %s: check the connection, or allow more with --request-timeout", config.Host, w.limit)
	if timeoutGiven {
		w.limit = config.Timeout
		cause = fmt.Errorf("the API server at %s did not answer within the --request-timeout of %s", config.Host, w.limit)
		// The watchdog must come before the client's own timeout. With none at all, discovery would set its own.
		config.Timeout *= 2
	}
	w.giveUp = func() { cancel(cause) }
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchedTransport{next, w} })
	return ctx
}

type watchedTransport struct {
	next http.RoundTripper
	*watchdog
}

func (t watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// Discovery does not pass the command's context on.
	ctx, cancel := context.WithCancel(request.Context())
	watched := t.watch(cancel)
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		watched.end()
		return nil, err
	}
	watched.heard()
	watched.body, response.Body = response.Body, watched
	return response, nil
}

// A watchedRequest lasts until the body of its response is closed.
type watchedRequest struct {
	*watchdog
	body           io.ReadCloser
	slow, deadline *time.Timer
	end            func()
}

func (w *watchdog) watch(cancel context.CancelFunc) *watchedRequest {
	r := &watchedRequest{watchdog: w}
	notice, giveUp, wait := "Waiting for the API server", func() {}, slowAfter
	if w.limit > 0 {
		notice, giveUp, wait = fmt.Sprintf("%s, for up to %s (--request-timeout)", notice, w.limit), w.giveUp, min(wait, w.limit/2)
	}
	r.slow = time.AfterFunc(wait, func() { w.progress.reportSlow(notice) })
	r.deadline = time.AfterFunc(w.limit, giveUp)
	detach := context.AfterFunc(w.command, cancel)
	r.end = func() {
		r.slow.Stop()
		r.deadline.Stop()
		detach()
		cancel()
	}
	return r
}

func (r *watchedRequest) heard() {
	r.slow.Reset(slowAfter)
	if !r.whole {
		r.deadline.Reset(r.limit)
	}
}

func (r *watchedRequest) Read(into []byte) (int, error) {
	n, err := r.body.Read(into)
	if n > 0 {
		r.heard()
		r.progress.report(fmt.Sprintf("Reading the cluster: %.1f MB", float64(r.received.Add(int64(n)))/1e6))
	}
	return n, err
}

func (r *watchedRequest) Close() error {
	defer r.end()
	return r.body.Close()
}
