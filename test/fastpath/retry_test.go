package fastpath

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/controller/retry"
)

func TestARoundIsBroughtForwardOnlyForPodsThatNeedANode(t *testing.T) {
	const none, booting, refused = "", "booting", "refused"
	for name, c := range map[string]struct {
		pending, leaving bool
		replacement      string
		due              bool
	}{
		"a pending pod":                            {pending: true, due: true},
		"a node that is being drained":             {leaving: true, due: true},
		"a pending pod, while a replacement boots": {pending: true, leaving: true, replacement: booting, due: true},
		"a refused replacement":                    {leaving: true, replacement: refused},
		"a pending pod beside that":                {pending: true, leaving: true, replacement: refused},
		"a command that has been given up":         {},
	} {
		f, _, node := fullFleet(t, 0)
		if c.pending {
			f.pod(nil, "a")
		}
		r := f.open()
		r.Cluster.UpdateNodeClaim(&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: booting}})
		if c.leaving {
			r.Cluster.MarkForDeletion(node.Spec.ProviderID)
		}
		if c.replacement != none {
			r.queue.ProviderIDToCommand[node.Spec.ProviderID] = &disruption.Command{Replacements: []*disruption.Replacement{{Name: c.replacement}}}
		}
		NewWithT(t).Expect(retry.Karpenter{Kube: r.Kube, Cluster: r.Cluster, Queue: r.queue}.RoundIsDue(r.ctx)).To(Equal(c.due), name)
	}
}
