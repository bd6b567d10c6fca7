// Package picture_test checks that the plugin sees a cluster as its controller does, and that a snapshot keeps that.
package picture_test

import (
	"context"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestPicture(t *testing.T) { Run(t, "Picture") }

// gaugeTime covers the minute for which the controller keeps its prices, on a busy machine.
const gaugeTime = "100s"

// underBoth runs a spec with each controller deployed. The plugin needs nothing from ours.
func underBoth(text string, spec func(ctx context.Context, start func(...Variables) *Deployment)) {
	DescribeTable(text, Parity, spec, Entry("under test", StartDeployed), Entry("under the official controller", StartStockDeployed))
}

type answer struct {
	Out, Err string
	Code     int
}

// plugin runs as a user who has the role in docs/cli.md, and no more. With --from it has no kubeconfig at all.
func plugin(args ...string) answer {
	cmd := exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), args...)
	if cmd.Env = []string{"HOME=" + Env().Dir}; !slices.Contains(args, "--from") {
		cmd.Args = slices.Insert(cmd.Args, 1, "--kubeconfig="+Env().ControlPlane.Kubeconfig, "--as="+PluginUser)
	}
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	_ = cmd.Run() // The exit code tells.
	GinkgoWriter.Printf("$ %v\n%s%s\n", args, &out, &errOut)
	return answer{out.String(), errOut.String(), cmd.ProcessState.ExitCode()}
}

var _ = BeforeEach(func() { GrantDocumentedRole() })

func saying(code int, parts ...string) types.GomegaMatcher {
	return And(append(lo.Map(parts, func(part string, _ int) types.GomegaMatcher { return HaveField("Out", ContainSubstring(part)) }), HaveField("Code", code))...)
}

type nodeAnswer struct {
	Verdict, Cause, PriceSource string
	Price                       *float64
}

func whyNode(name string, flags ...string) nodeAnswer {
	var report struct{ Nodes []nodeAnswer }
	Expect(json.Unmarshal([]byte(plugin(append([]string{"why", "node/" + name, "-o", "json"}, flags...)...).Out), &report)).To(Succeed())
	return report.Nodes[0]
}

func requesting(name corev1.ResourceName, amount string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		wanted := corev1.ResourceList{name: resource.MustParse(amount)}
		pod.Spec.Containers[0].Resources = corev1.ResourceRequirements{Requests: wanted, Limits: wanted}
	}
}
