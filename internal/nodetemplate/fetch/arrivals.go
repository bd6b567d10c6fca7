package fetch

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// Arrivals returns the pods that need a node: those of nodes that are being drained, and those that are pending.
// It reads every Node, so a caller that judges many should share the result.
func Arrivals(ctx context.Context, reader client.Reader) ([]nodetemplate.Arrival, error) {
	var nodes corev1.NodeList
	if err := reader.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	var sources []string
	for i := range nodes.Items {
		if nodetemplate.Draining(&nodes.Items[i]) {
			sources = append(sources, nodes.Items[i].Name)
		}
	}
	// Pending pods come last, so that a pod that is evicted meanwhile is seen twice rather than never.
	var all []nodetemplate.Arrival
	for _, name := range append(sources, "") {
		arrivals, err := ArrivalsFrom(ctx, reader, name)
		if err != nil {
			return nil, err
		}
		all = append(all, arrivals...)
	}
	return all, nil
}

// ArrivalsFrom returns the pods that need another node if the named one is drained. Pending pods have the name "".
func ArrivalsFrom(ctx context.Context, reader client.Reader, nodeName string) ([]nodetemplate.Arrival, error) {
	pods, err := podsOn(ctx, reader, nodeName)
	if err != nil {
		return nil, err
	}
	return AsArrivals(ctx, reader, pods...)
}

// AsArrivals returns those of the pods that can go to another node, with their volumes.
func AsArrivals(ctx context.Context, reader client.Reader, pods ...corev1.Pod) ([]nodetemplate.Arrival, error) {
	var arrivals []nodetemplate.Arrival
	for i := range pods {
		if !nodetemplate.Movable(&pods[i]) {
			continue
		}
		volumes, err := volumesOf(ctx, reader, &pods[i])
		if err != nil {
			return nil, err
		}
		arrivals = append(arrivals, nodetemplate.NewArrival(&pods[i], volumes))
	}
	return arrivals, nil
}

func podsOn(ctx context.Context, reader client.Reader, nodeName string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	if err := reader.List(ctx, &pods, client.MatchingFields{"spec.nodeName": nodeName}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	return pods.Items, nil
}

// volumesOf returns the volumes that are bound to the pod's claims. One that is gone asks nothing of a node.
func volumesOf(ctx context.Context, reader client.Reader, pod *corev1.Pod) ([]*corev1.PersistentVolume, error) {
	var volumes []*corev1.PersistentVolume
	for _, source := range pod.Spec.Volumes {
		key := client.ObjectKey{Namespace: pod.Namespace}
		switch {
		case source.PersistentVolumeClaim != nil:
			key.Name = source.PersistentVolumeClaim.ClaimName
		case source.Ephemeral != nil:
			key.Name = ephemeral.VolumeClaimName(pod, &source)
		default:
			continue
		}
		claim, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
		err := reader.Get(ctx, key, claim, client.UnsafeDisableDeepCopy)
		if err == nil && claim.Spec.VolumeName != "" {
			err = reader.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume, client.UnsafeDisableDeepCopy)
		}
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("getting the volume of PersistentVolumeClaim %s: %w", key, err)
		}
		if volume.Spec.NodeAffinity != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}
