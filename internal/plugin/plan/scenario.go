package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/settings"
)

// A scenario is one way in which the change may turn out: with these objects stored, under this controller.
type scenario struct {
	*fleet
	// from and to are the features that act before and after. They differ only in a swap.
	from, to settings.Gates
	edits    map[diagnose.Object]*edit
	// after is the pools and classes once Karpenter has hashed them. A class's status is still today's.
	after    configuration
	outlooks map[string]*outlook
}

func (f *fleet) newScenario(from, to settings.Gates, edits []*edit) *scenario {
	s := &scenario{fleet: f, from: from, to: to, outlooks: map[string]*outlook{},
		edits: lo.KeyBy(edits, func(e *edit) diagnose.Object { return e.Object }),
		after: configuration{maps.Clone(f.today.pools), maps.Clone(f.today.classes)}}
	for _, e := range edits {
		switch typed := e.typed.(type) {
		case *karpv1.NodePool:
			s.after.put(editedPool(f.today.pools[e.Name], typed))
		case *awsv1.EC2NodeClass:
			s.after.put(editedClass(f.today.classes[e.Name], typed))
		default:
			s.remove(e.Object)
		}
	}
	return s
}

func (s *scenario) remove(object diagnose.Object) {
	switch class := s.after.classes[object.Name]; {
	case object.Kind == diagnose.KindPool:
		delete(s.after.pools, object.Name)
	case object.Kind == diagnose.KindClass && class != nil:
		// Its finalizer holds it for as long as it has nodes.
		terminating := *class
		terminating.DeletionTimestamp = new(metav1.Now())
		s.after.put(&terminating)
	}
}

// editedPool has the status and the hash annotations that Karpenter keeps, whatever the manifest says of them.
func editedPool(before, written *karpv1.NodePool) *karpv1.NodePool {
	after, before := *written, lo.CoalesceOrEmpty(before, &karpv1.NodePool{})
	after.Status, after.UID, after.DeletionTimestamp = before.Status, before.UID, before.DeletionTimestamp
	after.Annotations = lo.Assign(written.Annotations, map[string]string{
		karpv1.NodePoolHashVersionAnnotationKey: lo.ValueOr(before.Annotations, karpv1.NodePoolHashVersionAnnotationKey, karpv1.NodePoolHashVersion),
		karpv1.NodePoolHashAnnotationKey:        lo.Ternary(before.Hash() == written.Hash(), before.Annotations[karpv1.NodePoolHashAnnotationKey], written.Hash()),
	})
	return &after
}

func editedClass(before, written *awsv1.EC2NodeClass) *awsv1.EC2NodeClass {
	after, before := *written, lo.CoalesceOrEmpty(before, &awsv1.EC2NodeClass{})
	after.Status, after.DeletionTimestamp = before.Status, before.DeletionTimestamp
	after.Annotations = lo.Assign(written.Annotations, map[string]string{
		awsv1.AnnotationEC2NodeClassHashVersion: lo.ValueOr(before.Annotations, awsv1.AnnotationEC2NodeClassHashVersion, awsv1.EC2NodeClassHashVersion),
		awsv1.AnnotationEC2NodeClassHash:        drift.ClassHashAfter(before, written),
	})
	if after.Annotations[awsv1.AnnotationEC2NodeClassHash] == "" {
		delete(after.Annotations, awsv1.AnnotationEC2NodeClassHash)
	}
	return &after
}

// judge returns a verdict for each of the claims, in their order.
func (s *scenario) judge(ctx context.Context, claims []*karpv1.NodeClaim) ([]Node, error) {
	surplus, err := s.surplus(ctx)
	if err != nil {
		return nil, err
	}
	nodes := make([]Node, len(claims))
	for i, claim := range claims {
		reasons, err := s.reasonsFor(ctx, claim)
		if snapshot.IsReadFailure(err) {
			return nil, err
		}
		if err != nil {
			reasons = []Reason{{Object: diagnose.Claim(claim.Name), Field: "spec", Action: Unknown, Message: fmt.Sprintf("Karpenter's own code fails on it: %v.", err)}}
		}
		node := Node{Name: claim.Status.NodeName, NodeClaim: claim.Name, NodePool: apis.PoolName(claim)}
		nodes[i] = node.withReasons(append(reasons, surplus[claim.Name]...))
	}
	return nodes, ctx.Err()
}

// An uncertainty is something that the cluster does not settle, and that makes scenarios differ.
type uncertainty func(claim *karpv1.NodeClaim) []Reason

// reconcile makes a node Unknown where two scenarios disagree on it. It keeps the reasons of both.
func reconcile(claims []*karpv1.NodeClaim, first, second []Node, why uncertainty) []Node {
	nodes := slices.Clone(first)
	for i, a := range first {
		b := second[i]
		if a.Action == b.Action {
			continue
		}
		reasons := why(claims[i])
		for _, reason := range slices.Concat(a.Reasons, b.Reasons) {
			if reason.Action.Outweighs(Unknown) {
				reason.Action, reason.Already, reason.Message = Unknown, false, "It may drift. "+reason.Message
			}
			reasons = append(reasons, reason)
		}
		nodes[i] = a.withReasons(reasons)
		// An edit in place that may not happen loses no node.
		if !a.Action.Loses() && !b.Action.Loses() {
			nodes[i] = lo.Ternary(a.Action == Edit, a, b)
		}
	}
	return nodes
}

func unknownController(claim *karpv1.NodeClaim) []Reason {
	return []Reason{{Object: diagnose.Pool(apis.PoolName(claim)), Field: "metadata.annotations", Action: Unknown,
		Message: "It depends on whether Plumbline or the official controller is running, which is not known. Pass --controller."}}
}

// judgeUnder judges the claims under each controller that may be running.
func (f *fleet) judgeUnder(ctx context.Context, possible []settings.Gates, edits []*edit, claims []*karpv1.NodeClaim) ([]Node, error) {
	var nodes []Node
	for i, gates := range possible {
		judged, err := f.newScenario(gates, gates, edits).judge(ctx, claims)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			nodes = judged
		}
		nodes = reconcile(claims, nodes, judged, unknownController)
	}
	return nodes, nil
}
