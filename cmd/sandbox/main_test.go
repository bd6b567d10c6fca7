package main

import (
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	"github.com/samber/lo"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/plumbline/plumbline/internal/upstream/line"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/agent"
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

// One sandbox serves all of this, as it is slow to start.
func TestTheSandboxFollowsEditsTakesFaultsAndCleansUpAtCtrlC(t *testing.T) {
	g := NewWithT(t)
	sandbox := lo.Must(gexec.Start(sandboxCommand(t, "", "up", "--env", "MIN_VALUES_POLICY=BestEffort", "--env", "FEATURE_GATES=NodeOverlay=true,NodeRepair=true",
		"--env", "AWS_FEATURE_GATES=NodeClassCEL=true"), t.Output(), t.Output()))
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

	g.SetDefaultEventuallyTimeout(4 * time.Minute)
	g.SetDefaultEventuallyPollingInterval(time.Second)
	u := user{g, t, kubeconfig}
	u.editsTheDeployment(sandbox)
	u.scalesTheDeployment(sandbox)
	u.causesFaults()

	sandbox.Signal(syscall.SIGPIPE)
	g.Consistently(dial, "2s", "200ms").Should(Succeed())

	g.Eventually(sandbox.Interrupt(), "1m").Should(gexec.Exit(0))
	g.Expect(dial()).To(MatchError(syscall.ECONNREFUSED))
	g.Expect(filepath.Dir(kubeconfig)).NotTo(BeAnExistingFile())
}

func TestBadFlagsAreRefusedBeforeAnythingStarts(t *testing.T) {
	for flag, want := range map[string]string{
		"--region=eu-west-9":         `no region "eu-west-9": choose from us-east-1, `,
		"--env=LOG_LEVEL":            `"LOG_LEVEL" is not NAME=VALUE`,
		"--env=AWS_REGION=eu-west-1": "cannot set AWS_REGION",
	} {
		output, err := sandboxCommand(t, "", "up", flag).CombinedOutput()
		NewWithT(t).Expect(err).To(HaveOccurred())
		NewWithT(t).Expect(string(output)).To(And(HavePrefix("Error: "), ContainSubstring(want)))
	}
}

func sandboxCommand(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), lo.Must(os.Executable()), args...)
	cmd.Env = append(os.Environ(), asSandbox+"=true", "KUBECONFIG="+kubeconfig)
	return cmd
}

// user is at another terminal.
type user struct {
	*WithT
	t          *testing.T
	kubeconfig string
}

func (u user) kubectl(line string) string {
	paths := lo.Must(environment.FindPaths(u.t.Context()))
	cmd := exec.CommandContext(u.t.Context(), filepath.Join(paths.Kubernetes, "kubectl"), strings.Fields(line)...)
	cmd.Dir, cmd.Env = paths.Root, []string{"KUBECONFIG=" + u.kubeconfig, "HOME=" + filepath.Dir(u.kubeconfig)}
	output, err := cmd.CombinedOutput()
	u.Expect(err).NotTo(HaveOccurred(), "kubectl %s: %s", line, output)
	return strings.TrimSpace(string(output))
}

func (u user) fault(line string) string {
	output, _ := sandboxCommand(u.t, u.kubeconfig, strings.Fields("fault "+line)...).CombinedOutput()
	return string(output)
}

func (u user) editsTheDeployment(sandbox *gexec.Session) {
	u.kubectl("-n kube-system set env deployment/karpenter PLUMBLINE_FEATURE_GATES=Misspelt=true")
	u.Eventually(sandbox).Should(gbytes.Say("Misspelt"))
	u.Expect(u.kubectl("-n kube-system get pods")).To(ContainSubstring("CrashLoopBackOff"))
	u.kubectl("-n kube-system set env deployment/karpenter PLUMBLINE_FEATURE_GATES-")
	u.kubectl("-n kube-system rollout status deployment/karpenter --timeout=4m")

	pod := u.kubectl("-n kube-system get pods --field-selector spec.nodeName=" + agent.ManagedNodeName + " -o jsonpath={.items[*].metadata.name}")
	u.Expect(u.kubectl("-n kube-system get lease karpenter-leader-election -o jsonpath={.spec.holderIdentity}")).To(HavePrefix(pod + "_"))
	u.Expect(u.kubectl("-n kube-system get pod " + pod + " -o jsonpath={.spec.containers[0].image}")).To(HaveSuffix(line.Built.Provider()))
}

func (u user) scalesTheDeployment(sandbox *gexec.Session) {
	u.Expect(u.kubectl("-n kube-system set env pods --all --list")).To(And(
		ContainSubstring("MIN_VALUES_POLICY=BestEffort"), ContainSubstring("FEATURE_GATES=NodeOverlay=true,NodeRepair=true"),
		ContainSubstring("AWS_FEATURE_GATES=NodeClassCEL=true")))
	metrics := string(regexp.MustCompile(`http://\S+/metrics`).Find(sandbox.Out.Contents()))
	scrape := func() error {
		_, err := environment.Fetch(u.t.Context(), metrics)
		return err
	}
	u.kubectl("-n kube-system scale deployment/karpenter --replicas=0")
	u.Eventually(u.kubectl).WithArguments("-n kube-system get pods -o name").Should(BeEmpty())
	u.Expect(scrape()).To(MatchError(syscall.ECONNREFUSED))
	u.kubectl("-n kube-system scale deployment/karpenter --replicas=1")
	u.Eventually(scrape).Should(Succeed())
}

func (u user) causesFaults() {
	u.Expect(u.fault("no-capacity us-east-1z")).To(ContainSubstring(`Error: "us-east-1z" is not a zone`))
	u.Expect(u.fault("throttle CreateFlet")).To(ContainSubstring(`Error: "CreateFlet" has no token bucket`))
	u.Expect(u.fault("interrupt nowhere")).To(ContainSubstring("Error: no running instance"))

	u.kubectl("apply -f examples/nodeclass.yaml -f examples/two-zones.yaml")
	u.kubectl("wait nodepool/two-zones --for=condition=Ready --timeout=4m")
	u.Expect(u.fault("throttle CreateFleet")).To(HavePrefix("EC2 throttles"))
	u.kubectl("create deployment web --image=pause")
	u.Eventually(u.kubectl).WithArguments("get nodeclaims -o yaml").Should(ContainSubstring("RequestLimitExceeded"))
	u.fault("clear")
	u.Eventually(u.kubectl).WithArguments("get pods").Should(ContainSubstring("Running"))

	node := u.kubectl("get nodes -l karpenter.sh/nodepool -o name")
	u.Expect(u.fault("restart-kubelet " + node)).To(ContainSubstring("admitted every pod again"))
	u.Expect(u.fault("no-capacity spot")).To(HavePrefix("EC2 has no capacity"))
	u.Expect(u.fault("interrupt " + node)).To(HavePrefix("The warning is in the queue"))
	u.Eventually(u.kubectl).WithArguments("get events").Should(And(ContainSubstring("SpotInterrupted"), ContainSubstring("InsufficientInstanceCapacity")))
}
