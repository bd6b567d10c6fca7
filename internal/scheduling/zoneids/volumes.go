package zoneids

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func volumeTerms(volume *corev1.PersistentVolume) []*corev1.NodeSelectorTerm {
	return termsOf(lo.FromPtr(volume.Spec.NodeAffinity).Required)
}

func volumeMentions(volume *corev1.PersistentVolume) bool {
	return slices.ContainsFunc(volumeTerms(volume), termMentions)
}

func (z *Zones) volume(volume *corev1.PersistentVolume) {
	for _, term := range volumeTerms(volume) {
		z.nodeTerm(term)
	}
}

type allowedValues = corev1.TopologySelectorLabelRequirement

func storageClassMentions(class *storagev1.StorageClass) bool {
	return slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool {
		return slices.ContainsFunc(term.MatchLabelExpressions, func(allowed allowedValues) bool { return allowed.Key == idKey })
	})
}

func (z *Zones) storageClass(class *storagev1.StorageClass) {
	for _, topology := range lo.ToSlicePtr(class.AllowedTopologies) {
		term := corev1.NodeSelectorTerm{MatchExpressions: lo.Map(topology.MatchLabelExpressions, func(allowed allowedValues, _ int) corev1.NodeSelectorRequirement {
			return corev1.NodeSelectorRequirement{Key: allowed.Key, Operator: corev1.NodeSelectorOpIn, Values: allowed.Values}
		})}
		z.nodeTerm(&term)
		topology.MatchLabelExpressions = lo.Map(term.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) allowedValues {
			return allowedValues{Key: r.Key, Values: r.Values}
		})
	}
}
