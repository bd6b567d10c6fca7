package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func bornWithZoneID(ctx context.Context, s *stage) error {
	if err := s.applyExamples(ctx, "nodeclass.yaml", "imagebuild.yaml", "two-zones.yaml"); err != nil {
		return err
	}
	nodes, err := s.run(ctx,
		environment.Pods("builds", 2, environment.Selecting("type", "ImageBuilder"), environment.Tolerating("images_build_workload"), environment.OnePerNode()),
		environment.Pods("brokers", 2, environment.OnPool("two-zones"), environment.OnePerNode(),
			// A spot launch goes to the cheapest zone even if EC2 is slow to know of that zone's template.
			environment.Selecting(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeOnDemand)))
	if err != nil {
		return err
	}
	instances := lo.KeyBy(s.AWS.Instances(), awssim.Instance.ProviderID)
	right := 0
	for _, node := range nodes {
		if err := s.await(ctx, "the first write of "+node.Name, func() (bool, error) { return s.FirstWrite(node.Name) != nil, nil }); err != nil {
			return err
		}
		first, instance := s.FirstWrite(node.Name), instances[node.Spec.ProviderID]
		printFirstWrite(first, instance)
		if first.Labels[environment.ZoneIDLabel] == instance.Zone.ID {
			right++
		}
	}
	fmt.Println()
	s.say("%d of %d nodes had the ID of the zone where they landed in their first write", right, len(nodes))
	if right != len(nodes) {
		return fmt.Errorf("%d nodes were born without their AZ ID", len(nodes)-right)
	}
	return nil
}

func printFirstWrite(first *corev1.Node, instance awssim.Instance) {
	labels := lo.Map(slices.Sorted(maps.Keys(first.Labels)), func(key string, _ int) string { return key + "=" + first.Labels[key] })
	taints := lo.Map(first.Spec.Taints, func(taint corev1.Taint, _ int) string { return taint.ToString() })
	const indent = "\n            "
	fmt.Printf("\n  %s (%s, %s), as first written\n", first.Name, instance.InstanceType, instance.CapacityType)
	fmt.Printf("    zone    %s, which is %s, according to EC2\n", instance.Zone.Name, instance.Zone.ID)
	fmt.Printf("    AZ ID   %s\n", lo.CoalesceOrEmpty(first.Labels[environment.ZoneIDLabel], "(missing)"))
	fmt.Printf("    labels  %s\n", strings.Join(labels, indent))
	fmt.Printf("    taints  %s\n", strings.Join(taints, indent))
}
