package nodetemplate

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// HidesDrift tells whether a claim that must be replaced carries its pool's hash, so that Karpenter would keep it.
// [Withdraw] mends that.
func HidesDrift(s Subject, plan Plan) bool {
	return plan.Action == Replace && s.Claim.Annotations[karpv1.NodePoolHashAnnotationKey] == s.Pool.Hash()
}

// Withdraw returns the claim without the edits that its Node does not have: those that have yet to reach it, and those
// to the named labels. The claim gets the hash of the template that is left, so any Karpenter finds it drifted.
func Withdraw(s Subject, labels ...string) *karpv1.NodeClaim {
	current, err := recordOf(s.Claim)
	if err != nil {
		return s.Claim.DeepCopy()
	}
	back := record{Version: apis.TemplateRecordVersion, Revision: apis.TemplateRevisionOf(s.Node), Edited: keys{Labels: labels}}
	if current.aheadOf(s.Node) {
		back.Edited = union(back.Edited, current.owed(s.Claim, s.Node))
	}
	back.Template = fields{
		Labels:      copyKeys(current.Template.Labels, s.Node.Labels, back.Edited.Labels),
		Annotations: copyKeys(current.Template.Annotations, s.Node.Annotations, back.Edited.Annotations),
		Taints:      copyTaints(current.Template.Taints, s.Node.Spec.Taints, back.Edited.Taints),
	}
	// If a field that only a new node can take has changed as well, the claim has drifted already and keeps its hash.
	hash := s.Claim.Annotations[karpv1.NodePoolHashAnnotationKey]
	if hash == s.Pool.Hash() || hashMatches(s.Pool, s.Claim, current.Template) {
		// The Node's copy of the hash is not trusted. It only settles how the pool had spelled its empty fields.
		hashes := slices.Collect(hashesWith(s.Pool, back.Template))
		hash = hashes[max(0, slices.Index(hashes, s.Node.Annotations[karpv1.NodePoolHashAnnotationKey]))]
	}
	return Stamp(s.Claim, Plan{record: back, hash: hash})
}

// Latecomer finds a pod that was bound for the Node's earlier labels just as the named ones were changed, too late
// to be judged. It returns the harm, and the Node with those labels as they were.
func Latecomer(s Subject, earlier map[string]string, labels []string) (*Harm, *corev1.Node) {
	before := s.Node.DeepCopy()
	before.Labels = copyKeys(before.Labels, earlier, labels)
	content := lo.Filter(boundPods(s), func(pod *corev1.Pod, _ int) bool { return podspec.Selects(pod, before) })
	return lostPod(s, content, changeOf(before, s.Node)), before
}

// ChangedLabels names the labels that differ between two versions of a Node.
func ChangedLabels(before, after *corev1.Node) []string {
	return changedKeys(before.Labels, after.Labels)
}
