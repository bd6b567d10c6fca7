package apis

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
)

// The reasons of events. docs/reference.md describes them.
const (
	ReasonConfigurationProblem     = "ConfigurationProblem"
	ReasonDriftExplained           = "DriftExplained"
	ReasonLaunchLoop               = "LaunchLoop"
	ReasonNodeRemoved              = "NodeRemoved"
	ReasonRolloutHalted            = "RolloutHalted"
	ReasonSchedulingExplained      = "SchedulingExplained"
	ReasonTemplateCompleted        = "TemplateCompleted"
	ReasonTemplateDiverged         = "TemplateDiverged"
	ReasonTemplateEditedInPlace    = "TemplateEditedInPlace"
	ReasonTemplateNeedsReplacement = "TemplateNeedsReplacement"
	ReasonTemplateRepairBackOff    = "TemplateRepairBackOff"
	ReasonTemplateRepairWithheld   = "TemplateRepairWithheld"
	ReasonTemplateRepaired         = "TemplateRepaired"
	ReasonTemplateSyncFailed       = "TemplateSyncFailed"
	ReasonZoneIDFallback           = "ZoneIDFallback"
	ReasonZoneIDWithheld           = "ZoneIDWithheld"
)

// ConfigurationProblem is the warning about a mistake in a NodePool or an EC2NodeClass. The same message is repeated
// for the same object only after quiet has passed.
func ConfigurationProblem(object client.Object, message string, quiet time.Duration) events.Event {
	return events.Event{
		InvolvedObject: object, Type: corev1.EventTypeWarning, Reason: ReasonConfigurationProblem, Message: message,
		DedupeValues: []string{string(object.GetUID()), message}, DedupeTimeout: quiet,
	}
}
