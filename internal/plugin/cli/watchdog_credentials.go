package cli

import (
	"context"
	"net/http"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
)

// watchCredentials covers the time before a request is sent. client-go gets credentials outside the transports that a
// config wraps, so this must be called after the last of those is added.
func (w *watchdog) watchCredentials(config *rest.Config) {
	if config.ExecProvider != nil {
		// A plugin may be waiting for the user to log in, so it has no limit, and nothing is drawn over its prompt.
		w.progress.report("")
		notice := "Waiting for the kubeconfig's credential plugin, " + filepath.Base(config.ExecProvider.Command)
		time.AfterFunc(slowAfter, func() {
			if !w.sent.Load() {
				w.progress.printOnce(notice)
			}
		})
	}
	if config.AuthProvider == nil || config.AuthProvider.Name != "oidc" || config.ExecProvider != nil {
		return
	}
	provider, err := rest.GetAuthProvider(config.Host, config.AuthProvider, config.AuthConfigPersister)
	if err != nil {
		// Making a client meets the same error, and reports it.
		return
	}
	issuer := w.silenceOf("the OIDC issuer", config.AuthProvider.Config["idp-issuer-url"])
	config.AuthProvider = nil
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return refreshingTransport{provider.WrapTransport(next), issuer, w}
	})
}

// refreshingTransport watches a transport that may first have to refresh its token.
type refreshingTransport struct {
	next   http.RoundTripper
	issuer *delay
	*watchdog
}

// refreshKey holds, in a request's context, the watch on its token.
type refreshKey struct{}

func (t refreshingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	refresh := t.watch(t.issuer, func() {})
	defer refresh.end()
	// Nothing can cancel a refresh, so one that hangs is left behind.
	var response *http.Response
	done := make(chan error, 1)
	go func() {
		var err error
		//nolint:bodyclose // The caller closes it.
		response, err = t.next.RoundTrip(request.WithContext(context.WithValue(request.Context(), refreshKey{}, refresh)))
		done <- err
	}()
	select {
	case err := <-done:
		return response, err
	case <-t.command.Done():
		return nil, t.command.Err()
	}
}

// authenticated is told of each request that has its credentials.
func (w *watchdog) authenticated(request *http.Request) {
	w.sent.Store(true)
	if refresh, watched := request.Context().Value(refreshKey{}).(*watchedRequest); watched {
		refresh.end()
	}
}
