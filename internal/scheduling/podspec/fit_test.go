package podspec_test

import (
	"cmp"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

func pod(namespace, spec string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: map[string]string{"app": "web"}}}
	lo.Must0(yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	return p
}

func avoiding(scope string) string {
	return `{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: web}}, ` + scope + `}]}}}`
}

func TestFit(t *testing.T) {
	const host, port, sidecarPort = "topologyKey: host", `{containers: [{ports: [{hostPort: 80}]}]}`, `{initContainers: [{restartPolicy: Always, ports: [{hostPort: 80}]}]}`
	leaving, finished := pod("a", "{}"), pod("a", port)
	leaving.DeletionTimestamp, finished.Status.Phase = new(metav1.Now()), corev1.PodSucceeded
	for name, c := range map[string]struct {
		spec, cpu string
		taint     corev1.TaintEffect
		other     *corev1.Pod
		answer    podspec.Answer
		filter    podspec.Filter
	}{
		"all of the room":                 {cpu: "2", answer: podspec.Yes, filter: podspec.Passed},
		"more than that":                  {cpu: "2001m", answer: podspec.No, filter: podspec.Room},
		"a hard taint":                    {taint: corev1.TaintEffectNoSchedule, answer: podspec.No, filter: podspec.Taints},
		"a soft taint":                    {taint: corev1.TaintEffectPreferNoSchedule, answer: podspec.Yes, filter: podspec.Passed},
		"another label":                   {spec: `{nodeSelector: {host: other}}`, answer: podspec.No, filter: podspec.Selector},
		"a port that is held":             {spec: `{hostNetwork: true, containers: [{ports: [{containerPort: 80}]}]}`, other: pod("b", port), answer: podspec.No, filter: podspec.Ports},
		"by a sidecar":                    {spec: port, other: pod("b", sidecarPort), answer: podspec.Maybe, filter: podspec.Ports},
		"by a pod that has finished":      {spec: port, other: finished, answer: podspec.Yes, filter: podspec.Passed},
		"avoids its own namespace":        {spec: avoiding(host), other: pod("a", "{}"), answer: podspec.No, filter: podspec.AntiAffinity},
		"and no other":                    {spec: avoiding(host), other: pod("b", "{}"), answer: podspec.Yes, filter: podspec.Passed},
		"avoids a namespace by name":      {spec: avoiding(host + ", namespaces: [b]"), other: pod("b", "{}"), answer: podspec.No, filter: podspec.AntiAffinity},
		"avoids namespaces by label":      {spec: avoiding(host + ", namespaceSelector: {matchLabels: {a: b}}"), other: pod("a", "{}"), answer: podspec.Maybe, filter: podspec.AntiAffinity},
		"avoids by a key that is missing": {spec: avoiding("topologyKey: rack"), other: pod("a", "{}"), answer: podspec.Yes, filter: podspec.Passed},
		"avoids a pod that is leaving":    {spec: avoiding(host), other: leaving, answer: podspec.Maybe, filter: podspec.AntiAffinity},
		"is avoided":                      {other: pod("a", avoiding(host)), answer: podspec.No, filter: podspec.OthersAntiAffinity},
	} {
		t.Run(name, func(t *testing.T) {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"host": "one"}}}
			if c.taint != "" {
				node.Spec.Taints = []corev1.Taint{{Key: "team", Effect: c.taint}}
			}
			needs := podspec.NeedsOf(pod("a", c.spec), corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cmp.Or(c.cpu, "0"))})
			fit := needs.Fit(podspec.Host{Node: node, Free: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}, Pods: lo.Compact([]*corev1.Pod{c.other})})
			NewWithT(t).Expect(fit).To(And(HaveField("Answer", c.answer), HaveField("Filter", c.filter)))
		})
	}
}
