package check_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func TestTheAnnotationsThatOptIn(t *testing.T) {
	own := func(entry string) string { return "metadata: {annotations: {" + entry + "}}\n" }
	bad := func(phrase string) types.GomegaMatcher {
		return And(oneError(check.Annotation, phrase), HaveEach(HaveField("Patch", Not(BeEmpty()))))
	}
	age := func(age, expiry, budgets string) string {
		return own("plumbline/max-age: "+age) + "spec: {template: {spec: {expireAfter: " + expiry + "}}, disruption: {budgets: [" + budgets + "]}}\n"
	}
	const weekends = `{nodes: 10%}, {nodes: "0", schedule: "0 0 * * 1", duration: 120h}`
	for fields, want := range map[string]types.GomegaMatcher{
		own("plumbline/rollout: ByZone, plumbline/packing: Cheapest, plumbline/max-age: 720h, plumbline/rollout-record: x, plumbline/packing-record: x"): BeEmpty(),

		own("plumbline/rollout: by-zone"):  bad("Write ByZone."),
		own(`plumbline/rollout: "true"`):   bad("Remove it, or write Careful or ByZone."),
		own(`plumbline/rollout: ""`):       bad("nothing halts a bad roll"),
		own("plumbline/packing: cheapest"): bad("Write Cheapest."),
		own("plumbline/packing: Tight"):    bad("Remove it, or write Cheapest."),
		own("plumbline/max-age: 30d"):      bad("Write 720h."),
		own("plumbline/max-age: 2 Weeks"):  bad("Write 336h."),
		own("plumbline/max-age: 3M"):       bad("Remove it"),
		own(`plumbline/max-age: "720"`):    bad("Remove it"),
		own("plumbline/max-age: 5s"):       bad("a minute or more"),
		own("plumbline/max-age: -1h"):      bad("a minute or more"),

		age("648h", "720h", "{nodes: 10%}"): BeEmpty(),
		age("720h", "720h", "{nodes: 10%}"): oneError(check.MaxAge, "nodes expire first", "Write 648h."),
		age("648h", "720h", weekends):       oneNote(check.MaxAge, "longer than the 72h between them", "Write 599h."),
		age("500h", "720h", weekends):       BeEmpty(),
		age("30m", "Never", "{nodes: 10%}"): oneNote(check.MaxAge, "may never rest"),
		age("24h", "Never", `{nodes: "1"}`): BeEmpty(),

		age("24h", "Never", `{nodes: "1"}`) + "status: {nodes: 500}": oneNote(check.MaxAge, "may never rest"),
	} {
		p := pool()
		lo.Must0(yaml.Unmarshal([]byte(fields), p))
		NewWithT(t).Expect(checkAndMend(t, p, check.Facts{})).To(want, fields)
	}
}

func TestATaintIsLeftOverOnlyOnANodeThatHasNotDrifted(t *testing.T) {
	subject := nodetemplate.Subject{Pool: templatetest.Pool(apis.Repair)}
	subject.Claim, subject.Node = templatetest.Launch(subject.Pool)
	subject.Node.Spec.Taints = append([]corev1.Taint{apis.DriftedTaint}, subject.Node.Spec.Taints...)
	g := NewWithT(t)
	g.Expect(check.Node(subject)).To(oneError(check.LeftoverTaint, "kubectl taint"))
	g.Expect(nodetemplate.Divergence(subject)).To(BeEmpty(), "template sync has nothing against the taint")
	subject.Claim.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted)
	g.Expect(check.Node(subject)).To(BeEmpty())
}
