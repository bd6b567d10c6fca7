package main

import (
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"github.com/samber/lo"
	"k8s.io/client-go/tools/clientcmd"
)

// asSandbox makes the test binary run as the command.
const asSandbox = "RUN_AS_SANDBOX"

func TestMain(m *testing.M) {
	if os.Getenv(asSandbox) != "" {
		main()
		return
	}
	m.Run()
}

func TestTheSandboxOutlivesABrokenPipeAndCleansUpAtCtrlC(t *testing.T) {
	g := NewWithT(t)
	cmd := exec.CommandContext(t.Context(), lo.Must(os.Executable()), "up")
	cmd.Env = append(os.Environ(), asSandbox+"=true")
	sandbox := lo.Must(gexec.Start(cmd, t.Output(), t.Output()))
	g.Eventually(sandbox, "4m").Should(gbytes.Say("--watch"))
	kubeconfig := string(regexp.MustCompile(`export KUBECONFIG=(.*)`).FindSubmatch(sandbox.Out.Contents())[1])
	server := lo.Must(url.Parse(lo.Must(clientcmd.BuildConfigFromFlags("", kubeconfig)).Host))
	dial := func() error {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Host)
		if err != nil {
			return err
		}
		return connection.Close()
	}

	sandbox.Signal(syscall.SIGPIPE)
	g.Consistently(dial, "2s", "200ms").Should(Succeed())

	g.Eventually(sandbox.Interrupt(), "1m").Should(gexec.Exit(0))
	g.Expect(dial()).To(MatchError(syscall.ECONNREFUSED))
	g.Expect(filepath.Dir(kubeconfig)).NotTo(BeAnExistingFile())
}
