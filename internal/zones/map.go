// Package zones holds the one mapping between zone names (us-east-1a) and AZ IDs (use1-az4), and the one set of
// patterns for them. Each AWS account pairs names and IDs in its own way, so a mapping is always learned from subnets,
// instances or nodes. Karpenter's IAM policy does not allow describing zones.
package zones

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// Map holds AZ IDs by zone name.
type Map map[string]string

// OfClass returns the zones of the subnets in a class's status.
func OfClass(class *awsv1.EC2NodeClass) Map {
	m := Map{}
	m.LearnClass(class)
	return m
}

// Learn takes a pair only if it is whole and both halves are new. So teach a Map the most trusted source first, and a
// mislabelled node cannot change it.
func (m Map) Learn(name, id string) {
	if name != "" && id != "" && m[name] == "" && m.Name(id) == "" {
		m[name] = id
	}
}

// LearnClass learns from the subnets in a class's status.
func (m Map) LearnClass(class *awsv1.EC2NodeClass) {
	for _, subnet := range class.Status.Subnets {
		m.Learn(subnet.Zone, subnet.ZoneID)
	}
}

// LearnLabels learns from the labels of a Node or a NodeClaim.
func (m Map) LearnLabels(labels map[string]string) {
	m.Learn(labels[corev1.LabelTopologyZone], labels[awsv1.LabelTopologyZoneID])
}

// ID returns the ID of the named zone, or "".
func (m Map) ID(name string) string { return m[name] }

// Name returns the name of the zone with that ID, or "".
func (m Map) Name(id string) string {
	name, _ := lo.FindKey(m, id)
	return name
}
