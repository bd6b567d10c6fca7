package templatesync

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// bind puts a pod that selects a team on the node.
func (r *rig) bind(name, team string) *corev1.Pod {
	pod := templatetest.Pod()
	pod.Name, pod.Spec.NodeSelector = name, map[string]string{"team": team}
	r.Expect(r.cluster.Create(r.ctx, pod)).To(Succeed())
	return pod
}

// expectLeftToDrift checks that claim and node are as before the edit, for us and for the official controller.
func (r *rig) expectLeftToDrift() {
	r.Expect(r.step()).To(Equal(harmRetry))
	r.Expect([]string{r.claim.Labels["team"], r.node.Labels["team"]}).To(HaveEach("a"))
	r.Expect(r.events.Take()).To(ContainElement(MatchRegexp(`^TemplateNeedsReplacement: .*label "team" .*pod default/web`)))
	r.Expect(r.tally()).To(BeZero())
	r.Expect(r.drift()).To(Equal("NodePoolDrifted"))
	r.Expect(templatetest.Drift(r.ctx, r.cluster, r.cluster, r.claim)).To(Equal("NodePoolDrifted"), "with no shield")
}

func TestAPodThatLandsDuringAnEditKeepsItsLabel(t *testing.T) {
	for name, race := range map[string]func(*rig){
		"between the two writes": func(r *rig) {
			r.beforeWrite = map[int]func(){1: func() { r.bind("web", "a") }}
			r.step()
		},
		"while the controller is down between them": func(r *rig) {
			r.restart(1)
			r.Expect(r.try()).Error().To(HaveOccurred())
			r.bind("web", "a")
			r.Expect(r.tally()).To(Equal(tally{unconverged: 1}))
			r.restart(1)
			r.step()
		},
		"during the node's write": func(r *rig) {
			r.beforeWrite = map[int]func(){2: func() { r.bind("web", "a") }}
			r.clock.Step(r.step())
			r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
			r.step()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, apis.InPlace)
			r.edit(relabel)
			race(r)
			r.expectLeftToDrift()

			r.Expect(r.cluster.Delete(r.ctx, templatetest.Pod())).To(Succeed())
			r.restart(2)
			r.step()
			r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
			r.Expect(r.drift()).To(BeEmpty())
		})
	}
}

func TestALatecomerIsReportedIfAnotherPodNeedsTheNewLabel(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.edit(relabel)
	r.clock.Step(r.step())
	r.bind("web", "a")
	r.bind("new", "b")
	r.Expect(r.step()).To(BeZero())
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
	r.Expect(r.events.Take()).To(ContainElement(MatchRegexp(`^TemplateRepairWithheld: Pod default/web arrived just as label "team" changed.*pod default/new`)))
}

func TestAnotherPodIsNoOccasionForAnotherEvent(t *testing.T) {
	r := newRig(t, apis.InPlace)
	r.bind("web", "a")
	r.edit(relabel)
	r.expectLeftToDrift()
	r.bind("another", "a")
	r.step()
	r.Expect(r.events.Take()).To(BeEmpty())
}

func TestAnAttractedPodIsSizedByOneElsewhere(t *testing.T) {
	r := newRig(t, apis.InPlace)
	set, elsewhere := templatetest.DaemonSet("team", "b"), templatetest.Pod("cpu=3")
	set.Annotations = map[string]string{appsv1.DeprecatedTemplateGeneration: "2"}
	elsewhere.Namespace, elsewhere.Spec.NodeName, elsewhere.Labels = set.Namespace, "other", map[string]string{"pod-template-generation": "2"}
	elsewhere.OwnerReferences = []metav1.OwnerReference{{UID: set.UID, Controller: new(true)}}
	r.Expect(r.cluster.Create(r.ctx, set)).To(Succeed())
	r.Expect(r.cluster.Create(r.ctx, elsewhere)).To(Succeed())
	r.edit(relabel)
	r.step()
	r.Expect(r.events.Take()).To(ContainElement(ContainSubstring("needs 3 of cpu")))
}

func TestARepairWaitsUntilItIsHarmless(t *testing.T) {
	r := newRig(t, apis.Repair)
	pod := r.bind("web", "b")
	r.tamper(func(node *corev1.Node) { node.Labels["team"] = "b"; dropTaints(node) })
	r.Expect(r.step()).To(Equal(harmRetry))
	r.Expect(r.node).To(And(HaveField("Labels", HaveKeyWithValue("team", "b")), HaveField("Spec.Taints", HaveLen(1))))
	r.Expect(r.events.Take()).To(ConsistOf(HavePrefix("TemplateRepaired"),
		MatchRegexp(`^TemplateRepairWithheld: .*label team=a has the value "b".*would fail pod default/web`)))
	r.Expect(r.tally()).To(Equal(tally{diverged: 1}))

	r.Expect(r.cluster.Delete(r.ctx, pod)).To(Succeed())
	r.step()
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "a"))

	// A pod that was bound during that write gets the label back, and the claim is left alone.
	r.bind("late", "b")
	r.rest()
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
	r.Expect(r.claim.Annotations).To(HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, r.pool.Hash()))
}

func TestANodeThatJoinedDuringAnEditIsRecordedBeforeItDrifts(t *testing.T) {
	r := newRig(t, apis.InPlace)
	delete(r.claim.Annotations, apis.TemplateRecordAnnotation)
	r.Expect(r.cluster.Update(r.ctx, r.claim)).To(Succeed())
	pod := r.bind("web", "a")
	r.edit(relabel)
	r.Expect(r.drift()).To(BeEmpty(), "a claim that drifts with no record is taken for one that the official controller left")
	r.step()
	r.expectLeftToDrift()

	r.claim.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted)
	r.Expect(r.cluster.Status().Update(r.ctx, r.claim)).To(Succeed())
	r.Expect(r.cluster.Delete(r.ctx, pod)).To(Succeed())
	r.step()
	r.Expect(r.node.Labels).To(HaveKeyWithValue("team", "b"))
}
