package prices

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

const (
	// longestSilence keeps a port-forward that hangs from costing a command 5 seconds.
	longestSilence = 4500 * time.Millisecond
	// longestFetch bounds one that trickles.
	longestFetch = time.Minute
)

// Open reads the argument of --prices: a file, or an http or https URL.
func Open(ctx context.Context, place string) (*List, error) {
	if !strings.HasPrefix(place, "http://") && !strings.HasPrefix(place, "https://") {
		file, err := os.Open(place)
		if err != nil {
			return nil, err
		}
		list, err := Parse(Given, file)
		return list, errors.Join(err, file.Close())
	}
	return fetch(ctx, Given, place, http.DefaultClient.Do)
}

// Endpoint is where a pod serves its metrics.
type Endpoint struct {
	Namespace, Pod string
	Port           int
}

// FromAny asks the pods side by side, and returns the prices of the first that has any.
func FromAny(ctx context.Context, config *rest.Config, pods []Endpoint) (*List, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := lo.Map(pods, func(pod Endpoint, _ int) <-chan lo.Tuple2[*List, error] {
		return lo.Async2(func() (*List, error) { return forward(ctx, config, pod) })
	})
	err := errors.New("no pod of the controller was seen to run")
	for i, result := range results {
		list, failure := (<-result).Unpack()
		if failure == nil {
			return list, nil
		}
		// The server's own words name the user, and may end up in a snapshot.
		if apierrors.IsForbidden(failure) {
			failure = errors.New("the port-forward is forbidden")
		}
		err = fmt.Errorf("pod %s: %w", pods[i].Pod, failure)
	}
	return nil, err
}

// forward reads the prices through a port-forward. That goes by way of the kubelet, whereas the API server's proxy
// needs a route to the pod's port, which the usual security groups do not allow.
func forward(ctx context.Context, config *rest.Config, to Endpoint) (*List, error) {
	return fetch(ctx, Controller, "http://localhost/metrics", func(request *http.Request) (*http.Response, error) {
		connection, err := dial(config, to)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(request.Context(), func() { _ = connection.Close() })
		return exchange(connection, to.Port, request)
	})
}

// dial tries WebSockets and then SPDY, as kubectl does. Some gateways pass only the one, and older servers only the other.
func dial(config *rest.Config, to Endpoint) (httpstream.Connection, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	address := core.RESTClient().Post().Namespace(to.Namespace).Resource("pods").Name(to.Pod).SubResource("portforward").URL()
	transport, upgrader, spdyErr := spdy.RoundTripperFor(config)
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err = cmp.Or(spdyErr, err); err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	connection, _, err := portforward.NewFallbackDialerForStreaming(tunnel, plain, func(error) bool { return true }).Dial(portforward.PortForwardProtocolV1Name)
	return connection, err
}

// exchange makes one request. client-go's forwarder would open a local port for it, which any user of the machine could read.
func exchange(connection httpstream.Connection, port int, request *http.Request) (*http.Response, error) {
	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, err
	}
	var response *http.Response
	if err = request.Write(data); err == nil {
		response, err = http.ReadResponse(bufio.NewReader(data), request)
	}
	if err != nil {
		if message, _ := io.ReadAll(io.LimitReader(failures, 500)); len(message) > 0 {
			return nil, errors.New(string(message))
		}
	}
	return response, err
}

// fetch returns once the server has been silent for too long, even if send does not heed its request's context.
func fetch(ctx context.Context, source Source, address string, send func(*http.Request) (*http.Response, error)) (*List, error) {
	ctx, stop := context.WithTimeoutCause(ctx, longestFetch, fmt.Errorf("it took over %s", longestFetch))
	defer stop()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	silence := time.AfterFunc(longestSilence, func() { giveUp(fmt.Errorf("it sent nothing for %s", longestSilence)) })
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept-Encoding", "gzip")
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case result := <-lo.Async2(func() (*List, error) { return receive(source, request, send, silence) }):
		return result.A, cmp.Or(context.Cause(ctx), result.B)
	}
}

func receive(source Source, request *http.Request, send func(*http.Request) (*http.Response, error), silence *time.Timer) (*List, error) {
	response, err := send(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	body := io.TeeReader(response.Body, postponer{silence})
	if response.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	return Parse(source, body)
}

// A postponer puts a timer off whenever it is written to.
type postponer struct{ *time.Timer }

func (p postponer) Write(data []byte) (int, error) {
	p.Reset(longestSilence)
	return len(data), nil
}
