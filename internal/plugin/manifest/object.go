package manifest

// Object is a Kubernetes object, and the file that it is in.
type Object struct {
	File string
	*Node
}

// Kind returns the object's kind, or "".
func (o Object) Kind() string { return o.Field("kind").Text() }

// APIVersion returns the object's apiVersion, or "".
func (o Object) APIVersion() string { return o.Field("apiVersion").Text() }

// Namespace returns the object's namespace, or "".
func (o Object) Namespace() string { return o.Field("metadata", "namespace").Text() }

// Name returns the object's name, or "".
func (o Object) Name() string { return o.Field("metadata", "name").Text() }

// Content returns a fresh copy of the object, as kubectl would send it.
func (o Object) Content() map[string]any {
	fields, _ := o.Value(nil).(map[string]any)
	return fields
}
