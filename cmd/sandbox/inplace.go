package main

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func editedInPlace(ctx context.Context, s *stage) error {
	const name, label, value = "two-zones", "cost-centre", "4712"
	merge := func(object client.Object, patch string, args ...any) error {
		return s.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, patch, args...)))
	}
	inPool := client.MatchingLabels{karpv1.NodePoolLabelKey: name}
	var before corev1.NodeList
	if err := s.Client.List(ctx, &before, inPool); err != nil {
		return err
	}
	if len(before.Items) == 0 {
		return fmt.Errorf("NodePool %s has no nodes to edit", name)
	}
	labelled := func() (bool, error) { return s.sameNodesHave(ctx, before.Items, label, value) }

	s.say("In one write, annotating NodePool %s with plumbline/template-sync=InPlace and adding %s=%s to its template", name, label, value)
	if err := merge(&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name}},
		`{"metadata":{"annotations":{"plumbline/template-sync":"InPlace"}},"spec":{"template":{"metadata":{"labels":{%q:%q}}}}}`, label, value); err != nil {
		return err
	}
	if err := s.await(ctx, "the label to reach the nodes", labelled); err != nil {
		return err
	}
	for _, node := range before.Items {
		s.say("%s has %s=%s", node.Name, label, value)
	}

	s.say("Removing the label from %s by hand", before.Items[0].Name)
	if err := merge(before.Items[0].DeepCopy(), `{"metadata":{"labels":{%q:null}}}`, label); err != nil {
		return err
	}
	if err := s.await(ctx, "the label to come back", labelled); err != nil {
		return err
	}
	s.say("It is back. The same %d instances are running, and none is marked for replacement", len(before.Items))
	return nil
}

// sameNodesHave tells whether all the nodes have a label now. It fails if one is being replaced.
func (s *stage) sameNodesHave(ctx context.Context, nodes []corev1.Node, label, value string) (bool, error) {
	var claims karpv1.NodeClaimList
	if err := s.Client.List(ctx, &claims); err != nil {
		return false, err
	}
	all := true
	for _, old := range nodes {
		claim, found := lo.Find(claims.Items, func(claim karpv1.NodeClaim) bool { return claim.Status.ProviderID == old.Spec.ProviderID })
		if !found || claim.DeletionTimestamp != nil || claim.StatusConditions().Get(karpv1.ConditionTypeDrifted).IsTrue() {
			return false, fmt.Errorf("the edit is replacing node %s", old.Name)
		}
		var node corev1.Node
		if err := s.Client.Get(ctx, client.ObjectKeyFromObject(&old), &node); err != nil {
			return false, err
		}
		all = all && node.Labels[label] == value
	}
	return all, nil
}
