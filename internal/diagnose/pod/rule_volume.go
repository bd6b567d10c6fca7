package pod

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const kindVolume kind = "volume"

var volumeRule = rule{
	kind: kindVolume, side: sideAsked, step: stepVolumes, cost: costOfChange, constraints: (*problem).volumeConstraints,
	prevails: true,
	cause: func(_ *problem, f *finding, _ bool) (Cause, Waiting) {
		// A volume in a zone with no subnet is the class's problem.
		if f.conflict.has(kindSubnets) {
			return "", ""
		}
		return CauseVolume, WaitingWillNotHelp
	},
}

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
	c := &constraint{fact: f, impose: func(t *trial) { t.pod.Spec.Volumes = append(t.pod.Spec.Volumes, volume) }}
	var advice string
	switch claim := f.claim; {
	case len(f.needs) == 0:
		c.object = diagnose.Object{Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name}
		advice = "Attach fewer volumes."
	case claim.Spec.VolumeName != "":
		c.object, c.field = diagnose.Object{Kind: "PersistentVolume", Name: claim.Spec.VolumeName}, "spec.nodeAffinity"
		advice = fmt.Sprintf("Restore volume %s from a snapshot in a zone that suits the rest: a volume cannot move.", claim.Name)
	default:
		c.object, c.field = diagnose.Object{Kind: "StorageClass", Name: lo.FromPtr(claim.Spec.StorageClassName)}, "allowedTopologies"
		advice = fmt.Sprintf("Give volume %s a StorageClass with wider allowedTopologies.", claim.Name)
	}
	c.remedies = func(*solution) []remedy { return []remedy{{text: advice, givesUp: loosens}} }
	return c
}

type volumeFact struct {
	claim *corev1.PersistentVolumeClaim
	// needs are alternatives. There are none for a volume that can be anywhere.
	needs []scheduling.Requirements
}

func (f volumeFact) statement(z zoneMap) string {
	where := text.Series(lo.Map(f.needs, func(need scheduling.Requirements, _ int) string {
		return text.Series(lo.Map(sortedKeys(need), func(key string, _ int) string { return z.describe(need[key]) }), 3, "and")
	}), 3, "or")
	switch {
	case len(f.needs) == 0:
		return "the pod attaches volume " + f.claim.Name
	case f.claim.Spec.VolumeName != "":
		return fmt.Sprintf("volume %s is in %s", f.claim.Name, where)
	}
	return fmt.Sprintf("StorageClass %s can create volume %s only in %s", lo.FromPtr(f.claim.Spec.StorageClassName), f.claim.Name, where)
}
