// Package diagnose has the terms in which the packages below it say where a problem comes from, and how to mend it.
// They are part of the plugin's JSON, to which fields may only be added.
package diagnose

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/text"
)

// Object identifies a Kubernetes object.
type Object struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// String is the kind and the name, as in "Pod shop/web-1".
func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// At returns a field of the object.
func (o Object) At(field string) Source { return Source{Object: o, Field: field} }

// Source is the object, and the field in it, that a fact comes from.
type Source struct {
	Object
	Field string `json:"field,omitempty"`
}

// The kinds that most answers are about.
const (
	KindPool  = "NodePool"
	KindClass = "EC2NodeClass"
	KindClaim = "NodeClaim"
	KindNode  = "Node"
)

// Pool names a NodePool.
func Pool(name string) Object { return Object{Kind: KindPool, Name: name} }

// Class names an EC2NodeClass.
func Class(name string) Object { return Object{Kind: KindClass, Name: name} }

// Claim names a NodeClaim.
func Claim(name string) Object { return Object{Kind: KindClaim, Name: name} }

// Node names a Node.
func Node(name string) Object { return Object{Kind: KindNode, Name: name} }

// Pod names a pod.
func Pod(pod *corev1.Pod) Object {
	return Object{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
}

// Fix is one way out.
type Fix struct {
	Text string `json:"text"`
	// Patches make the change. There are none for a change outside the cluster, or one that needs a person's choice.
	Patches []Patch `json:"patches,omitempty"`
	// Creates are the objects that it adds.
	Creates []Creation `json:"creates,omitempty"`
	// Settings are the variables that it sets on the controller. FEATURE_GATES has only the gates that change.
	Settings map[string]string `json:"settings,omitempty"`
	// Commands are the lines of shell that apply all of it, in order. Only the plugin sets them.
	Commands []string `json:"commands,omitempty"`
	// Rehearsed is what the fix did in a rehearsal. Unrehearsed is a sentence on why there was none. The plugin sets one of them.
	Rehearsed   *Effect `json:"rehearsed,omitempty"`
	Unrehearsed string  `json:"unrehearsed,omitempty"`
	// Rehashes is the EC2NodeClass that a fix with no patches changes, in a field that is part of the class's hash.
	Rehashes *Object `json:"-"`
	// Cost is a sentence on the nodes that a fix to a pool or a class would replace, and ReplacedNodes their number if
	// it is certain. Only the plugin sets them.
	Cost          string `json:"cost,omitempty"`
	ReplacedNodes *int   `json:"replacedNodes,omitempty"`
}

// Patch is a JSON merge patch. One for a Pod belongs in the template of the workload that owns it.
type Patch struct {
	Object
	Merge json.RawMessage `json:"merge"`
	// Workload is the same change as a patch for that workload. Only the plugin makes one.
	Workload *Patch `json:"workload,omitempty"`
}

// Creation is a new object.
type Creation struct {
	Object
	Manifest json.RawMessage `json:"manifest"`
}

// Effect is what happens with a fix, and not without it.
type Effect struct {
	// Hourly is what it adds to the bill, in dollars an hour. A saving is negative. It is nil if a price is not known.
	Hourly *float64 `json:"hourly,omitempty"`
	// PlacedPods counts the waiting pods that get a node, and RestartedPods the running ones that are evicted or replaced.
	PlacedPods    int `json:"placedPods"`
	RestartedPods int `json:"restartedPods"`
	// RemovedNodes counts today's nodes that go, for whatever reason, and NewNodes those that come and stay.
	RemovedNodes int `json:"removedNodes"`
	NewNodes     int `json:"newNodes"`
	// Unsettled are the pools that are being consolidated with or without the fix. What it changes in that is not counted.
	Unsettled []string `json:"unsettled,omitempty"`
}

// Cost counts the nodes that a fix would touch. Those that go anyway are left out.
type Cost struct {
	// Replace includes the nodes that a static pool would delete.
	Replace int `json:"replace"`
	Edit    int `json:"edit"`
	Unknown int `json:"unknown"`
}

// Sentence is the cost in words, such as "This replaces 3 nodes."
func (c Cost) Sentence() string {
	switch {
	case c.Replace > 0 && c.Unknown > 0:
		return fmt.Sprintf("This replaces %s, and may replace %d more.", text.Count(c.Replace, "node"), c.Unknown)
	case c.Replace > 0:
		return fmt.Sprintf("This replaces %s.", text.Count(c.Replace, "node"))
	case c.Unknown > 0:
		return fmt.Sprintf("This may replace %s.", text.Count(c.Unknown, "node"))
	case c.Edit > 0:
		return fmt.Sprintf("This edits %s in place, and replaces none.", text.Count(c.Edit, "node"))
	}
	return "This replaces no nodes."
}
