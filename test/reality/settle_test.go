package reality_test

// This file tells when nothing more will happen, and what the cluster is then.

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
)

// A fleet is the cluster at one moment.
type fleet struct {
	Nodes []node
	// Waiting counts the pods that have no node, by KIND/NAME of their workload.
	Waiting map[string]int
	// Restless is set if it was still moving when patience ran out.
	Restless bool
	Seconds  int
	// busy is set while something is under way that needs no decision: a boot, a pod's start or its end.
	busy bool
}

type node struct {
	Claim, Pool, Type, Zone, CapacityType string
	Hourly                                float64
	Drifted, Draining, Tainted            bool
	Pods                                  []string
}

func (f fleet) bill() float64 { return lo.SumBy(f.Nodes, func(n node) float64 { return n.Hourly }) }

// quiet outlasts the 10 s after which the provisioner, the eviction queue and kube-scheduler each try again.
const quiet = 15 * time.Second

// settle waits until the disruption controller has ended two passes over a fleet that did not change. It waits 10 s
// between them, so the second began after the last nomination had run out. A pass that finds a move does not end before
// it has validated it and tainted the node. One whose validation fails proves nothing, and up to two are made up for.
func (s *sandbox) settle(ctx context.Context) (fleet, error) {
	var last fleet
	var then progress
	began, since := time.Now(), time.Now()
	for {
		now, progressErr := s.progress(ctx)
		current, observeErr := s.observe(ctx)
		if err := errors.Join(progressErr, observeErr, s.nudge(ctx), s.skipWaits(ctx)); err != nil {
			return fleet{}, err
		}
		if current.busy || !reflect.DeepEqual(current, last) {
			// A pass may have ended since the first reading, and must not count.
			if then, progressErr = s.progress(ctx); progressErr != nil {
				return fleet{}, progressErr
			}
			last, since = current, time.Now()
		}
		settled := time.Since(since) > quiet && now.passes-then.passes >= 2+min(now.failures-then.failures, 2)
		if settled || time.Since(began) > patience {
			current.Restless, current.Seconds = !settled, int(time.Since(began).Seconds())
			return current, nil
		}
		time.Sleep(4 * time.Second)
	}
}

// progress counts the passes that reached the last method, and the validations that failed.
type progress struct{ passes, failures float64 }

func (s *sandbox) progress(ctx context.Context) (progress, error) {
	metrics, err := s.controller.Scrape(ctx)
	return progress{
		passes:   metrics.Sum("karpenter_voluntary_disruption_decision_evaluation_duration_seconds", "consolidation_type", "single"),
		failures: metrics.Sum("karpenter_voluntary_disruption_failed_validations_total"),
	}, err
}

// nudge has the next pass look afresh. Once Karpenter has found no move it skips consolidation for five minutes, though
// a node may have been spared only for a nomination. Any pod's deletion ends that, and this one is never scheduled.
func (s *sandbox) nudge(ctx context.Context) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, GenerateName: "nudge-"}, Spec: Pods("nudge", 0).Spec.Template.Spec}
	pod.Spec.SchedulerName = "none"
	if err := s.Client.Create(ctx, pod); err != nil {
		return err
	}
	return s.Client.Delete(ctx, pod, client.GracePeriodSeconds(0))
}

// skipWaits dates back the last pod event of each node that is within its pool's consolidateAfter, which a fix may set to minutes.
func (s *sandbox) skipWaits(ctx context.Context) error {
	var pools karpv1.NodePoolList
	err := s.Client.List(ctx, &pools)
	for _, pool := range pools.Items {
		wait := lo.FromPtr(pool.Spec.Disruption.ConsolidateAfter.Duration)
		if wait == 0 {
			continue
		}
		var claims karpv1.NodeClaimList
		err = errors.Join(err, s.Client.List(ctx, &claims, client.MatchingLabels{karpv1.NodePoolLabelKey: pool.Name}))
		for _, claim := range claims.Items {
			if last := claim.Status.LastPodEventTime; last.IsZero() || time.Since(last.Time) < wait {
				aged := claim.DeepCopy()
				aged.Status.LastPodEventTime = metav1.NewTime(time.Now().Add(-wait - time.Second))
				err = errors.Join(err, client.IgnoreNotFound(s.Client.Status().Patch(ctx, aged, client.MergeFrom(&claim))))
			}
		}
	}
	return err
}

func (s *sandbox) observe(ctx context.Context) (fleet, error) {
	var claims karpv1.NodeClaimList
	var pods corev1.PodList
	if err := errors.Join(s.Client.List(ctx, &claims), s.Client.List(ctx, &pods, client.InNamespace(Namespace))); err != nil {
		return fleet{}, err
	}
	f, podsOn, holding := fleet{Waiting: map[string]int{}}, map[string][]string{}, map[string]bool{}
	for _, pod := range pods.Items {
		workload, on := workloadOf(&pod), pod.Spec.NodeName
		f.busy = f.busy || pod.DeletionTimestamp != nil || on != "" && pod.Status.Phase == corev1.PodPending
		if on == "" {
			f.Waiting[workload]++
		}
		podsOn[on] = append(podsOn[on], pod.Name)
		holding[on] = holding[on] || !strings.HasPrefix(workload, "DaemonSet/")
	}
	for _, claim := range claims.Items {
		n := node{Claim: claim.Name, Pool: claim.Labels[karpv1.NodePoolLabelKey], Type: claim.Labels[corev1.LabelInstanceTypeStable],
			Zone: claim.Labels[ZoneLabel], CapacityType: claim.Labels[karpv1.CapacityTypeLabelKey], Draining: claim.DeletionTimestamp != nil,
			Drifted: claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted), Tainted: claim.StatusConditions().IsTrue(karpv1.ConditionTypeDisruptionReason)}
		n.Hourly, n.Pods = s.price(n.Type, n.Zone, n.CapacityType), podsOn[claim.Status.NodeName]
		f.busy = f.busy || !claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized) || n.Draining && !holding[claim.Status.NodeName]
		f.Nodes = append(f.Nodes, n)
	}
	return f, nil
}

func workloadOf(pod *corev1.Pod) string {
	kind := lo.FromPtr(metav1.GetControllerOf(pod)).Kind
	if kind == "ReplicaSet" {
		kind = "Deployment"
	}
	return fmt.Sprintf("%s/%s", kind, pod.Labels["app"])
}
