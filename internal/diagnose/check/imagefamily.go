package check

import awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

// ImageFamilyOf returns the AMI family of a class's images, as their names show it. It is "" unless all agree.
func ImageFamilyOf(class *awsv1.EC2NodeClass) string { return imageFamilyOf(class) }
