package templatesync

import (
	"context"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"

	"github.com/plumbline/plumbline/internal/apis"
)

// cloud reports the drift that a claim's "drift" annotation names.
type cloud struct{ cloudprovider.CloudProvider }

func (cloud) GetSupportedNodeClasses() []status.Object { return []status.Object{&awsv1.EC2NodeClass{}} }

func (cloud) IsDrifted(_ context.Context, claim *karpv1.NodeClaim) (cloudprovider.DriftReason, error) {
	return cloudprovider.DriftReason(claim.Annotations["drift"]), nil
}

// drift runs Karpenter's real drift check behind the shield, reading pools from the given client, and returns the reason that it stored.
func (r *rig) drift(pools client.Client) string {
	upstream := disruption.NewController(clocktesting.NewFakeClock(metav1.Time{}.Time), pools, cloud{})
	key, hash := client.ObjectKeyFromObject(r.claim), r.claim.Annotations[karpv1.NodePoolHashAnnotationKey]
	r.Expect(reconcile.AsReconciler(shieldClient{r.cluster}, upstream).Reconcile(r.ctx, reconcile.Request{NamespacedName: key})).Error().NotTo(HaveOccurred())
	r.Expect(r.cluster.Get(r.ctx, key, r.claim)).To(Succeed())
	r.Expect(r.claim.Annotations).To(HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, hash), "the hash is hidden in memory only")
	if condition := r.claim.StatusConditions().Get(karpv1.ConditionTypeDrifted); condition != nil {
		return condition.Reason
	}
	return ""
}

func TestShield(t *testing.T) {
	for name, c := range map[string]struct {
		mode apis.SyncMode
		also func(*rig)
		want string
	}{
		"Report":    {apis.Report, func(*rig) {}, "NodePoolDrifted"},
		"Repair":    {apis.Repair, func(*rig) {}, "NodePoolDrifted"},
		"InPlace":   {apis.InPlace, func(*rig) {}, ""},
		"NoExecute": {apis.InPlace, func(r *rig) { r.edit(addEvict) }, "NodePoolDrifted"},
		"NoExecute taken back": {apis.InPlace, func(r *rig) {
			r.edit(addEvict)
			r.Expect(r.drift(r.cluster)).NotTo(BeEmpty())
			r.edit(func(t *karpv1.NodeClaimTemplate) { t.Spec.Taints = t.Spec.Taints[:1] })
		}, ""},
		"requirements": {apis.InPlace, func(r *rig) {
			r.edit(func(t *karpv1.NodeClaimTemplate) { t.Spec.Requirements[0].Values = []string{"silver"} })
		}, "RequirementsDrifted"},
		"the cloud": {apis.InPlace, func(r *rig) {
			r.claim.Annotations["drift"] = "AMIDrift"
			r.Expect(r.cluster.Update(r.ctx, r.claim)).To(Succeed())
		}, "AMIDrift"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.mode)
			r.edit(relabel)
			c.also(r)
			r.Expect(r.drift(r.cluster)).To(Equal(c.want))
		})
	}
}

func TestShieldHoldsWhenThePoolOptsInBetweenTwoReads(t *testing.T) {
	r := newRig(t, apis.Report)
	r.Expect(r.drift(interceptor.NewClient(r.cluster, interceptor.Funcs{
		Get: func(ctx context.Context, inner client.WithWatch, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
			r.pool.Annotations[apis.TemplateSyncAnnotation] = string(apis.InPlace)
			r.edit(relabel)
			return inner.Get(ctx, key, object, options...)
		},
	}))).To(BeEmpty())
	r.Expect(r.pool.Spec.Template.Labels).To(HaveKeyWithValue("team", "b"))
}
