package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/agent"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// spotNotice is how long EC2 gives a spot instance.
const spotNotice = 2 * time.Minute

// fault is a subcommand of `sandbox fault`. Its cause runs in the sandbox, and returns what to tell the user.
type fault struct {
	name, arguments, short string
	accepts                cobra.PositionalArgs
	cause                  func(*troubles, context.Context, []string) (string, error)
}

var faults = []fault{
	{"no-capacity", "[ZONE] [TYPE] [spot|on-demand]", "Have EC2 run out of what matches all the arguments", cobra.MaximumNArgs(3), (*troubles).noCapacity},
	{"throttle", "[ACTION...]", "Keep the token buckets of EC2 actions empty; by default, those of a launch", cobra.ArbitraryArgs, (*troubles).throttle},
	{"interrupt", "NODE", "Take a spot node back, with two minutes' notice", cobra.ExactArgs(1), (*troubles).interrupt},
	{"restart-kubelet", "NODE", "Have a node admit its pods again", cobra.ExactArgs(1), (*troubles).restartKubelet},
	{"clear", "", "End all shortages and throttling", cobra.NoArgs, (*troubles).clear},
}

// troubles are the faults that last until they are cleared.
type troubles struct {
	*environment.Environment
	// shortages holds the arguments of each no-capacity.
	shortages [][]string
	drains    []func()
}

func (t *troubles) noCapacity(_ context.Context, words []string) (string, error) {
	known := slices.Concat(
		[]string{karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand},
		lo.FlatMap(t.AWS.Zones(), func(zone awssim.Zone, _ int) []string { return []string{zone.Name, zone.ID} }),
		t.AWS.InstanceTypes())
	if unknown := lo.Without(words, known...); len(unknown) > 0 {
		return "", fmt.Errorf("%q is not a zone, an AZ ID or an instance type of %s, nor spot or on-demand", unknown[0], t.AWS.Region())
	}
	t.shortages = append(t.shortages, words)
	shortages := slices.Clone(t.shortages)
	t.AWS.SetFleetErrors(func(o awssim.Offering) string {
		matches := func(words []string) bool {
			return lo.Every([]string{o.Zone.Name, o.Zone.ID, o.InstanceType, o.CapacityType}, words)
		}
		return lo.Ternary(slices.ContainsFunc(shortages, matches), "InsufficientInstanceCapacity", "")
	})
	return fmt.Sprintf("EC2 has no capacity for %s until `sandbox fault clear`.", lo.CoalesceOrEmpty(strings.Join(words, " "), "anything")), nil
}

func (t *troubles) throttle(_ context.Context, actions []string) (string, error) {
	if len(actions) == 0 {
		actions = []string{"CreateFleet", "CreateLaunchTemplate"}
	}
	if unknown := lo.Without(actions, awssim.LimitedActions()...); len(unknown) > 0 {
		return "", fmt.Errorf("%q has no token bucket: choose from %s", unknown[0], strings.Join(awssim.LimitedActions(), ", "))
	}
	for _, action := range actions {
		t.drains = append(t.drains, t.AWS.Drain(action, math.Inf(1)))
	}
	return fmt.Sprintf("EC2 throttles %s until `sandbox fault clear`.", strings.Join(actions, ", ")), nil
}

func (t *troubles) interrupt(_ context.Context, args []string) (string, error) {
	instance, found := lo.Find(t.AWS.Instances(), func(i awssim.Instance) bool { return agent.NodeName(i) == nodeName(args[0]) })
	if !found {
		return "", fmt.Errorf("no running instance has the node %q: see `kubectl get nodes`", args[0])
	}
	return fmt.Sprintf("The warning is in the queue. EC2 terminates %s in %s.", instance.ID, spotNotice), t.AWS.Interrupt(instance.ID, spotNotice)
}

func (t *troubles) restartKubelet(ctx context.Context, args []string) (string, error) {
	failed, err := t.Agent.RestartKubelet(ctx, nodeName(args[0]))
	if len(failed) == 0 {
		return "The kubelet has restarted, and admitted every pod again.", err
	}
	return "The kubelet has restarted, and failed these pods: " + strings.Join(failed, ", "), err
}

func (t *troubles) clear(context.Context, []string) (string, error) {
	t.AWS.SetFleetErrors(nil)
	for _, stop := range t.drains {
		stop()
	}
	t.shortages, t.drains = nil, nil
	return "EC2 is well again. Karpenter remembers a shortage for three minutes.", nil
}

// nodeName also takes what `kubectl get nodes -o name` prints.
func nodeName(argument string) string { return strings.TrimPrefix(argument, "node/") }
