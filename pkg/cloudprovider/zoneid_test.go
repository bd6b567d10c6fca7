package cloudprovider_test

import (
	"context"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	core "sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/zones"
	"github.com/plumbline/plumbline/pkg/cloudprovider"
	ourinstance "github.com/plumbline/plumbline/pkg/providers/instance"
)

type oneInstance struct{ instance.Provider }

func (oneInstance) List(context.Context) ([]*instance.Instance, error) {
	return []*instance.Instance{{Zone: "us-east-1a", ZoneID: "use1-az4"}}, nil
}

// labelling gives every claim the same two labels.
type labelling struct {
	core.CloudProvider
	zone, id string
}

func (l labelling) Get(context.Context, string) (*karpv1.NodeClaim, error) {
	claim := &karpv1.NodeClaim{}
	claim.Labels = lo.OmitByValues(map[string]string{corev1.LabelTopologyZone: l.zone, awsv1.LabelTopologyZoneID: l.id}, []string{""})
	return claim, nil
}

func (l labelling) Create(ctx context.Context, _ *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	return l.Get(ctx, "")
}

func (l labelling) List(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	return []*karpv1.NodeClaim{lo.Must(l.Get(ctx, ""))}, nil
}

func TestClaimsGetTheIDOfTheirZone(t *testing.T) {
	account := zones.NewAccount()
	lo.Must(ourinstance.WithZoneObserver(oneInstance{}, account.Learn).List(t.Context()))
	for name, test := range map[string]struct{ zone, id, want string }{
		"missing":            {"us-east-1a", "", "use1-az4"},
		"another zone's":     {"us-east-1a", "use1-az1", "use1-az4"},
		"in an unknown zone": {"us-east-1b", "use1-az1", "use1-az1"},
	} {
		provider := cloudprovider.WithTrueZoneIDs(labelling{zone: test.zone, id: test.id}, account.ID)
		claims := append(lo.Must(provider.List(t.Context())), lo.Must(provider.Get(t.Context(), "")), lo.Must(provider.Create(t.Context(), nil)))
		NewWithT(t).Expect(claims).To(HaveEach(HaveField("Labels", HaveKeyWithValue(awsv1.LabelTopologyZoneID, test.want))), name)
	}
}
