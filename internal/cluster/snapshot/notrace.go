package snapshot

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
)

// NoEvents is the recorder to give upstream's code in an analysis, which must leave no trace in the cluster.
type NoEvents struct{}

// Publish implements events.Recorder.
func (NoEvents) Publish(...events.Event) {}

// WithoutStatusWrites lets one of upstream's controllers run in an analysis: it drops the patches of status.
func WithoutStatusWrites(kube client.Client) client.Client { return statusDropper{kube} }

type statusDropper struct{ client.Client }

func (statusDropper) Status() client.SubResourceWriter { return droppedStatus{} }

type droppedStatus struct{ client.SubResourceWriter }

func (droppedStatus) Patch(context.Context, client.Object, client.Patch, ...client.SubResourcePatchOption) error {
	return nil
}
