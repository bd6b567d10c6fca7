// Package driftshield keeps Karpenter from replacing a node for an edit that is being applied in place.
package driftshield

import (
	"context"

	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// Wrap wraps Karpenter's nodeclaim.disruption controller so that it does not mark a claim Drifted for an edit
// that is being applied in place. Restamping the claim would come too late, as the controller wakes on the same edit.
//
// Upstream has no seam for this. The controller skips the comparison of hashes for a claim that has none, and reads
// claims through the manager's client, so it is given a manager whose client leaves the hash out. That is in memory
// only, and every other kind of drift is checked as usual.
func Wrap(drift controller.Controller) controller.Controller {
	return shielded{drift}
}

type shielded struct{ drift controller.Controller }

func (s shielded) Register(ctx context.Context, m manager.Manager) error {
	return s.drift.Register(ctx, shieldManager{m})
}

type shieldManager struct{ manager.Manager }

func (m shieldManager) GetClient() client.Client {
	return Client(m.Manager.GetClient())
}

// Client returns the client through which the wrapped controller reads claims.
func Client(inner client.Client) client.Client {
	return shieldClient{inner}
}

type shieldClient struct{ client.Client }

func (c shieldClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	err := c.Client.Get(ctx, key, object, options...)
	claim, isClaim := object.(*karpv1.NodeClaim)
	if err != nil || !isClaim {
		return err
	}
	drifted, err := c.staticallyDrifted(ctx, claim)
	if err == nil && !drifted {
		delete(claim.Annotations, karpv1.NodePoolHashAnnotationKey)
	}
	return client.IgnoreNotFound(err)
}

// staticallyDrifted decides from one read of the pool. Karpenter reads the pool again, and may get a newer one:
// that is why the hash is also hidden when it matches, in any mode. Otherwise a pool that opts in and is edited between
// the two reads would drift its nodes. If the newer pool does call for drift, its own event brings the claim back here.
func (c shieldClient) staticallyDrifted(ctx context.Context, claim *karpv1.NodeClaim) (bool, error) {
	subject, err := fetch.Subject(ctx, c.Client, claim)
	if err != nil {
		return false, err
	}
	poolHash, hashed := subject.Pool.Annotations[karpv1.NodePoolHashAnnotationKey]
	if !hashed || poolHash == claim.Annotations[karpv1.NodePoolHashAnnotationKey] {
		return false, nil
	}
	if mode, _ := apis.SyncModeOf(subject.Pool); mode != apis.InPlace {
		return true, nil
	}
	// A node that is still joining cannot be disrupted, so it need not be judged by pods that may never come to it.
	if subject.Node == nil {
		return nodetemplate.Assess(subject).Action == nodetemplate.Replace, nil
	}
	plan, err := fetch.Assess(ctx, c.Client, subject)
	// A claim gets its record first, and that write brings it back here.
	return plan.Action == nodetemplate.Replace && !plan.WritesClaim(), err
}
