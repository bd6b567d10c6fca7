package nodetemplate

import (
	"fmt"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// OverdueAnnotation marks a claim whose edit has waited too long for pods to arrive. Only the controller knows how long
// that has been, so this is how the drift shield and the CLI learn of it. It holds the pool's hash and a pod's name.
const OverdueAnnotation = "plumbline/template-overdue-v1"

// MarkOverdue returns the claim with a mark that makes [Assess] leave it to drift, until the pool is edited again.
func MarkOverdue(s Subject, awaited client.ObjectKey) *karpv1.NodeClaim {
	claim := s.Claim
	if _, behind := CatchUp(s.Claim, s.Node); behind {
		claim = Withdraw(s)
	}
	claim = claim.DeepCopy()
	claim.Annotations[OverdueAnnotation] = s.Pool.Hash() + " " + awaited.String()
	return claim
}

// WithoutOverdue returns the claim without that mark. If it has none, it returns its argument.
func WithoutOverdue(claim *karpv1.NodeClaim) *karpv1.NodeClaim {
	if lo.HasKey(claim.Annotations, OverdueAnnotation) {
		claim = claim.DeepCopy()
		delete(claim.Annotations, OverdueAnnotation)
	}
	return claim
}

// Overdue gives the reason to replace a claim that is marked for its pool's present template, and "" for any other.
func Overdue(s Subject) string {
	hash, pod, marked := strings.Cut(s.Claim.Annotations[OverdueAnnotation], " ")
	if !marked || hash != s.Pool.Hash() {
		return ""
	}
	return fmt.Sprintf("it has waited too long for pods that need a node, such as %s, which the edit could leave without one or make preempt another", pod)
}
