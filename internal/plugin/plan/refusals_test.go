package plan_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/plugin/plan"
)

func TestWhatTheAPIServerWouldRefuse(t *testing.T) {
	slip := withPodSpec(web, `{containers: [{name: web, image: v1, resource: {requests: {cpu: secret}}}]}`)
	away := merged(web, `{metadata: {namespace: shop}}`)
	for name, c := range map[string]struct {
		live         object
		input        []object
		field, words string
	}{
		"valid":                      {nil, []object{web}, "", `"refused":[]`},
		"a near miss":                {nil, []object{slip}, "spec.template.spec.containers[0].resource", "did you mean resources?"},
		"a field that is applied":    {slip, []object{slip}, "", `"notes":[]`},
		"a field of a newer cluster": {nil, []object{withPodSpec(web, `{secretSauce: 1}`)}, "", "in spec.template.spec, is not one that the plugin knows"},
		"a removed version":          {nil, []object{merged(web, `{apiVersion: extensions/v1beta1}`)}, "apiVersion", "use apps/v1"},
		"a name in capitals":         {nil, []object{merged(web, `{metadata: {name: Web}}`)}, "metadata.name", "lower-case"},
		"no namespace":               {nil, []object{away}, "", "Deployment shop/web: There is no namespace"},
		"a namespace of the input":   {nil, []object{away, parse(`{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`)}, "", `"notes":[]`},
		"Pod Security":               {nil, []object{withPodSpec(web, `{hostNetwork: true}`)}, "spec.template.spec", "baseline, which forbids: host namespaces"},
		"a Rollout":                  {nil, []object{merged(web, `{apiVersion: argoproj.io/v1alpha1, kind: Rollout}`)}, "", "kind Rollout, which can make"},
	} {
		w := threeNodes(false, teamPool, idClass)
		w.others = append(w.others, &corev1.Namespace{Name: "ml", Labels: map[string]string{"pod-security.kubernetes.io/enforce": "baseline"}})
		if c.live != nil {
			w.store(c.live, c.live)
		}
		p := w.planWith(teamPool, c.input...)
		NewWithT(t).Expect(lo.Map(p.Refused, func(r plan.Refusal, _ int) string { return r.Field })).To(ConsistOf(lo.Compact([]string{c.field})), name)
		NewWithT(t).Expect(encoded(p)).To(And(ContainSubstring(c.words), Not(ContainSubstring("secret"))), name)
	}
}
