package plan_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// addPod adds a running pod, or with no node a pending one. patch is merged into it.
func (w *world) addPod(name, node, patch string) {
	pod := &corev1.Pod{}
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(merged(parse(`{metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: `+name+`, controller: true}]},
		spec: {containers: [{name: app, resources: {requests: {cpu: 100m}}}]}}`), patch))), pod))
	pod.Namespace, pod.Name, pod.UID, pod.Labels = "ml", name, types.UID(name), map[string]string{"app": name}
	pod.Spec.NodeName, pod.Status.Phase = node, lo.Ternary(node == "", corev1.PodPending, corev1.PodRunning)
	if node == "" {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	}
	w.others = append(w.others, pod)
}

func strandedNames(p plan.Plan) []string {
	return lo.Map(p.StrandedPods, func(pod plan.StrandedPod, _ int) string { return pod.Name })
}

func withPods(pool object) *world {
	w := threeNodes(true, pool, idClass)
	w.addPod("trainer", "main-0", `{spec: {nodeSelector: {team: ml}}}`)
	w.addPod("anywhere", "main-1", `{}`)
	w.addPod("zonal", "main-2", `{spec: {nodeSelector: {topology.kubernetes.io/zone: us-east-1b}}}`)
	w.addPod("agent", "main-2", `{metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, controller: true}]}, spec: {nodeSelector: {team: ml}}}`)
	w.addPod("waiting", "", `{spec: {nodeSelector: {team: ml}}}`)
	w.addPod("stuck-today", "", `{spec: {nodeSelector: {team: none}}}`)
	return w
}

func TestStrandedPods(t *testing.T) {
	relabelled, spare := merged(teamPool, toResearch), merged(teamPool, `{metadata: {name: spare}}`)
	all := []string{"anywhere", "trainer", "waiting", "zonal"}
	for name, c := range map[string]struct {
		manifests []object
		want      []string
	}{
		"a label goes":                         {[]object{relabelled}, []string{"trainer", "waiting"}},
		"a new pool takes it over":             {[]object{relabelled, spare}, nil},
		"with a new class":                     {[]object{relabelled, merged(spare, `{spec: {template: {spec: {nodeClassRef: {name: other}}}}}`), otherClass}, nil},
		"whose name is misspelt":               {[]object{relabelled, merged(spare, `{spec: {template: {spec: {nodeClassRef: {name: othr}}}}}`), otherClass}, []string{"trainer", "waiting"}},
		"a taint comes":                        {[]object{merged(teamPool, `{spec: {template: {spec: {taints: [{key: gpu, effect: NoSchedule}]}}}}`)}, all},
		"a zone goes":                          {[]object{merged(idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}]}}`)}, []string{"zonal"}},
		"a subnet of some zone comes":          {[]object{merged(idClass, `{spec: {subnetSelectorTerms: [{id: subnet-a1}, {id: subnet-a2}, {id: subnet-x}]}}`)}, nil},
		"the limit falls, and nodes have room": {[]object{merged(teamPool, `{spec: {limits: {cpu: 8}}}`)}, nil},
		"a tag comes":                          {[]object{merged(idClass, `{spec: {tags: {a: b}}}`)}, nil},
	} {
		NewWithT(t).Expect(strandedNames(withPods(teamPool).plan(c.manifests...))).To(HaveExactElements(c.want), name)
	}
	g := NewWithT(t)
	g.Expect(withPods(teamPool).plan(relabelled).StrandedPods[0]).To(And(HaveField("Node", "main-0"), HaveField("Message", MatchRegexp("team.*ml"))))
	for _, pool := range []object{teamPool, merged(teamPool, `{spec: {replicas: 3}}`)} {
		g.Expect(plan.Make(ctx, withPods(pool).cluster(), plan.Change{Deletions: []diagnose.Object{{Kind: diagnose.KindPool, Name: "main"}}})).To(WithTransform(strandedNames, Equal(all)))
	}
}

func TestAnEditInPlaceIsJudgedNodeByNode(t *testing.T) {
	g := NewWithT(t)
	w := threeNodes(true, teamPool, idClass)
	w.addPod("trainer", "main-0", `{spec: {nodeSelector: {team: ml}}}`)
	g.Expect(w.plan(merged(teamPool, toResearch)).Cheaper).To(ConsistOf(HaveField("Spared", 2)))
	p := w.plan(merged(merged(teamPool, toResearch), optIn))
	g.Expect(actions(p)).To(Equal("Replace Edit Edit"))
	g.Expect(p.Nodes[0].Reasons).To(ContainElement(HaveField("Message", ContainSubstring("ml/trainer"))))

	delete(w.others[1].GetLabels(), "team")
	g.Expect(actions(w.plan(merged(teamPool, `{metadata: {annotations: {plumbline/template-sync: Repair}}}`)))).To(Equal("Keep Edit Keep"))
}

func TestPaceAndBlockers(t *testing.T) {
	g := NewWithT(t)
	w := threeNodes(false, teamPool, idClass)
	w.apply(merged(teamPool, `{metadata: {name: batch}, spec: {template: {spec: {terminationGracePeriod: 1h}},
		disruption: {consolidateAfter: Never, budgets: [{nodes: "0", schedule: "0 0 * * mon-fri", duration: 24h}]}}}`))
	w.launch("batch", "m5.large", "subnet-a1", "")
	w.addPod("ledger", "main-0", `{}`)
	w.addPod("job", "batch-3", `{metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}}`)
	w.others = append(w.others, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "ledger"},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "ledger"}}}})

	p := w.plan(merged(idClass, `{spec: {tags: {a: b}}}`))
	g.Expect(p.Pace).To(HaveExactElements(HaveField("Message", "none before Sat 00:00 UTC (budgets[0])"), HaveField("Message", "10% at a time")))
	g.Expect(p.Blocked).To(HaveExactElements(
		And(HaveField("Name", "job"), HaveField("OverriddenAfter", "60m")),
		HaveField("Message", "main-0, by PodDisruptionBudget ml/ledger.")))
	g.Expect(w.plan(idClass)).To(And(HaveField("Pace", BeEmpty()), HaveField("Blocked", BeEmpty())))
}

func TestAPodThatCannotBeExplainedIsJudgedAllTheSame(t *testing.T) {
	g, w := NewWithT(t), threeNodes(true, teamPool, idClass)
	w.addPod("huge", "", `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}}`)
	w.others[len(w.others)-1].(*corev1.Pod).Spec.Tolerations = make([]corev1.Toleration, 201)
	w.addPod("filler", "main-1", `{spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}}`)
	g.Expect(w.plan(merged(teamPool, `{spec: {limits: {cpu: 8}}}`)).StrandedPods).To(ConsistOf(HaveField("Message", HavePrefix("No node has room for it"))))
	g.Expect(w.plan(merged(teamPool, `{spec: {weight: 5}}`)).Harmless(false)).To(BeTrue())
}

func TestABudgetThatDoesNotParseBlocksEveryDrift(t *testing.T) {
	w := threeNodes(false, teamPool, idClass)
	w.others = append(w.others, &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: "old"},
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "not a value"}}}})
	NewWithT(t).Expect(w.plan(merged(teamPool, toResearch)).Blocked).To(ConsistOf(And(HaveField("Name", "old"), HaveField("Nodes", HaveLen(3)))))
}
