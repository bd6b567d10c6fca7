package pod

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/upstream"
)

// This file is about where a node's room goes before the pod gets any: to the class's settings, and to DaemonSets.

// shortfall finds how near the roomiest type of a solution comes to what the pod needs.
func (p *problem) shortfall(ctx context.Context, name corev1.ResourceName, s *solution) shortfallFact {
	m := p.roomiest(s, name)
	f := shortfallFact{pool: p.pool.Name, instanceType: m.Name, machines: s.machines, resource: name, need: p.need(name), room: p.room(m, name),
		nominal: m.Capacity[name], capacity: m.Capacity[name], allocatable: m.allocatable[name], known: lo.HasKey(m.Capacity, name)}
	if name == corev1.ResourceMemory {
		f.nominal = *resource.NewQuantity(max(int64(label(m, awsv1.LabelInstanceMemory))*mebibyte, f.capacity.Value()), resource.BinarySI)
	}
	f.daemons = p.daemonShares(ctx, p.pool.daemons.byMachine[m.index].pods, name)
	f.settings = lo.Filter(p.settingsOf(m, name), func(setting settingFact, _ int) bool {
		return name == corev1.ResourcePods || setting.takes.Cmp(minus(f.need, f.room)) >= 0
	})
	if slices.Contains(accelerators, name) {
		for _, other := range s.machines {
			if has, ok := lo.Find(accelerators, func(a corev1.ResourceName) bool { return !resources.IsZero(other.Capacity[a]) }); ok && has != name {
				f.otherType, f.otherAccelerator = other.Name, has
			}
		}
	}
	return f
}

var accelerators = []corev1.ResourceName{awsv1.ResourceNVIDIAGPU, awsv1.ResourceAMDGPU, awsv1.ResourceAWSNeuron, awsv1.ResourceHabanaGaudi}

// label returns a numeric label of a type, or zero.
func label(m *machine, key string) float64 {
	value, _ := strconv.ParseFloat(lo.FirstOrEmpty(m.Requirements.Get(key).Values()), 64)
	return value
}

// A daemonShare is what one DaemonSet takes of a resource.
type daemonShare struct {
	set       diagnose.Object
	amount    resource.Quantity
	defaulted *defaultFact
}

// daemonShares puts the largest first. The pods must be named after their DaemonSets.
func (e *Explainer) daemonShares(ctx context.Context, pods []*corev1.Pod, name corev1.ResourceName) []daemonShare {
	shares := lo.FilterMap(pods, func(pod *corev1.Pod, _ int) (daemonShare, bool) {
		request := resources.RequestsForPods(pod)[name]
		return daemonShare{diagnose.Object{Kind: "DaemonSet", Namespace: pod.Namespace, Name: pod.Name}, request, e.defaultOf(ctx, pod, name)}, !request.IsZero()
	})
	slices.SortStableFunc(shares, func(a, b daemonShare) int { return b.amount.Cmp(a.amount) })
	return shares
}

// settingsOf returns the class's kubelet settings that take from a resource of a type.
func (p *problem) settingsOf(m *machine, name corev1.ResourceName) []settingFact {
	kubelet, err := upstream.ParseKubelet(p.pool.class)
	if err != nil {
		return nil // the class is then not Ready, which says more
	}
	var settings []settingFact
	add := func(value string, takes resource.Quantity, path ...string) {
		if value != "" {
			settings = append(settings, settingFact{p.pool.class.Name, path, value, takes})
		}
	}
	maxPods := upstream.MaxPods(kubelet)
	if name == corev1.ResourcePods {
		if perCore := int64(lo.FromPtr(kubelet.PodsPerCore)); perCore > 0 && perCore*m.Capacity.Cpu().Value() == m.Capacity.Pods().Value() {
			add(strconv.FormatInt(perCore, 10), resource.Quantity{}, "podsPerCore")
		} else {
			add(maxPods, resource.Quantity{}, "maxPods")
		}
		return settings
	}
	add(kubelet.KubeReserved[string(name)], m.Overhead.KubeReserved[name], "kubeReserved", string(name))
	add(kubelet.SystemReserved[string(name)], m.Overhead.SystemReserved[name], "systemReserved", string(name))
	signal := map[corev1.ResourceName]string{corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available"}[name]
	add(kubelet.EvictionHard[signal], m.Overhead.EvictionThreshold[name], "evictionHard", signal)
	if name == corev1.ResourceMemory && kubelet.KubeReserved[string(name)] == "" {
		// By default, the memory that is reserved grows with the number of pods.
		add(maxPods, m.Overhead.KubeReserved[name], "maxPods")
	}
	return settings
}

// origins are the settings and defaults behind a shortfall.
func (p *problem) origins(f shortfallFact) []origin {
	origins := lo.Map(f.settings, func(s settingFact, _ int) origin { return origin{p.pool.classObject(), "spec." + s.name(), s} })
	if f.resource == corev1.ResourceEphemeralStorage {
		origins = append(origins, origin{p.pool.classObject(), "spec.blockDeviceMappings", diskFact{p.pool.class.Name, f.capacity}})
	}
	if daemon, ok := f.daemonAtFault(); ok {
		origins = append(origins, origin{daemon.set, "spec.template.spec.containers[*].resources", daemonFact{daemon, f.resource}})
		origins = append(origins, daemon.defaulted.origins()...)
	}
	return origins
}

// daemonAtFault returns a DaemonSet without which the pod would fit, and whose request is probably not meant: it comes
// from a LimitRange, or leaves no room at all.
func (f shortfallFact) daemonAtFault() (daemonShare, bool) {
	return lo.Find(f.daemons, func(d daemonShare) bool {
		return f.resource != corev1.ResourcePods && d.amount.Cmp(minus(f.need, f.room)) >= 0 && (d.defaulted != nil || f.room.Sign() < 0)
	})
}

// roomRemedies are the ways to make room that leave the pod as it is.
func (p *problem) roomRemedies(ctx context.Context, name corev1.ResourceName, s *solution) []remedy {
	f := p.shortfall(ctx, name, s)
	remedies := lo.FlatMap(f.settings, func(setting settingFact, _ int) []remedy { return settingRemedies(f, setting) })
	if daemon, ok := f.daemonAtFault(); ok {
		remedies = append(remedies, p.daemonRemedy(daemon, name, minus(daemon.amount, minus(f.need, f.room))))
	}
	if name == corev1.ResourceEphemeralStorage {
		remedies = append(remedies, p.diskRemedies(f, s)...)
	}
	return slices.Concat(remedies, p.overheadRemedies(ctx, f), p.overlayRemedies(ctx, f))
}

// daemonRemedy has a patch if there is only one container whose request it could be.
func (p *problem) daemonRemedy(d daemonShare, name corev1.ResourceName, most resource.Quantity) remedy {
	r := remedy{text: d.advice(name, most), likely: true, alongside: true}
	set, found := lo.Find(p.daemonSets, func(set *appsv1.DaemonSet) bool { return set.Namespace == d.set.Namespace && set.Name == d.set.Name })
	if most = scaled(name, most, 1); found && most.Sign() > 0 && !isExtended(name) && len(set.Spec.Template.Spec.Containers)+len(set.Spec.Template.Spec.InitContainers) == 1 {
		r.others = []diagnose.Patch{p.patch(d.set, set, edited(set, func(set *appsv1.DaemonSet) {
			own := &set.Spec.Template.Spec.Containers[0].Resources
			own.Requests = lo.Assign(own.Requests, corev1.ResourceList{name: most})
		}))}
	}
	return r
}

func (d daemonShare) advice(name corev1.ResourceName, most resource.Quantity) string {
	verb := lo.Ternary(d.defaulted != nil, "Give DaemonSet %s/%s a %s request of its own", "Give DaemonSet %s/%s a smaller %s request")
	advice := fmt.Sprintf(verb, d.set.Namespace, d.set.Name, name)
	if most = scaled(name, most, 1); most.Sign() > 0 {
		advice += ", of at most " + most.String()
	}
	return advice + "."
}

// settingRemedies never trims a reservation of a usual size: the node's own daemons need it.
func settingRemedies(f shortfallFact, setting settingFact) []remedy {
	r := remedy{likely: true, alongside: true, class: setting.remove}
	switch {
	case f.resource == corev1.ResourcePods && setting.path[0] == "maxPods":
		r.text = fmt.Sprintf("Remove %s from EC2NodeClass %s, or raise it to at least %d.", setting.name(), setting.class, len(f.daemons)+1)
	case f.resource == corev1.ResourcePods:
		r.text = fmt.Sprintf("Remove %s from EC2NodeClass %s, or raise it.", setting.name(), setting.class)
	case setting.takes.AsApproximateFloat64() >= f.capacity.AsApproximateFloat64()/4:
		r.text = fmt.Sprintf("Lower or remove %s in EC2NodeClass %s.", setting.name(), setting.class)
	default:
		return nil
	}
	return []remedy{r}
}

func (s settingFact) remove(class *awsv1.EC2NodeClass) {
	fields := upstream.KubeletFields(class)
	if entries, _ := fields[s.path[0]].(map[string]any); len(s.path) > 1 && len(entries) > 1 {
		delete(entries, s.path[1])
	} else {
		delete(fields, s.path[0])
	}
	lo.Must0(upstream.SetKubeletFields(class, fields)) // what is left came from the class
}

func (p *problem) diskRemedies(f shortfallFact, s *solution) []remedy {
	// The kubelet keeps a tenth of the disk free.
	const usable = 0.89
	class := p.pool.class
	local := func(m *machine) float64 { return label(m, awsv1.LabelInstanceLocalNVME) * 1e9 }
	size := (f.need.AsApproximateFloat64() - f.room.AsApproximateFloat64() + f.capacity.AsApproximateFloat64()*0.9) / usable
	if class.Spec.InstanceStorePolicy == nil && slices.ContainsFunc(s.machines, func(m *machine) bool { return local(m) > size }) {
		return []remedy{{alongside: true, class: func(class *awsv1.EC2NodeClass) { class.Spec.InstanceStorePolicy = new(awsv1.InstanceStorePolicyRAID0) },
			text: fmt.Sprintf("In EC2NodeClass %s, set instanceStorePolicy: RAID0 to use the NVMe disks, or raise the volumeSize in blockDeviceMappings.", class.Name)}}
	}
	if class.Spec.InstanceStorePolicy != nil && lo.EveryBy(s.machines, func(m *machine) bool { return local(m) > 0 }) {
		return nil // pods are on the NVMe disks, whatever the volume's size
	}
	enough := resource.MustParse(fmt.Sprintf("%.0fGi", math.Ceil(size/gibibyte)))
	mappings, i := podDisk(class)
	if i < 0 {
		return []remedy{{alongside: true, replaces: new(p.pool.classObject()),
			text: fmt.Sprintf("Raise the volumeSize in EC2NodeClass %s's blockDeviceMappings to %s.", class.Name, enough.String())}}
	}
	mappings[i].EBS.VolumeSize = &enough
	return []remedy{{alongside: true, class: func(class *awsv1.EC2NodeClass) { class.Spec.BlockDeviceMappings = mappings },
		text: fmt.Sprintf("Raise the volumeSize of %s in EC2NodeClass %s's blockDeviceMappings to %s.", lo.FromPtr(mappings[i].DeviceName), class.Name, enough.String())}}
}

// podDisk returns a copy of the class's disks, and which of them Karpenter takes to hold pods' files, or -1.
func podDisk(class *awsv1.EC2NodeClass) ([]*awsv1.BlockDeviceMapping, int) {
	family := amifamily.GetAMIFamily(class.AMIFamily(), &amifamily.Options{})
	device := lo.FromPtr(family.EphemeralBlockDevice())
	mappings := lo.Map(lo.CoalesceSliceOrEmpty(class.Spec.BlockDeviceMappings, family.DefaultBlockDeviceMappings()),
		func(m *awsv1.BlockDeviceMapping, _ int) *awsv1.BlockDeviceMapping { return m.DeepCopy() })
	if i := slices.IndexFunc(mappings, func(m *awsv1.BlockDeviceMapping) bool { return m.RootVolume && m.EBS != nil }); i >= 0 {
		return mappings, i
	}
	if device != "" && !slices.ContainsFunc(mappings, func(m *awsv1.BlockDeviceMapping) bool { return lo.FromPtr(m.DeviceName) == device }) {
		mappings = append(mappings, &awsv1.BlockDeviceMapping{DeviceName: &device, EBS: amifamily.DefaultEBS.DeepCopy()})
	}
	return mappings, slices.IndexFunc(mappings, func(m *awsv1.BlockDeviceMapping) bool { return lo.FromPtr(m.DeviceName) == device && m.EBS != nil })
}
