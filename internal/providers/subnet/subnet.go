// Package subnet narrows an EC2NodeClass's subnets to the AZ IDs in its annotation.
package subnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/text"
)

// ZoneIDsAnnotation holds a comma-separated list of AZ IDs.
const ZoneIDsAnnotation = "plumbline/zone-ids"

// ParseZoneIDs reads the annotation's value. valid maps the IDs of the selected subnets' zones to their names.
func ParseZoneIDs(value string, valid map[string]string) ([]string, error) {
	ids := lo.Compact(lo.Map(strings.Split(value, ","), func(id string, _ int) string { return strings.ToLower(strings.TrimSpace(id)) }))
	choices := lo.MapToSlice(valid, func(id, name string) string { return id + " (" + name + ")" })
	slices.Sort(choices)
	advice := "Valid IDs: " + strings.Join(choices, ", ")
	if len(ids) == 0 {
		return nil, errors.New("it names no AZ ID. " + advice)
	}
	if unknown := lo.Without(ids, lo.Keys(valid)...); len(unknown) > 0 {
		quoted := lo.Map(unknown, func(id string, _ int) string { return text.Quote(id) })
		return nil, fmt.Errorf("no selected subnet is in %s. %s", text.Truncate(strings.Join(quoted, " or "), 200), advice)
	}
	return ids, nil
}

// ByZoneID decorates upstream's provider. It filters afterwards, because upstream's cache ignores annotations.
func ByZoneID(inner subnet.Provider, recorder events.Recorder) subnet.Provider {
	return byZoneID{inner, recorder}
}

type byZoneID struct {
	subnet.Provider
	recorder events.Recorder
}

func (p byZoneID) List(ctx context.Context, class *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	selected, err := p.Provider.List(ctx, class)
	value, annotated := class.Annotations[ZoneIDsAnnotation]
	if err != nil || !annotated || len(selected) == 0 {
		return selected, err
	}
	ids, problem := ParseZoneIDs(value, lo.SliceToMap(selected, func(s ec2types.Subnet) (string, string) {
		return lo.FromPtr(s.AvailabilityZoneId), lo.FromPtr(s.AvailabilityZone)
	}))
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
	message := fmt.Sprintf("Annotation %s is rejected, so EC2NodeClass %s %s: %s.", ZoneIDsAnnotation, class.Name, consequence, problem)
	return events.Event{
		InvolvedObject: class, Type: corev1.EventTypeWarning, Reason: "ConfigurationProblem", Message: message,
		DedupeValues: []string{string(class.UID), message}, DedupeTimeout: 30 * time.Minute,
	}
}
