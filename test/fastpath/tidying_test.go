package fastpath

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/controller/disruption"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/test/environment"
)

// This fails if upstream's controller comes to get a Node or a NodeClaim for anything else, which disruption.Client
// might give it with too little.
func TestTheDisruptionControllerGetsObjectsOnlyToTakeOffItsMarks(t *testing.T) {
	g, f := NewWithT(t), newFleet(t, 1)
	pool := f.poolOf("main", "m5.large")
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "team", Effect: corev1.TaintEffectNoSchedule}}
	nodes := lo.Times(3, func(int) *corev1.Node { return f.node(pool, "m5.large", 0) })
	for _, node := range nodes {
		f.pod(node, "large", environment.CPU("1200m"))
	}
	claims := ofType[*karpv1.NodeClaim](f)
	for _, claim := range claims {
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	}
	nodes[0].Spec.Taints = append([]corev1.Taint{karpv1.DisruptedNoScheduleTaint}, nodes[0].Spec.Taints...)
	claims[1].StatusConditions().SetTrue(karpv1.ConditionTypeDisruptionReason)
	r := f.open()

	calls := func(decorate func(client.Client) client.Client) []string {
		seen := make(chan string, 100)
		patched := func(object client.Object, patch client.Patch) error {
			seen <- fmt.Sprintf("patch %T %s %s", object, object.GetName(), lo.Must(patch.Data(object)))
			return nil
		}
		kube := interceptor.NewClient(fake.NewClientBuilder().Build(), interceptor.Funcs{
			Get: func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
				if len(opts) == 0 {
					seen <- fmt.Sprintf("copy %T %s", object, key.Name)
				}
				defer object.SetResourceVersion("7")
				return r.Kube.Get(ctx, key, object)
			},
			List: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
				return r.Kube.List(ctx, list, opts...)
			},
			Patch: func(_ context.Context, _ client.WithWatch, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
				return patched(object, patch)
			},
			SubResourcePatch: func(_ context.Context, _ client.Client, _ string, object client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
				return patched(object, patch)
			},
		})
		methods := lo.Must(disruption.NewMethods(r.ctx, r.Sources, r.queue))
		lo.Must(upstream.NewDisruptionController(r.ctx, r.Clock, r.Cluster, decorate(kube), r.Provisioner, r.Provider, r, r.queue, nil, methods).Reconcile(r.ctx))
		close(seen)
		return lo.ChannelToSlice(seen)
	}
	stock := calls(func(kube client.Client) client.Client { return kube })
	ours := calls(func(kube client.Client) client.Client { return disruption.Client{Client: kube} })

	g.Expect(stock).To(HaveLen(len(nodes)+len(claims)+2), "one Get of each object, and a patch of each mark")
	g.Expect(stock).To(ContainElements(ours))
	g.Expect(ours).To(ConsistOf(
		"copy *v1.Node "+nodes[0].Name, HavePrefix("patch *v1.Node "+nodes[0].Name),
		"copy *v1.NodeClaim "+claims[1].Name, HavePrefix("patch *v1.NodeClaim "+claims[1].Name)))
}
