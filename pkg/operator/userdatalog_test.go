package operator

import (
	"context"
	"errors"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/upstream"
)

// rendering is a provider that only renders user data.
type rendering struct {
	launchtemplate.Provider
	script func(context.Context) (string, error)
}

func (r rendering) EnsureAll(ctx context.Context, _ *awsv1.EC2NodeClass, _ *karpv1.NodeClaim, _ []*cloudprovider.InstanceType,
	_ string, _ map[string]string, _ string,
) ([]*launchtemplate.LaunchTemplate, error) {
	_, err := r.script(log.IntoContext(ctx, log.FromContext(ctx).WithValues("launch-template-name", "a")))
	return nil, err
}

func TestUpstreamsQuotesOfUserDataReachNeitherTheLogNorAnError(t *testing.T) {
	const header = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n"
	with := func(userData string) bootstrap.Options {
		return bootstrap.Options{CustomUserData: &userData, ClusterCIDR: new("10.0.0.0/16"), KubeletConfig: &upstream.KubeletSettings{}}
	}
	for name, family := range map[string]bootstrap.Bootstrapper{
		"AL2023, a part with no header":    bootstrap.Nodeadm{Options: with(header + "--B\nexport A=SECRET\n\n--B--\n")},
		"AL2023, a part with no end":       bootstrap.Nodeadm{Options: with(header + "--B\nContent-Type: text/plain\n\nSECRET\n")},
		"AL2023, the archive's header":     bootstrap.Nodeadm{Options: with("MIME-Version: 1.0\nSECRET\n")},
		"AL2, a part with no header":       bootstrap.EKS{Options: with(header + "--B\nexport A=SECRET\n\n--B--\n")},
		"AL2, the archive's header":        bootstrap.EKS{Options: with("MIME-Version: 1.0\nSECRET\n")},
		"Bottlerocket, a key given twice":  bootstrap.Bottlerocket{Options: with("SECRET = 1\nSECRET = 2\n")},
		"Bottlerocket, an unknown setting": bootstrap.Bottlerocket{Options: with("[settings.kubernetes]\nbootstrap-tokn = 'SECRET'\n")},
	} {
		said := func(provider launchtemplate.Provider) string {
			var out strings.Builder
			logger := funcr.New(func(_, line string) { out.WriteString(line) }, funcr.Options{})
			if _, err := provider.EnsureAll(log.IntoContext(t.Context(), logger), &awsv1.EC2NodeClass{}, nil, nil, "", nil, ""); err != nil {
				out.WriteString(err.Error())
			}
			return out.String()
		}
		g, stock := NewWithT(t), rendering{script: family.Script}
		g.Expect(said(stock)).To(ContainSubstring("SECRET"), name)
		g.Expect(said(userDataHidden{stock})).To(And(ContainSubstring("userData"), Not(ContainSubstring("SECRET"))), name)
	}
}

func TestOtherErrorsOfALaunchTemplateAreKept(t *testing.T) {
	refusal := errors.New("InvalidUserData.Malformed: User data is limited to 16384 bytes")
	provider := userDataHidden{rendering{script: func(context.Context) (string, error) { return "", refusal }}}
	_, err := provider.EnsureAll(t.Context(), nil, nil, nil, "", nil, "")
	NewWithT(t).Expect(err).To(BeIdenticalTo(refusal))
}
