package registration

import (
	"context"
	"errors"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
)

// This runs Karpenter's real lifecycle controller, so it fails if upstream registers nodes in another way.
func TestRegistration(t *testing.T) {
	for name, c := range map[string]struct {
		noClass, refuseTaints, staleClaim bool
		taints                            []corev1.Taint
		event                             string
	}{
		"adds the permanent taint": {
			taints: templatetest.Taints("dedicated=a:NoSchedule"),
			event:  "TemplateCompleted: The node joined without these from NodePool main, which were added at registration: label team=a, label tier=gold, taint dedicated=a:NoSchedule.",
		},
		"adds it before the claim's status is stored": {staleClaim: true, taints: templatetest.Taints("dedicated=a:NoSchedule"), event: "TemplateCompleted: "},
		"goes ahead without the class":                {noClass: true, event: "TemplateSyncFailed: Registered without adding"},
		"goes ahead if the taint is refused":          {refuseTaints: true, event: "TemplateSyncFailed: Registered without adding"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			pool := templatetest.Pool(apis.Report)
			claim, node := templatetest.Launch(pool)
			claim.StatusConditions().SetUnknown(karpv1.ConditionTypeRegistered)
			node.Labels = map[string]string{karpv1.NodeDoNotSyncTaintsLabelKey: "true"}
			node.Spec.Taints = []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}
			cached := claim.DeepCopy()
			if c.staleClaim {
				cached.Status = karpv1.NodeClaimStatus{}
			}
			objects := []client.Object{pool, cached, node}
			if !c.noClass {
				objects = append(objects, templatetest.Class(awsv1.AMIFamilyAL2023, ""))
			}
			var stored []*corev1.Node
			cluster := interceptor.NewClient(templatetest.Cluster(objects...), interceptor.Funcs{
				Patch: func(ctx context.Context, inner client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
					if node, ok := object.(*corev1.Node); ok {
						if c.refuseTaints && len(node.Spec.Taints) > 0 {
							return errors.New("denied")
						}
						defer func() { stored = append(stored, node.DeepCopy()) }()
					}
					return inner.Patch(ctx, object, patch, options...)
				},
			})
			recorder := &templatetest.Recorder{}
			controller := upstreamtest.NewLifecycleController(clocktesting.NewFakeClock(time.Now()), Decorate(cluster, recorder), launching{launched: claim}, recorder)

			g.Expect(controller.Reconcile(t.Context(), cached)).Error().NotTo(HaveOccurred())
			g.Expect(stored).To(HaveLen(1), "one write both opens the node and taints it")
			g.Expect(stored[0].Labels).To(HaveKeyWithValue(karpv1.NodeRegisteredLabelKey, "true"))
			g.Expect(stored[0].Spec.Taints).To(ConsistOf(c.taints))
			g.Expect(recorder.Take()).To(ConsistOf(HavePrefix(c.event)))
		})
	}
}

// launching has the instance up at once, so that Karpenter launches and registers a claim in one pass.
type launching struct {
	templatetest.Cloud
	launched *karpv1.NodeClaim
}

func (l launching) Create(context.Context, *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return l.launched, nil
}
