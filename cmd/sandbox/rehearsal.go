package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func changeIsRehearsed(ctx context.Context, s *stage) error {
	const name, replicas, large, small = "db", 3, "r6i.2xlarge", "r6i.large"
	pool := environment.NodePool(name, name, environment.In(corev1.LabelInstanceTypeStable, large))
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: corev1.TaintEffectNoSchedule}}
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("1m")
	s.say("Creating NodePool %s, which allows only %s", name, large)
	if err := s.Apply(ctx, environment.Manifest(environment.NodeClass(name), pool)); err != nil {
		return err
	}
	if _, err := s.run(ctx, environment.Pods("pg", replicas, environment.OnPool(name), environment.Tolerating(name), environment.OnePerNode())); err != nil {
		return err
	}

	s.say("Asking what allowing %s as well would do. No node drifts by that", small)
	pool.Spec.Template.Spec.Requirements[0].Values = []string{large, small}
	plan := func(args ...string) ([]byte, error) {
		cmd := s.plugin(ctx, append([]string{"plan", "-f", "-"}, args...)...)
		cmd.Stdin = strings.NewReader(environment.Manifest(pool))
		output, err := cmd.Output()
		if cmd.ProcessState.ExitCode() != 1 {
			return output, errors.Join(errors.New("kubectl plumbline plan did not exit 1"), err)
		}
		return output, nil
	}
	output, err := plan()
	fmt.Printf("\n  $ kubectl plumbline plan -f db.yaml\n  %s\n", strings.ReplaceAll(string(output), "\n", "\n  "))
	if err != nil {
		return err
	}
	var planned struct {
		Bill struct{ Before, After float64 }
	}
	output, err = plan("-o", "json")
	if err := errors.Join(err, json.Unmarshal(output, &planned)); err != nil {
		return err
	}
	price := func(instanceType string) float64 {
		return s.AWS.Price(awssim.Offering{InstanceType: instanceType, CapacityType: karpv1.CapacityTypeOnDemand})
	}
	if said, saving := planned.Bill.Before-planned.Bill.After, replicas*(price(large)-price(small)); math.Abs(said-saving) > 0.001 {
		return fmt.Errorf("kubectl plumbline plan takes $%.3f an hour off the bill, and the smaller nodes would take $%.3f", said, saving)
	}
	s.say("Consolidation would restart every pod of the database, and save three quarters of its cost. Nothing was applied")
	return nil
}
