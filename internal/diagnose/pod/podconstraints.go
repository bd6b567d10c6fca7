package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"
)

func (p *problem) volumeConstraints(ctx context.Context) constraints {
	var cs constraints
	for _, volume := range p.pod.Spec.Volumes {
		claim, err := volumeutils.GetPersistentVolumeClaim(ctx, p.client, p.pod, volume)
		if p.fail(err); claim == nil {
			continue
		}
		alone := &corev1.Pod{ObjectMeta: p.pod.ObjectMeta, Spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}}
		needs, err := scheduler.NewVolumeTopology(p.client).GetRequirements(ctx, alone)
		p.fail(err)
		for _, need := range needs {
			p.volumeNeeds = append(p.volumeNeeds, need.Values()...)
		}
		cs = append(cs, volumeConstraint(volume, volumeFact{claim, lo.Reject(needs, func(need scheduling.Requirements, _ int) bool { return len(need) == 0 })}))
	}
	return cs
}

func volumeConstraint(volume corev1.Volume, f volumeFact) *constraint {
	c := &constraint{kind: kindVolume, fact: f, impose: func(t *trial) { t.pod.Spec.Volumes = append(t.pod.Spec.Volumes, volume) }}
	var advice string
	switch claim := f.claim; {
	case len(f.needs) == 0:
		c.object = Object{"PersistentVolumeClaim", claim.Namespace, claim.Name}
		advice = "Attach fewer volumes."
	case claim.Spec.VolumeName != "":
		c.object, c.field = Object{Kind: "PersistentVolume", Name: claim.Spec.VolumeName}, "spec.nodeAffinity"
		advice = fmt.Sprintf("Restore volume %s from a snapshot in a zone that suits the rest: a volume cannot move.", claim.Name)
	default:
		c.object, c.field = Object{Kind: "StorageClass", Name: lo.FromPtr(claim.Spec.StorageClassName)}, "allowedTopologies"
		advice = fmt.Sprintf("Give volume %s a StorageClass with wider allowedTopologies.", claim.Name)
	}
	c.remedies = func(*solution) []remedy { return []remedy{{text: advice}} }
	return c
}

// hostPortConstraints covers the ports that a DaemonSet holds. No other port can matter on a new node.
func (p *problem) hostPortConstraints() constraints {
	var cs constraints
	for i, container := range p.pod.Spec.Containers {
		for j, port := range container.Ports {
			wanted := scheduling.GetHostPorts(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{port}}}}})
			holder, held := lo.Find(p.pool.daemons.pods, func(daemon *corev1.Pod) bool {
				return len(wanted) > 0 && slices.ContainsFunc(scheduling.GetHostPorts(daemon), wanted[0].Matches)
			})
			if !held {
				continue
			}
			cs = append(cs, &constraint{
				kind:   kindHostPort,
				object: p.podObject(), field: fmt.Sprintf("spec.containers[%d].ports[%d].hostPort", i, j),
				fact:   hostPortFact{port.HostPort, holder, p.pool.Name},
				impose: func(t *trial) { t.pod.Spec.Containers[0].Ports = append(t.pod.Spec.Containers[0].Ports, port) },
				remedies: func(*solution) []remedy {
					return []remedy{{text: "Change or remove the pod's hostPort.", pod: func(pod *corev1.Pod) { pod.Spec.Containers[i].Ports[j].HostPort = 0 }}}
				},
			})
		}
	}
	return cs
}
