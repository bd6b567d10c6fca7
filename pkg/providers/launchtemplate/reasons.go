package launchtemplate

import (
	"errors"
	"fmt"

	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
)

var explanations = map[apis.LaunchReason]string{
	apis.LaunchConfigLimit:   "a template for each zone would take the fleet past EC2's 50 configs. Allow fewer kinds of instance type, or fewer zones",
	apis.LaunchBudget:        "zonal launch templates are at their budget. Raise PLUMBLINE_LAUNCH_TEMPLATE_BUDGET",
	apis.LaunchQuota:         "the account is at its launch template quota in this region. Delete unused templates",
	apis.LaunchThrottled:     "EC2's request limit left no room for a zonal launch template without delaying the launch. Later launches will try again",
	apis.LaunchNotReady:      "EC2 did not know of the new zonal launch template in time, and the launch did not wait. Later launches will use it",
	apis.LaunchDearerType:    "the cheaper instance types had no capacity, and only those had zonal launch templates. Later launches will allow for that",
	apis.LaunchUserDataSize:  "the labels would take the user data past 16 KB. Shorten the EC2NodeClass's spec.userData",
	apis.LaunchFleetRejected: "EC2 rejected the fleet with zonal launch templates, and accepted it without them",
	apis.LaunchError:         "a zonal launch template could not be made",
}

var (
	fallbacks = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "plumbline_zone_id_fallbacks_total",
		Help: "Instances launched without their AZ ID in the user data because a zonal launch template could not be used.",
	}, []string{"reason"})
	// A vector, so that it is absent while the gate is off.
	liveTemplates = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_zonal_launch_templates",
		Help: "Zonal launch templates that count against the budget.",
	}, nil)
)

// outcome is which kind of template an instance is launched from and, if that is stock's, the error that led to it.
type outcome struct {
	reason apis.LaunchReason
	cause  error
}

func outcomeOf(err error) outcome {
	switch {
	case isQuota(err):
		return outcome{apis.LaunchQuota, err}
	case isThrottling(err):
		return outcome{apis.LaunchThrottled, err}
	case errors.Is(err, errTooLarge), awserrors.IsUserDataTooLarge(err):
		return outcome{apis.LaunchUserDataSize, err}
	default:
		return outcome{apis.LaunchError, err}
	}
}

func fallbackEvent(claim *karpv1.NodeClaim, why outcome) events.Event {
	message := fmt.Sprintf("The node gets topology.k8s.aws/zone-id and its other zone labels after it joins, not at boot: %s.", explanations[why.reason])
	if code := errorCode(why.cause); code != "" {
		message += " EC2 said " + code + "."
	}
	return events.Event{InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: apis.ReasonZoneIDFallback, Message: message, DedupeValues: []string{string(claim.UID)}}
}
