package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/test/environment"
)

func spreadAcrossSpellings(ctx context.Context, s *stage) error {
	s.say("NodePool two-zones allows two of three zones by AZ ID, and these pods spread by zone name")
	web := environment.Pods("web", 6, environment.OnPool("two-zones"), environment.CPU("3"), environment.SpreadOver(2, environment.ZoneLabel))
	// Otherwise the zones of the tainted pool for image builds would count too, under any spelling.
	web.Spec.Template.Spec.TopologySpreadConstraints[0].NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
	nodes, err := s.run(ctx, web)
	if err != nil {
		return err
	}
	counts := lo.CountValuesBy(nodes, func(node corev1.Node) string { return node.Labels[environment.ZoneLabel] })
	for _, zone := range slices.Sorted(maps.Keys(counts)) {
		s.say("%s (%s) has %d pods", zone, s.AWS.ZoneID(zone), counts[zone])
	}
	if !slices.Equal(lo.Values(counts), []int{3, 3}) {
		return fmt.Errorf("the pods are not spread evenly over two zones: %v", counts)
	}
	return nil
}
