package check

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/plumbline/plumbline/internal/apis"
)

// inputsChanged passes over the status updates of a busy cluster: a pool's usage, and the order of a class's subnets.
var inputsChanged = predicate.Or[client.Object](
	predicate.GenerationChangedPredicate{},
	predicate.LabelChangedPredicate{},
	apis.AnnotationsEdited,
	predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, isClass := e.ObjectOld.(*awsv1.EC2NodeClass)
		after, _ := e.ObjectNew.(*awsv1.EC2NodeClass)
		return isClass && resolved(before) != resolved(after)
	}},
)

// resolved sums up what a class's selectors found, and for which generation.
func resolved(class *awsv1.EC2NodeClass) string {
	var parts []string
	for _, subnet := range class.Status.Subnets {
		parts = append(parts, subnet.ID)
	}
	for _, group := range class.Status.SecurityGroups {
		parts = append(parts, group.ID)
	}
	for _, ami := range class.Status.AMIs {
		parts = append(parts, ami.ID)
	}
	for _, reservation := range class.Status.CapacityReservations {
		parts = append(parts, reservation.ID)
	}
	for _, condition := range class.Status.Conditions {
		parts = append(parts, fmt.Sprintf("%s=%s@%d", condition.Type, condition.Reason, condition.ObservedGeneration))
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}
