package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"sync"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/test/environment"
)

// socketName is where a sandbox takes requests for faults. It is beside the kubeconfig, so KUBECONFIG chooses the sandbox.
const socketName = "faults.sock"

func faultCommand() *cobra.Command {
	parent := &cobra.Command{
		Use: "fault", Short: "Cause a fault in the running sandbox that KUBECONFIG names",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, f := range faults {
		parent.AddCommand(&cobra.Command{Use: f.name + " " + f.arguments, Short: f.short, Args: f.accepts, RunE: func(cmd *cobra.Command, args []string) error {
			cmd.SilenceUsage = true
			return requestFault(append([]string{f.name}, args...))
		}})
	}
	return parent
}

func requestFault(words []string) error {
	kubeconfig := os.Getenv("KUBECONFIG")
	if kubeconfig == "" {
		return errors.New("KUBECONFIG is not set: export the one that `make sandbox` printed")
	}
	sandbox, err := rpc.Dial("unix", filepath.Join(filepath.Dir(kubeconfig), socketName))
	if err != nil {
		return fmt.Errorf("KUBECONFIG is not that of a running sandbox; export the one that `make sandbox` printed: %w", err)
	}
	defer func() { _ = sandbox.Close() }()
	var reply string
	if err := sandbox.Call("Faults.Cause", words, &reply); err != nil {
		return err
	}
	fmt.Println(reply)
	return nil
}

// faultService causes one fault at a time.
type faultService struct {
	ctx      context.Context
	mu       sync.Mutex
	troubles troubles
}

// Cause takes a fault's name and its arguments.
func (s *faultService) Cause(words []string, reply *string) (err error) {
	f, found := lo.Find(faults, func(f fault) bool { return f.name == lo.FirstOrEmpty(words) })
	if !found || f.accepts(&cobra.Command{}, words[1:]) != nil {
		return fmt.Errorf("this sandbox does not know the fault %q: start it again", words)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	*reply, err = f.cause(&s.troubles, s.ctx, words[1:])
	return err
}

// serveFaults takes requests until the listener that it returns is closed.
func serveFaults(ctx context.Context, env *environment.Environment) (net.Listener, error) {
	server := rpc.NewServer()
	if err := server.RegisterName("Faults", &faultService{ctx: ctx, troubles: troubles{Environment: env}}); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(env.Dir, socketName))
	if err != nil {
		return nil, err
	}
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go server.ServeConn(connection)
		}
	}()
	return listener, nil
}
