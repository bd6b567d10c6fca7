package check

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

const StorageTopology Code = "StorageTopology"

var storageTopologyRule = rule{storageClass: storageTopology, docs: docs{StorageTopology: "A StorageClass names zones in a way that the EBS driver cannot use"}}

var (
	// Kubernetes hands the volumes of its retired EBS plugin to the driver.
	ebsProvisioners = []string{"ebs.csi.aws.com", "kubernetes.io/aws-ebs"}
	zoneNameKeys    = []string{corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, "topology.ebs.csi.aws.com/zone"}
)

// storageTopology finds zones that the EBS driver cannot use. Karpenter launches a node for such a volume's pod, and
// the pod then waits for good.
func storageTopology(p storagePass) []Finding {
	if !slices.Contains(ebsProvisioners, p.class.Provisioner) {
		return nil
	}
	waits := lo.FromPtr(p.class.VolumeBindingMode) == storagev1.VolumeBindingWaitForFirstConsumer
	var findings []Finding
	for i, term := range p.class.AllowedTopologies {
		for j, expression := range term.MatchLabelExpressions {
			finding := Finding{Severity: Error, Code: StorageTopology, Field: fmt.Sprintf("allowedTopologies[%d].matchLabelExpressions[%d]", i, j)}
			switch {
			case expression.Key == awsv1.LabelTopologyZoneID && waits:
				finding.Problem = fmt.Sprintf("%s selects by AZ ID, with WaitForFirstConsumer. The EBS driver does not report the AZ ID as a node's topology, so it cannot provision these volumes.", finding.Field)
			case slices.Contains(zoneNameKeys, expression.Key) && slices.ContainsFunc(expression.Values, zones.IsID):
				finding.Problem = fmt.Sprintf("%s gives an AZ ID for %s, which holds zone names, so it matches no node.", finding.Field, expression.Key)
			default:
				continue
			}
			finding.Fix = fmt.Sprintf("Use the key %s, with %s.", corev1.LabelTopologyZone, namesOf(expression.Values, p.zones))
			findings = append(findings, finding)
		}
	}
	return findings
}

func namesOf(values []string, known zones.Map) string {
	names := lo.Map(values, func(value string, _ int) string { return lo.Ternary(zones.IsName(value), value, known.Name(value)) })
	if len(names) == 0 || slices.Contains(names, "") {
		return "the zones' names in this account, which `kubectl plumbline zones` lists"
	}
	return text.Truncate(strings.Join(names, ", "), 200)
}
