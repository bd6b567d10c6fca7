package install_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// These specs test what is shipped, whichever controller the other suites run, so all are labelled Parity.
func TestInstall(t *testing.T) { Run(t, "install") }

// output runs a command that must succeed.
func output(cmd *exec.Cmd) string {
	GinkgoHelper()
	out, err := cmd.CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s:\n%s", cmd, out)
	return string(out)
}

func makeCommand(args ...string) *exec.Cmd {
	return exec.Command("make", append([]string{"--silent", "-C", Env().Paths.Root}, args...)...)
}

func helm(args ...string) string {
	GinkgoHelper()
	out, err := Env().Helm(context.Background(), args...)
	Expect(err).NotTo(HaveOccurred(), "%s", out)
	return string(out)
}

func officialChart() string { return filepath.Join(Env().Paths.Provider, "charts", "karpenter") }

// render returns a chart's objects by kind and name.
func render(chart string, args ...string) map[string]*unstructured.Unstructured {
	GinkgoHelper()
	objects := lo.Must(Decode(helm(append([]string{"template", "karpenter", chart, "--namespace", ControllerNamespace}, args...)...)))
	return lo.KeyBy(objects, func(object *unstructured.Unstructured) string { return object.GetKind() + "/" + object.GetName() })
}

// takeDeployment removes the controller's Deployment from objects and returns it.
func takeDeployment(objects map[string]*unstructured.Unstructured) *appsv1.Deployment {
	deployment := &appsv1.Deployment{}
	lo.Must0(runtime.DefaultUnstructuredConverter.FromUnstructured(objects["Deployment/karpenter"].Object, deployment))
	delete(objects, "Deployment/karpenter")
	return deployment
}
