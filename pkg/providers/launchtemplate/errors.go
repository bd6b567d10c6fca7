package launchtemplate

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// errorCode is all that events and logs say of an error: its text can quote user data.
func errorCode(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return ""
}

// isQuota goes by the suffix because EC2 does not document the code. MaxTemplateLimitExceeded is what users have seen.
func isQuota(err error) bool {
	return strings.HasSuffix(errorCode(err), "LimitExceeded") && !isThrottling(err)
}

func isThrottling(err error) bool { return lo.HasKey(retry.DefaultThrottleErrorCodes, errorCode(err)) }

// Upstream joins the errors of a fleet that launched nothing as "Code: message; Code: message", and keeps no more.
var fleetErrorCodes = regexp.MustCompile(`(?:^|; )([A-Z][\w.]+): `)

// isRejection reports whether EC2 certainly launched nothing, for a reason that other templates could cure. After a
// timeout or a server error an instance may exist, and a second fleet would double it. While EC2 throttles, a second
// fleet only takes a token from another launch.
func isRejection(err error) bool {
	if err == nil || cloudprovider.IsInsufficientCapacityError(err) {
		return false
	}
	if _, callFailed := errors.AsType[*smithy.OperationError](err); !callFailed {
		return slices.ContainsFunc(fleetErrorCodes.FindAllStringSubmatch(err.Error(), -1), func(match []string) bool { return mayBlameTemplates(match[1]) })
	}
	return !isServerTrouble(err) && mayBlameTemplates(errorCode(err))
}

// isAccountTrouble is true of a failed call that says nothing against the template that it was for.
func isAccountTrouble(err error) bool {
	_, callFailed := errors.AsType[*smithy.OperationError](err)
	return callFailed && (isThrottling(err) || isQuota(err) || isServerTrouble(err))
}

// isServerTrouble is true of a call that got a server error, or no answer.
func isServerTrouble(err error) bool {
	response, answered := errors.AsType[*smithyhttp.ResponseError](err)
	return !answered || errorCode(err) == "" || response.HTTPStatusCode() >= http.StatusInternalServerError
}

// InvalidFleetConfiguration, among a fleet's errors, is a type that its zone does not offer.
var notAboutTemplates = []string{
	"", "InternalError", "InternalFailure", "ServerInternal", "ServiceUnavailable", "Unavailable", "InvalidFleetConfiguration",
	awserrors.ServiceLinkedRoleCreationNotPermittedErrorCode,
}

func mayBlameTemplates(code string) bool {
	return !slices.Contains(notAboutTemplates, code) && !lo.HasKey(retry.DefaultThrottleErrorCodes, code) &&
		!awserrors.IsUnfulfillableCapacity(ec2types.CreateFleetError{ErrorCode: &code})
}
