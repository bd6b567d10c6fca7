package admission_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
)

// pool returns a sound NodePool, after replacing pairs of old and new text.
func pool(pairs ...string) (object map[string]any) {
	lo.Must0(yaml.Unmarshal([]byte(strings.NewReplacer(pairs...).Replace(`apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main}
spec:
  weight: 10
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []
status: {nodes: 3}`)), &object))
	return object
}

func TestACreateIsPrunedAndDefaultedInACopy(t *testing.T) {
	g := NewWithT(t)
	given := pool("weight", "wieght")
	result := admission.Admit(t.Context(), given, nil)
	g.Expect(given).To(Equal(pool("weight", "wieght")))
	g.Expect(result.Refusals).To(BeEmpty())
	g.Expect(result.Unknown).To(ConsistOf("spec.wieght"))
	g.Expect(result.Object).To(And(Not(HaveKey("status")), HaveKeyWithValue("spec", And(
		Not(HaveKey("wieght")), HaveKeyWithValue("disruption", HaveKeyWithValue("consolidateAfter", "0s"))))))
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		object, stored map[string]any
		fields         []string
	}{
		"a retired version":            {pool("/v1", "/v1beta1"), nil, []string{"apiVersion"}},
		"another kind":                 {pool("NodePool", "Provisioner"), nil, []string{"kind"}},
		"a name":                       {pool("main", "Main"), nil, []string{"metadata.name"}},
		"a range":                      {pool("10", "101"), nil, []string{"spec.weight"}},
		"a rule":                       {pool("[]", "[{key: a, operator: In, values: []}]"), nil, []string{"spec.template.spec.requirements"}},
		"an immutable field":           {pool("EC2NodeClass", "Other"), pool(), []string{"spec.template.spec.nodeClassRef"}},
		"a bad value that is new":      {pool("10", "101"), pool(), []string{"spec.weight"}},
		"a bad value that was already": {pool("10", "101", "default", "other"), pool("10", "101"), nil},
	} {
		var fields []string
		for _, refusal := range admission.Admit(t.Context(), c.object, c.stored).Refusals {
			fields = append(fields, refusal.Field)
		}
		NewWithT(t).Expect(fields).To(Equal(c.fields), name)
	}
}
