package running_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/settings"
)

func TestWhetherEditsGoInPlace(t *testing.T) {
	const ours = "example.com/plumbline/controller:v0.1.0"
	gates := func(value string) []corev1.EnvVar {
		return []corev1.EnvVar{{Name: settings.GatesVariable, Value: value}}
	}
	for name, c := range map[string]struct {
		container corev1.Container
		possible  []bool
	}{
		"the official image":       {corev1.Container{Image: "public.ecr.aws/karpenter/controller@sha256:00"}, []bool{false}},
		"a mirror of it":           {corev1.Container{Image: "example.com/controller:1.15.3", Env: gates("")}, []bool{false}},
		"an image that may be any": {corev1.Container{Image: "example.com/controller@sha256:00"}, []bool{false, true}},
		"ours":                     {corev1.Container{Image: ours}, []bool{true}},
		"ours with the gate off":   {corev1.Container{Image: ours, Env: gates("TemplateSync=false")}, []bool{false}},
		"ours with a ConfigMap":    {corev1.Container{Image: ours, EnvFrom: []corev1.EnvFromSource{{}}}, []bool{false, true}},
	} {
		var deployment appsv1.Deployment
		c.container.Env = append(c.container.Env, corev1.EnvVar{Name: "KARPENTER_SERVICE"})
		deployment.Spec.Template.Spec.Containers = []corev1.Container{c.container}
		possible := running.Find(t.Context(), snapshot.Of(&deployment)).PossibleGates()
		NewWithT(t).Expect(lo.Map(possible, func(gates settings.Gates, _ int) bool { return gates.TemplateSync })).To(Equal(c.possible), name)
	}
}
