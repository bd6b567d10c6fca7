package apis

import (
	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// ClassName returns the name of the pool's EC2NodeClass, or "" if it refers to a class of another kind.
func ClassName(pool *karpv1.NodePool) string {
	if ref := pool.Spec.Template.Spec.NodeClassRef; ref != nil && ref.Group == awsapis.Group && ref.Kind == "EC2NodeClass" {
		return ref.Name
	}
	return ""
}
