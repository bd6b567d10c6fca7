package drift

import (
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
)

// ClassHashAfter returns the hash that Karpenter will give a class after an edit. before must carry today's.
//
// The hash takes in the cluster's CA bundle, which only the controller is sure to know. But upstream joins the parts
// with XOR, so the bundle cancels out of the difference between two hashes. Were that to change, the result would still
// equal today's hash exactly when the edit leaves it alone, and only an edit that undoes another would be missed.
func ClassHashAfter(before, after *awsv1.EC2NodeClass) string {
	today := before.Annotations[awsv1.AnnotationEC2NodeClassHash]
	from, to := before.Hash(nil), after.Hash(nil)
	if from == to {
		return today
	}
	return JoinHashes(today, from, to)
}

// JoinHashes is their XOR.
func JoinHashes(parts ...string) string {
	var hash uint64
	for _, part := range parts {
		number, _ := strconv.ParseUint(part, 10, 64) // what is not a hash counts as zero, and then no claim matches
		hash ^= number
	}
	return strconv.FormatUint(hash, 10)
}
