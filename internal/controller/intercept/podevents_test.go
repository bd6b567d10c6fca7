package intercept

import (
	"strconv"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

func TestVerdictsAreBounded(t *testing.T) {
	verdicts := NewPodEvents(snapshot.NoEvents{}, clock.RealClock{})
	for i := range mostPods + 1 {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(strconv.Itoa(i))}}
		verdicts.Publish(events.Event{InvolvedObject: pod, Reason: events.FailedScheduling, Message: "no"})
	}
	NewWithT(t).Expect(verdicts.byPod).To(HaveLen(mostPods))
}
