package workloads

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// The API server's defaulting is in k8s.io/kubernetes, which cannot be imported. So two objects are compared with the
// defaults taken out of both.

var (
	probeDefaults     = object{"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
	containerDefaults = object{"terminationMessagePath": corev1.TerminationMessagePathDefault, "terminationMessagePolicy": "File"}
	fileDefaults      = object{"defaultMode": 0o644}

	// defaults are by the last one or two names of the path to the fields' parent.
	defaults = map[string]object{
		"template.spec": {"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": corev1.DefaultSchedulerName, "terminationGracePeriodSeconds": 30},
		"containers":    containerDefaults, "initContainers": containerDefaults,
		"livenessProbe": probeDefaults, "readinessProbe": probeDefaults, "startupProbe": probeDefaults,
		"secret": fileDefaults, "configMap": fileDefaults, "downwardAPI": fileDefaults, "projected": fileDefaults,
		"ports": {"protocol": "TCP"}, "httpGet": {"path": "/", "scheme": "HTTP"}, "grpc": {"service": ""},
		"fieldRef": {"apiVersion": "v1"}, "resourceFieldRef": {"divisor": 0}, "fileKeyRef": {"optional": false},
		"hostPath": {"type": ""}, "serviceAccountToken": {"expirationSeconds": 3600}, "iscsi": {"iscsiInterface": "default"},
		"spec":                         {"volumeMode": "Filesystem", "podManagementPolicy": "OrderedReady", "suspend": false, "completionMode": "NonIndexed"},
		"volumeClaimTemplates":         {"apiVersion": "v1", "kind": "PersistentVolumeClaim"},
		"volumeClaimTemplates.status":  {"phase": "Pending"},
		"strategy":                     {"type": "RollingUpdate"},
		"strategy.rollingUpdate":       {"maxSurge": "25%", "maxUnavailable": "25%"},
		"updateStrategy":               {"type": "RollingUpdate"},
		"updateStrategy.rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1, "partition": 0},
	}
	// sameWhenEmpty are the maps that the API server fills in, or that hold nothing but defaults.
	sameWhenEmpty = []string{"securityContext", "emptyDir", "metadata", "status", "labels", "strategy", "updateStrategy", "rollingUpdate", "ordinals"}
	// jobLabels are those that the API server adds to a Job's template.
	jobLabels = []string{batchv1.ControllerUidLabel, batchv1.JobNameLabel, "controller-uid", "job-name"}
)

// Spec returns an object's spec with no default in it, but for its counts, which are always there.
func Spec(o client.Object) map[string]any {
	spec := at(snapshot.Content(o), "spec")
	if count, counted := Replicas(o); counted {
		spec["replicas"] = int64(count)
	}
	if job, isJob := o.(*batchv1.Job); isJob {
		spec["parallelism"] = int64(lo.FromPtrOr(job.Spec.Parallelism, 1))
		if job.Spec.Completions == nil && job.Spec.Parallelism == nil {
			spec["completions"] = int64(1)
		}
		for _, key := range jobLabels {
			delete(at(spec, "template", "metadata", "labels"), key)
		}
		delete(spec, "selector")
	}
	strip(spec, "", "spec")
	return spec
}

// Template returns an object's pod template with no default in it.
func Template(o client.Object) (template corev1.PodTemplateSpec) {
	template = podspec.Template(o)
	if _, isJob := o.(*batchv1.Job); isJob {
		template.Labels = lo.OmitByKeys(template.Labels, jobLabels)
	}
	// Kubernetes' own types always encode, and decode again.
	var content object
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(template)), &content))
	strip(content, "", "template")
	template = corev1.PodTemplateSpec{}
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(content)), &template))
	return template
}

// SameTemplate tells whether a controller takes two versions of a workload to make the same pods.
func SameTemplate(a, b client.Object) bool {
	return a == b || equality.Semantic.DeepEqual(Template(a), Template(b))
}

func strip(value any, parent, name string) {
	if items, isList := value.([]any); isList {
		lo.ForEach(items, func(item any, _ int) { strip(item, parent, name) })
	}
	fields := at(value)
	if fields == nil {
		return
	}
	for key, usual := range lo.Assign(defaults[name], defaults[parent+"."+name], derived(fields, parent, name)) {
		if fmt.Sprint(fields[key]) == fmt.Sprint(usual) {
			delete(fields, key)
		}
	}
	for key, field := range fields {
		strip(field, name, key)
		if field == nil || at(field) != nil && len(at(field)) == 0 && slices.Contains(sameWhenEmpty, key) {
			delete(fields, key)
		}
	}
}

// derived returns the defaults that turn on other fields.
func derived(fields object, parent, name string) object {
	switch {
	case name == "containers" || name == "initContainers":
		return object{"imagePullPolicy": pullPolicy(fields["image"])}
	case name == "image" && parent == "volumes":
		return object{"pullPolicy": pullPolicy(fields["reference"])}
	case name == "spec" && parent == "template":
		// The API server keeps the old name of this field and the new one alike.
		if old := fields["serviceAccount"]; old != nil && fields["serviceAccountName"] == nil {
			fields["serviceAccountName"] = old
		}
		return object{"serviceAccount": fields["serviceAccount"]}
	}
	return nil
}

func pullPolicy(image any) corev1.PullPolicy {
	reference, _ := image.(string)
	name, _, hasDigest := strings.Cut(reference, "@")
	_, tag, hasTag := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	if tag == "latest" || !hasTag && !hasDigest {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}
