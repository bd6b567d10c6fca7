package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// longestSilence is twice the time for which a busy API server queues a request before it turns it away.
	longestSilence = 30 * time.Second
	// slowAfter is how long a request may be silent before the user is told.
	slowAfter = 5 * time.Second
	// mostRetries is client-go's own number.
	mostRetries = 10
)

// A watchdog ends a whole command when one request hangs. A timeout on each request would not do: commands carry on
// after many failed reads, and would wait for each in turn.
type watchdog struct {
	// limit is 0 for none. It bounds a whole request if whole is set, and otherwise each silence within one.
	limit time.Duration
	whole bool
	// command ends with giveUp.
	command  context.Context
	giveUp   context.CancelCauseFunc
	progress *progress
	host     string
	received atomic.Int64
	// sent is set once any request has had its credentials.
	sent atomic.Bool
}

// watchRequests puts a watchdog into config, and returns the context that it ends. timeoutGiven says that
// config.Timeout is the user's, which has kubectl's meaning.
func watchRequests(ctx context.Context, config *rest.Config, timeoutGiven bool, progress *progress) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{limit: longestSilence, whole: timeoutGiven, command: ctx, giveUp: cancel, progress: progress, host: config.Host}
	if timeoutGiven {
		w.limit = config.Timeout
		// The watchdog must come before the client's own timeout. With none at all, discovery would set its own.
		config.Timeout *= 2
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchedTransport{next, w} })
	w.watchCredentials(config)
	return ctx
}

// A delay is what a request is waiting for: the words for while it lasts, and the error for when it has lasted too long.
type delay struct {
	notice string
	cause  error
}

func (w *watchdog) silenceOf(server, address string) *delay {
	cause := fmt.Errorf("%s at %s sent nothing for %s: check the connection, or allow more with --request-timeout", server, address, w.limit)
	if w.whole {
		cause = fmt.Errorf("%s at %s did not answer within the --request-timeout of %s", server, address, w.limit)
	}
	return &delay{"Waiting for " + server, cause}
}

func (w *watchdog) refusal(status int) *delay {
	return &delay{"Waiting for the API server, which is busy", fmt.Errorf(
		"the API server at %s turned a request away for %s, with %d %s: try again later, or allow more with --request-timeout", w.host, w.limit, status, http.StatusText(status))}
}

type watchedTransport struct {
	next http.RoundTripper
	*watchdog
}

func (t watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.authenticated(request)
	// Discovery does not pass the command's context on.
	ctx, cancel := context.WithCancel(request.Context())
	watched := t.watch(t.silenceOf("the API server", t.host), cancel)
	response, err := t.persist(request.WithContext(ctx), watched)
	if err != nil {
		watched.end()
		return nil, err
	}
	watched.heard()
	watched.body, response.Body = response.Body, watched
	return response, nil
}

// persist makes the retries that the server asks for. client-go would, but its pauses are out of the watchdog's sight.
func (t watchedTransport) persist(request *http.Request, watched *watchedRequest) (*http.Response, error) {
	silence := watched.delay.Load()
	defer watched.delay.Store(silence)
	for retries := 0; ; retries++ {
		response, err := t.next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		pause, asked := retryAfter(response)
		if !asked || request.Body != nil && request.Body != http.NoBody {
			return response, nil
		}
		if retries == mostRetries {
			response.Header.Del("Retry-After")
			return response, nil
		}
		_ = response.Body.Close()
		watched.delay.Store(t.refusal(response.StatusCode))
		select {
		case <-request.Context().Done():
			return nil, request.Context().Err()
		case <-time.After(pause):
		}
	}
}

// retryAfter reads a response as client-go does.
func retryAfter(response *http.Response) (time.Duration, bool) {
	seconds, err := strconv.Atoi(response.Header.Get("Retry-After"))
	return time.Duration(seconds) * time.Second, err == nil && (response.StatusCode == http.StatusTooManyRequests || response.StatusCode >= http.StatusInternalServerError)
}

// A watchedRequest lasts until the body of its response is closed.
type watchedRequest struct {
	*watchdog
	delay          atomic.Pointer[delay]
	body           io.ReadCloser
	slow, deadline *time.Timer
	end            func()
}

func (w *watchdog) watch(first *delay, cancel context.CancelFunc) *watchedRequest {
	r := &watchedRequest{watchdog: w}
	r.delay.Store(first)
	bound, giveUp, wait := "", func() {}, slowAfter
	if w.limit > 0 {
		bound, wait = fmt.Sprintf(", for up to %s (--request-timeout)", w.limit), min(wait, w.limit/2)
		giveUp = func() { w.giveUp(r.delay.Load().cause) }
	}
	r.slow = time.AfterFunc(wait, func() { w.progress.reportSlow(r.delay.Load().notice + bound) })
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
