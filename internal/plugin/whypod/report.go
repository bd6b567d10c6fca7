// Package whypod is the engine of `kubectl plumbline why`. It finds the pods that a user asks about, runs internal/diagnose/pod on
// a snapshot of the cluster, and adds what only the plugin can read, such as events.
package whypod

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/history"
)

// Question says which pods to explain.
type Question struct {
	// Namespace is empty for all of them.
	Namespace string
	// Target is POD or KIND/NAME. It is empty for every pending pod.
	Target string
	// Logged is what the controller's log says. It may be nil, and is added to.
	Logged *history.History
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
	// Brief, if it is not 0, is how many groups are searched, the largest first. The rest are answered from their
	// events. A brief answer has only causes: no fixes, and no table of pools.
	Brief int
	// Patience, if it is not 0, takes the place of the usual times for searching and for rehearsing fixes.
	Patience time.Duration
}

// Report is the answer. Its JSON is released: fields may only be added.
type Report struct {
	Groups []Group `json:"groups"`
	// Evictions are those of the pod or the workload that was named, the newest first. Gone is set if that pod no longer exists.
	Evictions []history.Eviction `json:"evictions,omitempty"`
	Gone      bool               `json:"gone,omitempty"`
	// Unknowns are what the command could not know.
	Unknowns []string `json:"unknowns"`
	// Unread are those of them that come of a read which failed.
	Unread []string `json:"-"`
}

// Stuck reports whether anything is wrong.
func (r Report) Stuck() bool {
	return slices.ContainsFunc(r.Groups, func(g Group) bool { return g.Stuck })
}

// A Group is pods that have the same answer. It has none if Explanation.Workload cannot create them.
type Group struct {
	Namespace string   `json:"namespace"`
	Pods      []string `json:"pods"`
	Stuck     bool     `json:"stuck"`
	// Message is the explanation as the controller would word it.
	Message     string               `json:"message"`
	Explanation podcause.Explanation `json:"explanation"`
	Controller  *ControllerAnswer    `json:"controller,omitempty"`
	// FromEvents is set if the cluster could not be read, so that the answer is only what events say.
	FromEvents bool              `json:"fromEvents,omitempty"`
	NodePools  []podcause.Funnel `json:"nodePools,omitempty"`
	// Nodes are those on which a DaemonSet's pods are stuck, if there are several. The explanation is about the first.
	Nodes []string `json:"nodes,omitempty"`
	// NoFix is a sentence, if there were fixes to rehearse and none held.
	NoFix string `json:"noFix,omitempty"`

	pods []*corev1.Pod
	// searched is set if the pools were looked at.
	searched bool
}

// ControllerAgrees reports whether the controller's answer is this one, but for figures that drift.
func (g Group) ControllerAgrees() bool {
	return g.Controller != nil && !g.FromEvents &&
		(g.Controller.Message == g.Message || (len(g.Explanation.Conflict) > 0 && g.Controller.key == g.Explanation.Key()))
}

// ControllerAnswer is the controller's latest explanation.
type ControllerAnswer struct {
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
	// cause is empty if the controller is of a release that does not record it.
	cause podcause.Cause
	key   string
}
