package driftshield_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept/driftshield"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// rig is one pool with one node, whose claim has its record.
type rig struct {
	*WithT
	ctx     context.Context
	cluster client.WithWatch
	pool    *karpv1.NodePool
	claim   *karpv1.NodeClaim
}

func newRig(t *testing.T, mode apis.SyncMode) *rig {
	t.Helper()
	pool := templatetest.Pool(mode)
	claim, node := templatetest.Launch(pool)
	claim = nodetemplate.Stamp(claim, nodetemplate.Assess(nodetemplate.Subject{Pool: pool, Claim: claim, Node: node}))
	return &rig{NewWithT(t), t.Context(), templatetest.Cluster(pool, claim, node), pool, claim}
}

func (r *rig) edit(change func(*karpv1.NodeClaimTemplate)) {
	change(&r.pool.Spec.Template)
	r.Expect(r.cluster.Update(r.ctx, templatetest.Rehash(r.pool))).To(Succeed())
}

// drift runs Karpenter's real drift check behind the shield, reading pools from the given client.
func (r *rig) drift(pools client.Client) string {
	hash := r.claim.Annotations[karpv1.NodePoolHashAnnotationKey]
	reason, err := templatetest.Drift(r.ctx, driftshield.Client(r.cluster), pools, r.claim)
	r.Expect(err).NotTo(HaveOccurred())
	r.Expect(r.claim.Annotations).To(HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, hash), "the hash is hidden in memory only")
	return reason
}

func relabel(t *karpv1.NodeClaimTemplate) { t.Labels["team"] = "b" }

func addEvict(t *karpv1.NodeClaimTemplate) {
	t.Spec.Taints = append(t.Spec.Taints, templatetest.Taint("evict:NoExecute"))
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
			if _, isPool := object.(*karpv1.NodePool); !isPool {
				return inner.Get(ctx, key, object, options...)
			}
			r.pool.Annotations[apis.TemplateSyncAnnotation] = string(apis.InPlace)
			r.edit(relabel)
			return inner.Get(ctx, key, object, options...)
		},
	}))).To(BeEmpty())
	r.Expect(r.pool.Spec.Template.Labels).To(HaveKeyWithValue("team", "b"))
}
