package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
)

// A kubelet's own limits on a port-forward.
const (
	streamIdleTimeout     = 4 * time.Hour
	streamCreationTimeout = 30 * time.Second
)

// PortForwarder is the endpoint of the managed node's kubelet, to which the API server sends port-forwards. It is not
// part of an Agent, because the managed node outlasts each of those.
type PortForwarder struct {
	server *httptest.Server
	// closing ends the port-forwards that are still open.
	closing context.CancelFunc
	hangs   atomic.Int32

	mu    sync.Mutex
	pod   types.NamespacedName
	ports map[int32]int
}

// StartPortForwarder serves on loopback until Close. The API server does not check a kubelet's certificate.
func StartPortForwarder() *PortForwarder {
	open, cancel := context.WithCancel(context.Background())
	f := &PortForwarder{closing: cancel}
	mux := http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", f.serve)
	f.server = httptest.NewUnstartedServer(mux)
	f.server.Config.BaseContext = func(net.Listener) context.Context { return open }
	f.server.StartTLS()
	return f
}

// Close stops serving.
func (f *PortForwarder) Close() {
	f.closing()
	f.server.Close()
}

// Route makes a pod the one that can be reached, and gives the loopback port behind each of its own.
func (f *PortForwarder) Route(pod types.NamespacedName, ports map[int32]int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pod, f.ports = pod, ports
}

// Hang leaves each new port-forward without an answer until the returned function is called, as when a security group
// drops the API server's packets.
func (f *PortForwarder) Hang() (release func()) {
	f.hangs.Add(1)
	return sync.OnceFunc(func() { f.hangs.Add(-1) })
}

func (f *PortForwarder) port() int32 {
	return int32(f.server.Listener.Addr().(*net.TCPAddr).Port)
}

func (f *PortForwarder) serve(w http.ResponseWriter, r *http.Request) {
	for f.hangs.Load() > 0 {
		select {
		case <-r.Context().Done():
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
	options, err := portforward.NewV4Options(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	pod := types.NamespacedName{Namespace: r.PathValue("namespace"), Name: r.PathValue("pod")}
	portforward.ServePortForward(w, r, f, pod.String(), "", options, streamIdleTimeout, streamCreationTimeout, portforward.SupportedProtocols)
}

// PortForward does a container runtime's part: it joins one stream to the process behind a pod's port.
func (f *PortForwarder) PortForward(ctx context.Context, pod, _ string, port int32, stream io.ReadWriteCloser) error {
	f.mu.Lock()
	local, routed := f.ports[port]
	routed = routed && pod == f.pod.String()
	f.mu.Unlock()
	if !routed {
		return fmt.Errorf("nothing listens on port %d of %s: connection refused", port, pod)
	}
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", local))
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	go func() {
		_, _ = io.Copy(connection, stream) // The client may hang up at any point.
		_ = connection.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(stream, connection)
	return err
}
