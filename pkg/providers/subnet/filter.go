package subnet

import (
	"context"
	"fmt"
	"slices"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/zones"
)

// WithZoneIDFilter narrows a class's subnets to the AZ IDs in its plumbline/zone-ids annotation. A bad value gets an
// event, and the class keeps the zones that it had. It filters afterwards, because upstream's cache ignores annotations.
func WithZoneIDFilter(inner subnet.Provider, recorder events.Recorder) subnet.Provider {
	return zoneIDFilter{inner, recorder}
}

type zoneIDFilter struct {
	subnet.Provider
	recorder events.Recorder
}

func (p zoneIDFilter) List(ctx context.Context, class *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	selected, err := p.Provider.List(ctx, class)
	value, annotated := class.Annotations[apis.ZoneIDsAnnotation]
	if err != nil || !annotated || len(selected) == 0 {
		return selected, err
	}
	selectedZones := zones.Map{}
	for _, s := range selected {
		selectedZones.Learn(lo.FromPtr(s.AvailabilityZone), lo.FromPtr(s.AvailabilityZoneId))
	}
	ids, problem := apis.ParseZoneIDs(value, selectedZones)
	if problem != nil {
		// Dropping a zone would drain it, and adding one would launch where the user did not mean to. The status is
		// stored, so this holds across a restart.
		ids = lo.Map(class.Status.Subnets, func(s awsv1.Subnet, _ int) string { return s.ZoneID })
		p.recorder.Publish(rejected(class, problem))
	}
	return lo.Filter(selected, func(s ec2types.Subnet, _ int) bool { return slices.Contains(ids, lo.FromPtr(s.AvailabilityZoneId)) }), nil
}

func rejected(class *awsv1.EC2NodeClass, problem error) events.Event {
	consequence := lo.Ternary(len(class.Status.Subnets) > 0, "keeps the subnets it had", "has no subnets")
	message := fmt.Sprintf("Annotation %s is rejected, so EC2NodeClass %s %s: %s.", apis.ZoneIDsAnnotation, class.Name, consequence, problem)
	return apis.ConfigurationProblem(class, message, 30*time.Minute)
}
