// Package disruptionreports tells why a node has drifted, why it was removed, and how many nodes are held up by what.
// The decisions are those of internal/diagnose/node. Nothing here is on the path of a launch or of a disruption.
package disruptionreports

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpapis "sigs.k8s.io/karpenter/pkg/apis"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	// Each of this package's three kinds of write has this rate. Together they are well under a tenth of Karpenter's.
	writesPerSecond, writeBurst = 5, 25
	// messageLimit is within the 1,024 bytes that an event may have.
	messageLimit = 1000
)

// writeRetries outlasts a restart of the API server.
var writeRetries = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 7}

// eventWriter creates events itself. client-go's recorder allows an object 25 and then one in five minutes, and merges
// those that look alike, so in a rollout a pool would lose most of its own.
type eventWriter struct {
	kube    client.Writer
	limiter *rate.Limiter
}

func newEventWriter(kube client.Writer) eventWriter { return eventWriter{kube, newLimiter()} }

func newLimiter() *rate.Limiter { return rate.NewLimiter(writesPerSecond, writeBurst) }

// write waits for its turn, and tries again for about half a minute.
func (w eventWriter) write(ctx context.Context, event *corev1.Event) error {
	if err := w.limiter.Wait(ctx); err != nil {
		return fmt.Errorf("waiting for a turn to write: %w", err)
	}
	return retry.OnError(writeRetries, func(error) bool { return ctx.Err() == nil }, func() error {
		// The name is fixed, so a try that only seemed to fail is not doubled.
		return client.IgnoreAlreadyExists(w.kube.Create(ctx, event.DeepCopy()))
	})
}

// newEvent is about a NodePool or a NodeClaim.
func newEvent(kind string, about metav1.Object, reason, message string, at time.Time) *corev1.Event {
	name := about.GetName()
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name + "." + rand.String(16)},
		InvolvedObject: corev1.ObjectReference{APIVersion: karpapis.Group + "/v1", Kind: kind, Name: name, UID: about.GetUID()},
		Type:           corev1.EventTypeNormal, Reason: reason, Message: text.Line(message, messageLimit),
		Source: corev1.EventSource{Component: "plumbline"}, ReportingController: "plumbline",
		FirstTimestamp: metav1.NewTime(at), LastTimestamp: metav1.NewTime(at), Count: 1,
	}
}
