package nodetemplate_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	. "github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func hashOf(claim *karpv1.NodeClaim) string {
	return claim.Annotations[karpv1.NodePoolHashAnnotationKey]
}

func selecting(key, value string) []corev1.Pod {
	pod := Pod()
	pod.Spec.NodeSelector = map[string]string{key: value}
	return []corev1.Pod{*pod}
}

func TestAStampedEditIsWithdrawn(t *testing.T) {
	for name, arrange := range map[string]func(*nodetemplate.Subject){
		"as stamped": func(*nodetemplate.Subject) {},
		"as the first release stamped it": func(s *nodetemplate.Subject) {
			s.Claim.Annotations[apis.TemplateRecordAnnotation] = `{"version":1,"template":{"labels":{"new":"1","team":"b"}},"revision":1,` +
				`"edited":{"labels":["new","team"],"annotations":["owner"],"taints":["dedicated:NoSchedule"]}}`
		},
		"with a Node that claims the new hash": func(s *nodetemplate.Subject) { s.Node.Annotations[karpv1.NodePoolHashAnnotationKey] = s.Pool.Hash() },
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			s := stamped(launched(Pool(apis.InPlace)))
			original, template := s.Claim, &s.Pool.Spec.Template
			template.Labels, template.Annotations, template.Spec.Taints = map[string]string{"team": "b", "new": "1"}, nil, nil
			s = stamped(s)
			arrange(&s)
			g.Expect(nodetemplate.Assess(s)).To(HaveField("Action", nodetemplate.Edit), "the Node has yet to follow")

			s.Pods = selecting("team", "a")
			g.Expect(nodetemplate.HidesDrift(s, nodetemplate.Assess(s))).To(BeTrue())
			g.Expect(nodetemplate.Unfinished(s)).To(BeTrue(), "the official controller would keep the node as it is")
			s.Claim = nodetemplate.Withdraw(s)
			g.Expect(s.Claim.Labels).To(Equal(original.Labels))
			g.Expect(s.Claim.Annotations).To(And(HaveKeyWithValue("owner", "ops"), HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, hashOf(original))))
			g.Expect(nodetemplate.Assess(s)).To(HaveField("Reason", ContainSubstring("pod default/web")))
			g.Expect(nodetemplate.Unfinished(s)).To(BeFalse())
			g.Expect(nodetemplate.Divergence(s)).To(BeEmpty())

			s.Pods = nil
			_, want := Launch(s.Pool)
			g.Expect(converged(s).Node).To(And(HaveField("Labels", want.Labels), HaveField("Spec.Taints", BeEmpty())))
		})
	}
}

func TestAWithdrawalKeepsThePoolsSpellingOfAnEmptyField(t *testing.T) {
	pool := Pool(apis.InPlace)
	pool.Spec.Template.Labels = map[string]string{}
	s := stamped(launched(pool))
	before := hashOf(s.Claim)
	pool.Spec.Template.Labels = map[string]string{"team": "b"}
	NewWithT(t).Expect(hashOf(nodetemplate.Withdraw(stamped(s)))).To(Equal(before))
}

func TestAWithdrawalDoesNotHideAnotherDrift(t *testing.T) {
	s := stamped(launched(Pool(apis.InPlace)))
	s.Pool.Spec.Template.Labels["team"] = "b"
	s = stamped(s)
	s.Pool.Spec.Template.Labels["team"], s.Pool.Spec.Template.Spec.StartupTaints = "a", nil
	s.Claim = nodetemplate.Withdraw(s)
	NewWithT(t).Expect(nodetemplate.Assess(s)).To(HaveField("Reason", ContainSubstring("startupTaints changed")))
}

func TestARehashDoesNotHideAHarmfulEdit(t *testing.T) {
	g := NewWithT(t)
	s := stamped(launched(Pool(apis.InPlace)))
	before := hashOf(s.Claim)
	s.Pool.Spec.Template.Labels["team"], s.Pods = "b", selecting("team", "a")
	s.Claim.Annotations[karpv1.NodePoolHashAnnotationKey] = s.Pool.Hash()
	g.Expect(nodetemplate.Unfinished(s)).To(BeTrue())
	g.Expect(hashOf(nodetemplate.Withdraw(s))).To(Equal(before))
}

// droppedLongAgo has had its taint dropped in place, and one more edit since. It also returns the claim from before.
func droppedLongAgo() (nodetemplate.Subject, *karpv1.NodeClaim) {
	s := stamped(launched(Pool(apis.InPlace)))
	s.Pool.Spec.Template.Spec.Taints[0].Value = "b"
	s = converged(s)
	early := s.Claim
	s.Pool.Spec.Template.Spec.Taints = nil
	s = converged(s)
	s.Pool.Spec.Template.Labels["team"] = "b"
	return converged(s), early
}

func TestAClaimFromBeforeAnEditDoesNotUndoIt(t *testing.T) {
	g := NewWithT(t)
	s, early := droppedLongAgo()
	s.Claim = early
	_, behind := nodetemplate.CatchUp(s.Claim, s.Node)
	g.Expect(behind).To(BeFalse())
	g.Expect(nodetemplate.Divergence(s)).To(BeEmpty())
	g.Expect(converged(s).Node.Spec.Taints).To(BeEmpty())

	delete(s.Node.Labels, "team")
	delete(s.Node.Labels, "tier")
	g.Expect(nodetemplate.Divergence(s)).To(HaveLen(2), "a high revision does not exempt a Node from repair")
}

func TestARestoredClaimsNodeLosesTheDroppedTaint(t *testing.T) {
	g := NewWithT(t)
	s, _ := droppedLongAgo()
	running := s.Node
	_, s.Node = Launch(Pool(apis.InPlace))
	g.Expect(converged(s).Node.Spec.Taints).To(BeEmpty(), "if it registered with it")
	g.Expect(nodetemplate.Rejoin(running, s.Node)).To(And(HaveField("Labels", running.Labels), HaveField("Spec.Taints", BeEmpty())))

	joined := s.Node.DeepCopy()
	joined.Spec.Taints = append(joined.Spec.Taints, karpv1.UnregisteredNoExecuteTaint)
	stored, _ := nodetemplate.Join(s.Claim, Class("AL2023", ""), joined, s.Node)
	g.Expect(stored.Spec.Taints).To(BeEmpty(), "before it opens to pods")
}
