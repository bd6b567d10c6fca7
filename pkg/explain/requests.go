package explain

import (
	"fmt"
	"slices"
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

func (p *problem) requestConstraints() constraints {
	requests := resources.Ceiling(p.pod).Requests
	return lo.FilterMap(sortedKeys(requests), func(name corev1.ResourceName, _ int) (*constraint, bool) {
		request := requests[name]
		return &constraint{
			kind:     kindRequest,
			resource: name,
			object:   p.podObject(), field: "spec.containers[*].resources.requests." + string(name),
			fact:     requestFact{name, request},
			impose:   func(t *trial) { t.pod.Spec.Containers[0].Resources.Requests[name] = request },
			admits:   func(m *machine) bool { return m.resized || resources.Cmp(p.room(m, name), request) >= 0 },
			remedies: func(s *solution) []remedy { return p.requestRemedies(name, request, s) },
		}, !request.IsZero()
	})
}

// room is what a new node leaves for pods other than DaemonSets'.
func (p *problem) room(m *machine, name corev1.ResourceName) resource.Quantity {
	return minus(m.allocatable[name], p.pool.daemons.byMachine[m.index].requests[name])
}

func (p *problem) roomiest(s *solution, name corev1.ResourceName) *machine {
	return lo.MaxBy(s.machines, func(a, b *machine) bool { return resources.Cmp(p.room(a, name), p.room(b, name)) > 0 })
}

func (p *problem) requestRemedies(name corev1.ResourceName, request resource.Quantity, s *solution) []remedy {
	most := p.room(p.roomiest(s, name), name)
	if inBytes(name) {
		most = *resource.NewQuantity(most.Value()/mebibyte*mebibyte, resource.BinarySI)
	}
	lower := remedy{text: fmt.Sprintf("Lower the request to %s.", most.String()), pod: func(pod *corev1.Pod) { lowerRequest(pod, name, most) }}
	if most.Sign() <= 0 {
		most = resource.Quantity{}
		lower.text = fmt.Sprintf("Remove the request for %s.", name)
		lower.lastResort = true
	}
	if name != corev1.ResourceEphemeralStorage {
		return []remedy{lower}
	}
	disk := remedy{text: fmt.Sprintf("Raise the volumeSize in EC2NodeClass %s's blockDeviceMappings.", p.pool.class.Name)}
	// The kubelet keeps a tenth of the disk free. The label is in GB.
	local := slices.ContainsFunc(s.machines, func(m *machine) bool {
		return label(m, awsv1.LabelInstanceLocalNVME)*1e9*0.89 > request.AsApproximateFloat64()
	})
	if local && p.pool.class.Spec.InstanceStorePolicy == nil {
		disk.text = fmt.Sprintf("In EC2NodeClass %s, set instanceStorePolicy: RAID0 to use the NVMe disks, or raise the volumeSize in blockDeviceMappings.", p.pool.class.Name)
		disk.class = func(class *awsv1.EC2NodeClass) { class.Spec.InstanceStorePolicy = new(awsv1.InstanceStorePolicyRAID0) }
	}
	disk.alongside = true
	return []remedy{disk, lower}
}

// label returns a numeric label of a type, or zero.
func label(m *machine, key string) float64 {
	value, _ := strconv.ParseFloat(lo.FirstOrEmpty(m.Requirements.Get(key).Values()), 64)
	return value
}

// lowerRequest brings the pod's total down to most, taking from the largest containers first.
func lowerRequest(pod *corev1.Pod, name corev1.ResourceName, most resource.Quantity) {
	all := lo.Map(slices.Concat(lo.ToSlicePtr(pod.Spec.InitContainers), lo.ToSlicePtr(pod.Spec.Containers)),
		func(c *corev1.Container, _ int) *corev1.ResourceRequirements { return &c.Resources })
	all = append(all, lo.Compact([]*corev1.ResourceRequirements{pod.Spec.Resources})...)
	for range 2 * len(all) {
		excess := minus(resources.Ceiling(pod).Requests[name], most)
		if excess.Sign() <= 0 {
			return
		}
		largest := lo.MaxBy(all, func(a, b *corev1.ResourceRequirements) bool {
			return resources.Cmp(a.Requests[name], b.Requests[name]) > 0
		})
		lowered := minus(largest.Requests[name], excess)
		if lowered.Sign() <= 0 {
			delete(largest.Requests, name)
			delete(largest.Limits, name)
			continue
		}
		// An extended resource's limit must equal its request.
		if resources.Cmp(largest.Limits[name], largest.Requests[name]) == 0 {
			largest.Limits[name] = lowered
		}
		largest.Requests[name] = lowered
	}
}

// shortfall says how near the largest type of a solution comes to a request.
func (p *problem) shortfall(name corev1.ResourceName, s *solution) string {
	m := p.roomiest(s, name)
	request, capacity, allocatable := resources.Ceiling(p.pod).Requests[name], m.Capacity[name], m.allocatable[name]
	if capacity.IsZero() {
		return fmt.Sprintf("No suitable type of NodePool %s has any %s.", p.pool.Name, name)
	}
	nominal := capacity
	if name == corev1.ResourceMemory {
		nominal = *resource.NewQuantity(max(int64(label(m, awsv1.LabelInstanceMemory))*mebibyte, capacity.Value()), resource.BinarySI)
	}
	if request.Cmp(nominal) > 0 {
		return fmt.Sprintf("The largest allocatable %s in NodePool %s is %s, on %s.", name, p.pool.Name, amount(name, allocatable), m.Name)
	}
	// The type looks large enough, so show where the rest goes.
	var costs []string
	subtract := func(q resource.Quantity, what string) {
		if q.Sign() > 0 {
			costs = append(costs, amount(name, q)+" "+what)
		}
	}
	daemons := p.pool.daemons.byMachine[m.index]
	subtract(minus(nominal, capacity), "VM overhead")
	subtract(minus(capacity, allocatable), "reserved")
	subtract(daemons.requests[name], "for DaemonSets ("+daemons.largest(name)+")")
	return fmt.Sprintf("The largest type in NodePool %s, %s, has %s, less %s: %s short.",
		p.pool.Name, m.Name, amount(name, nominal), list(costs, 3, "and"), amount(name, minus(request, p.room(m, name))))
}

func (g *daemonGroup) largest(name corev1.ResourceName) string {
	request := func(pod *corev1.Pod) resource.Quantity { return resources.Ceiling(pod).Requests[name] }
	pods := lo.Reject(g.pods, func(pod *corev1.Pod, _ int) bool { return resources.IsZero(request(pod)) })
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return resources.Cmp(request(b), request(a)) })
	return list(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name + " " + amount(name, request(pod)) }), 2, "and")
}
