package kubelet_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
	"k8s.io/cri-client/pkg/fake"
)

const runtimeEndpoint = "unix:///run/fake-runtime.sock"

var errNoNamespaces = errors.New("a kubelet is not safe to run without mount and network namespaces of its own")

// kernelSettings are the values on which a kubelet insists. It is shown files that hold them.
var kernelSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// kubelet is a real one. Left to itself it would tune the machine's kernel, clear folders under /var, and look for
// container engines under /run. So it gets its own of each, and a network with nothing on it but the API server.
type kubelet struct {
	path, apiServer    string
	kubeconfig, config []byte
	flags              []string
}

type runningKubelet struct {
	// ctx ends when the kubelet has.
	ctx  context.Context
	stop func()
}

func (k kubelet) start(log io.Writer) (runningKubelet, error) {
	wanted, kill := context.WithCancel(context.Background())
	alive, ended := context.WithCancel(context.Background())
	started := make(chan error, 1)
	go func() {
		defer ended()
		// Namespaces belong to a thread. This one is never unlocked, so it ends with the goroutine, and they with it.
		runtime.LockOSThread()
		err := k.run(wanted, log, func() { started <- nil })
		select {
		case started <- err:
		default:
		}
	}()
	return runningKubelet{alive, func() { kill(); <-alive.Done() }}, <-started
}

func (k kubelet) run(ctx context.Context, log io.Writer, started func()) error {
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	// Otherwise the mounts below would show outside.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	if err := errors.Join(k.mountFiles(), raiseLoopback()); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", k.apiServer)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	go forward(ctx, listener, k.apiServer)

	containers := fake.NewFakeRemoteRuntime()
	if err := containers.Start(runtimeEndpoint); err != nil {
		return err
	}
	defer containers.Stop()

	cmd := exec.CommandContext(ctx, "/run/kubelet", append(k.flags, "--config=/run/config.yaml", "--kubeconfig=/run/kubeconfig")...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=/run"}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	started()
	return cmd.Wait()
}

func (k kubelet) mountFiles() error {
	empty := func(dir string) error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "") }
	write := func(path string, content []byte) error { return os.WriteFile(path, content, 0o600) }
	bind := func(source, target string) error { return unix.Mount(source, target, "", unix.MS_BIND, "") }
	if err := empty("/run"); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	// The program is bound first, as it may itself be under /var.
	err := errors.Join(write("/run/kubelet", nil), bind(k.path, "/run/kubelet"), empty("/var"),
		write("/run/config.yaml", k.config), write("/run/kubeconfig", k.kubeconfig))
	for name, value := range kernelSettings {
		shown := "/run/" + value
		err = errors.Join(err, write(shown, []byte(value)), bind(shown, "/proc/sys/"+name))
	}
	return err
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// forward joins each connection to the same address outside. It runs on other threads, which have the machine's network.
func forward(ctx context.Context, listener net.Listener, address string) {
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	for {
		inside, err := listener.Accept()
		if err != nil {
			return
		}
		outside, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			_ = inside.Close()
			continue
		}
		go pour(inside, outside)
		go pour(outside, inside)
	}
}
