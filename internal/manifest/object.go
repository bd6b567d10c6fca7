package manifest

import "strings"

// Object is a Kubernetes object, and the file that it is in.
type Object struct {
	File string
	*Node
}

// Kind returns the object's kind, or "".
func (o Object) Kind() string { return o.Field("kind").Text() }

// Name returns the object's name, or "".
func (o Object) Name() string { return o.Field("metadata", "name").Text() }

// Content returns a fresh copy of the object, as kubectl would send it.
func (o Object) Content() map[string]any {
	fields, _ := o.Value(nil).(map[string]any)
	return fields
}

// isKarpenters tells Karpenter's objects from the rest of a chart's, where other projects also have a NodePool.
func isKarpenters(root *Node) bool {
	apiVersion, kind := root.Field("apiVersion").Text(), root.Field("kind").Text()
	group, _, grouped := strings.Cut(apiVersion, "/")
	switch {
	case group == "karpenter.sh", group == "karpenter.k8s.aws", kind == "EC2NodeClass", kind == "AWSNodeTemplate":
		return true
	case kind == "NodePool":
		return !grouped || strings.HasPrefix(group, "karpenter") || root.Field("spec", "template", "spec", "nodeClassRef") != nil
	}
	return false
}
