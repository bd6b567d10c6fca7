package pod

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/plumbline/plumbline/internal/text"
)

// This file says how far the largest type falls short of a request, and where its room goes.

func (s settingFact) name() string { return "kubelet." + strings.Join(s.path, ".") }

func (s settingFact) statement(zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s sets %s: %s", s.class, s.name(), s.value)
}

func (f diskFact) statement(zoneMap) string {
	return fmt.Sprintf("EC2NodeClass %s gives pods a disk of %s", f.class, amount(corev1.ResourceEphemeralStorage, f.size))
}

func (f daemonFact) statement(zoneMap) string {
	return fmt.Sprintf("DaemonSet %s/%s takes %s %s", f.set.Namespace, f.set.Name, amount(f.resource, f.amount), f.resource)
}

func listDaemons(daemons []daemonShare, name corev1.ResourceName) string {
	return text.Series(lo.Map(daemons, func(d daemonShare, _ int) string {
		switch {
		case name == corev1.ResourcePods:
			return d.set.Name
		case d.defaulted != nil:
			return d.set.Name + " " + amount(name, d.amount) + ", " + d.defaulted.phrase()
		}
		return d.set.Name + " " + amount(name, d.amount)
	}), 2, "and")
}

// sentences says how near the largest type comes.
func (f shortfallFact) sentences(z zoneMap) string {
	name := f.resource
	settings := text.Series(lo.Map(f.settings, func(s settingFact, _ int) string { return s.statement(z) }), 2, "and")
	switch {
	case name == corev1.ResourcePods && settings != "":
		return fmt.Sprintf("%s, and %s.", settings, f.slots())
	case name == corev1.ResourcePods:
		return fmt.Sprintf("The largest type in NodePool %s, %s, holds %s pods, and %s.", f.pool, f.instanceType, f.allocatable.String(), f.slots())
	case !f.known && f.need.IsZero():
		return fmt.Sprintf("DaemonSets (%s) request %s, which Karpenter knows of on no type.", listDaemons(f.daemons, name), name)
	case !f.known:
		return fmt.Sprintf("Karpenter knows of no instance type that has %s.", name)
	case f.capacity.IsZero() && f.otherType != "":
		return fmt.Sprintf("No suitable type of NodePool %s has any %s: %s has %s.", f.pool, name, f.otherType, f.otherAccelerator)
	case f.capacity.IsZero():
		return fmt.Sprintf("No suitable type of NodePool %s has any %s.", f.pool, name)
	case f.need.Cmp(f.nominal) > 0:
		return fmt.Sprintf("The largest allocatable %s in NodePool %s is %s, on %s.", name, f.pool, amount(name, f.allocatable), f.instanceType)
	case settings != "":
		return f.breakdown() + " " + settings + "."
	}
	return f.breakdown()
}

func (f shortfallFact) slots() string {
	return fmt.Sprintf("DaemonSets take %s (%s)", text.Count(len(f.daemons), "slot"), cmp.Or(listDaemons(f.daemons, f.resource), "none"))
}

// breakdown is for a type that looks large enough. It shows where the rest goes.
func (f shortfallFact) breakdown() string {
	var costs []string
	subtract := func(q resource.Quantity, what string) {
		if q.Sign() > 0 {
			costs = append(costs, amount(f.resource, q)+" "+what)
		}
	}
	subtract(minus(f.nominal, f.capacity), "VM overhead")
	subtract(minus(f.capacity, f.allocatable), "reserved")
	subtract(minus(f.allocatable, f.room), "for DaemonSets ("+listDaemons(f.daemons, f.resource)+")")
	return fmt.Sprintf("The largest type in NodePool %s, %s, has %s, less %s: %s short.",
		f.pool, f.instanceType, amount(f.resource, f.nominal), text.Series(costs, 3, "and"), amount(f.resource, minus(f.need, f.room)))
}

// A shortfallFact compares the pod with the roomiest type that is otherwise suitable.
type shortfallFact struct {
	pool, instanceType string
	resource           corev1.ResourceName
	// known is unset for a resource that Karpenter expects on no type.
	known bool
	// From nominal to room, each is what is left after the VM, the kubelet and DaemonSets have had their part.
	need, nominal, capacity, allocatable, room resource.Quantity
	daemons                                    []daemonShare
	// machines are all the types that are otherwise suitable.
	machines []*machine
	// settings are those that take enough to matter.
	settings []settingFact
	// otherType has otherAccelerator, and not the one that the pod requests.
	otherType        string
	otherAccelerator corev1.ResourceName
}

// A settingFact is one of the class's kubelet settings.
type settingFact struct {
	class string
	path  []string
	value string
	takes resource.Quantity
}

type diskFact struct {
	class string
	size  resource.Quantity
}

type daemonFact struct {
	daemonShare
	resource corev1.ResourceName
}
