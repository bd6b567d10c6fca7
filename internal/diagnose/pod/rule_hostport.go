package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
)

const kindHostPort kind = "hostPort"

var hostPortRule = rule{
	kind: kindHostPort, side: sideAsked, step: stepResources, cost: costOfChange, constraints: (*problem).hostPortConstraints, cause: always(CauseResources),
}

// hostPortConstraints covers the ports that a DaemonSet holds. No other port can matter on a new node.
func (p *problem) hostPortConstraints(context.Context) constraints {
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
				object: diagnose.Pod(p.pod), field: fmt.Sprintf("spec.containers[%d].ports[%d].hostPort", i, j),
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

type hostPortFact struct {
	port   int32
	holder *corev1.Pod
	pool   string
}

func (f hostPortFact) statement(zoneMap) string {
	return fmt.Sprintf("the pod needs host port %d, which DaemonSet %s/%s holds on the nodes of NodePool %s", f.port, f.holder.Namespace, f.holder.Name, f.pool)
}
