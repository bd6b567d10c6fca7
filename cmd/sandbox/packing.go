package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func fleetIsPacked(ctx context.Context, s *stage) error {
	const class, plain, packed = "packing", "unpacked", "packed"
	s.say("Two NodePools get nine pods each. One has %s: %s", apis.PackingAnnotation, apis.Cheapest)
	if err := s.Client.Create(ctx, environment.NodeClass(class)); err != nil {
		return err
	}
	var workloads []*appsv1.Deployment
	for _, name := range []string{plain, packed} {
		pool := environment.NodePool(name, class, environment.In(awsv1.LabelInstanceFamily, "m5"))
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: corev1.TaintEffectNoSchedule}}
		if name == packed {
			pool.Annotations = map[string]string{apis.PackingAnnotation: apis.Cheapest}
		}
		if err := s.Client.Create(ctx, pool); err != nil {
			return err
		}
		workloads = append(workloads, environment.Pods(name, 9, environment.OnPool(name), environment.Tolerating(name)))
	}
	nodes, err := s.run(ctx, workloads...)
	if err != nil {
		return err
	}
	bills := map[string]float64{}
	for _, name := range []string{plain, packed} {
		own := lo.UniqBy(lo.Filter(nodes, func(node corev1.Node, _ int) bool { return node.Labels[karpv1.NodePoolLabelKey] == name }),
			func(node corev1.Node) string { return node.Name })
		types := lo.Map(own, func(node corev1.Node, _ int) string { return node.Labels[corev1.LabelInstanceTypeStable] })
		slices.Sort(types)
		bills[name] = lo.SumBy(types, func(name string) float64 { return s.AWS.Price(awssim.Offering{InstanceType: name}) })
		s.say("NodePool %s runs them on %s, for $%.3f an hour", name, strings.Join(types, " and "), bills[name])
	}
	if bills[packed] >= bills[plain] {
		return fmt.Errorf("the packed fleet is no cheaper: %v", bills)
	}
	return nil
}
