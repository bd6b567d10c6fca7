package node_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

func TestASpotWarningSetsTheDeadline(t *testing.T) {
	warned := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	s := nodecause.Subject{Claim: &karpv1.NodeClaim{DeletionTimestamp: new(metav1.NewTime(warned))}, Now: warned.Add(30 * time.Second)}
	_, why := s.WhyDeleting(nodecause.RemovedSpotInterrupted, "", warned)
	NewWithT(t).Expect(why).To(And(ContainSubstring("takes the instance in about 90s, at Mon 5 Jan 10:02 UTC"), Not(ContainSubstring("without limit"))))
}
