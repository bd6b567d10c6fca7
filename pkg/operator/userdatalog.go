package operator

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/text"
)

// userDataHidden keeps user data out of what a provider logs and of its errors, which upstream puts in the log, in
// events and in a NodeClaim's conditions.
type userDataHidden struct{ launchtemplate.Provider }

func (p userDataHidden) EnsureAll(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim,
	instanceTypes []*cloudprovider.InstanceType, capacityType string, tags map[string]string, tenancy string,
) ([]*launchtemplate.LaunchTemplate, error) {
	templates, err := p.Provider.EnsureAll(withoutUserDataInLog(ctx), class, claim, instanceTypes, capacityType, tags, tenancy)
	if err != nil && text.QuotesUserData(err.Error()) {
		return nil, fmt.Errorf("creating launch template, spec.userData of EC2NodeClass %s does not parse; 'kubectl plumbline check' says why", class.Name)
	}
	return templates, err
}

func withoutUserDataInLog(ctx context.Context) context.Context {
	logger := log.FromContext(ctx)
	if logger.GetSink() == nil {
		return ctx
	}
	return log.IntoContext(ctx, logger.WithSink(excerptFilter{logger.GetSink()}))
}

// excerptFilter drops the lines of TOML that upstream logs around a Bottlerocket setting that it does not know.
type excerptFilter struct{ logr.LogSink }

func (f excerptFilter) Error(err error, message string, keysAndValues ...any) {
	if message == "Unknown parameter in userData K8s settings" {
		keysAndValues = nil
	}
	// The extra depth keeps this method from being named as the caller.
	logr.Logger{}.WithSink(f.LogSink).WithCallDepth(2).Error(err, message, keysAndValues...)
}

func (f excerptFilter) WithValues(keysAndValues ...any) logr.LogSink {
	return excerptFilter{f.LogSink.WithValues(keysAndValues...)}
}

func (f excerptFilter) WithName(name string) logr.LogSink {
	return excerptFilter{f.LogSink.WithName(name)}
}
