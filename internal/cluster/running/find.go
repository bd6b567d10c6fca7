package running

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/settings"
)

// Find reads Karpenter's Deployment, its pods and the Lease that names their leader. It does without what it may not read.
func Find(ctx context.Context, reader client.Reader) Controller {
	deployment, err := findDeployment(ctx, reader)
	if err != nil {
		return Controller{WhyUnknown: err.Error()}
	}
	container, _ := containerOf(deployment.Spec.Template.Spec)
	wanted := describe(container)

	c := wanted
	lease := readLease(ctx, reader, deployment, wanted.Variables)
	replicas, err := readReplicas(ctx, reader, deployment, lease)
	if err == nil {
		c = inCharge(deployment, wanted, replicas)
	} else if rolling(deployment) {
		// The old pods may run anything.
		c.Rollout, c.successors = true, []Controller{{}}
	}
	if c.imageKnown && !c.Plumbline {
		// The official controller ignores our gates. After a swap they would be the Deployment's.
		c.Variables = lo.Assign(c.Variables, map[string]string{settings.GatesVariable: wanted.Variables[settings.GatesVariable]})
	}
	c.health = health{deployment, replicas, lease}
	c.Deployment, c.ChartVersion = deployment.Namespace+"/"+deployment.Name, deployment.Labels["app.kubernetes.io/version"]
	return c
}

func findDeployment(ctx context.Context, reader client.Reader) (*appsv1.Deployment, error) {
	var found []appsv1.Deployment
	for _, scope := range [][]client.ListOption{{client.MatchingLabels{"app.kubernetes.io/name": "karpenter"}}, nil} {
		var deployments appsv1.DeploymentList
		if err := reader.List(ctx, &deployments, scope...); err != nil {
			return nil, snapshot.ListError("Deployments", err)
		}
		found = lo.Filter(deployments.Items, func(deployment appsv1.Deployment, _ int) bool {
			_, isKarpenter := containerOf(deployment.Spec.Template.Spec)
			return isKarpenter
		})
		if len(found) > 0 {
			break
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("found %d Deployments of Karpenter, and not one", len(found))
	}
	return &found[0], nil
}

// inCharge returns the controller that leads, with those that may take over from it.
func inCharge(deployment *appsv1.Deployment, wanted Controller, replicas []replica) Controller {
	active := lo.Filter(replicas, func(r replica, _ int) bool { return r.running })
	if len(active) == 0 {
		return wanted
	}
	var c Controller
	if leader, named := lo.Find(active, func(r replica) bool { return r.leads }); named {
		c = leader.Controller
		// A pod that is being stopped will not lead again.
		active = lo.Filter(active, func(r replica, _ int) bool { return r.leads || !r.stopping })
	} else {
		c = anyOf(active)
	}
	candidates := lo.Map(active, func(r replica, _ int) Controller { return r.Controller })
	// A Deployment's status leaves out the pods that are being stopped.
	if rolling(deployment) || lo.SomeBy(active, func(r replica) bool { return r.stopping }) {
		if !wanted.actsLike(c) {
			c.Wanted = &wanted
		}
		if !stalled(deployment, wanted, replicas) {
			candidates = append(candidates, wanted)
		}
	}
	c.successors = slices.DeleteFunc(candidates, c.actsLike)
	c.Rollout = len(c.successors) > 0
	return c
}

// anyOf describes pods of which any may lead. A variable on which they differ is not known, and a setting that lets
// more pods be placed counts as on, which can only miss a problem and never invents one.
func anyOf(replicas []replica) Controller {
	c := replicas[0].Controller
	for _, r := range replicas[1:] {
		c.Variables = lo.PickBy(c.Variables, func(name, value string) bool { return name == settings.GatesVariable || r.Variables[name] == value })
		c.ZoneIDTopology = c.ZoneIDTopology || r.ZoneIDTopology
		c.BestEffortMinValues = c.BestEffortMinValues || r.BestEffortMinValues
	}
	return c
}

// rolling tells whether the Deployment may still have pods of an earlier template.
func rolling(deployment *appsv1.Deployment) bool {
	status := deployment.Status
	return status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas
}

// stalled tells whether a rollout has stopped, so that the old pods stay until someone steps in.
func stalled(deployment *appsv1.Deployment, wanted Controller, replicas []replica) bool {
	if deployment.Status.ObservedGeneration < deployment.Generation {
		return false
	}
	pastDeadline := slices.ContainsFunc(deployment.Status.Conditions, func(condition appsv1.DeploymentCondition) bool {
		return condition.Type == appsv1.DeploymentProgressing && condition.Status == corev1.ConditionFalse
	})
	return deployment.Spec.Paused || pastDeadline || lo.SomeBy(replicas, func(r replica) bool { return r.failing && r.actsLike(wanted) })
}
