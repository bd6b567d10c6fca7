package plan

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

const kubeletField = "spec.kubelet"

// kubeletDoubt is for a cluster whose Karpenter hashes spec.kubelet otherwise than the one that is compiled in. The
// rest of a class hashes alike. If there is a doubt, it takes the place of what our hash says.
func (q *inquiry) kubeletDoubt(ctx context.Context) (Reason, bool) {
	running, e := line.From(ctx), q.classEdit
	before, after := q.today.classes[q.class.Name], q.after.classes[q.class.Name]
	if running.TypedKubelet == line.Built.TypedKubelet || e == nil || before == nil || after == nil {
		return Reason{}, false
	}
	doubt := func(what string) Reason {
		return q.unknown(q.class, kubeletField, fmt.Sprintf("Karpenter %s hashes spec.kubelet in a way of its own, so it is not known whether %s.", running, what))
	}
	stale := q.claim.Annotations[awsv1.AnnotationEC2NodeClassHash] != before.Annotations[awsv1.AnnotationEC2NodeClassHash] &&
		lo.Contains(q.drifted, drift.Finding{Cause: drift.ClassHash})
	hasKubelet := before.Spec.Kubelet != nil || after.Spec.Kubelet != nil
	onlySpelling := e.touches(kubeletField) && upstream.KubeletGist(before) == upstream.KubeletGist(after) &&
		lo.EveryBy(e.hashed, func(c specdiff.Change) bool { return c.Under(kubeletField) })
	switch {
	case stale && hasKubelet && (len(e.hashed) > 0 || onlySpelling):
		reason := doubt("this edit undoes the one for which it has drifted")
		reason.Already = true
		return reason, true
	case onlySpelling:
		return doubt("the same settings, written otherwise, drift the node"), true
	}
	return Reason{}, false
}
