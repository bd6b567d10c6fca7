// Package process runs the environment's servers as children that cannot outlive their parent.
package process

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Process is a running child.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	// logStart is where its output begins, after that of earlier processes.
	logStart int64
	exited   chan struct{}
}

// Start runs cmd, appending its output to a file. It gets only the variables in cmd.Env, never the user's.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	output, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	logStart, err := output.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = output, output
	cmd.Env = append([]string{"HOME=" + filepath.Dir(logPath)}, cmd.Env...)
	dieWithParent(cmd)

	p := &Process{cmd: cmd, logPath: logPath, logStart: logStart, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux ties the child to the thread that started it, so that thread must last as long.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", cmd.Path, err)
	}
	return p, nil
}

// Kill ends the process at once and waits for it. It may be called twice, or on nil.
func (p *Process) Kill() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Final returns what the process used. It blocks until the process has ended.
func (p *Process) Final() *os.ProcessState {
	<-p.exited
	return p.cmd.ProcessState
}

// Log returns the end of the process's output.
func (p *Process) Log() string {
	output, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	output = output[min(int(p.logStart), len(output)):]
	return string(output[max(0, len(output)-16<<10):])
}

// WaitUntil polls ready, and gives up with the process's log if it ends or takes too long.
func (p *Process) WaitUntil(ctx context.Context, ready func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		if p.Exited() {
			return false, fmt.Errorf("it ended with %s", p.Final())
		}
		last = ready(ctx)
		return last == nil, nil
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s did not become ready: %w (last check: %v)\n%s", filepath.Base(p.cmd.Path), err, fmt.Sprint(last), p.Log())
	}
	return err
}

// FreePorts returns distinct loopback ports that nothing listens on.
func FreePorts(count int) ([]int, error) {
	var ports []int
	for range count {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports, nil
}
