package apis

import (
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

// OtherProvider returns the API group of a pool's class if the pool is for another provider, such as EKS Auto Mode.
// It returns "" for a pool that is meant for Karpenter on AWS, even if its reference is misspelled.
func OtherProvider(pool *karpv1.NodePool) string {
	ref := pool.Spec.Template.Spec.NodeClassRef
	if ref == nil || ref.Group == "karpenter.k8s.io" || strings.HasPrefix(ref.Group, awsapis.Group) || text.Nearest(ref.Group, []string{awsapis.Group}) != "" ||
		strings.EqualFold(ref.Kind, "EC2NodeClass") || ref.Kind == "AWSNodeTemplate" {
		return ""
	}
	return ref.Group
}
