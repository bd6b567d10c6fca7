package launchtemplate

import (
	"errors"
	"fmt"
	"strings"

	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/smithy-go"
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
	apis.LaunchThrottled:     "EC2 throttled the creation of zonal launch templates. Later launches will try again",
	apis.LaunchUserDataSize:  "the label would take the user data past 16 KB. Shorten the EC2NodeClass's spec.userData",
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

// fallback is why a launch uses stock's templates.
type fallback struct {
	reason apis.LaunchReason
	cause  error
}

func fallbackFor(err error) *fallback {
	switch {
	case isQuota(err):
		return &fallback{apis.LaunchQuota, err}
	case awserrors.IsRateLimitedError(err):
		return &fallback{apis.LaunchThrottled, err}
	case errors.Is(err, errTooLarge), awserrors.IsUserDataTooLarge(err):
		return &fallback{apis.LaunchUserDataSize, err}
	default:
		return &fallback{apis.LaunchError, err}
	}
}

// isQuota goes by the suffix because EC2 does not document the code. MaxTemplateLimitExceeded is what users have seen.
func isQuota(err error) bool {
	return strings.HasSuffix(errorCode(err), "LimitExceeded") && !awserrors.IsRateLimitedError(err)
}

// errorCode is all that events and logs say of an error: its text can quote user data.
func errorCode(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return ""
}

func fallbackEvent(claim *karpv1.NodeClaim, why fallback) events.Event {
	message := fmt.Sprintf("The node gets topology.k8s.aws/zone-id at registration, not at boot: %s.", explanations[why.reason])
	if code := errorCode(why.cause); code != "" {
		message += " EC2 said " + code + "."
	}
	return events.Event{InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: apis.ReasonZoneIDFallback, Message: message, DedupeValues: []string{string(claim.UID)}}
}
