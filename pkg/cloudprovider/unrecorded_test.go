package cloudprovider

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// namesakes gives each instance the name of its claim.
type namesakes struct {
	cloudprovider.CloudProvider
	instances []*karpv1.NodeClaim
}

func (n *namesakes) Create(_ context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	instance := &karpv1.NodeClaim{Status: karpv1.NodeClaimStatus{ProviderID: claim.Name}}
	n.instances = append(n.instances, instance)
	return instance, nil
}

func (n *namesakes) List(context.Context) ([]*karpv1.NodeClaim, error) { return n.instances, nil }

func TestTheCollectorIsDeniedOnlyInstancesThatAClaimIsAboutToRecord(t *testing.T) {
	g, ec2 := NewWithT(t), &namesakes{}
	stored, claims := fake.NewClientBuilder(), &struct{ client.Reader }{}
	launches, collector := WithNewInstancesSpared(ec2, claims)
	newClaim := func(name string) *karpv1.NodeClaim {
		return &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Finalizers: []string{karpv1.TerminationFinalizer}}}
	}
	for name, since := range map[string]func(*karpv1.NodeClaim){
		"waiting":   func(*karpv1.NodeClaim) {},
		"recorded":  func(c *karpv1.NodeClaim) { c.Status.ProviderID = c.Name },
		"doubled":   func(c *karpv1.NodeClaim) { c.Status.ProviderID = "another" },
		"deleting":  func(c *karpv1.NodeClaim) { c.DeletionTimestamp = new(metav1.Now()) },
		"recreated": func(c *karpv1.NodeClaim) { c.UID = "another" },
		"gone":      func(c *karpv1.NodeClaim) { c.Name = "another" },
	} {
		claim := newClaim(name)
		g.Expect(launches.Create(t.Context(), claim)).To(HaveField("Status.ProviderID", name))
		since(claim)
		stored.WithObjects(claim)
	}
	lo.Must(ec2.Create(t.Context(), newClaim("of-an-earlier-leader")))
	stored.WithObjects(newClaim("of-an-earlier-leader"))

	claims.Reader = stored.Build()
	listed := lo.Must(collector.List(t.Context()))
	g.Expect(lo.Map(listed, func(i *karpv1.NodeClaim, _ int) string { return i.Status.ProviderID })).To(
		ConsistOf("recorded", "doubled", "deleting", "recreated", "gone", "of-an-earlier-leader"))
	g.Expect(launches.List(t.Context())).To(HaveLen(7), "for every other caller")
}
