package launchtemplate

import (
	"context"
	"errors"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/smithy-go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

var mergeFallbacks = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "plumbline_taint_merge_fallbacks_total",
	Help: "Launches whose user data went as the official controller sends it, without the pool's taints merged into its kubelet flag.",
}, []string{"reason"})

// WithMergedTaints keeps a --register-with-taints flag in AL2023 user data from displacing the pool's taints, by adding
// a last flag that has both lists. If that fails, the launch goes ahead with the user data as written.
func WithMergedTaints(inner stock.Provider, recorder events.Recorder) stock.Provider {
	return &mergedTaints{Provider: inner, recorder: recorder}
}

type mergedTaints struct {
	stock.Provider
	recorder events.Recorder
}

func (p *mergedTaints) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*stock.LaunchTemplate, error) {
	ensure := func(class *awsv1.EC2NodeClass) ([]*stock.LaunchTemplate, error) {
		return p.Provider.EnsureAll(ctx, class, claim, instanceTypes, capacityType, tags, tenancy)
	}
	userData, err := nodetemplate.MergeUserData(class, claim)
	if err != nil {
		p.report(class, "unreadable", err.Error())
	}
	if userData == "" {
		return ensure(class)
	}
	// The caller hashes its class for drift.
	merged := class.DeepCopy()
	merged.Spec.UserData = &userData
	templates, mergedErr := ensure(merged)
	if mergedErr == nil || ctx.Err() != nil {
		return templates, mergedErr
	}
	// Any error may be our doing: the size, or the quota where stock's template exists already. Only trying tells.
	if templates, err = ensure(class); err == nil {
		reason, cause := describeMergeError(mergedErr)
		p.report(class, reason, cause)
	}
	return templates, err
}

// describeMergeError leaves out the error's text, which may quote the user data.
func describeMergeError(err error) (reason, cause string) {
	if awserrors.IsUserDataTooLarge(err) {
		return "too_large", "with them, the user data is over EC2's limit of 16 KB"
	}
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return "error", "EC2 answered " + apiErr.ErrorCode()
	}
	return "error", "the launch template could not be made"
}

func (p *mergedTaints) report(class *awsv1.EC2NodeClass, reason, cause string) {
	mergeFallbacks.WithLabelValues(reason).Inc()
	p.recorder.Publish(apis.ConfigurationProblem(class, fmt.Sprintf(
		"Launching with the user data as written, without merging the pool's taints into any --register-with-taints flag: %s. "+
			"Such a flag replaces Karpenter's list, so move its taints to the NodePool.", cause), 30*time.Minute))
}
