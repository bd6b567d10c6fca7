package templatetest

import (
	"context"
	"errors"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
)

// Cloud is a cloud provider for EC2NodeClasses that reports the drift that a claim's "drift" annotation names.
type Cloud struct{ cloudprovider.CloudProvider }

// GetSupportedNodeClasses implements cloudprovider.CloudProvider.
func (Cloud) GetSupportedNodeClasses() []status.Object { return []status.Object{&awsv1.EC2NodeClass{}} }

// IsDrifted implements cloudprovider.CloudProvider.
func (Cloud) IsDrifted(_ context.Context, claim *karpv1.NodeClaim) (cloudprovider.DriftReason, error) {
	return cloudprovider.DriftReason(claim.Annotations["drift"]), nil
}

// Drift runs Karpenter's real drift check, which reads claims and pools through two clients. It refreshes the claim,
// and returns the reason that was stored.
func Drift(ctx context.Context, claims, pools client.Client, claim *karpv1.NodeClaim) (string, error) {
	upstream, key := disruption.NewController(clocktesting.NewFakeClock(time.Time{}), pools, Cloud{}), client.ObjectKeyFromObject(claim)
	_, err := reconcile.AsReconciler(claims, upstream).Reconcile(ctx, reconcile.Request{NamespacedName: key})
	err = errors.Join(err, pools.Get(ctx, key, claim))
	return lo.FromPtr(claim.StatusConditions().Get(karpv1.ConditionTypeDrifted)).Reason, err
}
