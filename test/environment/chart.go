package environment

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// ControllerNamespace is where the chart is installed, and where the controller keeps its lease.
const ControllerNamespace = "kube-system"

// chart is what the official chart gives the controller.
type chart struct {
	deployment appsv1.Deployment
	// kubeconfig holds a token of its service account.
	kubeconfig string
}

// literals returns the variables of a container that have a literal value.
func literals(container corev1.Container) Variables {
	variables := Variables{}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			variables[variable.Name] = variable.Value
		}
	}
	return variables
}

// ChartVariables returns the variables that the official chart gives the controller.
func (e *Environment) ChartVariables() Variables {
	return literals(e.chart.deployment.Spec.Template.Spec.Containers[0])
}

// Helm runs helm against this cluster and returns its standard output.
func (e *Environment) Helm(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, filepath.Join(e.Paths.Kubernetes, "helm"), args...)
	cmd.Env = []string{"HOME=" + e.Dir, "KUBECONFIG=" + e.ControlPlane.Kubeconfig}
	return output(cmd)
}

// install creates upstream's CRDs, and the official chart's service account and RBAC.
func (e *Environment) install(ctx context.Context) error {
	crds := envtest.CRDInstallOptions{Paths: []string{filepath.Join(e.Paths.Provider, "pkg", "apis", "crds")}, ErrorIfPathMissing: true, MaxTime: time.Minute}
	if _, err := envtest.InstallCRDs(e.Config, crds); err != nil {
		return err
	}
	manifest, err := e.Helm(ctx, "template", "karpenter", filepath.Join(e.Paths.Provider, "charts", "karpenter"),
		"--namespace", ControllerNamespace, "--set", "settings.clusterName="+awssim.ClusterName, "--set", "settings.interruptionQueue="+awssim.QueueName)
	if err != nil {
		return err
	}
	objects, err := Decode(string(manifest))
	if err != nil {
		return err
	}
	isDeployment := func(object *unstructured.Unstructured) bool { return object.GetKind() == "Deployment" }
	deployment := &e.chart.deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[slices.IndexFunc(objects, isDeployment)].Object, deployment); err != nil {
		return err
	}
	if err := e.apply(ctx, slices.DeleteFunc(objects, isDeployment)); err != nil {
		return err
	}

	const month = 30 * 24 * 60 * 60
	token, err := e.Clientset.CoreV1().ServiceAccounts(ControllerNamespace).CreateToken(ctx, deployment.Spec.Template.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(month))}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	e.chart.kubeconfig, err = e.ControlPlane.WriteKubeconfig("karpenter", token.Status.Token)
	return err
}
