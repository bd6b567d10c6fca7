package snapshotfile

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// object is as JSON decodes it.
type object = map[string]any

//go:embed fields.yaml
var fieldsYAML []byte

var allowed = sync.OnceValue(func() map[string]object {
	var lists struct{ Kinds map[string]object }
	lo.Must0(yaml.Unmarshal(fieldsYAML, &lists))
	return lists.Kinds
})

// pick returns a copy of the part of a value that fields names.
func pick(value, fields any) any {
	names, narrows := fields.(object)
	if !narrows {
		return runtime.DeepCopyJSONValue(value)
	}
	switch value := value.(type) {
	case []any:
		return lo.Map(value, func(item any, _ int) any { return pick(item, fields) })
	case object:
		picked := object{}
		for name, under := range names {
			if field, set := value[name]; set {
				picked[name] = pick(field, under)
			}
		}
		return picked
	}
	return nil
}

// at returns the map at a path, or nil.
func at(value any, path ...string) object {
	for _, name := range path {
		parent, _ := value.(object)
		value = parent[name]
	}
	found, _ := value.(object)
	return found
}

// itemsOf returns the maps in a list.
func itemsOf(list any) []object {
	items, _ := list.([]any)
	return lo.FilterMap(items, func(item any, _ int) (object, bool) { return at(item), at(item) != nil })
}

// keepItems filters the list under a name, and removes it if nothing is left.
func keepItems(parent object, name string, keep func(object) bool) {
	if kept := lo.Filter(itemsOf(parent[name]), func(item object, _ int) bool { return keep(item) }); len(kept) > 0 {
		parent[name] = lo.ToAnySlice(kept)
	} else {
		delete(parent, name)
	}
}

// A redactor takes out of objects all that no command reads.
type redactor struct {
	// declared are the values of the annotations that pools give their nodes.
	declared map[string][]string
	// private has, for each workload, what takes its variables and arguments out of a message that quotes them.
	private map[string]func(string) string
	// evicted has the UIDs of the pods that an event says were evicted.
	evicted map[string]bool
	classes *classRedactor
	// salt is nil for a snapshot of version 1, which has no digests of images.
	salt []byte
}

func newRedactor(fleet snapshot.Fleet, claims []*karpv1.NodeClaim, salt []byte) *redactor {
	r := &redactor{salt: salt, evicted: map[string]bool{}, declared: map[string][]string{}, private: map[string]func(string) string{}, classes: newClassRedactor(fleet, claims, salt)}
	declare := func(annotations map[string]string) {
		for key, value := range annotations {
			r.declared[key] = lo.Union(r.declared[key], []string{value})
		}
	}
	for _, pool := range fleet.Pools {
		declare(pool.Spec.Template.Annotations)
	}
	for _, claim := range claims {
		if record, err := apis.TemplateRecordOf(claim); err == nil {
			declare(record.Template.Annotations)
			declare(lo.SliceToMap(record.Edited.Annotations, func(key string) (string, string) { return key, withheld }))
		}
	}
	return r
}

func (r *redactor) redact(kind string, whole object) object {
	kept := at(pick(whole, allowed()[kind]))
	r.narrowMetadata(kind, at(kept, "metadata"))
	switch kind {
	case "NodePool", "EC2NodeClass":
		kept["apiVersion"], kept["kind"] = whole["apiVersion"], kind
		r.classes.redactClass(kind, kept)
	case "NodeOverlay":
		kept["apiVersion"], kept["kind"] = whole["apiVersion"], kind
	case "NodeClaim":
		r.classes.redactClaim(kept)
	case "Node":
		delete(at(kept, "metadata", "annotations"), awsv1.AnnotationEC2NodeClassHash)
		delete(at(kept, "metadata", "annotations"), apis.ClassRecordAnnotation)
	case "Pod":
		narrowPodStatus(at(kept, "status"), r.narrowPod(kind, kept, whole))
	case "CronJob":
		r.narrowPod(kind, at(kept, "spec", "jobTemplate", "spec", "template"), at(whole, "spec", "jobTemplate", "spec", "template"))
	default:
		r.narrowPod(kind, at(kept, "spec", "template"), at(whole, "spec", "template"))
	}
	for _, claim := range itemsOf(at(kept, "spec")["volumeClaimTemplates"]) {
		r.narrowMetadata("PersistentVolumeClaim", at(claim, "metadata"))
	}
	r.redactMessages(kept)
	r.redactLastApplied(kind, kept, whole)
	return kept
}

// redactLastApplied keeps what decides a later apply: which fields kubectl wrote.
func (r *redactor) redactLastApplied(kind string, kept, whole object) {
	encoded, _ := at(whole, "metadata", "annotations")[corev1.LastAppliedConfigAnnotation].(string)
	var applied object
	if !isApplied(kind) || utiljson.Unmarshal([]byte(encoded), &applied) != nil {
		return
	}
	delete(at(applied, "metadata", "annotations"), corev1.LastAppliedConfigAnnotation)
	applied = writtenPart(kept, applied)
	lo.Must0(unstructured.SetNestedField(kept, string(lo.Must(json.Marshal(applied))), "metadata", "annotations", corev1.LastAppliedConfigAnnotation))
}

// isApplied is true of those of Karpenter's kinds that users write.
func isApplied(kind string) bool {
	return kind == "NodePool" || kind == "EC2NodeClass" || kind == "NodeOverlay"
}

// writtenPart is the part of live whose fields applied has. A merge into a custom resource needs no more of it.
func writtenPart(live, applied object) object {
	part := object{}
	for name, value := range live {
		if at(value) != nil && at(applied[name]) != nil {
			part[name] = writtenPart(at(value), at(applied[name]))
		} else if lo.HasKey(applied, name) {
			part[name] = value
		}
	}
	return part
}

var (
	ownAnnotation = regexp.MustCompile(`^(plumbline|karpenter\.sh|(compatibility\.)?karpenter\.k8s\.aws)/`)
	// annotationsRead are Kubernetes' own.
	annotationsRead = sets.New(corev1.PodDeletionCost, appsv1.DeprecatedTemplateGeneration, "kubernetes.io/limit-ranger",
		"pv.kubernetes.io/bind-completed", "volume.kubernetes.io/selected-node", corev1.BetaStorageClassAnnotation,
		"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
)

const helmRelease = "meta.helm.sh/release-name"

func (r *redactor) narrowMetadata(kind string, metadata object) {
	keeps := func(key string) bool {
		return ownAnnotation.MatchString(key) || annotationsRead.Has(key) || key == helmRelease && isApplied(kind) ||
			r.declared[key] != nil && (kind == "Node" || kind == "NodeClaim")
	}
	annotations := at(metadata, "annotations")
	maps.DeleteFunc(annotations, func(key string, _ any) bool { return !keeps(key) })
	for key, value := range annotations {
		if !ownAnnotation.MatchString(key) && !annotationsRead.Has(key) && !slices.Contains(r.declared[key], fmt.Sprint(value)) {
			annotations[key] = withheld
		}
	}
	if record, rolls := annotations[apis.RolloutRecordAnnotation].(string); rolls {
		annotations[apis.RolloutRecordAnnotation] = launchTemplateName.ReplaceAllString(record, "${1}...")
	}
	if len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	for _, writer := range itemsOf(metadata["managedFields"]) {
		if lo.HasKey(writer, "fieldsV1") {
			writer["fieldsV1"] = pick(writer["fieldsV1"], object{"f:spec": nil, "f:metadata": object{"f:labels": nil, "f:annotations": nil}})
		}
		maps.DeleteFunc(at(writer, "fieldsV1", "f:metadata", "f:annotations"), func(field string, _ any) bool {
			return field != "." && field != "f:"+corev1.LastAppliedConfigAnnotation && !keeps(strings.TrimPrefix(field, "f:"))
		})
	}
}

// narrowPod takes a pod or a template, which may be nil. It tells whether that runs Karpenter.
func (r *redactor) narrowPod(kind string, kept, whole object) (isKarpenter bool) {
	spec := at(kept, "spec")
	if kind == "NodePool" || spec == nil {
		return false
	}
	r.narrowMetadata("Pod", at(kept, "metadata"))
	keepItems(spec, "volumes", func(volume object) bool {
		// A CSI driver's DaemonSet is told by the folder in which it registers.
		if path, _ := at(volume, "hostPath")["path"].(string); kind != "DaemonSet" || !strings.Contains(path, "/plugins/") {
			delete(volume, "hostPath")
		}
		return len(volume) > 1
	})
	for _, list := range []string{"containers", "initContainers"} {
		originals := itemsOf(at(whole, "spec")[list])
		for i, container := range itemsOf(spec[list]) {
			isKarpenter = narrowContainer(kind, container, originals[i]) || isKarpenter
			if image, named := originals[i]["image"].(string); named && container["image"] == nil && kind != "Pod" && r.salt != nil {
				container["image"] = withheld + "-" + shortDigest(r.salt, []byte(image))
			}
		}
	}
	return isKarpenter
}

// narrowContainer keeps the settings of Karpenter and of the CNI, and the images by which a DaemonSet's job is told.
func narrowContainer(kind string, kept, whole object) (isKarpenter bool) {
	var container corev1.Container
	if whole["env"] != nil && runtime.DefaultUnstructuredConverter.FromUnstructured(whole, &container) == nil {
		if settings, isKarpenter := running.Disclosable(container); isKarpenter {
			kept["env"] = lo.Map(settings, func(v corev1.EnvVar, _ int) any {
				return lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(&v))
			})
			return true
		}
	}
	keepItems(kept, "env", func(v object) bool {
		return kind == "DaemonSet" && len(v) == 2 && v["name"] == "ENABLE_POD_ENI" && v["value"] == "true"
	})
	if delete(kept, "envFrom"); kind != "DaemonSet" {
		delete(kept, "image")
	}
	return false
}

func narrowPodStatus(status object, isKarpenter bool) {
	for _, list := range []string{"containerStatuses", "initContainerStatuses"} {
		// Those of other pods count only while a container is resized.
		keepItems(status, list, func(container object) bool {
			return isKarpenter || container["resources"] != nil || container["allocatedResources"] != nil
		})
	}
	keepItems(status, "conditions", func(condition object) bool {
		if condition["type"] != string(corev1.PodScheduled) {
			delete(condition, "message")
		}
		return slices.Contains([]any{string(corev1.PodScheduled), string(corev1.PodReady), string(corev1.DisruptionTarget), string(corev1.PodResizePending)}, condition["type"])
	})
}
