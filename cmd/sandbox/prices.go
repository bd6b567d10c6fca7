package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func spotNodeIsPriced(ctx context.Context, s *stage) error {
	nodes, err := s.run(ctx, environment.Pods("render", 1, environment.OnPool("two-zones"), environment.Selecting(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)))
	if err != nil {
		return err
	}
	node := nodes[0]
	zone, _ := lo.Find(s.AWS.Zones(), func(zone awssim.Zone) bool { return zone.Name == node.Labels[corev1.LabelTopologyZone] })
	offering := awssim.Offering{InstanceType: node.Labels[corev1.LabelInstanceTypeStable], Zone: zone, CapacityType: karpv1.CapacityTypeSpot}
	price := fmt.Sprintf("$%.3f an hour", s.AWS.Price(offering))
	s.say("The simulated EC2 sells a spot %s in %s for %s. The plugin has no AWS credentials, and asks the controller", offering.InstanceType, zone.Name, price)
	return s.showWhyNode(ctx, "node/"+node.Name, price+", at the controller's prices")
}

// saveExample makes the snapshot that the README's reader tries: spot nodes, one that a budget holds, and a stuck pod.
func saveExample(ctx context.Context, s *stage) error {
	if err := bornWithZoneID(ctx, s); err != nil {
		return err
	}
	pool := environment.NodePool("general", "default")
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	web, report := environment.Pods("shop", 1, environment.OnPool(pool.Name)), environment.Pods("report", 1, environment.OnPool(pool.Name), environment.CPU("12"))
	budget := &policyv1.PodDisruptionBudget{Namespace: web.Namespace, Name: web.Name, Spec: policyv1.PodDisruptionBudgetSpec{Selector: web.Spec.Selector, MinAvailable: new(intstr.FromInt32(1))}}
	if err := errors.Join(s.Client.Create(ctx, pool), s.Client.Create(ctx, budget), s.applyMonitoringCase(ctx)); err != nil {
		return err
	}
	if _, err := s.run(ctx, report); err != nil {
		return err
	}
	nodes, err := s.run(ctx, web)
	if err != nil {
		return err
	}
	_, err = s.awaitEvent(ctx, "plumbline", "remove the leading space")
	if err = errors.Join(err, s.Client.Delete(ctx, report), s.showWhyNode(ctx, "node/"+nodes[0].Name, "Otherwise Karpenter would replace it"), spotNodeIsPriced(ctx, s)); err != nil {
		return err
	}
	output, err := s.plugin(ctx, "snapshot", filepath.Join(s.Paths.Root, "examples", "snapshot.json.gz")).CombinedOutput()
	fmt.Print(string(output))
	return err
}
