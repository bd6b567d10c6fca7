package snapshot

import "sigs.k8s.io/karpenter/pkg/events"

// NoEvents is the recorder to give upstream's code in an analysis, which must leave no trace in the cluster.
type NoEvents struct{}

// Publish implements events.Recorder.
func (NoEvents) Publish(...events.Event) {}
