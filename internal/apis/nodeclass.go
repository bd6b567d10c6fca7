package apis

import (
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

// ClassName returns the name of the pool's EC2NodeClass, or "" if it refers to a class of another kind.
func ClassName(pool *karpv1.NodePool) string {
	return ClassNamedBy(pool.Spec.Template.Spec.NodeClassRef)
}

// ClassNamedBy is ClassName for a reference, which may be nil.
func ClassNamedBy(ref *karpv1.NodeClassReference) string {
	if ref != nil && ref.Group == awsapis.Group && ref.Kind == "EC2NodeClass" {
		return ref.Name
	}
	return ""
}

// OtherProvider returns the API group of a pool's class if the pool is for another provider, such as EKS Auto Mode.
// It returns "" for a pool that is meant for Karpenter on AWS, even if its reference is misspelled.
func OtherProvider(pool *karpv1.NodePool) string {
	return otherProvider(pool.Spec.Template.Spec.NodeClassRef)
}

// IsOthers reports whether a claim is another provider's.
func IsOthers(claim *karpv1.NodeClaim) bool { return otherProvider(claim.Spec.NodeClassRef) != "" }

func otherProvider(ref *karpv1.NodeClassReference) string {
	if ref == nil || ref.Group == "karpenter.k8s.io" || strings.HasPrefix(ref.Group, awsapis.Group) || text.Near(ref.Group, awsapis.Group) ||
		strings.EqualFold(ref.Kind, "EC2NodeClass") || ref.Kind == "AWSNodeTemplate" {
		return ""
	}
	return ref.Group
}
