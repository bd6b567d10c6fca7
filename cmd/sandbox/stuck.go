package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
)

const stuckPod = "alertmanager-0"

func stuckPodIsToldWhy(ctx context.Context, s *stage) error {
	s.say("Applying a monitoring pool, its class, and a pod with a volume. One character is wrong")
	if err := s.applyMonitoringCase(ctx); err != nil {
		return err
	}
	ours, err := s.awaitEvent(ctx, "plumbline", "remove the leading space")
	if err != nil {
		return err
	}
	theirs, err := s.awaitEvent(ctx, "karpenter", "Failed to schedule pod")
	if err != nil {
		return err
	}
	fmt.Printf("\n  Karpenter's event, %d characters:\n    %s\n", len(theirs), theirs)
	fmt.Printf("\n  Plumbline's event, %d characters:\n    %s\n", len(ours), ours)
	if err := s.showWhy(ctx); err != nil {
		return err
	}

	s.say("Removing the space")
	class := &awsv1.EC2NodeClass{}
	class.Name = "bottlerocket"
	if err := s.Client.Patch(ctx, class, client.RawPatch(types.JSONPatchType,
		[]byte(`[{"op": "replace", "path": "/spec/subnetSelectorTerms/1/id", "value": "subnet-0d"}]`))); err != nil {
		return err
	}
	if err := s.standInForCSIDriver(ctx); err != nil {
		return err
	}
	var pod corev1.Pod
	if err := s.await(ctx, stuckPod+" to be bound", func() (bool, error) {
		err := s.Client.Get(ctx, client.ObjectKey{Namespace: environment.Namespace, Name: stuckPod}, &pod)
		return pod.Spec.NodeName != "", err
	}); err != nil {
		return err
	}
	s.say("%s is bound to %s", stuckPod, pod.Spec.NodeName)
	return nil
}

// applyMonitoringCase creates the pod last. Until the pool is Ready and the claim is bound, those are the true causes,
// and Karpenter would keep its event about them for minutes, which is not the one to compare ours with.
func (s *stage) applyMonitoringCase(ctx context.Context) error {
	manifest, err := os.ReadFile(filepath.Join(s.Paths.Root, environment.MonitoringCase))
	if err != nil {
		return err
	}
	others, pod, _ := strings.CutLast(string(manifest), "\n---\n")
	if err := s.Apply(ctx, others); err != nil {
		return err
	}
	if err := s.await(ctx, "the pool to be Ready and the claim to be bound", func() (bool, error) {
		var pool karpv1.NodePool
		var claim corev1.PersistentVolumeClaim
		err := errors.Join(s.Client.Get(ctx, client.ObjectKey{Name: "monitoring"}, &pool),
			s.Client.Get(ctx, client.ObjectKey{Namespace: environment.Namespace, Name: "data-" + stuckPod}, &claim))
		return pool.StatusConditions().Root().IsTrue() && claim.Status.Phase == corev1.ClaimBound, err
	}); err != nil {
		return err
	}
	return s.Apply(ctx, pod)
}

// standInForCSIDriver waits for the pool's node, and gives it the label that an EBS volume's affinity names.
func (s *stage) standInForCSIDriver(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := s.await(ctx, "a node for "+stuckPod, func() (bool, error) {
		err := s.Client.List(ctx, &nodes, client.MatchingLabels{karpv1.NodePoolLabelKey: "monitoring", karpv1.NodeRegisteredLabelKey: "true"})
		return len(nodes.Items) > 0, err
	}); err != nil {
		return err
	}
	node := &nodes.Items[0]
	zone := node.Labels[environment.ZoneLabel]
	s.say("%s has joined in %s. Labelling it as the EBS CSI driver would, which does not run here", node.Name, zone)
	return s.Client.Patch(ctx, node, client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"labels":{"topology.ebs.csi.aws.com/zone":%q}}}`, zone)))
}

// awaitEvent returns the message of an event on the stuck pod.
func (s *stage) awaitEvent(ctx context.Context, source, containing string) (message string, err error) {
	err = s.await(ctx, fmt.Sprintf("%s to say %q", source, containing), func() (bool, error) {
		var events corev1.EventList
		err := s.Client.List(ctx, &events, client.MatchingFields{"involvedObject.name": stuckPod, "source": source})
		event, found := lo.Find(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, containing) })
		message = event.Message
		return found, err
	})
	return message, err
}

func (s *stage) showWhy(ctx context.Context) error {
	fmt.Printf("\n  $ kubectl plumbline why %s\n", stuckPod)
	cmd := s.plugin(ctx, "why", stuckPod, "--namespace", environment.Namespace)
	output, err := cmd.CombinedOutput()
	fmt.Printf("  %s\n", strings.ReplaceAll(string(output), "\n", "\n  "))
	if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), "remove the leading space") {
		return fmt.Errorf("kubectl plumbline why did not find the space: %w", err)
	}
	return nil
}
